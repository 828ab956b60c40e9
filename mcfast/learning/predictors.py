"""Prediction as a group of runs: in the learning kernel where it can serve, or else by sampler."""

import functools
import math
from typing import Any

import numpy as np

from mcfast.envs.tabular import TabularMDP
from mcfast.learning.agents import no_stale_rows
from mcfast.learning.batches import Batches, slice_steps
from mcfast.learning.engine import (
    EpisodeGroup,
    estimates_of,
    has_repeats,
    legal_actions,
    new_clocks,
    new_queue,
    no_values,
    padded_policy,
    round_settings,
    start_cells,
    step_sizes,
    world_for,
)
from mcfast.learning.group import (
    Estimates,
    Pace,
    Problem,
    RunGroup,
    Setup,
    Snapshot,
    with_spare_row,
)
from mcfast.prediction.predictor import Predictor
from mcfast.sampling.choose import sampler_for
from mcfast.sampling.histogram import has_batch_player
from mcfast.sampling.job import NORMALIZED, Job
from mcfast.sampling.sampler import Sampler
from mcfast.sampling.tables import Layout, PairSums, Tables, initial_values
from mcfast.support.checks import Array
from mcfast.support.schedules import schedule
from mcfast.support.seeds import RunSeeds, Streams
from mcfast_kernels.base.callback import Callback
from mcfast_kernels.learn.batches import average_in, slice_size
from mcfast_kernels.learn.engine import NEVER, Engine, Interval, Settings
from mcfast_kernels.learn.measure import pool_actions
from mcfast_kernels.learn.monte_carlo import PlainPrediction, WeightedPrediction
from mcfast_kernels.learn.temporal_difference import NextState
from mcfast_kernels.policy.agent import Agent
from mcfast_kernels.policy.greedy import Policy
from mcfast_kernels.policy.lanes import MAX_LANES
from mcfast_kernels.policy.rules import EpsilonSoft
from mcfast_kernels.returns.update import Values

SAMPLER_STEPS = 2**11  # a sampler is the quicker from so many steps on, for a small table
SAFE_WEIGHT_BITS = 900  # the kernel keeps weights as plain floats


class PredictionSetup(Setup):
    """A job as a method. `bootstraps` makes it TD(0)."""

    def __init__(self, problem: Problem, job: Job, bootstraps: bool = False) -> None:
        super().__init__(problem)
        self.job, self.bootstraps, self.limit = job, bootstraps, job.limit
        self.chooses_starts = job.exploring is not None
        self.side_by_side = isinstance(job.env, TabularMDP) and (bootstraps or _fits_kernel(job))
        if job.sampler == "aggregate":
            _ = self.sampler  # a task that cannot be drawn in aggregate is refused now

    @functools.cached_property
    def sampler(self) -> Sampler:
        return sampler_for(self.job)

    @functools.cached_property
    def start_cells(self) -> Array:
        return start_cells(self.job.env, self.job.start, self.job.exploring)

    def new_group(self, seeds: RunSeeds) -> RunGroup:
        if self.side_by_side or self.bootstraps:
            return PredictionGroup(self, seeds)
        return SampledRun(Predictor(self.job, seeds.sequence(0), self.sampler))


def _fits_kernel(job: Job) -> bool:
    """It has no windows past a step limit, and no scale for weights that leave a float's range."""
    if job.sampler == "aggregate" or (job.limit.windowed and job.limit.cause == "task"):
        return False
    if job.behavior is None:
        return True
    bits = np.abs(np.log2(job.ratio[job.ratio > 0])).max()
    longest = job.limit.played or job.env.longest or math.inf
    return job.weighting not in NORMALIZED or not bits or bits * longest < SAFE_WEIGHT_BITS


