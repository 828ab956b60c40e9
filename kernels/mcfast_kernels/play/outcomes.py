"""A task and a frozen policy as one table of outcomes, so that one draw settles a whole step.

Each state has a row of all that its actions can lead to. In a packed table, a last row holds a
start and its first step. Endings lead to that row, so a lane goes straight on with its next
episode.
"""

from typing import Any, NamedTuple

from mcfast_kernels.base.alias import AliasRows, pair_up
from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.base.model import Model
from mcfast_kernels.returns.tape import INDEX_SHIFT, LAST, NEW_STATE, OPENS_EPISODE


class RowPlan(NamedTuple):
    """What a table's rows are to hold, and which differ from those of an earlier table."""

    acting: Array  # the chance of each pair in its state
    opening: Array  # the chance that an episode opens with each pair, or with the spare one
    first: Array  # int64: row i has the outcomes first[i] to first[i + 1]
    changed: Array  # bool, for each row


@inline
def _pairs_of(model: Model, plan: RowPlan, row: int) -> tuple[Array, Any, Any]:
    """The chances of pairs, and the range of them that belongs to the row."""
    if row == model.n_states:
        return plan.opening, u64(0), u64(len(plan.opening))
    return plan.acting, u64(row * model.n_actions), u64((row + 1) * model.n_actions)


@kernel
def compare(model: Model, plan: RowPlan, earlier: RowPlan) -> int:
    """Fill in `first` and `changed`. Returns how many rows changed."""
    changed_rows = plan.first[0] = 0
    for row in range(model.n_states + 1):
        chances, low, high = _pairs_of(model, plan, row)
        before = _pairs_of(model, earlier, row)[0]
        size, changed = 0, False
        for pair in range(low, high):
            size += (chances[pair] > 0) * (model.first[pair + u64(1)] - model.first[pair])
            changed |= chances[pair] != before[pair]
        plan.first[row + 1], plan.changed[row] = plan.first[row] + size, changed
        changed_rows += changed
    return changed_rows


@routine
def list_outcomes(model: Model, plan: RowPlan, row: int, cells: Array, weight: Array) -> None:
    """Write a row's outcomes to `cells` as their own, and their probabilities to `weight`."""
    chances, low, high = _pairs_of(model, plan, row)
    visit_class = OPENS_EPISODE if row == model.n_states else NEW_STATE
    cell = u64(0)
    for pair in range(low, high):
        if chances[pair] > 0:
            for outcome in range(u64(model.first[pair]), u64(model.first[pair + u64(1)])):
                target = model.next[outcome]
                flags = u64(visit_class + LAST * (target == model.n_states))
                cells[cell].own = u64(target) << u64(32) | outcome << u64(INDEX_SHIFT) | flags
                weight[cell] = chances[pair] * model.probability[outcome]
                cell += u64(1)


@kernel
def build(
    model: Model, plan: RowPlan, cells: Array, earlier: AliasRows, weight: Array, stack: Array
) -> None:
    """Fill the states' rows of `AliasRows(plan.first, cells)`, copying those that are unchanged.

    `weight` and `stack` are scratch that fits the widest row.
    """
    for row in range(model.n_states):
        own = cells[plan.first[row] : plan.first[row + 1]]
        if not plan.changed[row]:
            for i in range(u64(len(own))):
                own[i] = earlier.cells[u64(earlier.first[row]) + i]
        elif len(own):
            list_outcomes(model, plan, row, own, weight)
            pair_up(weight[: len(own)], own, stack)
