"""Play any tabular task under a frozen policy, several episodes side by side, onto a tape."""

from typing import NamedTuple

from .alias import Rows, draw
from .jit import Array, kernel, u64
from .rng import Random, fill
from .simd import select
from .tape import LAST, Tape

ROUNDS = 32  # steps per lane between refills of the random words


class Lanes(NamedTuple):
    row: Array  # uint64: where each lane stands; the last row means between episodes
    filled: Array  # uint64: tags written so far, the unfinished episode included
    age: Array  # uint64: steps taken in that episode
    words: Array  # uint64 scratch, ROUNDS for each lane


@kernel
def play(
    rows: Rows, limit: int, rng: Random, lanes: Lanes, tape: Tape, waiting: int, rounds: int
) -> tuple[int, int]:
    """Step every lane up to `rounds` times, starting at most `waiting` more episodes.

    Whole episodes that the last call left on the tape are dropped, and unfinished ones go on.
    Returns the episodes still waiting to start, and how many were cut at `limit` steps.
    """
    tags, width = tape.tags, u64(len(lanes.row))
    for lane in range(width):
        used = u64(tape.ends[lane])
        if used:
            lanes.filled[lane] -= used
            for t in range(lanes.filled[lane]):
                tags[lane, t] = tags[lane, used + t]
    start_row, cut = u64(len(rows.first) - 2), 0
    for _ in range(rounds // ROUNDS):
        fill(rng, lanes.words, len(lanes.words))
        for base in range(u64(0), u64(ROUNDS) * width, width):
            idle = u64(0)
            for lane in range(width):
                row = lanes.row[lane]
                opens = row == start_row
                if waiting - opens < 0:
                    idle += u64(1)
                    continue
                waiting -= opens
                outcome = draw(rows, row, lanes.words[base + lane])
                age = select(opens, u64(0), lanes.age[lane]) + u64(1)
                if age == u64(limit) and not outcome & u64(LAST):
                    outcome = start_row << u64(32) | outcome & u64(0xFFFFFFFF) | u64(LAST)
                    cut += 1
                t = lanes.filled[lane]
                tags[lane, t] = outcome
                lanes.row[lane], lanes.age[lane] = outcome >> u64(32), age
                lanes.filled[lane] = t + u64(1)
            if idle == width:
                break
        if idle == width:
            break
    for lane in range(width):
        unfinished = u64(0) if lanes.row[lane] == start_row else lanes.age[lane]
        tape.ends[lane] = lanes.filled[lane] - unfinished
    return waiting, cut