class PredictionGroup(EpisodeGroup):
    """Runs of prediction. Where they average, a sampler plays each stretch that is long enough."""

    def __init__(self, setup: PredictionSetup, seeds: RunSeeds) -> None:
        self._setup, job, runs = setup, setup.job, len(seeds)
        legal, self._averages = legal_actions(job.env), job.step_size is None
        self._weighted = job.behavior is not None or job.exploring is not None
        repeats = has_repeats(job.env, job.visits)
        # Otherwise a state's returns are just those of its pairs.
        self._keeps_v = self._weighted or repeats or not self._averages
        q = self._values(runs * legal.mask.size)
        self._v = self._values(runs * len(legal.mask) * self._keeps_v)
        q.value.reshape(runs, -1)[:, np.flatnonzero(~legal.mask)] = -np.inf
        self._mean_returns = Values(np.zeros(runs), np.zeros(runs, np.int64), np.zeros(runs))
        self._under_way = np.zeros(runs, bool)
        update: Any = PlainPrediction(self._v)
        if setup.bootstraps:
            update = NextState(self._v)
        elif self._weighted:
            update = WeightedPrediction(
                self._v, self._mean_returns, job.ratio, job.visit_rule, job.normalized
            )
        settings = Settings(
            **round_settings(job.env, job.limit, job.visits),
            discount=job.discount,
            chosen_action=job.exploring is not None,
            exploration=schedule(0.0),
            batch=Interval(NEVER, 0.0),
            refresh=Interval(NEVER, 0.0),
            speculates=not setup.bootstraps,
            alone_from=4 * MAX_LANES,
            target_acts=False,
        )
        engine = Engine(
            world=world_for(job.env),
            update=update,
            agent=_agent(seeds, q, legal, self._averages, padded_policy(job.acting)),
            settings=settings,
            queue=new_queue(job.env, settings, q_repeats=repeats, v_repeats=repeats),
            starts=setup.start_cells,
            start_function=Callback(),
            rule=Callback(),
            step_sizes=step_sizes(job.step_size),
        )
        super().__init__(job.env.for_learning(), seeds, engine, [], job.start is not None)
        self._sampler_steps = SAMPLER_STEPS + 4 * job.env.legal.size
        if not self._keeps_v and has_batch_player(job):
            self._sampler_steps = job.env.legal.size

    def _values(self, size: int) -> Values:
        values = initial_values(self._setup.job, size)
        return values if self._weighted else values._replace(weight=np.empty(0))

    def advance(self, until: int, pace: Pace, whole_batches: bool = False) -> bool:
        clocks, job = self.agent.clocks, self._setup.job
        goals = np.full(len(clocks), until)
        if self._averages:
            # Each run settles how to play a stretch as it begins it, and keeps to that.
            steps_left = (until - self.episodes) * (clocks["steps"] + 1.0) / (self.episodes + 1)
            long = steps_left >= self._sampler_steps
            begins = ~self._under_way & (long if whole_batches else steps_left > 0)
            clocks["batches"][begins], self._under_way[begins] = long[begins], True
            goals *= self._under_way & ~clocks["batches"]
        if not self.play_episodes(goals, pace):
            return False
        if (sampled := self._under_way & clocks["batches"]).any() and not self._batches.advance(
            until * sampled, whole_batches, pace, self._sample
        ):
            return False
        self._under_way &= whole_batches
        if job.limit.steps is None and clocks["truncated"].any():
            raise ValueError(
                f"an episode of {job.env.name} had not ended after {self.engine.settings.cap:,} "
                "steps; if it should be cut, use env.with_max_steps(n)"
            )
        return True

    @functools.cached_property
    def _batches(self) -> Batches:
        rule = EpsilonSoft(self.agent.acting, self.agent.legal)
        return Batches(self.engine, rule, self._setup.job, in_kernel=not self._keeps_v)

    def _sample(self, run: int, episodes: int, streams: Streams, pace: Pace) -> PairSums:
        """Returns the sums for Q, having taken those for V and the mean return."""
        job, sampler = self._setup.job, self._setup.sampler
        if not self._keeps_v:
            return sampler.pair_sums(episodes, streams, pace.threads(), pace.report)
        tables, pairs = Tables.empty(job), job.env.legal.size
        sampler.sample(tables, episodes, streams, pace.threads(), pace.report)
        counts, returns = tables.counts(), tables.return_sums()
        weights = tables.weight_sums() if job.normalized else 1.0 * counts
        for values, first, entries in (
            (self._v, run * (job.env.n_states + 1), slice(pairs + 1, -2)),
            (self._mean_returns, run, slice(-1, None)),
        ):
            average_in(values, first, counts[entries], returns[entries], weights[entries])
        return PairSums(
            counts[:pairs],
            returns[:pairs],
            weights[:pairs],
            tables.steps,
            tables.truncated,
            returns[-1],
        )

    def estimates(self) -> Estimates:
        agent, clocks = self.agent, self.agent.clocks
        shape = len(clocks), *agent.legal.mask.shape
        mean_return = clocks["earned"] / clocks["episodes"]
        if self._keeps_v:
            v = estimates_of(self._v, self._averages)
        else:
            v = np.empty(shape[0] * shape[1])
            pool_actions(agent.values, v)
        return Estimates(
            q=estimates_of(agent.values, self._averages).reshape(shape),
            n=agent.values.visits.reshape(shape),
            steps=clocks["steps"] - agent.values.visits.reshape(shape)[:, -1, 0],
            truncated=clocks["truncated"],
            earned=clocks["earned"],
            v=v.reshape(shape[:2]),
            mean_return=estimates_of(self._mean_returns, True) if self._weighted else mean_return,
        )

    def tables(self) -> dict[str, Any]:
        tables: dict[str, Any] = {
            "q": self.agent.values,
            "v": self._v,
            "mean_return": self._mean_returns,
        }
        tables |= {"under_way": self._under_way}
        return tables if self._setup.side_by_side else tables | {"acting": self.agent.acting}


