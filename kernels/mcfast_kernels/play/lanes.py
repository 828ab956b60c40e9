"""Play any tabular task under a frozen policy, several episodes side by side, onto a tape.

Each lane plays one episode after another, and a round is one step of every lane. Lanes play on
blindly, and afterwards `_admit` keeps exactly the episodes that were asked for. Whether an
episode is kept depends only on others, so short ones are not favoured.
"""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.alias import AliasRows, locate, pick_cell, settle
from mcfast_kernels.base.jit import Array, ByType, inline, kernel, routine, u64
from mcfast_kernels.base.rng import Random, fill
from mcfast_kernels.base.simd import load, multiply_wide, prefetch, select, store
from mcfast_kernels.play.packed_alias import (
    LANES,
    ROUNDS,
    Cursor,
    PackedTable,
    aim_eight,
    begin,
    refill,
    settle_eight,
)
from mcfast_kernels.returns.tape import CUT, INDEX_SHIFT, LAST, NEW_STATE, VISIT_CLASS, Tape

LANE = np.dtype(
    [
        ("cell", np.uint64),  # of the next step, and the bits that will settle it
        ("bits", np.uint64),
        ("ended", np.uint64),  # 1 if the next step opens an episode, and so needs no cell
        ("cursor", np.uint64),  # where this call's steps go in the flattened tape
        ("due", np.int64),  # the round of this call in which the episode meets the step limit
        ("filled", np.int64),  # codes on the tape, the unfinished episode included; -1 once done
    ],
    align=True,
)


class FirstSteps(NamedTuple):
    """How episodes' first steps are drawn: a start picks one of `rows`, and that an outcome.

    One row of them all would be as large as the policy's table, and change with any part of it.
    """

    starts: Array  # CELL: `row << 32`, or else the whole outcome of an ending at the deal
    rows: AliasRows


class ScalarStepper(NamedTuple):
    """Steps any number of lanes through a task of any size."""

    rows: AliasRows  # by state; an ending leads to a last one, which is empty
    openings: FirstSteps
    words: Array  # uint64: ROUNDS for each lane
    opened: Array  # uint64: as many first steps, drawn ahead


class VectorStepper(NamedTuple):
    """Steps LANES lanes through a packed table whose keys are the outcomes' numbers."""

    table: PackedTable
    cursor: Cursor
    age: Array  # uint32: the steps so far in each lane's episode
    codes: Array  # uint32 scratch: ROUNDS rows of LANES


def prepare(stepper: Any, limit: int, rng: Random, lanes: Array) -> None:
    """Put every lane before an episode."""


def advance(stepper: Any, limit: int, rng: Random, lanes: Array, codes: Array, first: int) -> None:
    """Write ROUNDS step codes for each lane, from round `first` of this call."""


_prepare, _advance = ByType(prepare), ByType(advance)


@routine
def _draw_openings(openings: FirstSteps, rng: Random, opened: Array, bits: Array) -> None:
    """In three passes, each of which asks the cache for the next one's cells. `bits` is scratch."""
    starts, rows = openings.starts, openings.rows
    fill(rng, bits, len(opened))
    for i in range(u64(len(opened))):
        opened[i] = bits[i]
        prefetch(starts, multiply_wide(bits[i], u64(len(starts)))[0])
    fill(rng, bits, len(opened))
    for i in range(u64(len(opened))):
        start = pick_cell(starts, opened[i])
        cell, bits[i] = locate(rows, start >> u64(32), bits[i])
        opened[i] = select(start & u64(LAST) != u64(0), start, cell << u64(32))
        prefetch(rows.cells, cell)
    for i in range(u64(len(opened))):
        if not opened[i] & u64(LAST):
            opened[i] = settle(rows, opened[i] >> u64(32), bits[i]) & ~u64(VISIT_CLASS)


@_prepare.body(ScalarStepper)
def _prepare_scalar(stepper: ScalarStepper, limit: int, rng: Random, lanes: Array) -> None:
    _draw_openings(stepper.openings, rng, stepper.opened, stepper.words)
    for lane in lanes:
        lane.ended, lane.due = 1, limit - 1


@_advance.body(ScalarStepper)
def _advance_scalar(
    stepper: ScalarStepper, limit: int, rng: Random, lanes: Array, codes: Array, first: int
) -> None:
    rows, words, opened, used = stepper.rows, stepper.words, stepper.opened, u64(0)
    fill(rng, words, len(words))
    for t in range(first, first + ROUNDS):
        offset = u64((t - first) * len(lanes))
        for i in range(u64(len(lanes))):
            lane = lanes[i]
            outcome = select(lane.ended != u64(0), opened[used], settle(rows, lane.cell, lane.bits))
            used += lane.ended
            if limit:
                due = select(outcome & u64(LAST) != u64(0), t + limit, lane.due)
                lane.due = due
                if due == t:
                    lane.due, outcome = t + limit, outcome | u64(LAST | CUT)
            codes[lane.cursor + u64(t)], lane.ended = outcome, outcome // u64(LAST) & u64(1)
            # Finding the next cell a round early leaves time to fetch it.
            cell, lane.bits = locate(rows, outcome >> u64(32), words[offset + i])
            lane.cell = cell
            prefetch(rows.cells, cell)
    _draw_openings(stepper.openings, rng, opened[:used], words)


