"""Results on `Casino`, in a player's terms."""

import dataclasses
import functools
import itertools
import math
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from mcfast.casino import counting
from mcfast.casino.chart import (
    DOUBT_MARK,
    Chart,
    best_chart,
    checked_casino,
    row_of_cell,
)
from mcfast.casino.departures import Departure, departing_rows, departures
from mcfast.casino.notation import DEALER, Line
from mcfast.casino.table import Casino
from mcfast.envs.policies import policy_table
from mcfast.learning.adaptive import later_visits_mislead
from mcfast.learning.appraisal import Afterwards, appraisal_size, predictor_after
from mcfast.learning.pooling import variants
from mcfast.learning.run import Learning, Run, run_class
from mcfast.plots import Painter, painter
from mcfast.prediction.estimate import Estimate, estimate_class
from mcfast.sampling.job import Job
from mcfast.support.checks import Array
from mcfast.support.progress import Progress
from mcfast.support.result import with_error
from mcfast.support.seeds import Seed
from mcfast.support.threads import Report
from mcfast_kernels.returns.moments import COUNT, DEVIATION, DEVIATION_SQUARED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Z_95 = 1.959964
LEAST_ROUNDS_AFTER = 10**5
SHOWN_SHARE = 1e-3  # summaries leave out counts that are rarer
SHOWN_PLAYS = 18
SHOWN_CELLS = 40
UNSETTLED = "none is settled yet; the well-known ones take about 5e8 rounds"


class CountReturn(NamedTuple):
    """The rounds that began at one true count."""

    true_count: int
    rounds: int
    share: float
    mean_return: float
    stderr: float


