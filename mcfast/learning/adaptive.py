"""The default method: policy iteration in rounds, which spends its episodes where it has doubts."""

import dataclasses
import functools

import numpy as np

from mcfast.envs.policies import uniform
from mcfast.envs.simulator import Simulator
from mcfast.envs.step_limit import StepLimit
from mcfast.envs.tabular import TabularMDP
from mcfast.envs.task import Task
from mcfast.learning import direct
from mcfast.learning.cap import is_endless
from mcfast.learning.group import (
    Estimates,
    Pace,
    Problem,
    RunGroup,
    Setup,
    Snapshot,
    with_spare_row,
)
from mcfast.learning.pooling import pooled
from mcfast.prediction.evaluation import DEFAULT_EPISODES
from mcfast.sampling.choose import sampler_for
from mcfast.sampling.job import Job, start_row
from mcfast.sampling.sampler import Sampler
from mcfast.sampling.tables import Tables
from mcfast.support.arrays import divide
from mcfast.support.checks import Array
from mcfast.support.seeds import RunSeeds, Streams
from mcfast_kernels.base.rng import STATE_WORDS, Random
from mcfast_kernels.learn import adaptive, evidence
from mcfast_kernels.learn.adaptive import TOTALS, RoundSizes, RunTables
from mcfast_kernels.learn.evidence import EVEN, Evidence, Plan

HASTE = 1e-5  # a discount that tells dawdling from progress where both are worth the same
FEWEST_ROUNDS = 8  # a round adds at most 1/8 of the episodes so far
FIRST_CAP = 128  # under a shorter one, a loop looks better than a risky way to the end
STEP_BUDGET = 3 * 10**8  # of a run that is given no episodes: some ten seconds on one core


@functools.singledispatch
def later_visits_mislead(env: Task) -> bool:
    """Whether a state's values depend on how an episode came to it. A class of task may say so.

    Then the steps after a chosen start do not show the values that play from the beginning has.
    """
    return False


