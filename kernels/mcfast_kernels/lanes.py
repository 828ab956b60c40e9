"""Play any tabular task under a frozen policy, several episodes side by side, onto a tape.

Lanes play on blindly, and afterwards `_admit` keeps exactly the episodes that were asked for.
Whether an episode is kept depends only on others, so short ones are not favoured.
"""

from typing import Any

import numpy as np

from .alias import Rows, locate, settle
from .jit import Array, inline, kernel, routine, u64
from .rng import Random, fill, word
from .simd import prefetch, select
from .tape import CUT, LAST, Tape

ROUNDS = 32  # steps per lane between refills of the random words

LANE = np.dtype(
    [
        ("cell", np.uint64),  # of the next step, and the bits that will settle it
        ("bits", np.uint64),
        ("cursor", np.uint64),  # where this call's steps go in the flattened tape
        ("due", np.int64),  # the round of this call in which the episode meets the step limit
        ("filled", np.int64),  # tags on the tape, the unfinished episode included; -1 once done
    ],
    align=True,
)


@kernel
def start(rows: Rows, limit: int, rng: Random, lanes: Array) -> None:
    for lane in lanes:
        lane.cell, lane.bits = locate(rows, u64(len(rows.first) - 2), word(rng))
        lane.due, lane.filled = limit - 1, 0


@inline
def _step(rows: Rows, limit: Any, lanes: Array, tags: Array, t: int, words: Array) -> None:
    """One step in every lane. Two short loops overlap their cache misses better than one."""
    for i in range(u64(len(lanes))):
        lane = lanes[i]
        outcome = settle(rows, lane.cell, lane.bits)
        tags[lane.cursor + u64(t)], lane.cell = outcome, outcome >> u64(32)
        if limit:
            lane.due = select(outcome & u64(LAST) != u64(0), t + limit, lane.due)
            if lane.due == t:
                tags[lane.cursor + u64(t)] |= LAST | CUT
                lane.due, lane.cell = t + limit, len(rows.first) - 2
    for i in range(u64(len(lanes))):
        lane = lanes[i]
        cell, lane.bits = locate(rows, lane.cell, words[i])
        lane.cell = cell
        prefetch(rows.cells, cell)
        prefetch(rows.cells, cell + u64(1))  # a cell may straddle two cache lines


@routine
def _admit(tags: Array, lane: Any, rounds: int, waiting: int) -> tuple[int, int]:
    """Start a waiting episode at each new ending. Returns where whole ones end, and who waits."""
    old, endings = lane.filled, 0
    lane.filled += rounds
    for t in range(u64(old), u64(lane.filled)):
        endings += tags[t] & LAST != 0
    if endings == 0:
        return 0, waiting
    if endings <= waiting:
        end = lane.filled
        while not tags[u64(end - 1)] & LAST:
            end -= 1
        return end, waiting - endings
    lane.filled, end = -1, old
    while waiting >= 0:
        waiting -= tags[u64(end)] & LAST != 0
        end += 1
    return end, 0


@kernel
def play(
    rows: Rows,
    limit: int,
    rng: Random,
    lanes: Array,
    tape: Tape,
    tags: Array,
    words: Array,
    waiting: int,
    rounds: int,
) -> tuple[int, int, int]:
    """Step every lane `rounds` times, a multiple of ROUNDS. `tags` is the tape's, flattened.

    Whole episodes that the last call left on the tape are dropped, and unfinished ones go on.
    Returns the episodes still waiting to start, how many were cut at `limit` steps (0 for none),
    and the longest unfinished episode's steps so far, or -1 if all lanes are done.
    """
    width = len(lanes)
    for i in range(width):
        lane, base, used = lanes[i], u64(i * tape.tags.shape[1]), tape.ends[i]
        if used and lane.filled >= 0:
            lane.filled -= used
            for t in range(u64(lane.filled)):
                tags[base + t] = tags[base + u64(used) + t]
        lane.cursor, tape.ends[i] = base + u64(max(lane.filled, 0)), 0
    for first in range(0, rounds, ROUNDS):
        fill(rng, words, ROUNDS * width)
        for t in range(first, first + ROUNDS):
            if limit:
                _step(rows, limit, lanes, tags, t, words[(t - first) * width :])
            else:
                _step(rows, 0, lanes, tags, t, words[(t - first) * width :])
    cut, unfinished = 0, -1
    for i in range(width):
        lane, row = lanes[i], tape.tags[i]
        lane.due -= rounds
        if lane.filled >= 0:
            tape.ends[i], waiting = _admit(row, lane, rounds, waiting)
            unfinished = max(unfinished, lane.filled - tape.ends[i])
            for t in range(u64(tape.ends[i] if limit else 0)):
                cut += row[t] & CUT != 0
    return waiting, cut, unfinished
