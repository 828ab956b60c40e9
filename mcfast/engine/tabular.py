"""Playing a tabular task: its alias tables, and the sampler that serves every job."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from mcfast.checks import Array
from mcfast.engine.job import Job
from mcfast.engine.sampler import SLOW_EPISODE, Played, TapeSampler
from mcfast.engine.streams import Streams
from mcfast.envs.tabular import TabularMDP
from mcfast.envs.task import MAX_EPISODE_STEPS
from mcfast_kernels import alias, lanes
from mcfast_kernels.alias import Rows
from mcfast_kernels.online import Transitions
from mcfast_kernels.rng import WIDTH, Random
from mcfast_kernels.tape import STEP, Tape

T = TypeVar("T")

LANES = 16
ROUNDS_PER_CALL = 2**13  # keeps a tape within the processor's second-level cache
PILOT_EPISODES = 16


def per_task(function: Callable[[TabularMDP], T]) -> Callable[[TabularMDP], T]:
    """Remember a result for as long as its task lives."""
    results: weakref.WeakKeyDictionary[TabularMDP, T] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def remembered(env: TabularMDP) -> T:
        if env not in results:
            results[env] = function(env)
        return results[env]

    return remembered


def alias_rows(first: Array, weight: Array, outcomes: Array) -> Rows:
    """Alias tables in which row i picks among `outcomes[first[i] : first[i + 1]]`."""
    rows = Rows(first, np.empty((len(weight), 3), np.uint64))
    rows.cells[:, alias.OWN] = outcomes
    alias.build(rows, weight.astype(np.float64), np.empty(len(weight), np.int64))
    return rows


@per_task
def transitions(env: TabularMDP) -> Transitions:
    model = env.model
    outcomes = model.next.astype(np.int64) << 32 | np.arange(len(model.next))
    return Transitions(alias_rows(model.first, model.probability, outcomes), model.reward)


@per_task
def step_records(env: TabularMDP) -> Array:
    steps = np.empty(len(env.outcome_pair), STEP)
    steps["reward"], steps["pair"] = env.model.reward, env.outcome_pair
    steps["state"] = env.outcome_pair // env.n_actions
    return steps


def folded_rows(env: TabularMDP, job: Job) -> tuple[Rows, Array]:
    """Each row's outcomes under the acting policy, and their weights, before any aliasing."""
    most = 2 * len(env.model.next)
    rows = Rows(np.empty(env.n_states + 2, np.int64), np.empty((most, 3), np.uint64))
    weight = np.empty(most)
    alias.fold_policy(env.model, job.acting.ravel(), job.opening, rows, weight)
    return rows, weight


class LaneSampler(TapeSampler):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        env: Any = job.env
        self._rows, weight = folded_rows(env, job)
        alias.build(self._rows, weight, np.empty(len(weight), np.int64))
        self._steps = step_records(env)
        self._ratios = None if job.behavior is None else job.ratio[env.outcome_pair]
        self.repeats = not env.graph.acyclic
        self.episode_cost = self._mean_length()

    def _mean_length(self) -> float:
        """From a few episodes on a fixed stream, which only size the blocks."""
        state, tape = self._start(1, PILOT_EPISODES * SLOW_EPISODE)
        rng = Random(_pilot_stream().state.copy())
        limit = self.job.limit or 0
        waiting, _ = lanes.play(self._rows, limit, rng, state, tape, PILOT_EPISODES, tape.tags.size)
        return int(state.filled[0]) / (PILOT_EPISODES - waiting)

    def _start(self, width: int, capacity: int) -> tuple[lanes.Lanes, Tape]:
        row, filled, age = np.zeros((3, width), np.uint64)
        row[:] = self.job.env.n_states
        words = np.empty(max(WIDTH, lanes.ROUNDS * width), np.uint64)
        tape = Tape(np.empty((width, capacity), np.uint32), np.zeros(width, np.int64), self._steps)
        return lanes.Lanes(row, filled, age, words), tape

    def tapes(
        self, rng: Random, episodes: int, stop: threading.Event, in_order: bool
    ) -> Iterator[Played]:
        width = 1 if in_order or self.episode_cost >= SLOW_EPISODE else min(LANES, episodes)
        rounds = ROUNDS_PER_CALL * (LANES // width)
        # A capacity that is no power of two spreads the lanes over the cache's sets.
        state, tape = self._start(width, 2 * rounds + 16)
        waiting, unfinished = episodes, 0
        while (waiting or unfinished) and not stop.is_set():
            if unfinished + rounds > tape.tags.shape[1]:
                tape = self._longer(tape, state)
            waiting, cut = lanes.play(
                self._rows, self.job.limit or 0, rng, state, tape, waiting, rounds
            )
            unfinished = int((state.filled.view(np.int64) - tape.ends).max())
            yield Played(tape, self._ratios, cut)

    @staticmethod
    def _longer(tape: Tape, state: lanes.Lanes) -> Tape:
        width, capacity = tape.tags.shape
        if capacity > MAX_EPISODE_STEPS + LANES * ROUNDS_PER_CALL:
            raise ValueError(
                f"an episode went on past the limit of {MAX_EPISODE_STEPS:,} steps; "
                "set a step limit with env.with_max_steps(n)"
            )
        longer = min(2 * capacity, MAX_EPISODE_STEPS + 2 * LANES * ROUNDS_PER_CALL)
        tags = np.empty((width, longer), np.uint32)
        for lane, filled in enumerate(state.filled):
            tags[lane, :filled] = tape.tags[lane, :filled]
        return tape._replace(tags=tags)


@functools.cache
def _pilot_stream() -> Random:
    return Streams(0, used=2**40).take()
