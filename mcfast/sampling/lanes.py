"""The sampler that serves every job on a tabular task."""

import itertools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from mcfast.envs.tabular import TabularMDP, tabular_task
from mcfast.envs.task import MAX_EPISODE_STEPS
from mcfast.sampling.alias_tables import (
    PolicyTables,
    new_cursor,
    packed_row_bits,
    per_task,
    step_records,
)
from mcfast.sampling.job import Job
from mcfast.sampling.sampler import PILOT_EPISODES, SLOW_EPISODE, Played, TapeSampler
from mcfast.sampling.starts import opening_starts, outcomes_by_pair
from mcfast.support.checks import Array
from mcfast.support.seeds import pilot_stream
from mcfast_kernels.base.rng import Random
from mcfast_kernels.play import lanes, packed_alias
from mcfast_kernels.returns.tape import LAST, Tape

LANES = 32
STEPS_PER_CALL = 2**17  # keeps a tape within the processor's cache


class LaneSampler(TapeSampler):
    """Plays several episodes side by side, so that none waits for another's table look-up."""

    def __init__(self, job: Job, earlier: "LaneSampler | None" = None) -> None:
        super().__init__(job)
        env = self._env = tabular_task(job.env, "playing episodes")
        self._tables: PolicyTables = PolicyTables(env, job, earlier._tables if earlier else None)
        self._steps, self.repeats = step_records(env), not env.graph.acyclic
        self._ratios = None if job.behavior is None else job.ratio
        # Exploring starts are copied, since the next ones may be written over them.
        self._exploring = None if job.exploring is None else job.exploring.copy()
        self._starts: Array | None = None
        if earlier and earlier.job.start == job.start:
            same = np.array_equal(earlier._exploring, job.exploring)  # type: ignore[arg-type]
            self._starts = earlier._starts if same else None

    def _rebuilt(self, job: Job) -> "LaneSampler":
        return LaneSampler(job, self)

    def pair_block_size(self, episodes: int) -> int:
        return self._even_blocks(episodes, max(2**18, 16 * self._env.legal.size))

    def mean_length(self) -> float:
        rng, steps, endings = pilot_stream(), 0, 0
        for played in self._play(self._scalar(1), rng, PILOT_EPISODES, 1, 64):
            codes = played.tape.codes[0, : played.tape.ends[0]]
            steps, endings = steps + len(codes), endings + int(np.count_nonzero(codes & LAST))
            if played.tape.codes.size > PILOT_EPISODES * SLOW_EPISODE * 2:
                return 4.0 * SLOW_EPISODE
        return steps / endings

    def tapes(
        self, rng: Random, episodes: int, stop: threading.Event, in_order: bool
    ) -> Iterator[Played]:
        alone = in_order or self.episode_cost >= SLOW_EPISODE
        keys = _outcome_keys(self._env)
        many = episodes >= max(8 * packed_alias.LANES, 2**16 / self.episode_cost)
        stepper: Any
        if keys is not None and many and not alone:
            width = packed_alias.LANES
            age = np.zeros(width, np.uint32)
            codes = np.empty(packed_alias.ROUNDS * width, np.uint32)
            stepper = lanes.VectorStepper(self._tables.packed(keys), new_cursor(), age, codes)
        else:
            width = 1 if alone else min(LANES, 1 + episodes // 8)
            stepper = self._scalar(width)
        tapes = self._play(stepper, rng, episodes, width, self.episode_cost)
        return itertools.takewhile(lambda _: not stop.is_set(), tapes)

    def _scalar(self, width: int) -> lanes.ScalarStepper:
        if self._starts is None:
            self._starts = opening_starts(self._env, self.job.start, self._exploring)
        rows = self._tables.rows()
        first_rows = rows if self._exploring is None else outcomes_by_pair(self._env)
        words, opened = np.empty((2, packed_alias.ROUNDS * width), np.uint64)
        return lanes.ScalarStepper(rows, lanes.FirstSteps(self._starts, first_rows), words, opened)

    def _play(
        self, stepper: Any, rng: Random, episodes: int, width: int, length: float
    ) -> Iterator[Played]:
        limit, most = self.job.limit.played or 0, STEPS_PER_CALL // width
        state = np.zeros(width, lanes.LANE)
        lanes.start(stepper, limit, rng, state)
        # A capacity that is no power of two spreads the lanes over the cache's sets.
        tape = Tape(np.empty((width, 2 * most + 16), np.uint32), np.zeros(width, int), self._steps)
        waiting, unfinished = episodes - width, 0
        while unfinished >= 0:
            expected = unfinished + length * (waiting / width + 2)
            rounds = packed_alias.ROUNDS * (1 + int(min(expected, most - 1)) // packed_alias.ROUNDS)
            if unfinished + rounds > tape.codes.shape[1]:
                tape = _longer(tape, state["filled"])
            waiting, cut, unfinished = lanes.play(
                stepper, limit, rng, state, tape, tape.codes.ravel(), waiting, rounds
            )
            yield Played(tape, self._ratios, cut, ratios_by_pair=True)


@per_task
def _outcome_keys(env: TabularMDP) -> Array | None:
    """The outcomes' own numbers, as the keys of a packed table; None if the task is too large."""
    count = len(env.model.next)
    if count > 2**packed_alias.KEY_BITS or packed_row_bits(env) is None:
        return None
    return np.tile(np.arange(count, dtype=np.uint32), (2, 1))


def _longer(tape: Tape, filled: Array) -> Tape:
    width, capacity = tape.codes.shape
    if capacity > MAX_EPISODE_STEPS + STEPS_PER_CALL:
        raise ValueError(
            f"an episode went on past the limit of {MAX_EPISODE_STEPS:,} steps; "
            "set a step limit with env.with_max_steps(n)"
        )
    codes = np.empty((width, min(2 * capacity, MAX_EPISODE_STEPS + 2 * STEPS_PER_CALL)), np.uint32)
    for lane, count in enumerate(filled.clip(0)):
        codes[lane, :count] = tape.codes[lane, :count]
    return tape._replace(codes=codes)
