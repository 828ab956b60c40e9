"""The tape: what every player writes and every estimator reads.

A tape is a run of whole episodes, one uint32 tag per step. A tag's high bits index an array of
STEP records, and its low bits are the flags below. An entry that is no decision, such as an
ending at the deal, names the pair and the state one past the real ones.
"""

from typing import NamedTuple

import numpy as np

from .jit import Array, inline, kernel, u64
from .simd import prefetch

STEP = np.dtype([("reward", np.float64), ("pair", np.uint32), ("state", np.uint32)], align=True)

# A step's rank: what it is the first of. Players write the first two; `mark_repeats` the rest.
OPENS_EPISODE, NEW_STATE, NEW_PAIR, REPEAT = range(4)
RANK = 3
LAST = 4  # the episode ends here
TIED = 8  # on an opening step: this episode is correlated with the one before it
CUT = 16  # with LAST: by a step limit
INDEX_SHIFT = 5
AHEAD = 24  # steps between asking for a record and reading it


class Tape(NamedTuple):
    tags: Array  # uint32 (lanes, capacity)
    ends: Array  # int64: whole episodes fill tags[lane, : ends[lane]]
    steps: Array  # STEP


@inline
def is_large(steps: Array) -> bool:
    """Whether a tape's records are too many to stay in the cache."""
    return len(steps) > 2**15


@inline
def fetch_ahead(steps: Array, tags: Array, t: int) -> None:
    if 0 <= t < len(tags):
        prefetch(steps, tags[u64(t)] >> INDEX_SHIFT)


@kernel
def mark_repeats(tape: Tape, state_seen: Array, pair_seen: Array, clock: Array) -> None:
    """Rank each step by whether its episode has met its state, and its pair, before.

    The `seen` arrays hold the last episode to meet each, by the count in `clock[0]`.
    """
    episode = clock[0]
    for lane in range(len(tape.ends)):
        tags = tape.tags[lane][: tape.ends[lane]]
        for t in range(u64(len(tags))):
            if is_large(tape.steps):
                fetch_ahead(tape.steps, tags, np.int64(t) + AHEAD)
            tag = u64(tags[t])
            step = tape.steps[tag >> u64(INDEX_SHIFT)]
            episode += tag & u64(RANK) == u64(OPENS_EPISODE)
            old_state = state_seen[step.state] == episode
            old_pair = pair_seen[step.pair] == episode
            tags[t] = tag + u64(old_state) + u64(old_pair)
            state_seen[step.state] = pair_seen[step.pair] = episode
    clock[0] = episode
