"""The mean returns of many deterministic policies. Each is a row, with an action for every state.

A policy's bits do not depend on the others, which a matrix product would not promise.
"""

from typing import Any

from mcfast_kernels.base.eights import EIGHT, counting_from, gather
from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.base.model import Model
from mcfast_kernels.base.simd import any_of, load, select, store
from mcfast_kernels.exact.bellman import eliminate


@inline
def _later(model: Model, pair: Any, v: Array) -> Any:
    """Σ p v(s′), for eight policies."""
    later = load(v, 8 * model.n_states, 8)
    for outcome in range(u64(model.first[pair]), u64(model.first[pair + u64(1)])):
        later = later + load(v, EIGHT * u64(model.next[outcome]), 8) * model.probability[outcome]
    return later


@kernel
def evaluate_backward(
    model: Model,
    order: Array,
    gamma: float,
    rewards: Array,
    start: Array,
    actions: Array,
    v: Array,
    means: Array,
) -> None:
    """For a task without cycles, with these mean `rewards` by pair, eight policies at a time.

    `v` is scratch: eight zeros for each state and the end. `means` has room for whole vectors.
    """
    for policy in range(u64(0), u64(len(actions)), EIGHT):
        policies, mean = counting_from(policy), load(v, 8 * model.n_states, 8)
        first = select(policies < len(actions), policies, 0) * actions.shape[1]
        for state in order:
            taken, value = gather(actions, first + state), load(v, 8 * model.n_states, 8)
            for action in range(model.n_actions):
                if any_of(taken == action):
                    pair = u64(state * model.n_actions + action)
                    q = _later(model, pair, v) * gamma + rewards[pair]
                    value = select(taken == action, q, value)
            store(v, 8 * state, value)
            mean = mean + value * start[state]
        store(means, policy, mean)


@kernel
def evaluate_by_elimination(
    model: Model,
    slot: Array,
    gamma: float,
    start: Array,
    actions: Array,
    table: Array,
    work: Array,
    v: Array,
    means: Array,
) -> None:
    """For a small task with cycles.

    `slot` counts from 0 to the number of states. `table`, `work` and `v` are as `eliminate` needs.
    """
    for i in range(len(actions)):
        for scratch in table, work:
            for place in range(u64(scratch.size)):
                scratch.flat[place] = 0.0
        for state in range(model.n_states):
            table[state, actions[i, state]] = 1.0
        eliminate(model, slot[:-1], slot, gamma, table, work, v)
        means[i] = 0.0
        for state in range(model.n_states):
            means[i] += start[state] * v[state] if start[state] else 0.0
