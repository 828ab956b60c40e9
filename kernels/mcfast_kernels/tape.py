"""The tape: what every player writes and every estimator reads.

A tape is a run of whole episodes, one uint32 tag per step. A tag's high bits index an array of
STEP records, and its low bits are the flags below. An entry that is no decision, such as an
ending at the deal, names the pair and the state one past the real ones.
"""

from typing import NamedTuple

import numpy as np

from .jit import Array, kernel, u64
from .simd import prefetch

STEP = np.dtype([("reward", np.float64), ("pair", np.uint32), ("state", np.uint32)], align=True)

# A step's rank: what it is the first of. Players write the first two; `mark_repeats` the rest.
OPENS_EPISODE, NEW_STATE, NEW_PAIR, REPEAT = range(4)
RANK = 3
LAST = 4  # the episode ends here
TIED = 8  # on an opening step: this episode is correlated with the one before it
CUT = 16  # with LAST: by a step limit
INDEX_SHIFT = 5


class Tape(NamedTuple):
    tags: Array  # uint32 (lanes, capacity)
    ends: Array  # int64: whole episodes fill tags[lane, : ends[lane]]
    steps: Array  # STEP


@kernel
def localize(tape: Tape, local: Array) -> None:
    """Copy the tape's records into `local` in order, and point its tags there.

    Scattered over a large task they would miss the cache again in every later pass.
    """
    index = u64(0)
    for lane in range(len(tape.ends)):
        tags, end = tape.tags[lane], u64(tape.ends[lane])
        for t in range(end):
            prefetch(tape.steps, tags[min(t + u64(32), end - u64(1))] >> INDEX_SHIFT)
            local[index] = tape.steps[u64(tags[t]) >> u64(INDEX_SHIFT)]
            tags[t] = index << u64(INDEX_SHIFT) | u64(tags[t]) & u64(2**INDEX_SHIFT - 1)
            index += u64(1)


@kernel
def mark_repeats(tape: Tape, state_seen: Array, pair_seen: Array, clock: Array) -> None:
    """Rank each step by whether its episode has met its state, and its pair, before.

    The `seen` arrays hold the last episode to meet each, by the count in `clock[0]`.
    """
    episode = clock[0]
    for lane in range(len(tape.ends)):
        tags = tape.tags[lane][: tape.ends[lane]]
        for t in range(u64(len(tags))):
            tag = u64(tags[t])
            step = tape.steps[tag >> u64(INDEX_SHIFT)]
            state, pair = step.state, step.pair
            episode += tag & u64(RANK) == u64(OPENS_EPISODE)
            tags[t] = tag + u64(state_seen[state] == episode) + u64(pair_seen[pair] == episode)
            state_seen[state] = pair_seen[pair] = episode
    clock[0] = episode
