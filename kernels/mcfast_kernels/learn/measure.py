"""How far a group of runs is from the truth, at one checkpoint of a study.

Tables have a row for each run. The loops have no branches, so that they vectorise.
"""

import math
from typing import Any

import numpy as np

from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.base.simd import load, select, store
from mcfast_kernels.returns.update import NO_ESTIMATE, Values

WIDTH = 8  # partial sums, in the same order on every processor


@inline
def _total(terms: Array) -> float:
    """The sum of an array whose length is a multiple of WIDTH. Overwrites its start."""
    sums = load(terms, 0, WIDTH)
    for start in range(WIDTH, len(terms), WIDTH):
        sums = sums + load(terms, start, WIDTH)
    store(terms, 0, sums)
    total = 0.0
    for i in range(WIDTH):
        total, terms[i] = total + terms[i], 0.0
    return total


@kernel
def errors(
    estimates: Array, truth: Array, penalty: Array, unvisited: float, scratch: Array, found: Array
) -> None:
    """Fill `found` with each run's sum of squared errors, and in its second row the largest error.

    Only entries with a `truth` count. A missing estimate is `unvisited`. If that is NaN too, its
    error is its `penalty`, or the largest error of any estimate if that is more. `scratch` is
    zeros, a multiple of WIDTH that is no fewer than the entries.
    """
    for run in range(len(estimates)):
        own = estimates[run]
        worst: Any = 0  # floats that are not negative compare as their bits do
        for i in range(u64(len(truth))):
            error = abs((unvisited if math.isnan(own[i]) else own[i]) - truth[i])
            scratch[i] = error
            worst = max(worst, np.float64(0.0 if math.isnan(error) else error).view(np.int64))
        worst_seen = np.int64(worst).view(np.float64)
        for i in range(u64(len(truth))):
            error = max(worst_seen, penalty[i]) if math.isnan(scratch[i]) else scratch[i]
            error = 0.0 if math.isnan(truth[i]) else error
            scratch[i] = error * error
            worst = max(worst, np.float64(error).view(np.int64))
        found[0, run], found[1, run] = _total(scratch), np.int64(worst).view(np.float64)


@kernel
def count_covered(q: Array, n: Array, least: Array, found: Array) -> None:
    """The pairs that have an estimate, and more than their `least` count."""
    for run in range(len(q)):
        own, counts, covered = q[run], n[run], 0
        for i in range(u64(len(least))):
            covered += (counts[i] > least[i]) & (not math.isnan(own[i]))
        found[run] = covered


@kernel
def pool_actions(values: Values, v: Array) -> None:
    """V(s) = Σ N(s,a) Q(s,a) / Σ N(s,a), the mean of all of a row's returns."""
    n_actions = u64(len(values.value) // len(v))
    for row in range(u64(len(v))):
        total, count = 0.0, 0
        for entry in range(row * n_actions, (row + u64(1)) * n_actions):
            total += values.visits[entry] * max(values.value[entry], NO_ESTIMATE)
            count += values.visits[entry]
        v[row] = total / count


@inline
def _chosen(table: Array, state: Any, action: Any, width: Any) -> Any:
    """The entry for a state's action. Two are read side by side, so that loops vectorise."""
    first = state * width
    if width == 2:
        return select(action == 0, table[first], table[first + u64(1)])
    return table[first + u64(action)]


@inline
def _greedy_values(
    q: Array, policy: Array, legal: Array, epsilon: float, v: Array, width: Any
) -> None:
    for state in range(u64(len(v))):
        v[state] = _chosen(q, state, policy[state], width)
    for state in range(u64(len(v) * (epsilon > 0))):
        total, count = 0.0, 0.0
        for action in range(width):
            pair = state * width + action
            total += select(legal[pair] > 0, q[pair], 0.0)
            count += legal[pair]
        v[state] = (1 - epsilon) * v[state] + epsilon * total / count


@kernel
def greedy_values(q: Array, policy: Array, legal: Array, epsilon: float, v: Array) -> None:
    """V(s) = (1 − ε) Q(s, π(s)) + ε mean Q(s,a), where `legal` is 1.0. Pairs are flat."""
    width = u64(len(legal) // v.shape[1])
    for run in range(len(q)):
        if width == 2:
            _greedy_values(q[run], policy[run], legal, epsilon, v[run], u64(2))
        else:
            _greedy_values(q[run], policy[run], legal, epsilon, v[run], width)


@inline
def _count_wrong(q: Array, policy: Array, faults: Array, width: Any) -> int:
    wrong = 0
    for state in range(u64(len(policy))):
        unknown = math.isnan(_chosen(q, state, policy[state], width))
        wrong += _chosen(faults, state, policy[state], width) >> np.int64(unknown) & 1
    return wrong


@kernel
def count_wrong(q: Array, policy: Array, faults: Array, found: Array) -> None:
    """The states whose action is wrong. Pairs are flat.

    A pair's `faults` has bit 0 if it is wrong with an estimate, and bit 1 if it is wrong without.
    """
    width = u64(len(faults) // policy.shape[1])
    for run in range(len(q)):
        if width == 2:
            found[run] = _count_wrong(q[run], policy[run], faults, u64(2))
        else:
            found[run] = _count_wrong(q[run], policy[run], faults, width)


@kernel
def count_changes(policy: Array, earlier: Array, found: Array) -> None:
    for run in range(len(policy)):
        now, before, changes = policy[run], earlier[run], 0
        for state in range(u64(len(now))):
            changes += now[state] != before[state]
        found[run] = changes


@kernel
def latest_left(left_at: Array, counted: Array, found: Array) -> None:
    """Each run's latest `left_at`, over the pairs that are `counted`. Pairs are flat."""
    for run in range(len(left_at)):
        times, last = left_at[run], 0
        for i in range(u64(len(counted))):
            last = max(last, select(counted[i], times[i], np.int64(0)))
        found[run] = last
