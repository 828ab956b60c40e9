"""A player with no tables to build, for a few exploring starts on a task without cycles.

It draws each action and then its outcome. Episodes go through a queue breadth first, so that no
branch depends on where one ends.
"""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.alias import AliasRows, draw
from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.base.rng import Random, fill, uniform
from mcfast_kernels.base.simd import select
from mcfast_kernels.returns.moments import add_plain
from mcfast_kernels.returns.recursion import plain_return

QUEUED = np.dtype([("value", np.float64), ("pair", np.uint32), ("next", np.uint32)], align=True)


class DirectPlay(NamedTuple):
    """A task, and scratch to play it in."""

    n_states: int
    n_actions: int
    outcomes: AliasRows  # by pair: the next state in the high half, and the outcome's number
    rewards: Array  # by outcome
    longest: int  # the most steps in an episode
    gamma: float
    queue: Array  # QUEUED: steps, with the reward and then the return. The first stands for an end
    words: Array  # uint64: a few more than one for each episode that the queue has room for
    starts: Array  # uint32: a pair for each episode, and two more


@inline
def _action(chances: Array, bits: Any) -> Any:
    """Rounding never gives an action that has no chance."""
    left, action = np.int64(bits >> u64(11)) * 2.0**-53, 0
    for candidate in range(len(chances)):
        chance = chances[candidate]
        action = max(action, candidate * ((left >= 0) & (chance > 0)))
        left -= chance
    return u64(action)


@routine
def _share_out(chances: Array, episodes: int, rng: Random, starts: Array) -> None:
    """Systematic sampling: each pair starts its share of the episodes, rounded up or down."""
    starts[: episodes + 2] = 0
    edge = uniform(rng)
    for pair in range(len(chances)):
        first = u64(int(edge))
        starts[first] = select(chances[pair] > 0, pair, starts[first])
        edge += chances[pair] * episodes
    latest = starts[0]
    for i in range(u64(episodes)):
        starts[i] = latest = max(latest, starts[i])


@routine
def _play_queue(player: DirectPlay, acting: Array, rng: Random, starts: Array) -> int:
    """Queue the steps and their rewards from entry 1 on. Returns where they end."""
    queue, words, n_actions = player.queue, player.words, u64(player.n_actions)
    for i in range(u64(len(starts))):
        queue[i + u64(1)].pair = starts[i]
    head, tail = 1, 1 + len(starts)
    while head < tail:
        depth_end = tail
        fill(rng, words, tail - head)
        for i in range(head, depth_end):
            step = queue[u64(i)]
            words[u64(i - head)] = draw(player.outcomes, u64(step.pair), words[u64(i - head)])
        for i in range(head, depth_end):  # apart, so that no store's place waits for a draw
            step, outcome = queue[u64(i)], words[u64(i - head)]
            state = outcome >> u64(32)
            goes_on = state != u64(player.n_states)
            step.value, step.next = player.rewards[np.uint32(outcome)], tail * goes_on
            queue[u64(tail)].pair = state
            tail += goes_on
        head = depth_end
        fill(rng, words, tail - head)
        for i in range(head, tail):
            step = queue[u64(i)]
            first = step.pair * n_actions
            step.pair = first + _action(acting[first : first + n_actions], words[u64(i - head)])
    return tail


@kernel
def play(
    player: DirectPlay, chances: Array, acting: Array, rng: Random, episodes: int, cells: Array
) -> int:
    """Add each step's return to the PLAIN `cells`, and return the number of steps.

    `chances` are the pairs' as starts. Opening steps go to the first rows of `cells`, one for each
    pair and the spare, and later steps to the last. Those may be the same.
    """
    queue, steps = player.queue, 0
    at_once, later = (len(queue) - 2) // player.longest, len(cells) - len(chances) - 1
    _share_out(chances, episodes, rng, player.starts)
    queue[0].value = 0.0
    for done in range(0, episodes, at_once):
        begun = min(at_once, episodes - done)
        end = _play_queue(player, acting, rng, player.starts[done : done + begun])
        for i in range(end - 1, 0, -1):
            step = queue[u64(i)]
            step.value = plain_return(step.value, player.gamma, queue[step.next].value)
            add_plain(cells, u64(step.pair + later * (i > begun)), 1.0, step.value)
        steps += end - 1
    return steps
