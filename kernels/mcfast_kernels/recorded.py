"""Put a user's recorded steps on a tape."""

from .jit import Array, kernel, u64
from .simd import select
from .tape import INDEX_SHIFT, LAST, NEW_STATE, OPENS_EPISODE, Tape


@kernel
def write(
    tape: Tape, shape: tuple[int, int], last: Array, state: Array, action: Array, reward: Array
) -> None:
    """`last` marks each episode's last row, and an action of -1 a row that is no decision."""
    n_states, n_actions = shape
    rank = u64(OPENS_EPISODE)
    for t in range(u64(len(last))):
        step = tape.steps[t]
        row = select(action[t] < 0, n_states, state[t])
        step.reward, step.state, step.pair = reward[t], row, row * n_actions + max(action[t], 0)
        tape.tags[0, t] = t << u64(INDEX_SHIFT) | u64(LAST * last[t]) | rank
        rank = select(last[t], u64(OPENS_EPISODE), u64(NEW_STATE))
    tape.ends[0] = len(last)