@_prepare.body(VectorStepper)
def _prepare_vector(stepper: VectorStepper, limit: int, rng: Random, lanes: Array) -> None:
    begin(stepper.table, rng, stepper.cursor)


@_advance.body(VectorStepper)
def _advance_vector(
    stepper: VectorStepper, limit: int, rng: Random, lanes: Array, codes: Array, first: int
) -> None:
    table, cursor, ages, fresh = stepper.table, stepper.cursor, stepper.age, stepper.codes
    refill(rng, cursor, ROUNDS)
    for i in range(u64(0), u64(ROUNDS * LANES), u64(8)):
        key, state = settle_eight(table, rng, cursor, i)
        age = load(ages, i & u64(LANES - 1), 8) + 1
        step_code = select(age == 1, key << INDEX_SHIFT, (key << INDEX_SHIFT) | NEW_STATE)
        step_code = select(
            state == table.n_states,
            step_code | LAST,
            select(age == limit, step_code | LAST | CUT, step_code),
        )
        state = select(age == limit, table.n_states, state)
        store(ages, i & u64(LANES - 1), select(state == table.n_states, 0, age))
        store(fresh, i, step_code)
        aim_eight(table, cursor, i, state)
    for i in range(u64(LANES)):  # the tape has a row for each lane
        at = lanes[i].cursor + u64(first)
        for t in range(u64(ROUNDS)):
            codes[at + t] = fresh[t * u64(LANES) + i]


@kernel
def start(stepper: Any, limit: int, rng: Random, lanes: Array) -> None:
    """`prepare`, for Python to call."""
    prepare(stepper, limit, rng, lanes)


@inline
def _count(codes: Array, flag: int) -> int:
    """How many of the codes have the flag."""
    total = np.uint32(0)  # narrow, so that a vector holds more
    for t in range(u64(len(codes))):
        total = np.uint32(total + (codes[t] & flag != 0))
    return np.int64(total)  # type: ignore[return-value]


@routine
def _admit(codes: Array, lane: Any, rounds: int, waiting: int) -> tuple[int, int]:
    """Start a waiting episode at each new ending. Returns where whole ones end, and who waits."""
    old = lane.filled
    lane.filled += rounds
    endings = _count(codes[old : lane.filled], LAST)
    if endings == 0:
        return 0, waiting
    if endings <= waiting:
        end = lane.filled
        while not codes[u64(end - 1)] & LAST:
            end -= 1
        return end, waiting - endings
    lane.filled, end = -1, old
    while waiting >= 0:
        waiting -= codes[u64(end)] & LAST != 0
        end += 1
    return end, 0


@kernel
def play(
    stepper: Any,
    limit: int,
    rng: Random,
    lanes: Array,
    tape: Tape,
    codes: Array,
    waiting: int,
    rounds: int,
) -> tuple[int, int, int]:
    """Step every lane `rounds` times, a multiple of ROUNDS. `codes` is the tape's, flattened.

    Whole episodes that the last call left on the tape are dropped, and unfinished ones go on.
    Returns the episodes still waiting to start, how many were cut at `limit` steps (0 for none),
    and the longest unfinished episode's steps so far, or -1 if all lanes are done.
    """
    width = len(lanes)
    for i in range(width):
        lane, base, used = lanes[i], u64(i * tape.codes.shape[1]), tape.ends[i]
        if used and lane.filled >= 0:
            lane.filled -= used
            for t in range(u64(lane.filled)):
                codes[base + t] = codes[base + u64(used) + t]
        lane.cursor, tape.ends[i] = base + u64(max(lane.filled, 0)), 0
    for first in range(0, rounds, ROUNDS):
        advance(stepper, limit, rng, lanes, codes, first)
    cut, unfinished = 0, -1
    for i in range(width):
        lane, row = lanes[i], tape.codes[i]
        lane.due -= rounds
        if lane.filled >= 0:
            tape.ends[i], waiting = _admit(row, lane, rounds, waiting)
            unfinished = max(unfinished, lane.filled - tape.ends[i])
            cut += _count(row[: tape.ends[i]], CUT) if limit else 0
    return waiting, cut, unfinished
