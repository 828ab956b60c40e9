"""Episodes in play, one to a lane."""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.jit import inline, u64

MAX_LANES = 256
FEW_LANES = 12  # fewer step quicker one by one than in vectors
_MULTIPLIER = np.uint64(0xF1357AEA2E62A9C5)  # spectrally good, by Steele & Vigna (2022)

_COLUMNS = {
    # The lane's run, and its totals while it has the lane.
    "run": np.uint64,
    "key": np.uint64,
    "first_row": np.uint64,
    "first_entry": np.uint64,
    "first_acting_row": np.uint64,  # 0 where all runs act by one policy
    "steps": np.int64,
    "truncated": np.int64,
    "earned": np.float64,
    # Its episode.
    "episode": np.int64,  # how many of the run's came before it
    "exploration": np.float64,  # ε, or a temperature
    "threshold": np.uint64,  # ε in units of 2^-64
    "length": np.int64,  # one more than the cap, if it was cut there
    "opens_at": np.uint64,  # its first step's place in the order of learning
    # The step last learned from, as in `returns.recursion`.
    "g": np.float64,
    "x": np.float64,
    "w": np.float64,
    "ratio": np.float64,
    "ending": np.float64,
    # The front: the lanes that are still playing, with no gaps. Past it are harmless leftovers.
    "lane": np.uint64,
    "state": np.uint64,
    "pair": np.uint64,  # once an action is chosen
    "word": np.uint64,  # random, for the step at hand
    "place": np.uint64,  # scratch: where in a table to look next
    "rest": np.uint64,  # scratch: the bits that are left to settle an alias cell
}
_COUNTS = [
    "playing",  # the length of the front
    "played",  # the steps of the round so far
    "counted",  # how many of them are early enough in their episodes to be visits
]
# One record of columns: a kernel needs one register for all, and loops over lanes vectorise.
# The padding keeps a lane's fields out of each other's cache sets.
LANES = np.dtype(
    [(name, kind, (MAX_LANES + 8,)) for name, kind in _COLUMNS.items()]
    + [(name, np.uint64, ()) for name in _COUNTS],
    align=True,
)


class Turn(NamedTuple):
    """A lane that is to act in a state."""

    run: Any
    episode: int
    state: Any
    row: Any  # the run's row for the state
    acting_row: Any  # the same in the acting policy
    n_actions: Any
    exploration: float
    threshold: Any


@inline
def turn_of(lanes: Any, lane: Any, state: Any, n_actions: Any) -> Turn:
    return Turn(
        run=lanes.run[lane],
        episode=lanes.episode[lane],
        state=state,
        row=lanes.first_row[lane] + state,
        acting_row=lanes.first_acting_row[lane] + state,
        n_actions=n_actions,
        exploration=lanes.exploration[lane],
        threshold=lanes.threshold[lane],
    )


@inline
def action_bits(word: Any) -> Any:
    """The random bits for a step's action, from its word or from a vector of them."""
    return word * _MULTIPLIER


@inline
def next_word(word: Any) -> Any:
    """The bits for a step's outcome, which are also the next step's word.

    A multiplication makes each from the last, as in a Lehmer generator, and a shift then breaks up
    that generator's lattice. Every episode starts afresh, from a word of SplitMix64.
    """
    word = action_bits(action_bits(word))
    return word ^ word >> u64(32)
