"""The fastest player, for small tasks without cycles whose only reward comes at the end.

A cell of the alias table fits one 64-bit load, so eight lanes step in one vector, and a return
is one of a few endings, so one increment of a histogram does the whole scatter-add.

Each half of a cell is an outcome: a 14-bit key, the next state in 10 bits, and 8 bits of the
cell's threshold. A key is `slot << ending_bits | ending`. Slots are the cells of `moments.fold`,
and the ending is 0 until the backward sweep fills it in.
"""

from typing import Any, NamedTuple

import numpy as np

from .alias import ALIAS, OWN, THRESHOLD, Rows, pair_up
from .jit import Array, inline, kernel, routine, u64
from .moments import add_plain
from .rng import Random, fill, word
from .simd import any_of, gather_pairs, load, select, store
from .tape import INDEX_SHIFT, RANK

KEY_BITS, STATE_BITS, COLUMN_BITS = 14, 10, 16
LANES = 64
ROUNDS = 32  # steps per lane between refills of the random words
_KEY, _STATE = 2**KEY_BITS - 1, 2**STATE_BITS - 1


class Table(NamedTuple):
    """Rows padded to 2^row_bits cells, and then the start row, also a power of two wide."""

    cells: Array  # uint32 (cells, 2)
    rest: Array  # uint64: each threshold's bits after its first 16
    row_bits: int
    n_states: int
    n_slots: int  # per rank: the pairs, and the deal
    ending_bits: int
    longest: int  # the most steps in an episode


class Scratch(NamedTuple):
    words: Array  # uint64 (ROUNDS * LANES / 2)
    halves: Array  # the same memory as uint32
    keys: Array  # uint16: the tape, a row of LANES per round
    key_pairs: Array  # the same memory as uint32
    at: Array  # uint32 (2 * LANES): each lane's next cell, and room to settle ties
    parked: Array  # bool (LANES), all false


@kernel
def pack(
    rows: Rows, weight: Array, pair: Array, ending: Array, table: Table, work: Rows, padded: Array
) -> None:
    """Build `table` from what `fold_policy` listed. `work` and `padded` fit the widest row."""
    for row in range(table.n_states + 1):
        start, count = rows.first[row], rows.first[row + 1] - rows.first[row]
        base = row << table.row_bits
        width = 1 << table.row_bits if row < table.n_states else len(table.rest) - base
        if count == 0:
            continue
        for i in range(u64(count)):
            outcome = rows.cells[u64(start) + i, OWN]
            index = (outcome & u64(0xFFFFFFFF)) >> u64(INDEX_SHIFT)
            slot = (outcome & u64(RANK)) * u64(table.n_slots) + u64(pair[index])
            key = slot << u64(table.ending_bits) | u64(ending[index])
            work.cells[i, OWN] = outcome >> u64(32) << u64(KEY_BITS) | key
            padded[i] = weight[u64(start) + i]
        for i in range(u64(count), u64(width)):
            work.cells[i, OWN], padded[i] = work.cells[0, OWN], 0.0
        pair_up(padded[:width], work.cells[:width], work.first)
        for i in range(u64(width)):
            cell, threshold = u64(base) + i, work.cells[i, THRESHOLD]
            table.cells[cell, 0] = work.cells[i, OWN] | threshold >> u64(56) << u64(24)
            table.cells[cell, 1] = work.cells[i, ALIAS] | threshold >> u64(48) << u64(24)
            table.rest[cell] = threshold << u64(16)


@inline
def _start_mask(table: Table) -> int:
    return len(table.rest) - (table.n_states << table.row_bits) - 1


@inline
def _settle_ties(table: Table, rng: Random, scratch: Scratch, lane: Any, bits_at: Any) -> None:
    """Where 16 bits equal the threshold's, draw more, so that no probability is rounded."""
    for i in range(u64(8)):
        cell = scratch.at[lane + i]
        own, alias = u64(table.cells[cell, 0]), u64(table.cells[cell, 1])
        threshold = own >> u64(24) << u64(8) | alias >> u64(24)
        tie = u64(scratch.halves[bits_at + i]) >> u64(16) == threshold
        if tie and word(rng) < table.rest[cell]:
            scratch.at[u64(LANES) + i] = own


