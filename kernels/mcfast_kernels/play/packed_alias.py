"""Alias tables of small tasks, packed so that eight lanes step in one vector.

A cell fits one 64-bit load. Each half is an outcome: a 14-bit key, the next state in 10 bits,
and 8 bits of the cell's threshold. One 32-bit word serves a step: its top half settles the cell,
and the rest picks the next one.
"""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.alias import AliasRows, pair_up
from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.base.model import Model
from mcfast_kernels.base.rng import Random, fill, word
from mcfast_kernels.base.simd import any_of, gather_pairs, load, select, store
from mcfast_kernels.play.outcomes import RowPlan, list_outcomes
from mcfast_kernels.returns.tape import INDEX_SHIFT, VISIT_CLASS

KEY_BITS, STATE_BITS, COLUMN_BITS = 14, 10, 16
LANES = 64
ROUNDS = 32  # steps per lane between refills of the random words
_KEY, _STATE = 2**KEY_BITS - 1, 2**STATE_BITS - 1


class PackedTable(NamedTuple):
    """AliasRows padded to 2^row_bits cells, and then the start row, also a power of two wide."""

    cells: Array  # uint32 (cells, 2)
    rest: Array  # uint64: each threshold's bits after its first 16
    row_bits: int
    n_states: int


class Cursor(NamedTuple):
    """Where the lanes are in a packed table, and the random bits for their next steps."""

    at: Array  # uint32 (2 * LANES): each lane's next cell, and room to settle ties
    words: Array  # uint64 (ROUNDS * LANES / 2)
    halves: Array  # the same memory as uint32


@inline
def start_width(plan: RowPlan) -> int:
    """The cells in a table's start row."""
    width = 1
    while width < plan.first[-1] - plan.first[-2]:
        width *= 2
    return width


@kernel
def pack(
    model: Model, plan: RowPlan, keys: Array, table: PackedTable, work: AliasRows, padded: Array
) -> None:
    """Write the rows of `table` that have changed, with `keys[visit_class, outcome]`.

    `work` and `padded` are scratch that fits the widest row.
    """
    for row in range(table.n_states + 1):
        size, base = plan.first[row + 1] - plan.first[row], row << table.row_bits
        width = 1 << table.row_bits if row < table.n_states else len(table.rest) - base
        if size == 0 or not plan.changed[row]:
            continue
        list_outcomes(model, plan, row, work.cells, padded)
        for i in range(u64(size)):
            outcome = work.cells[i].own
            key = keys[outcome & u64(VISIT_CLASS), (outcome & u64(0xFFFFFFFF)) >> u64(INDEX_SHIFT)]
            work.cells[i].own = outcome >> u64(32) << u64(KEY_BITS) | u64(key)
        pack_row(table, base, size, work, padded[:width])


@routine
def pack_row(table: PackedTable, base: int, size: int, work: AliasRows, padded: Array) -> None:
    """Write cells from `base` on, for `size` outcomes in `work` and their weights in `padded`."""
    width = len(padded)
    for i in range(u64(size), u64(width)):
        work.cells[i].own, padded[i] = work.cells[0].own, 0.0
    pair_up(padded, work.cells[:width], work.first)
    for i in range(u64(width)):
        cell, threshold = u64(base) + i, work.cells[i].threshold
        table.cells[cell, 0] = work.cells[i].own | threshold >> u64(56) << u64(24)
        table.cells[cell, 1] = work.cells[i].alias | threshold >> u64(48) << u64(24)
        table.rest[cell] = threshold << u64(16)


@inline
def _start_mask(table: PackedTable) -> int:
    return len(table.rest) - (table.n_states << table.row_bits) - 1


@inline
def begin(table: PackedTable, rng: Random, cursor: Cursor) -> None:
    """Put every lane before an episode."""
    for lane in range(LANES):
        column = np.int64(word(rng) >> u64(32)) & _start_mask(table)
        cursor.at[lane] = (table.n_states << table.row_bits) + column


@inline
def refill(rng: Random, cursor: Cursor, rounds: int) -> None:
    fill(rng, cursor.words, rounds * LANES // 2)


@inline
def settle_eight(table: PackedTable, rng: Random, cursor: Cursor, i: Any) -> tuple[Any, Any]:
    """The keys and next states of the eight steps from number i since the last refill."""
    lane = i & u64(LANES - 1)
    own, alias = gather_pairs(table.cells, lane, cursor.at)
    bits, threshold = load(cursor.halves, i, 8) >> 16, ((own >> 24) << 8) | (alias >> 24)
    outcome = select(bits < threshold, own, alias)
    if any_of(bits == threshold):  # draw more bits, so that no probability is rounded
        store(cursor.at, LANES, outcome)
        for j in range(u64(8)):
            cell = cursor.at[lane + j]
            first, second = u64(table.cells[cell, 0]), u64(table.cells[cell, 1])
            top = first >> u64(24) << u64(8) | second >> u64(24)
            if u64(cursor.halves[i + j]) >> u64(16) == top and word(rng) < table.rest[cell]:
                cursor.at[u64(LANES) + j] = first
        outcome = load(cursor.at, LANES, 8)
    return outcome & _KEY, (outcome >> KEY_BITS) & _STATE


@inline
def aim_eight(table: PackedTable, cursor: Cursor, i: Any, state: Any) -> None:
    """Pick the same lanes' next cells. A state of n_states starts a new episode."""
    bits, row_mask = load(cursor.halves, i, 8), (1 << table.row_bits) - 1
    column = select(state == table.n_states, bits & _start_mask(table), bits & row_mask)
    store(cursor.at, i & u64(LANES - 1), (state << table.row_bits) + column)
