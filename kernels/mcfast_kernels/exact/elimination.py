"""Solving v = r + γ P v on n states that the policy never leaves, by removing one at a time.

As in Grassmann, Taksar & Heyman (1985), a pivot is the sum of the ways out, never 1 − p. So long
episodes lose no precision, and a pivot is 0 exactly at the last state of an endless loop.

`slot` numbers the `states`, and is n at the end. A state's row has the chance of going to each
slot, and then the expected sums of r and of |r| on the way.
"""

import math
from typing import NamedTuple

from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.base.model import Model
from mcfast_kernels.base.simd import load, store

WIDTH = 8
THIN_WORK = 256  # entries looked at for each state, past which rows are too full to keep as lists
FAINT = 1e-150  # products of smaller chances may round to 0, and hide a loop's only way out


class ThinRows(NamedTuple):
    """The rows of the states removed so far, as lists of their entries that are not 0."""

    first: Array  # int64 (n + 1): where each row's list begins
    columns: Array  # int32
    entries: Array
    row: Array  # n + 3 zeros: the row at hand
    listed: Array  # bool (n + 3): which of its columns are in its list


@inline
def endless_return(gain: float, size: float) -> float:
    """The return of a loop that never ends, from one lap's expected sums of r and of |r|."""
    if size == 0:
        return 0.0
    return math.nan if abs(gain) <= 1e-10 * size else gain * math.inf


@inline
def _outcomes(model: Model, table: Array, state: int, action: int) -> range:
    """None of an action that the policy never takes."""
    pair = state * model.n_actions + action
    return range(model.first[pair], model.first[pair + (table[state, action] > 0)])


@inline
def _write_row(
    model: Model, state: int, slot: Array, gamma: float, table: Array, row: Array
) -> None:
    end = slot[-1]
    for action in range(model.n_actions):
        for outcome in _outcomes(model, table, state, action):
            p = table[state, action] * model.probability[outcome]
            row[slot[model.next[outcome]]] += p * gamma
            row[end] += p * (1 - gamma)
            row[end + 1] += p * model.reward[outcome]
            row[end + 2] += p * abs(model.reward[outcome])


@inline
def _pivot(row: Array, end: int, ways_out: float) -> float:
    """With no way out, the row is made to end with its loop's return."""
    if ways_out == 0:
        row[end], row[end + 1] = 1.0, endless_return(row[end + 1], row[end + 2])
    return ways_out or 1.0


@kernel
def eliminate(
    model: Model, states: Array, slot: Array, gamma: float, table: Array, work: Array, v: Array
) -> None:
    """`work` is n rows of zeros, each a multiple of WIDTH that is n + 3 or more."""
    n, width = len(states), work.shape[1]
    for i in range(n):
        _write_row(model, states[i], slot, gamma, table, work[i])
    for k in range(n):
        ways_out = 0.0
        for j in range(k + 1, n + 1):
            ways_out += work[k, j]
        pivot = _pivot(work[k], n, ways_out)
        for j in range(k + 1, n + 3):
            work[k, j] /= pivot
        # Whole vectors take in a few columns up to k, which are never read again.
        for i in range(k + 1, n):
            p = work[i, k]
            if p > 0:
                for j in range((k + 1) // WIDTH * WIDTH, width, WIDTH):
                    share = load(work, k * width + j, WIDTH) * p
                    store(work, i * width + j, load(work, i * width + j, WIDTH) + share)
    for k in range(n - 1, -1, -1):
        total = work[k, n + 1]
        for j in range(k + 1, n):
            if work[k, j] > 0:
                total += work[k, j] * v[states[j]]
        v[states[k]] = total


@kernel
def successors_first(model: Model, table: Array, seen: Array, stack: Array, order: Array) -> None:
    """Write the states not yet `seen` in depth-first postorder, which keeps their rows thin."""
    count = 0
    for root in range(model.n_states):
        stack[0], size = root, 1
        while size:
            size -= 1
            state = stack[size]
            if state < 0:  # its successors are done
                order[count], count = ~state, count + 1
            elif not seen[state]:
                seen[state], stack[size], size = True, ~state, size + 1
                for action in range(model.n_actions):
                    for outcome in _outcomes(model, table, state, action):
                        stack[size] = model.next[outcome]
                        size += not seen[model.next[outcome]]


@inline
def _list(rows: ThinRows, column: int, stop: int) -> int:
    """Add a column to the list that ends at `stop`, unless it is there. Returns the new end."""
    rows.columns[u64(stop)], is_new = column, not rows.listed[u64(column)]
    rows.listed[u64(column)] = True
    return stop + is_new


@inline
def _put_lowest_last(columns: Array, start: int, stop: int) -> int:
    """Returns that column."""
    lowest = columns[stop - 1]
    for i in range(u64(start), u64(stop - 1)):
        lowest, columns[i] = min(lowest, columns[i]), max(lowest, columns[i])
    columns[stop - 1] = lowest
    return lowest


@inline
def _take_entry(rows: ThinRows, column: int) -> float:
    """Out of the row at hand."""
    entry, rows.row[column], rows.listed[column] = rows.row[column], 0.0, False
    return entry


@kernel
def eliminate_thin(
    model: Model, states: Array, slot: Array, gamma: float, table: Array, rows: ThinRows, v: Array
) -> bool:
    """The same a row at a time, for many states. False if rows grow too full, or too FAINT."""
    n, work, row, columns = len(states), 0, rows.row, rows.columns
    faint = FAINT if gamma == 1 else 0.0
    for k in range(n):
        start = stop = rows.first[k]
        if start + n + 4 > len(columns):
            return False
        _write_row(model, states[k], slot, gamma, table, row)
        for column in range(n, n + 3):
            stop = _list(rows, column, stop)
        for action in range(model.n_actions):
            for outcome in _outcomes(model, table, states[k], action):
                stop = _list(rows, slot[model.next[outcome]], stop)
        while True:
            earlier = _put_lowest_last(columns, start, stop)
            if earlier > k:
                break
            p, stop = _take_entry(rows, earlier), stop - 1
            if earlier < k and p > 0:
                for i in range(rows.first[earlier], rows.first[earlier + 1]):
                    stop = _list(rows, columns[i], stop)
                    row[columns[i]] += p * rows.entries[i]
            work += stop - start
            if work > THIN_WORK * (k + THIN_WORK) or 0 < p < faint:
                return False
        ways_out = 0.0
        for i in range(start, stop):
            chance = row[columns[i]] if columns[i] <= n else 0.0
            ways_out += chance
            if 0 < chance < faint:
                return False
        pivot, rows.first[k + 1] = _pivot(row, n, ways_out), stop
        for i in range(start, stop):
            rows.entries[i] = _take_entry(rows, columns[i]) / pivot
    for k in range(n - 1, -1, -1):
        total = 0.0
        for i in range(rows.first[k], rows.first[k + 1]):
            if columns[i] == n + 1:
                total += rows.entries[i]
            elif columns[i] < n and rows.entries[i] > 0:
                total += rows.entries[i] * v[states[columns[i]]]
        v[states[k]] = total
    return True