class CasinoEstimate(Estimate):
    """An `Estimate` that also says what a strategy is worth at the table."""

    @property
    def env(self) -> Casino:
        assert isinstance(self.job.env, Casino)
        return self.job.env

    @property
    def _plays_whole_rounds(self) -> bool:
        job = self.job
        return job.gamma == 1 and job.start is None and job.exploring is None

    @property
    def house_edge(self) -> float:
        """The expected loss per unit first bet; NaN for chosen starts or with discounting."""
        return -self.mean_return if self._plays_whole_rounds else math.nan

    @property
    def house_edge_interval(self) -> tuple[float, float]:
        """A 95% interval, which allows for rounds that share a shoe."""
        margin = Z_95 * self.mean_return_stderr
        return self.house_edge - margin, self.house_edge + margin

    @property
    def variance(self) -> float:
        """The variance of one round's result; NaN unless the policy itself played from the deal."""
        n, d, dd = self.tables.sums[
            self._layout.size - 2, [COUNT, DEVIATION, DEVIATION_SQUARED]
        ].tolist()
        return (dd - d * d / n) / (n - 1) if n > 1 else math.nan

    @property
    def by_count(self) -> list[CountReturn]:
        """The return by the true count before the deal. The outermost counts pool the rest."""
        if self.env.count is None:
            return []
        rows = slice(-len(self.env.counts), None)
        n, v, stderr = (table[rows].tolist() for table in (self.state_n, self.v, self.v_stderr))
        shares = [rounds / self.episodes for rounds in n]
        found = map(CountReturn, self.env.counts, n, shares, v, stderr)
        return [row for row in found if row.rounds]

    @functools.cached_property
    def chart(self) -> Chart:
        """The policy's chart; with a count, at a true count of 0."""
        return Chart.of(self.env, self.job.policy)

    @functools.cached_property
    def _given_chart(self) -> Chart | None:
        """The chart that plays just as the policy does, if there is one."""
        policy = self.job.policy
        assert policy is not None
        chart = best_chart(self.env, policy)
        return chart if np.array_equal(policy_table(self.env, chart), policy) else None

    @functools.cached_property
    def departures(self) -> list[Departure] | None:
        """A chart's cells that differ from basic strategy; None for a policy that is no chart."""
        return None if self._given_chart is None else departures(self.env, self._given_chart)

    def _departure_table(self) -> str:
        if not self.departures:
            return ""
        total = sum(cell.cost for cell in self.departures)
        heading = (
            f"Cells that differ from basic strategy: {len(self.departures)}. "
            f"Each alone costs this share of a bet on a fresh shoe; the sum is {total:.4%}."
        )
        shown = [f"  {cell}" for cell in self.departures[:SHOWN_CELLS]]
        more = len(self.departures) - len(shown)
        return "\n".join([heading, *shown, *[f"  and {more} more"] * (more > 0)])

    def player_rows(self) -> dict[str, Any]:
        low, high = self.house_edge_interval
        edge = f"{self.house_edge:.3%} " + (
            f"(95% interval {low:.3%} to {high:.3%})" if low <= high else "(no valid interval)"
        )
        spread = f"{self.variance:.4f} per round (standard deviation {self.variance**0.5:.4f})"
        return {
            "rules": self.env.describe_rules(),
            "house edge": edge if math.isfinite(self.house_edge) else None,
            "variance": spread if math.isfinite(self.variance) else None,
        }

    def player_figures(self) -> dict[str, Any]:
        names = "house_edge", "house_edge_interval", "variance"
        figures = {"rules": self.env.rules} | {name: getattr(self, name) for name in names}
        return figures | {
            "chart": self.chart.to_dict(),
            "by_count": [row._asdict() for row in self.by_count],
        }

    def count_table(self) -> str:
        rows = [
            f"  {row.true_count:>+10d}  {row.share:>6.1%}  "
            + with_error(100 * row.mean_return, 100 * row.stderr)
            for row in self.by_count
            if row.share >= SHOWN_SHARE
        ]
        return "\n".join(["  true count  rounds  return, % of the bet", *rows]) if rows else ""

    def _rows(self) -> dict[str, Any]:
        return self.player_rows() | super()._rows()

    def summary(self) -> str:
        return "\n\n".join(
            filter(None, [super().summary(), self.count_table(), self._departure_table()])
        )

    def to_dict(self) -> dict[str, Any]:
        cells = None if self.departures is None else [cell._asdict() for cell in self.departures]
        return super().to_dict() | self.player_figures() | {"departures": cells}

    def plot(self) -> "Figure":
        from mcfast.plots import draw

        title = f"{self.headline()} after {self.episodes:,} rounds"
        return draw(
            self.env,
            title=title,
            v=self.v,
            v_stderr=self.v_stderr,
            policy=self.job.policy,
            wrong=departing_rows(self.env, self.departures or []),
        )

    def headline(self) -> str:
        edge = self.player_rows()["house edge"]
        return f"Casino: {self.env.describe_rules()}\n" + (
            f"House edge {edge}" if edge else "Values"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CasinoRun(Run):
    """A `Run` with its chart, and with what its final policy is worth.

    Attributes:
        estimate: That policy's evaluation, from the deal and on rounds played after learning.
        trial: With a count, another such evaluation that tries every action, for `index_plays`.
    """

    env: Casino
    estimate: CasinoEstimate
    trial: CasinoEstimate | None = None

    @classmethod
    def learn(
        cls, learning: Learning, until: int | None, threads: int | None, progress: bool | None
    ) -> Self:
        """Learn, and then play the final policy: exploring play says nothing of its edge."""
        env, rounds = checked_casino(learning.problem.env), learning.work(until)
        if rounds is not None:
            rounds += sum(_rounds_after(env, until or rounds).values())
        with Progress(rounds, progress) as report:
            learning.advance(until, threads, report)
            policy = learning.group.estimates().policy[0, :-1]
            after = _rounds_after(env, int(learning.group.episodes[0]))
            measured = _measure(env, policy, learning.seed, after, threads, report)
        return cls.of(learning, **measured)

    @property
    def house_edge(self) -> float:
        return self.estimate.house_edge

    @property
    def house_edge_interval(self) -> tuple[float, float]:
        return self.estimate.house_edge_interval

    @property
    def variance(self) -> float:
        return self.estimate.variance

    @property
    def by_count(self) -> list[CountReturn]:
        return self.estimate.by_count

    @property
    def chart(self) -> Chart:
        return self.estimate.chart

    @functools.cached_property
    def _doubtful_cells(self) -> set[tuple[Line, int]]:
        if self.doubtful is None:
            return set()
        cells = itertools.product(self.env.rows_by_line, DEALER)
        return {cell for cell in cells if self.doubtful[row_of_cell(self.env, *cell)]}

    @functools.cached_property
    def index_plays(self) -> list[counting.IndexPlay]:
        """The true counts at which the best play changes, the most valuable first."""
        if self.env.count is None:
            return []
        estimate, trial = self.estimate, self.trial
        if trial is None:  # mcfast 0.1.0 saved none
            after = _rounds_after(self.env, self.episodes)
            trial = _measure(self.env, self.policy, self.seed, after)["trial"]
        return counting.index_plays(self.env, trial, estimate.state_n / estimate.episodes)

    def _rows(self) -> dict[str, Any]:
        measured = {"measured on": f"{self.estimate.episodes:,} more rounds of the final policy"}
        return self.estimate.player_rows() | measured | super()._rows()

    def summary(self) -> str:
        parts = [super().summary(), self.chart.text(self._doubtful_cells)]
        if self._doubtful_cells:
            parts[1] += f"\n{DOUBT_MARK} marks a play that is in doubt."
        if self.env.count is not None:
            plays = [f"  {play}" for play in self.index_plays[:SHOWN_PLAYS]]
            found = f"the {len(plays)} most valuable of {len(self.index_plays)}, with intervals"
            heading = f"Changes of play: {found if plays else UNSETTLED}"
            parts[1] = f"At a true count of 0:\n{parts[1]}"
            parts += [self.estimate.count_table(), "\n".join([heading, *plays])]
        return "\n\n".join(parts)

    def to_dict(self) -> dict[str, Any]:
        plays = {"index_plays": [play._asdict() for play in self.index_plays]}
        return super().to_dict() | self.estimate.player_figures() | plays

    def plot(self) -> "Figure":
        from mcfast.plots import draw

        title = f"{self.estimate.headline()}, learned in {self.episodes:,} rounds"
        v = np.where(self.env.live, self.v, self.estimate.v)
        wrong, v_stderr = self.wrong if self._comparable else None, self.estimate.v_stderr
        marks = {"wrong": wrong, "doubtful": self.doubtful}
        return draw(self.env, title=title, v=v, v_stderr=v_stderr, policy=self.policy, **marks)


def _rounds_after(env: Casino, episodes: int) -> dict[str, int]:
    """Those of a run's `estimate`, and of its `trial` if there is a count."""
    rounds = {"estimate": appraisal_size(episodes)}
    if env.count is not None:
        rounds["trial"] = episodes // 2
    return {name: max(size, LEAST_ROUNDS_AFTER) for name, size in rounds.items()}


def _measure(
    env: Casino,
    actions: Array,
    seed: Seed,
    rounds: dict[str, int],
    threads: int | None = 1,
    report: Report | None = None,
) -> dict[str, CasinoEstimate]:
    """Play a run's final policy for the rounds that `_rounds_after` gives."""
    policy, measured = policy_table(env, actions), {}
    for name in rounds:
        job = counting.trial_job(env, policy) if name == "trial" else Job(env, policy)
        predictor = predictor_after(job, seed, Afterwards[name.upper()])
        predictor.advance(rounds[name], threads, report)
        measured[name] = CasinoEstimate.of(predictor)
    return measured


estimate_class.register(Casino, lambda _: CasinoEstimate)
run_class.register(Casino, lambda _: CasinoRun)
later_visits_mislead.register(Casino, lambda env: env.decks is not None)
variants.register(Casino, lambda env: len(env.counts))


@painter.register(Casino)
def _painter(_: Casino) -> Painter:
    from mcfast.casino.plots import draw

    return draw
