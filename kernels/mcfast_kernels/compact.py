"""The fastest player, for small tasks without cycles whose only reward comes at the end.

A cell of the alias table fits one 64-bit load, so eight lanes step in one vector, and a return
is one of a few endings, so one increment of a histogram does the whole scatter-add.

Each half of a cell is an outcome: a 14-bit key, the next state in 10 bits, and 8 bits of the
cell's threshold. A key is `slot << ending_bits | ending`. Slots are the cells of `moments.fold`,
and the ending is 0 until the backward sweep fills it in.
"""

from typing import Any, NamedTuple

import numpy as np

from .alias import Rows, pair_up
from .jit import Array, ByType, inline, kernel, routine, u64
from .moments import CENTRE, WW, N, W, add_plain, merge_row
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


class Counts(NamedTuple):
    """The on-policy histogram."""

    bins: Array  # uint32, one per key


class Weights(NamedTuple):
    """The off-policy histogram, which also sums each key's importance weights."""

    bins: Array  # BIN, one per key
    carried: Array  # float64 (LANES): the weight of the step before, on the way back


# The step before has weight w * ratio + restart: (π/b, 0), or (0, 1) if this one opens an episode.
BIN = np.dtype([("n", "u4"), ("restart", "f4"), ("ratio", "f8"), ("w", "f8"), ("ww", "f8")], True)


@kernel
def pack(
    rows: Rows, weight: Array, pair: Array, ending: Array, table: Table, work: Rows, padded: Array
) -> None:
    """Build `table` from what `fold_policy` listed. `work` and `padded` fit the widest row."""
    for row in range(table.n_states + 1):
        start, size = rows.first[row], rows.first[row + 1] - rows.first[row]
        base = row << table.row_bits
        width = 1 << table.row_bits if row < table.n_states else len(table.rest) - base
        if size == 0:
            continue
        for i in range(u64(size)):
            outcome = rows.cells[u64(start) + i].own
            index = (outcome & u64(0xFFFFFFFF)) >> u64(INDEX_SHIFT)
            slot = (outcome & u64(RANK)) * u64(table.n_slots) + u64(pair[index])
            key = slot << u64(table.ending_bits) | u64(ending[index])
            work.cells[i].own = outcome >> u64(32) << u64(KEY_BITS) | key
            padded[i] = weight[u64(start) + i]
        for i in range(u64(size), u64(width)):
            work.cells[i].own, padded[i] = work.cells[0].own, 0.0
        pair_up(padded[:width], work.cells[:width], work.first)
        for i in range(u64(width)):
            cell, threshold = u64(base) + i, work.cells[i].threshold
            table.cells[cell, 0] = work.cells[i].own | threshold >> u64(56) << u64(24)
            table.cells[cell, 1] = work.cells[i].alias | threshold >> u64(48) << u64(24)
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
def _find_endings(table: Table, keys: Array, rounds: int) -> None:
    """Sweep `rounds` rows backward, giving each key its episode's ending."""
    mask = (1 << table.ending_bits) - 1
    ending = load(keys, (rounds - 1) * LANES, LANES) & mask
    for i in range((rounds - 1) * LANES, -1, -LANES):
        key = load(keys, i, LANES)
        ending = select((key & mask) == 0, ending, key & mask)
        store(keys, i, key | ending)


def count(histogram: Any, scratch: Scratch, rounds: int, whole: int) -> None:
    """Count the first `whole` of `rounds` rows of keys, whose episodes all end within them."""


_count = ByType(count)


@_count.body(Counts)
def _count_plain(histogram: Counts, scratch: Scratch, rounds: int, whole: int) -> None:
    for i in range(u64(whole * LANES // 2)):
        both = u64(scratch.key_pairs[i])
        histogram.bins[both & u64(0xFFFF)] += u64(1)
        histogram.bins[both >> u64(16)] += u64(1)


@_count.body(Weights)
def _count_weighted(histogram: Weights, scratch: Scratch, rounds: int, whole: int) -> None:
    carried = histogram.carried
    for lane in range(LANES):
        carried[lane] = 1.0
    for t in range(rounds - 1, -1, -1):
        for lane in range(u64(LANES)):
            entry, w = histogram.bins[scratch.keys[u64(t * LANES) + lane]], carried[lane]
            carried[lane] = w * entry.ratio + entry.restart
            if t < whole:
                entry.n += 1
                entry.w += w
                entry.ww += w * w


@kernel
def play(table: Table, rng: Random, episodes: int, scratch: Scratch, histogram: Any) -> None:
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
            _find_endings(table, keys, filled)
            count(histogram, scratch, filled, filled - kept)
            for i in range(0, kept * LANES, LANES):
                store(keys, i, load(keys, (filled - kept) * LANES + i, LANES))
            filled = kept


@kernel
def tally(bins: Array, returns: Array, cells: Array) -> int:
    """Add (slots, endings) counts to the PLAIN rows of `cells`. Returns their total."""
    total = 0
    for slot in range(len(bins)):
        for ending in range(len(returns)):
            n = np.int64(bins[slot, ending + 1])
            if n:
                add_plain(cells, slot, n, returns[ending])
                total += n
    return total


@kernel
def tally_weighted(bins: Array, returns: Array, cells: Array, row: Array) -> int:
    """The same from BINs to TOTAL rows, the last of them scratch. `row` is a WEIGHTED row of 0."""
    total = 0
    for slot in range(len(bins)):
        for ending in range(len(returns)):
            entry = bins[slot, ending + 1]
            if entry.n:
                row[N], row[CENTRE], row[W], row[WW] = entry.n, returns[ending], entry.w, entry.ww
                merge_row(cells, u64(slot), row, 1.0)
                total += entry.n
    return total
