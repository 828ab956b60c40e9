"""The textbook's improvement after every episode, for tabular tasks without cycles, but faster.

Played one at a time, short episodes spend their time on mispredicted branches. The policy seldom
changes, though, so a window of episodes is played ahead under it, breadth first and without
branches, and then learned from in order. As soon as one episode changes the policy, the rest of
the window is thrown away unseen, so each episode that counts followed the policy of its time.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .alias import Rows, draw
from .greedy import MIXED, Actor, act, rank
from .jit import Array, inline, kernel, routine, u64
from .online import EPISODES, IMPROVE_AT, STEPS, WINDOW, Agent, Transitions
from .rng import Random, fill
from .update import Schedule, update

MAX_WINDOW = 256

# `follows` is the step to learn from next: the one before, or the next episode's last.
NODE = np.dtype(
    [("reward", np.float64), ("pair", np.uint32), ("follows", np.uint16), ("episode", np.uint16)],
    align=True,
)
MAX_NODES = 2**16 - 1


class Window(NamedTuple):
    nodes: Array  # NODE: the episodes' first steps, then all second steps, and so on
    last: Array  # uint16: each episode's last node, and one to spare
    words: Array  # uint64 (MAX_WINDOW)
    fences: Array  # float64 (pairs, 2): while Q stays between these, the argmax stands


@routine
def _play(
    world: Transitions, starts: Rows, actor: Actor, rng: Random, window: Window, size: Any
) -> None:
    nodes, words = window.nodes, window.words
    n_states, n_actions = u64(actor.legal_actions.shape[0]), u64(actor.legal_actions.shape[1])
    fill(rng, words, size)
    for i in range(size):
        start = draw(starts, u64(0), words[i])
        state, action = (start >> u64(32)) - u64(1), start & u64(0xFFFFFFFF)
        if action:
            action -= u64(1)
        elif state < n_states:
            action = act(actor, state, rng)
        nodes[i].pair, nodes[i].episode = state * n_actions + action, i
    head, tail = u64(0), size
    while head < tail:
        count = min(tail - head, u64(MAX_WINDOW))
        fill(rng, words, count)
        level = tail
        for i in range(count):
            node, child = nodes[head + i], nodes[tail]
            outcome = draw(world.rows, u64(node.pair), words[i])
            node.reward = world.reward[outcome & u64(0xFFFFFFFF)]
            window.last[node.episode] = head + i
            child.pair, child.follows, child.episode = outcome >> u64(32), head + i, node.episode
            tail += u64(outcome >> u64(32) != n_states)
        for i in range(level, tail):
            state = u64(nodes[i].pair)
            nodes[i].pair = state * n_actions + act(actor, state, rng)
        head += count
    for i in range(size):
        nodes[i].follows = window.last[i + u64(1)]


@routine
def _improve(agent: Agent, fences: Array, pair: Any) -> bool:
    """Rank the state of `pair`, and fence its best action from the rest. True if it changed."""
    n_actions = agent.legal_actions.shape[1]
    state = np.int64(pair) // n_actions
    before = agent.target.best[state]
    rank(agent.values, agent.ranking, agent.target, u64(state))
    best, base = agent.target.best[state], state * n_actions
    rival = -math.inf
    for action in range(n_actions):
        if action != best:
            rival = max(rival, agent.values.value[base + action])
    top = agent.values.value[base + max(best, 0)]
    fence = (top + rival) / 2
    apart = best != MIXED and (rival < fence < top or rival == -math.inf)
    for action in range(n_actions):
        low, high = (fence, math.inf) if action == best else (-math.inf, fence)
        fences[base + action, 0], fences[base + action, 1] = low if apart else math.inf, high
    return best != before or best == MIXED


@inline
def _learn(agent: Agent, gamma: float, window: Window, size: Any) -> tuple[int, int]:
    """Returns how many episodes and steps counted."""
    values, fences, pairs = agent.values, window.fences, u64(len(window.fences))
    i, stop = u64(window.last[0]), size - u64(1)
    g, steps = 0.0, 0
    while True:
        node = window.nodes[i]
        pair = u64(node.pair)
        g += node.reward
        if pair < pairs:
            steps += 1
            update(values, pair, g, 1.0, Schedule(0.0, 1.0, 0.0))
            fenced = fences[pair, 0] < values.value[pair] < fences[pair, 1]
            if not fenced and _improve(agent, fences, pair):
                stop = u64(node.episode)
        if i == stop:  # an episode's first node has the episode's own number
            return np.int64(stop) + 1, steps  # type: ignore[return-value]
        g *= gamma * (i >= size)
        i = u64(node.follows)


@kernel
def run(
    world: Transitions,
    starts: Rows,
    agent: Agent,
    gamma: float,
    epsilon: float,
    rng: Random,
    window: Window,
    until_episodes: int,
    until_steps: int,
) -> int:
    """Like `online.run`. Returns how many episodes of the last window counted."""
    clock, counted = agent.clock, 0
    actor = Actor(agent.target, agent.legal_actions, agent.legal_count, epsilon)
    while clock[EPISODES] < until_episodes and clock[STEPS] < until_steps:
        size = max(1, min(clock[WINDOW], len(window.last) - 1, until_episodes - clock[EPISODES]))
        _play(world, starts, actor, rng, window, u64(size))
        counted, steps = _learn(agent, gamma, window, u64(size))
        clock[EPISODES] += counted
        clock[STEPS] += steps
        clock[WINDOW] = size + size // 4 + 1 if counted == size else size - size // 3 - 1
    clock[IMPROVE_AT] = clock[EPISODES] + 1
    return counted
