"""Playing a tabular task: its alias tables, and the sampler that serves every job."""

import functools
import itertools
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
from mcfast_kernels.rng import Random
from mcfast_kernels.tape import LAST, STEP, Tape, localize

T = TypeVar("T")

LANES = 32
STEPS_PER_CALL = 2**17  # keeps a tape within the processor's cache
CACHED_STEPS = 2**17  # more records than this do not fit there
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
    rows = Rows(first, np.empty(len(weight), alias.CELL))
    rows.cells["own"] = outcomes
    alias.build(rows, weight.astype(np.float64), np.empty(len(weight), np.int64))
    return rows


def numbered_outcomes(env: TabularMDP) -> Array:
    return env.model.next.astype(np.int64) << 32 | np.arange(len(env.model.next))


@per_task
def transitions(env: TabularMDP) -> Transitions:
    model = env.model
    rows = alias_rows(model.first, model.probability, numbered_outcomes(env))
    return Transitions(rows, model.reward)


@per_task
def step_records(env: TabularMDP) -> Array:
    steps = np.empty(len(env.outcome_pair), STEP)
    steps["reward"], steps["pair"] = env.model.reward, env.outcome_pair
    steps["state"] = env.outcome_pair // env.n_actions
    return steps


def folded_rows(env: TabularMDP, job: Job) -> tuple[Rows, Array]:
    """Each row's outcomes under the acting policy, and their weights, before any aliasing."""
    most = 2 * len(env.model.next)
    rows = Rows(np.empty(env.n_states + 2, np.int64), np.empty(most, alias.CELL))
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
        rng, steps, endings = Random(_pilot_stream().state.copy()), 0, 0
        for played in self._play(rng, PILOT_EPISODES, 1, 64):
            tags = played.tape.tags[0, : played.tape.ends[0]]
            steps, endings = steps + len(tags), endings + np.count_nonzero(tags & LAST)
            if played.tape.tags.size > PILOT_EPISODES * SLOW_EPISODE * 2:
                return 4.0 * SLOW_EPISODE
        return steps / endings

    def tapes(
        self, rng: Random, episodes: int, stop: threading.Event, in_order: bool
    ) -> Iterator[Played]:
        alone = in_order or self.episode_cost >= SLOW_EPISODE
        width = 1 if alone else min(LANES, 1 + episodes // 8)
        tapes = self._play(rng, episodes, width, self.episode_cost)
        return itertools.takewhile(lambda _: not stop.is_set(), tapes)

    def _play(self, rng: Random, episodes: int, width: int, length: float) -> Iterator[Played]:
        limit, most = self.job.limit or 0, STEPS_PER_CALL // width
        state, words = np.empty(width, lanes.LANE), np.empty(lanes.ROUNDS * width, np.uint64)
        lanes.start(self._rows, limit, rng, state)
        # A capacity that is no power of two spreads the lanes over the cache's sets.
        tape = Tape(np.empty((width, 2 * most + 16), np.uint32), np.zeros(width, int), self._steps)
        large = len(self._steps) > CACHED_STEPS and self._ratios is None
        local = np.empty(2 * STEPS_PER_CALL, STEP) if large else None
        waiting, unfinished = episodes - width, 0
        while unfinished >= 0:
            expected = unfinished + length * (waiting / width + 2)
            rounds = lanes.ROUNDS * (1 + int(min(expected, most - 1)) // lanes.ROUNDS)
            if unfinished + rounds > tape.tags.shape[1]:
                tape = _longer(tape, state["filled"])
            waiting, cut, unfinished = lanes.play(
                self._rows, limit, rng, state, tape, tape.tags.ravel(), words, waiting, rounds
            )
            if local is None or tape.ends.sum() > len(local):
                yield Played(tape, self._ratios, cut)
            else:
                localize(tape, local)
                yield Played(tape._replace(steps=local), None, cut)


def _longer(tape: Tape, filled: Array) -> Tape:
    width, capacity = tape.tags.shape
    if capacity > MAX_EPISODE_STEPS + STEPS_PER_CALL:
        raise ValueError(
            f"an episode went on past the limit of {MAX_EPISODE_STEPS:,} steps; "
            "set a step limit with env.with_max_steps(n)"
        )
    tags = np.empty((width, min(2 * capacity, MAX_EPISODE_STEPS + 2 * STEPS_PER_CALL)), np.uint32)
    for lane, count in enumerate(filled.clip(0)):
        tags[lane, :count] = tape.tags[lane, :count]
    return tape._replace(tags=tags)


@functools.cache
def _pilot_stream() -> Random:
    return Streams(0, used=2**40).take()
