"""The fastest player, for small tasks without cycles whose only reward comes at the end.

A return is then one of a few endings, so one increment of a histogram does the whole scatter-add.
Each step writes a key, `cell << ending_bits | ending`, with cells as in `moments.add_cells`.
Endings count from 1; a step that does not end its episode has 0, until a backward pass fills it in.
"""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.jit import Array, ByType, inline, kernel, routine, u64
from mcfast_kernels.base.rng import Random
from mcfast_kernels.base.simd import load, select, store
from mcfast_kernels.play.packed_alias import (
    LANES,
    ROUNDS,
    Cursor,
    PackedTable,
    aim_eight,
    begin,
    refill,
    settle_eight,
)
from mcfast_kernels.returns.moments import (
    CENTRE,
    COUNT,
    WEIGHT,
    WEIGHT_SQUARED,
    add_plain,
    merge_row,
)
from mcfast_kernels.returns.recursion import Discount, weighted_return
from mcfast_kernels.returns.tape import OPENS_EPISODE


class KeyFormat(NamedTuple):
    """How a task's steps are written as keys."""

    n_slots: int  # cells for each visit class: the pairs, and the spare
    ending_bits: int
    longest: int  # the most steps in an episode


class KeyTape(NamedTuple):
    """The keys that have been played and not yet counted."""

    keys: Array  # uint16: the tape, a row of LANES per round
    key_pairs: Array  # the same memory as uint32
    parked: Array  # bool (LANES): the lanes with no episode left to play


class CountBins(NamedTuple):
    """The on-policy histogram."""

    bins: Array  # uint32, one per key


class WeightBins(NamedTuple):
    """The off-policy histogram, which also sums each key's importance weights."""

    bins: Array  # BIN, one per key
    carried: Array  # float64 (LANES): the weight of the step before, on the way back


# The step before has weight w * ratio + restart: (π/b, 0), or (0, 1) if this one opens an episode.
BIN = np.dtype(
    [("visits", "u4"), ("restart", "f4"), ("ratio", "f8"), ("weight", "f8"), ("squares", "f8")],
    align=True,
)


@kernel
def ratios_within(ratio: Array, bound: float) -> bool:
    """Whether each ratio is 0, or between 1 / bound and bound."""
    within, least = True, 1 / bound
    for value in ratio:
        within &= (value == 0) | ((least < value) & (value < bound))
    return within


def clear(histogram: Any, key_format: KeyFormat, ratio: Array) -> None:
    """Empty the bins, for a policy with this π/b for each pair."""


def bin_sums(histogram: Any, key: Any) -> Any:
    """A bin's visits, as int64, and their Σ w."""


_clear, _bin_sums = ByType(clear), ByType(bin_sums)


@_clear.body(CountBins)
def _clear_counts(histogram: CountBins, key_format: KeyFormat, ratio: Array) -> None:
    for key in range(u64(len(histogram.bins))):
        histogram.bins[key] = 0


@_clear.body(WeightBins)
def _clear_weights(histogram: WeightBins, key_format: KeyFormat, ratio: Array) -> None:
    for key in range(u64(len(histogram.bins))):
        entry, pair = histogram.bins[key], (key >> u64(key_format.ending_bits)) - u64(len(ratio))
        goes_back = pair < u64(len(ratio))  # it neither opens an episode nor is parked
        entry.ratio, entry.restart = ratio[pair] if goes_back else 0.0, not goes_back
        entry.visits, entry.weight, entry.squares = 0, 0.0, 0.0


@kernel
def set_ratios(histogram: WeightBins, key_format: KeyFormat, ratio: Array) -> None:
    """`clear`, for Python to call."""
    clear(histogram, key_format, ratio)


@_bin_sums.body(CountBins)
def _plain_sums(histogram: CountBins, key: Any) -> Any:
    return np.int64(histogram.bins[key]), np.float64(histogram.bins[key])


@_bin_sums.body(WeightBins)
def _weighted_sums(histogram: WeightBins, key: Any) -> Any:
    return np.int64(histogram.bins[key].visits), histogram.bins[key].weight


@routine
def _step(table: PackedTable, rng: Random, cursor: Cursor, keys: Array, rounds: int) -> None:
    """Write `rounds` rows of keys, one step of every lane in each."""
    refill(rng, cursor, rounds)
    for i in range(u64(0), u64(rounds * LANES), u64(8)):
        key, state = settle_eight(table, rng, cursor, i)
        store(keys, i, key)
        aim_eight(table, cursor, i, state)


@routine
def _find_endings(key_format: KeyFormat, keys: Array, rounds: int) -> None:
    """Sweep `rounds` rows backward, giving each key its episode's ending, since here G = G'."""
    mask = (1 << key_format.ending_bits) - 1
    ending = load(keys, (rounds - 1) * LANES, LANES) & mask
    for i in range((rounds - 1) * LANES, -1, -LANES):
        key = load(keys, i, LANES)
        ending = select((key & mask) == 0, ending, key & mask)
        store(keys, i, key | ending)


def count(histogram: Any, tape: KeyTape, rounds: int, whole: int) -> None:
    """Count the first `whole` of `rounds` rows of keys, whose episodes all end within them."""


_count = ByType(count)