@routine
def _step(table: Table, rng: Random, scratch: Scratch, first_round: int, rounds: int) -> None:
    """Write `rounds` rows of keys. A word's top half settles a cell; the rest picks the next."""
    fill(rng, scratch.words, rounds * LANES // 2)
    ending_mask, row_mask = (1 << table.ending_bits) - 1, (1 << table.row_bits) - 1
    start_mask = _start_mask(table)
    offset = u64(first_round * LANES)
    for i in range(u64(0), u64(rounds * LANES), u64(8)):
        lane = i & u64(LANES - 1)
        own, alias = gather_pairs(table.cells, lane, scratch.at)
        bits = load(scratch.halves, i, 8)
        threshold = ((own >> 24) << 8) | (alias >> 24)
        outcome = select((bits >> 16) < threshold, own, alias)
        if any_of((bits >> 16) == threshold):
            store(scratch.at, LANES, outcome)
            _settle_ties(table, rng, scratch, lane, i)
            outcome = load(scratch.at, LANES, 8)
        store(scratch.keys, offset + i, outcome & _KEY)
        row = ((outcome >> KEY_BITS) & _STATE) << table.row_bits
        column = select((outcome & ending_mask) == 0, bits & row_mask, bits & start_mask)
        store(scratch.at, lane, row + column)


@routine
def _count(table: Table, scratch: Scratch, rounds: int, whole: int, histogram: Array) -> None:
    """Sweep `rounds` rows backward for their endings, and count the first `whole` of them."""
    keys, mask = scratch.keys, (1 << table.ending_bits) - 1
    ending = load(keys, (rounds - 1) * LANES, LANES) & mask
    for i in range((rounds - 1) * LANES, -1, -LANES):
        key = load(keys, i, LANES)
        ending = select((key & mask) == 0, ending, key & mask)
        store(keys, i, key | ending)
    for i in range(u64(whole * LANES // 2)):
        both = u64(scratch.key_pairs[i])
        histogram[both & u64(0xFFFF)] += u64(1)
        histogram[both >> u64(16)] += u64(1)


@kernel
def play(table: Table, rng: Random, episodes: int, scratch: Scratch, histogram: Array) -> None:
    """Play exactly `episodes` episodes to their ends, counting each step by its key."""
    keys = scratch.keys
    opening_keys = np.uint16(table.n_slots << table.ending_bits)
    for lane in range(LANES):
        column = word(rng) & u64(_start_mask(table))
        scratch.at[lane] = u64(table.n_states << table.row_bits) + column
    filled, playing = 0, LANES
    while playing:
        rounds = max(1, min(ROUNDS, episodes // LANES))
        _step(table, rng, scratch, filled, rounds)
        low, high = u64(filled * LANES), u64((filled + rounds) * LANES)
        if episodes >= LANES:
            opened = np.uint16(0)
            for i in range(low, high):
                opened = np.uint16(opened + (keys[i] < opening_keys))
            episodes -= int(opened)
        else:  # a lane that would start one episode too many is parked, and its steps voided
            for i in range(low, high):
                lane = i - low
                opens = keys[i] < opening_keys
                parks = opens & (episodes == 0) & ~scratch.parked[lane]
                episodes -= opens & (episodes > 0)
                playing -= parks
                scratch.parked[lane] |= parks
                keys[i] = select(scratch.parked[lane], np.uint16(2 * opening_keys), keys[i])
        filled += rounds
        if not playing or (filled + ROUNDS) * LANES > len(keys):
            # An episode that began before the last `longest` rows has ended within them.
            kept = table.longest if playing else 0
            _count(table, scratch, filled, filled - kept, histogram)
            for i in range(0, kept * LANES, LANES):
                store(keys, i, load(keys, (filled - kept) * LANES + i, LANES))
            filled = kept


@kernel
def tally(histogram: Array, returns: Array, cells: Array) -> int:
    """Add a (slots, endings) histogram to the moments in `cells`. Returns its total."""
    total = 0
    for slot in range(len(histogram)):
        for ending in range(len(returns)):
            count = histogram[slot, ending + 1]
            if count:
                add_plain(cells, slot, count, returns[ending])
                total += count
    return total
