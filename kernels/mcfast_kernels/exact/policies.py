"""The mean returns of many deterministic policies. Each is a row, with an action for every state.

A policy's bits do not depend on the others, which a matrix product would not promise.
"""

from typing import Any

from mcfast_kernels.base.eights import EIGHT, counting_from, gather
from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.base.model import Model
from mcfast_kernels.base.simd import any_of, load, select, store
from mcfast_kernels.exact.elimination import eliminate


@inline
def _later(model: Model, pair: Any, v: Array) -> Any:
    """Σ p v(s′), for eight policies."""
    later = load(v, 8 * model.n_states, 8)
    for outcome in range(u64(model.first[pair]), u64(model.first[pair + u64(1)])):
        later = later + load(v, EIGHT * u64(model.next[outcome]), 8) * model.probability[outcome]
    return later


@inline
def _sweep(
    model: Model, order: Array, gamma: float, rewards: Array, taken: Array, v: Array, new: Array
) -> bool:
    """new(s) ← r(s, π(s)) + γ Σ p v(s′), for eight policies. Returns whether it differs from v."""
    changed = False
    for state in order:
        own, value = load(taken, 8 * state, 8), load(v, 8 * model.n_states, 8)
        for action in range(model.n_actions):
            if any_of(own == action):
                pair = u64(state * model.n_actions + action)
                value = select(own == action, _later(model, pair, v) * gamma + rewards[pair], value)
        changed |= any_of(value != load(v, 8 * state, 8))
        store(new, 8 * state, value)
    return changed


@kernel
def evaluate_by_sweeps(
    model: Model,
    order: Array,
    gamma: float,
    rewards: Array,
    start: Array,
    actions: Array,
    sweeps: int,
    taken: Array,
    v: Array,
    new: Array,
    means: Array,
) -> None:
    """Back up values from 0, with these mean `rewards` by pair, for eight policies at a time.

    `taken` (uint64), `v` and `new` are scratch: eight zeros for each state and the end. Pass `v`
    as `new` too for sweeps in place. `means` has room for whole vectors.
    """
    for policy in range(u64(0), u64(len(actions)), EIGHT):
        policies, mean = counting_from(policy), load(v, 8 * model.n_states, 8)
        first = select(policies < len(actions), policies, 0) * actions.shape[1]
        for state in order:
            store(taken, 8 * state, gather(actions, first + state))
            store(v, 8 * state, mean)
        for _ in range(sweeps):
            changed = _sweep(model, order, gamma, rewards, taken, v, new)
            v, new = new, v
            if not changed:
                break
        for state in order:
            mean = mean + load(v, 8 * state, 8) * start[state]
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