class AdaptiveSetup(Setup):
    """`Adaptive` on a problem.

    Attributes:
        sizes: A round is worth its pass over the tables. Each takes news of a reward about one step
            back, so a deep task gets more and smaller ones.
        most_direct: Exploring starts are played `direct`ly, if there are no more than these.
    """

    def __init__(self, problem: Problem, max_steps: float | None, sampler: str) -> None:
        super().__init__(problem)
        env, gamma = problem.env, problem.gamma
        self.start, self.sampler = start_row(env, problem.start, False), sampler
        self.chooses_starts = getattr(env, "can_start_anywhere", True)
        self.limit = StepLimit.for_learning(env, gamma, env.checked_limit(max_steps))
        self.endless = self.limit.cause == "discount" and is_endless(env)
        self.time_matters = self.limit.cause == "task" and self.limit.binds(env)
        # Only such episodes show how much time a state has left, and which ones a `start` needs.
        needs_own_start = self.time_matters or self.start is not None
        self.also_plays_own_start = self.chooses_starts and needs_own_start
        self.depth = env.steps_to_every_state
        self.pairs = int(np.count_nonzero(env.legal))
        least = -(-self.pairs // min(self.depth, 4))
        self.sizes = RoundSizes(least, share=max(self.depth, FEWEST_ROUNDS))
        only_explores = self.chooses_starts and not needs_own_start and sampler == "episodes"
        self.most_direct = direct.most_episodes(env, self.limit) if only_explores else 0
        dawdles = gamma == 1 and env.can_loop and _has_free_steps(problem)
        self.gamma = gamma - HASTE * dawdles
        own_cap = max_steps is None and env.can_loop and self.limit.cause != "task"
        self._cap_grows = own_cap and self.chooses_starts and not dawdles

    def limit_after(self, episodes: int) -> StepLimit:
        """A cap grows with the episodes per pair, so that early loops do not swamp the averages."""
        if not self._cap_grows:
            return self.limit
        wanted = max(FIRST_CAP, 4 * self.depth, episodes // self.pairs)
        steps = min(1 << wanted.bit_length() - 1, self.limit.steps or wanted)
        return dataclasses.replace(self.limit, steps=steps)

    def new_group(self, seeds: RunSeeds) -> RunGroup:
        return AdaptiveRun(self, Streams(seeds.sequence(0)))


def _has_free_steps(problem: Problem) -> bool:
    env = problem.env
    if not isinstance(env, TabularMDP):
        return True
    return not env.model.reward[env.model.next < env.n_states].all()


class AdaptiveRun(RunGroup):
    """One run of `Adaptive`."""

    def __init__(self, setup: AdaptiveSetup, streams: Streams) -> None:
        env = self.env = setup.problem.env.for_learning()
        self.setup, self._streams, legal = setup, streams, env.legal.ravel()
        self._plan = Plan(
            greedy=env.legal.argmax(axis=1),
            acting=uniform(env).ravel(),
            doubt=legal.astype(float),
            doubtful=env.legal.sum(axis=1) > 1,
        )
        self._tables = RunTables(
            totals=np.zeros(1, TOTALS),
            n_actions=env.n_actions,
            legal=legal,
            visits=np.zeros(legal.size, np.int64),
            left_at=np.zeros(legal.size, np.int64),
            known=_no_evidence(legal.size),
            plain=_no_evidence(legal.size),
            plan=self._plan,
            batch=_no_evidence(legal.size),
            before=np.empty(env.n_states, np.int64),
        )
        self._totals = self._tables.totals[0]
        self._samplers: dict[StepLimit, Sampler] = {}

    @property
    def episodes(self) -> Array:
        return self._tables.totals["episodes"]

    @property
    def played(self) -> int:
        return int(self._totals["episodes"])

    @property
    def doubtful(self) -> Array:
        """The states in which some action may be better than the policy's by `tolerance`."""
        return self._plan.doubtful

    @property
    def tolerance(self) -> float:
        return float(self._totals["tolerance"])

    @property
    def end_of_round(self) -> int:
        """The episodes after the next whole round."""
        played = self.played
        return played + adaptive.round_size(self.setup.sizes, played)

    def advance(self, until: int, pace: Pace, whole_batches: bool = False) -> bool:
        while (played := self.played) < until:
            end = self.end_of_round
            if whole_batches and end > until:
                break
            if end - played <= self.setup.most_direct:
                self._play_small_rounds(until)
                pace.report(self.played - played)
            else:
                self._play_round(min(end, until) - played, pace)
            if pace.should_pause():
                return False
        return True

    def advance_until_settled(self, pace: Pace) -> str:
        """Play whole rounds until no doubt is left, or no budget. Returns which.

        A rare reward that has never been seen raises no doubt, so a run is never very short.
        """
        while True:
            reached = self.setup.chooses_starts | self._table(self._tables.visits).any(axis=1)
            if self.played >= DEFAULT_EPISODES and not self.doubtful[reached].any():
                return "settled"
            if self._totals["steps"] >= STEP_BUDGET:
                return "budget"
            self.advance(self.end_of_round, pace)

    def _play_small_rounds(self, until: int) -> None:
        env, setup = self.env, self.setup
        adaptive.play_small_rounds(
            self._tables,
            setup.sizes,
            direct.new_player(env, setup.gamma),
            Random(np.empty(STATE_WORDS, np.uint64)),
            self._streams.key,
            np.empty(env.legal.size),
            direct.new_cells(env, 1),
            until,
            setup.most_direct,
        )

    def _play_round(self, episodes: int, pace: Pace) -> None:
        setup = self.setup
        limit = setup.limit_after(self.played)
        own = episodes // 2 * setup.also_plays_own_start
        job = self.exploring_job(self._table(self._plan.acting), setup.gamma, limit)
        if setup.time_matters and not setup.chooses_starts:
            # Later visits have less time left to lose in, which would make a costly loop look good.
            job = dataclasses.replace(job, visits="first", limit=limit)
        self._learn_from(job, episodes - own, pace, own_start=False)
        if own:
            job = dataclasses.replace(
                job, exploring=None, start=setup.start, visits="every", limit=limit
            )
            self._learn_from(job, own, pace, own_start=True)
        self._improve()

    def exploring_job(self, policy: Array, gamma: float, limit: StepLimit) -> Job:
        """Episodes that give the policy's Q for every pair, and most for those in doubt."""
        env, setup, doubt = self.env, self.setup, self._table(self._plan.doubt)
        visits = "first"
        if limit.binds(env) and not env.forks:
            limit = dataclasses.replace(limit, windowed=limit.steps != 1)
        elif setup.time_matters:  # a tree of steps has no windows
            visits = "initial"
        job = functools.partial(Job, env, policy, gamma=gamma, limit=limit, sampler=setup.sampler)
        if setup.chooses_starts:
            starts = np.empty(doubt.shape)
            evidence.spread_starts(doubt.ravel(), self._tables.legal, starts.ravel())
            return job(exploring=starts, visits="initial" if later_visits_mislead(env) else visits)
        # Half an exploring action for each return keeps the importance weights near 1.
        epsilon = 0.5 * max(1 / max(self._mean_length, 1), 1 - gamma if setup.endless else 0)
        explored = _by_state(EVEN * _by_state(1.0 * env.legal) + (1 - EVEN) * _by_state(doubt))
        behavior = (1 - epsilon) * policy + epsilon * explored
        weighting = "weighted-discounting-aware" if setup.endless else "weighted"
        return job(behavior=behavior, weighting=weighting, visits=visits)

    @property
    def _mean_length(self) -> float:
        return int(self._totals["steps"]) / max(self.played, 1)

    def _learn_from(self, job: Job, episodes: int, pace: Pace, own_start: bool) -> None:
        totals, sums = self._totals, Tables.empty(job)
        earlier = self._samplers.get(job.limit) or sampler_for(job)
        sampler = self._samplers[job.limit] = earlier.for_job(job, self._mean_length)
        self._streams.used = int(totals["streams"])
        if not self.setup.chooses_starts:
            sampler.earnings_gamma = self.setup.problem.gamma
        earned = sampler.sample(sums, episodes, self._streams, pace.threads(), pace.report)
        totals["earned"] += earned
        totals["steps"] += sums.steps
        totals["truncated"] += sums.truncated
        totals["streams"] = self._streams.used
        adaptive.take_in(self._tables, sums.sums, episodes, own_start)

    def _improve(self) -> None:
        env, untried = self.env, self._plan.greedy
        if isinstance(env, Simulator) and env.discovers:
            env.legal[:] = env.allowed_by(np.where(env.masks, env.masks, -1))
            untried = env.legal_guess(env.legal.argmax(axis=1))
        adaptive.improve(self._tables, pooled(env, self._tables.known), untried)

    def _table(self, by_pair: Array) -> Array:
        return by_pair.reshape(self.env.legal.shape)

    def estimates(self) -> Estimates:
        tables, plain = self._tables, self._tables.plain
        q = np.where((plain.weight > 0) & tables.legal, plain.mean, np.nan)
        return Estimates(
            q=with_spare_row(self._table(q))[None],
            n=with_spare_row(self._table(tables.visits))[None],
            steps=tables.totals["steps"],
            truncated=tables.totals["truncated"],
            earned=tables.totals["earned"],
            policy=with_spare_row(self._plan.greedy.astype(np.int32))[None],
            left_at=with_spare_row(self._table(tables.left_at))[None],
        )

    def state(self) -> Snapshot:
        tables = self._tables
        arrays = {"visits": tables.visits, "left_at": tables.left_at}
        for name, part in ("known", tables.known), ("plain", tables.plain), ("plan", tables.plan):
            arrays |= {f"{name}.{field}": array for field, array in part._asdict().items()}
        if isinstance(self.env, Simulator) and self.env.discovers:
            arrays |= {"legal": self.env.legal, "masks": self.env.masks}
        totals = {name: tables.totals[name] for name in TOTALS.names or ()}
        return totals | {name: array[None] for name, array in arrays.items()}


def _no_evidence(pairs: int) -> Evidence:
    return Evidence(np.zeros(pairs), np.zeros(pairs), np.zeros(pairs))


def _by_state(odds: Array) -> Array:
    return divide(odds, odds.sum(axis=1, keepdims=True))