@_count.body(CountBins)
def _count_plain(histogram: CountBins, tape: KeyTape, rounds: int, whole: int) -> None:
    for i in range(u64(whole * LANES // 2)):
        both = u64(tape.key_pairs[i])
        histogram.bins[both & u64(0xFFFF)] += u64(1)
        histogram.bins[both >> u64(16)] += u64(1)


@_count.body(WeightBins)
def _count_weighted(histogram: WeightBins, tape: KeyTape, rounds: int, whole: int) -> None:
    carried, undiscounted = histogram.carried, Discount(1.0, 1.0, False, False)
    for lane in range(LANES):
        carried[lane] = 1.0
    for t in range(rounds - 1, -1, -1):
        for lane in range(u64(LANES)):
            entry, w = histogram.bins[tape.keys[u64(t * LANES) + lane]], carried[lane]
            _, carried[lane] = weighted_return(
                undiscounted, 0.0, entry.ratio, 0.0, w, entry.restart
            )
            if t < whole:
                entry.visits += 1
                entry.weight += w
                entry.squares += w * w


@inline
def _opens(key: Any, opening_keys: Any) -> Any:
    """Whether a key is an opening's, or lies past that of parked lanes, as in `two_steps`."""
    return np.uint16(key - opening_keys) > opening_keys


@kernel
def play(
    table: PackedTable,
    key_format: KeyFormat,
    rng: Random,
    episodes: int,
    cursor: Cursor,
    tape: KeyTape,
    histogram: Any,
) -> None:
    """Play exactly `episodes` episodes to their ends, counting each step by its key."""
    keys = tape.keys
    opening_keys = np.uint16(key_format.n_slots << key_format.ending_bits)
    begin(table, rng, cursor)
    tape.parked[:] = False
    filled, playing = 0, LANES
    while playing:
        rounds = max(1, min(ROUNDS, episodes // LANES))
        _step(table, rng, cursor, keys[filled * LANES :], rounds)
        low, high = u64(filled * LANES), u64((filled + rounds) * LANES)
        if episodes >= LANES:
            opened = np.uint16(0)
            for i in range(low, high):
                opened = np.uint16(opened + _opens(keys[i], opening_keys))
            episodes -= int(opened)
        else:  # a lane that would start one episode too many is parked, and its steps voided
            for i in range(low, high):
                lane = i - low
                opens = _opens(keys[i], opening_keys)
                parks = opens & (episodes == 0) & ~tape.parked[lane]
                episodes -= opens & (episodes > 0)
                playing -= parks
                tape.parked[lane] |= parks
                keys[i] = select(tape.parked[lane], np.uint16(2 * opening_keys), keys[i])
        filled += rounds
        if not playing or (filled + ROUNDS) * LANES > len(keys):
            # An episode that began before the last `longest` rows has ended within them.
            kept = key_format.longest if playing else 0
            _find_endings(key_format, keys, filled)
            count(histogram, tape, filled, filled - kept)
            for i in range(0, kept * LANES, LANES):
                store(keys, i, load(keys, (filled - kept) * LANES + i, LANES))
            filled = kept


@kernel
def to_plain_cells(bins: Array, returns: Array, cells: Array) -> int:
    """Add (cells, endings) counts to the PLAIN rows of `cells`. Returns their total."""
    total = 0
    for cell in range(len(bins)):
        for ending in range(len(returns)):
            n: Any = np.int64(bins[cell, ending + 1])
            if n:
                add_plain(cells, cell, n, returns[ending])
                total += n
    return total


@kernel
def to_weighted_cells(bins: Array, returns: Array, cells: Array, row: Array) -> int:
    """The same from BINs to TOTAL rows, the last of them scratch. `row` is a WEIGHTED row of 0."""
    total = 0
    for cell in range(len(bins)):
        for ending in range(len(returns)):
            entry = bins[cell, ending + 1]
            if entry.visits:
                row[COUNT], row[CENTRE] = entry.visits, returns[ending]
                row[WEIGHT], row[WEIGHT_SQUARED] = entry.weight, entry.squares
                merge_row(cells, u64(cell), row, 1.0)
                total += entry.visits
    return total


@kernel
def sum_pairs(
    histogram: Any,
    key_format: KeyFormat,
    returns: Array,
    q_class: int,
    counts: Array,
    return_sums: Array,
    weight_sums: Array,
) -> tuple[int, float]:
    """Write each pair's N, Σ wG and Σ w.

    Returns the steps taken, and the sum of the episodes' returns.
    """
    n_slots, bits, earned = u64(key_format.n_slots), u64(key_format.ending_bits), 0.0
    steps: Any = 0
    counts_later = q_class > OPENS_EPISODE
    for pair in range(u64(len(counts))):
        x, w = 0.0, 0.0
        n: Any = 0
        for ending in range(u64(1), u64(len(returns) + 1)):
            g = returns[ending - u64(1)]
            opened, weight = bin_sums(histogram, pair << bits | ending)
            entered, later_weight = bin_sums(histogram, (n_slots + pair) << bits | ending)
            weight += counts_later * later_weight
            n, x, w = n + opened + counts_later * entered, x + weight * g, w + weight
            steps, earned = steps + opened + entered, earned + opened * g
        counts[pair], return_sums[pair], weight_sums[pair] = n, x, w
    for ending in range(u64(1), u64(len(returns) + 1)):  # the episodes that end at the deal
        dealt = bin_sums(histogram, (n_slots - u64(1)) << bits | ending)[0]
        earned += dealt * returns[ending - u64(1)]
    return steps, earned