def _agent(seeds: RunSeeds, q: Values, legal: Any, averages: bool, policy: Policy) -> Agent:
    """One that plays a fixed policy, and so has none of the tables for improving it."""
    return Agent(
        clocks=new_clocks(seeds),
        values=q,
        legal=legal,
        averages=averages,
        ties=0,
        greedy=np.empty(0, np.int32),
        left_at=np.empty(0, np.int64),
        fence=np.empty(0),
        target=policy,
        improved=np.empty(0, bool),
        acting=policy,
        shown=no_values(),
        waits=False,
        unimproved=no_stale_rows(1),
        uncopied=no_stale_rows(1),
    )


class SampledRun(RunGroup):
    """One run that a sampler plays all through, as `evaluate` does."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._job = predictor, predictor.job

    @property
    def episodes(self) -> Array:
        return np.array([self._predictor.episodes])

    def advance(self, until: int, pace: Pace, whole_batches: bool = False) -> bool:
        predictor = self._predictor
        while left := until - predictor.episodes:
            most = slice_size(slice_steps(self._job), predictor.episodes, predictor.tables.steps)
            if whole_batches and most > left:
                break
            predictor.advance(min(left, most), pace.threads(), pace.report)
            if pace.should_pause():
                return False
        return True

    def estimates(self) -> Estimates:
        tables, layout = self._predictor.tables, Layout(self._job.env)
        values = tables.values(self._job.normalized)
        if tables.ordered is not None:  # where a step size starts from is its first estimate
            values[:-1] = np.where(tables.ordered.weight > 0, tables.ordered.value, np.nan)[:-1]
        return Estimates(
            q=with_spare_row(layout.q(values))[None],
            n=with_spare_row(layout.q(tables.counts()))[None],
            steps=np.array([tables.steps], np.float64),
            truncated=np.array([tables.truncated]),
            earned=np.full(1, np.nan),
            v=with_spare_row(layout.v(values))[None],
            mean_return=values[-1:],
        )

    def state(self) -> Snapshot:
        tables = self._predictor.tables
        counts = [tables.episodes, tables.steps, tables.truncated, self._predictor.streams.used]
        arrays = {"sums": tables.sums, "extremes": tables.extremes}
        arrays |= {"counts": np.array([divmod(count, 2**32) for count in counts])}
        arrays |= tables.ordered._asdict() if tables.ordered else {}
        return {name: array[None] for name, array in arrays.items()}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        tables, streams = self._predictor.tables, self._predictor.streams
        counts = (high * 2**32 + low for high, low in snapshot["counts"][0].tolist())
        tables.episodes, tables.steps, tables.truncated, streams.used = counts
