"""Control by a rule: episode by episode in a kernel, and in batches once a sampler is quicker."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mcfast.envs.simulator import Simulator
from mcfast.envs.tabular import TabularMDP
from mcfast.learning import users_rules
from mcfast.learning.agents import InitialTables
from mcfast.learning.batches import Batches
from mcfast.learning.cap import is_endless
from mcfast.learning.engine import (
    EpisodeGroup,
    estimates_of,
    has_repeats,
    new_queue,
    round_settings,
    start_cells,
    step_sizes,
    world_for,
)
from mcfast.learning.group import Estimates, Pace, Problem, RunGroup, Setup
from mcfast.sampling.choose import sampler_for
from mcfast.sampling.histogram import has_batch_player
from mcfast.sampling.job import Job, start_row
from mcfast.sampling.sampler import Sampler
from mcfast.sampling.tables import PairSums
from mcfast.support.checks import Array
from mcfast.support.functions import UserFunction
from mcfast.support.schedules import schedule
from mcfast.support.seeds import RunSeeds, Streams
from mcfast_kernels.base.callback import Bound, Callback
from mcfast_kernels.base.jit import is_outside_kernels
from mcfast_kernels.learn import simulated
from mcfast_kernels.learn.engine import NEVER, Engine, Interval, Settings
from mcfast_kernels.policy.rules import EpsilonSoft, ShownTables, chance_writers, choose_by_rule
from mcfast_kernels.returns.recursion import Discount

if TYPE_CHECKING:
    from mcfast.learning.methods.control import Control

GROWTH = 1 / 16  # an automatic batch's share of the episodes so far
REFRESH = 1_000  # the fewest episodes between automatic copies of the target
SETTLED_VISITS = 100  # episodes for each pair, after which averages seldom change the policy
LARGE_BATCH = 4096  # smaller fixed batches are not worth a sampler
BATCH_SETUP_STEPS = 2**13  # the kernel plays so many while a sampler is set up, on a small task
KERNEL_SETUP_STEPS = 2**11  # or so many, where batches need no Python
SETUP_STEPS_PER_OUTCOME = 1 / 8  # and so many more for each outcome of its model


class ControlSetup(Setup):
    """A `Control` method on a problem."""

    def __init__(self, method: "Control", problem: Problem) -> None:
        super().__init__(problem)
        env, gamma = problem.env, problem.gamma
        self.method, self.acting = method, method.acting(env)
        self.side_by_side, self.behavior = isinstance(env, TabularMDP), self.acting.behavior
        self.chooses_starts = self.acting.starts is not None
        self.start = start_row(env, problem.start, self.chooses_starts)
        self.exploring = self.acting.starts if isinstance(self.acting.starts, np.ndarray) else None
        self.limit = method.step_limit(problem)
        # With no end to wait for, whole episodes would never have a weight.
        self.endless = self.limit.cause == "discount" and is_endless(env)
        # Weights favour an episode's last steps, and a cut would pass those off as an ending.
        voids_cut = self.limit.cause == "cap" and not env.has_traps
        discount = Discount(gamma, gamma if self.endless else 1.0, False, voids_cut)
        self.initial = InitialTables(env, method, self.acting)
        self.initial_counts = self.initial.n[:-1]
        self.waits = method.batch not in ("auto", 1)
        settles = method.step_size is None and not self.acting.rule
        self.settings = Settings(
            **round_settings(env, self.limit, method.visits),
            discount=discount,
            chosen_action=self.chooses_starts,
            exploration=schedule(self.acting.exploration),
            batch=Interval(int(method.batch), 0.0) if self.waits else Interval(1, GROWTH),
            refresh=_refresh_interval(self.acting.refresh),
            speculates=not (method.bootstraps or self.acting.reads_other_states),
            alone_from=SETTLED_VISITS * env.legal.size if settles else NEVER,
            target_acts=not self.acting.off_policy,
        )
        if method.batch == 1 and method.sampler == "aggregate":
            self.settings = self.settings._replace(batch=Interval(1, 0.0))

    @functools.cached_property
    def start_cells(self) -> Array:
        return start_cells(self.problem.env, self.start, self.exploring)

    @functools.cached_property
    def job(self) -> Job:
        """That of a batch, with blanks for its policies."""
        blank, weighting = np.zeros(self.problem.env.legal.shape), None
        if self.acting.off_policy:
            weighting = "weighted-discounting-aware" if self.endless else "weighted"
        return Job(
            self.problem.env,
            blank,
            behavior=blank if weighting else None,
            weighting=weighting,
            gamma=self.problem.gamma,
            visits=self.method.visits,
            start=self.start,
            exploring=self.exploring,
            limit=self.limit,
            sampler=self.method.sampler,
            voids_cut=self.settings.discount.voids_cut,
        )

    def steps_before_batches(self, rule: Any) -> int:
        """The kernel learns for this many steps, and then a sampler takes over."""
        env, method, settings = self.problem.env, self.method, self.settings
        in_order = method.step_size is not None or callable(self.acting.starts)
        in_order |= method.bootstraps or not chance_writers.serves(type(rule))
        may_freeze = method.batch != "auto" or method.may_freeze(env)
        if method.sampler == "aggregate":
            if in_order:
                raise ValueError(f"{method!r} needs each episode in turn, which aggregates lack")
            if not may_freeze and self.acting.rule:
                name = type(method).__name__
                raise ValueError(
                    f"{name} changes its policy every episode; give aggregates a batch"
                )
            return 0
        frequent_refresh = settings.refresh.least < LARGE_BATCH and not settings.refresh.share
        if in_order or frequent_refresh or not may_freeze:
            return NEVER
        if method.batch != "auto":
            return 0 if int(method.batch) >= LARGE_BATCH else NEVER
        size = len(env.model.next) if isinstance(env, TabularMDP) else env.legal.size
        fixed = KERNEL_SETUP_STEPS if has_batch_player(self.job) else BATCH_SETUP_STEPS
        return int((fixed + size * SETUP_STEPS_PER_OUTCOME) / GROWTH)

    def new_group(self, seeds: RunSeeds) -> RunGroup:
        return ControlGroup(self, seeds)


def _refresh_interval(refresh: float | str | None) -> Interval:
    if refresh == "auto":
        return Interval(REFRESH, GROWTH)
    return Interval(NEVER if refresh is None else int(refresh), 0.0)


class ControlGroup(EpisodeGroup):
    """Runs of a `Control` method."""

    def __init__(self, setup: ControlSetup, seeds: RunSeeds) -> None:
        self._setup, method, acting, env = setup, setup.method, setup.acting, setup.problem.env
        agent = setup.initial.agent(seeds, setup.waits)
        shown, live = (
            ShownTables(values.value, values.visits, agent.legal.mask, agent.ties)
            for values in (agent.shown, agent.values)
        )
        bound: dict[str, Bound] = {}
        self._rule: Any = EpsilonSoft(agent.acting, agent.legal)
        if isinstance(acting.rule, UserFunction):
            self._rule = bound["rule"] = users_rules.acting_rule(acting.rule, shown)
        elif acting.rule:
            self._rule = acting.rule(shown)
            outside = is_outside_kernels(type(self._rule))
            bound["rule"] = Bound(choose_by_rule, self._rule, users_rules.RULE_ARGUMENTS, outside)
        if isinstance(acting.starts, UserFunction):
            bound["starts"] = users_rules.starting_rule(acting.starts, live)
        if isinstance(method.step_size, UserFunction):
            asked = bound["step_size"] = users_rules.step_size_rule(method.step_size, live)
            sizes = step_sizes(1.0)._replace(
                varies=True, known=asked.context.alpha, function=asked.callback
            )
        else:
            sizes = step_sizes(method.step_size)  # type: ignore[arg-type]
        callbacks = {name: part.callback for name, part in bound.items()}
        engine = Engine(
            world=world_for(env),
            update=method.update(),
            agent=agent,
            settings=setup.settings,
            queue=new_queue(
                env,
                setup.settings,
                q_repeats=has_repeats(env, method.visits),
                follows_updates=bool(acting.rule) and not setup.waits,
            ),
            starts=setup.start_cells,
            start_function=callbacks.get("starts", Callback()),
            rule=callbacks.get("rule", Callback()),
            step_sizes=sizes,
        )
        chosen_state = setup.chooses_starts or setup.start is not None
        super().__init__(env.for_learning(), seeds, engine, list(bound.values()), chosen_state)
        self._batches_from = setup.steps_before_batches(self._rule)
        self._sampler: Sampler | None = None
        agent.clocks["refresh_at"] = setup.settings.refresh.least
        if setup.waits or not self._batches_from:
            agent.clocks["improve_at"] = setup.settings.batch.least
        agent.clocks["batches"] = not self._batches_from

    def advance(self, until: int, pace: Pace, whole_batches: bool = False) -> bool:
        clocks = self.agent.clocks
        if self._batches_from == NEVER or (self._batches_from and until < LARGE_BATCH):
            return self.play_episodes(np.full(len(clocks), until), pace)
        # A run may turn to batches only where its episodes are a power of two.
        while (behind := ~clocks["batches"] & (self.episodes < until)).any():
            look = max(LARGE_BATCH, 1 << int(self.episodes[behind].min()).bit_length())
            finished = self.play_episodes(np.where(behind, min(look, until), 0), pace)
            self._turn_to_batches(behind & (self.episodes == look))
            if not finished:
                return False
        if not clocks["batches"].any():
            return True
        return self._batches.advance(until * clocks["batches"], whole_batches, pace, self._sample)

    def _turn_to_batches(self, looked_at: Array) -> None:
        clocks = self.agent.clocks
        turns = looked_at & (clocks["steps"] >= self._batches_from)
        due = (clocks["episodes"][turns] * (1 + GROWTH)).astype(np.int64)
        if self._setup.acting.refresh == "auto":  # so that both fall due together
            due = clocks["refresh_at"][turns]
        clocks["batches"][turns], clocks["improve_at"][turns] = True, due
        if self.engine.settings.target_acts:
            clocks["frozen_at"][turns] = clocks["episodes"][turns]

    @functools.cached_property
    def _batches(self) -> Batches:
        return Batches(self.engine, self._rule, self._setup.job)

    def _sample(self, run: int, episodes: int, streams: Streams, pace: Pace) -> PairSums:
        clock, job = self.agent.clocks[run], self._batches.frozen_job(self.env)
        if self._sampler is None or not clock["episodes"]:
            self._sampler = sampler_for(job)
        if clock["episodes"]:
            self._sampler = self._sampler.for_job(job, clock["steps"] / clock["episodes"])
        sums = self._sampler.pair_sums(episodes, streams, pace.threads(), pace.report)
        if isinstance(self.env, Simulator) and self.env.discovers:
            simulated.narrow(self.agent, self.env.masks)
        return sums

    def trace(self, episodes: int) -> Iterator[tuple[Array, Array, bool]]:
        if self._batches_from != NEVER:
            raise ValueError(
                "batches are summed without keeping their episodes; use a batch under "
                f"{LARGE_BATCH:,}, such as batch=1"
            )
        return super().trace(episodes)

    def estimates(self) -> Estimates:
        agent, clocks = self.agent, self.agent.clocks
        shape = len(clocks), *agent.legal.mask.shape
        policy = agent.greedy.reshape(shape[:2])
        if discovers := isinstance(self.env, Simulator) and self.env.discovers:
            policy = policy.copy()
            if self._setup.method.initial_policy is None:  # a tie is no reason to risk an action
                policy[0, :-1] *= self.env.masks != 0
            policy[0, :-1] = self.env.legal_guess(policy[0, :-1])
        return Estimates(
            q=estimates_of(agent.values, agent.averages).reshape(shape),
            n=agent.values.visits.reshape(shape),
            steps=clocks["steps"] - agent.values.visits.reshape(shape)[:, -1, 0],
            truncated=clocks["truncated"],
            earned=clocks["earned"],
            policy=policy,
            left_at=agent.left_at.reshape(shape),
            legal=agent.legal.mask[None] if discovers else None,
        )

    def tables(self) -> dict[str, Any]:
        agent = self.agent
        names = ["values", "greedy", "left_at", "fence", "target", "improved"]
        names += ["unimproved", "uncopied"] + ["shown"] * (agent.shown is not agent.values)
        # A fixed behaviour changes too, where a simulator's legal actions narrow it.
        if self._setup.acting.refresh is not None or isinstance(self.env, Simulator):
            names.append("acting")
        return {name: getattr(agent, name) for name in names}
