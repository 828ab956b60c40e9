"""Scatter-add: the sums behind every estimate and its standard error.

A sample is a weighted return x and its weight w; on-policy, x = G and w = 1. A row sums
d = x − centre·w, where the centre is one of the row's own returns, so that large returns cost
the variance no precision. x and w are in units of 2^scale, so that no weight underflows.

Samples come in independent groups, as a rule the episodes. Second moments are those of each
group's sums of (1, w, d); the K columns hold what groups of several samples add to them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .jit import Array, inline, kernel, routine, u64
from .simd import floats, load, store
from .tape import NEW_PAIR, NEW_STATE, OPENS_EPISODE

# Rows have the first PLAIN, WEIGHTED, TOTAL or GROUPED of these columns.
N, D, DD, CENTRE, W, WW, WD, SCALE, KK, KW, KD, W4, GROUP, GROUP_K, GROUP_W, GROUP_D = range(16)
PLAIN, WEIGHTED, TOTAL, GROUPED = 4, 8, 12, 16
_DEGREE = (0, 1, 2, 0, 1, 2, 2, 0, 0, 1, 1, 4, 0, 0, 1, 1)  # of each column in the weight


class Credit(NamedTuple):
    """Which entries a step counts for, and with what extra weight.

    Entries are laid out as the pairs, a spare pair, the states, a spare state, and the start.
    """

    n_states: int
    n_actions: int
    q_rank: int  # the highest rank that counts for Q
    v_rank: int
    on_policy: bool
    opening: Array  # per pair, V's weight for an exploring start; empty without those


@inline
def state_entry(credit: Credit, state: Any) -> Any:
    return u64(credit.n_states * credit.n_actions + 1) + u64(state)


@inline
def start_entry(credit: Credit) -> Any:
    return state_entry(credit, credit.n_states + 1)


@inline
def state_weight(credit: Credit, rank: Any, pair: Any, ratio: float) -> float:
    """What turns a sample for Q into one for V: the action's own ratio. -1 if it has none."""
    if rank > credit.v_rank:
        return -1.0
    if rank != OPENS_EPISODE or len(credit.opening) == 0:
        return ratio
    return -1.0 if credit.on_policy and credit.opening[pair] == 0 else credit.opening[pair]


@inline
def start_weight(credit: Credit, ratio: float) -> float:
    """The same for the mean return, of which an exploring start's action is part."""
    return 1.0 if len(credit.opening) else ratio


@inline
def add_plain(rows: Array, i: Any, count: Any, g: float) -> None:
    at = u64(i) * u64(PLAIN)
    if np.float64(rows[i, N]).view(np.uint64) == 0:
        rows[i, CENTRE] = g
    d = g - rows[i, CENTRE]
    store(rows, at, load(rows, at, PLAIN) + floats((count, count * d, count * d * d, 0.0)))


@inline
def add_weighted(rows: Array, i: Any, count: Any, sample: Any) -> tuple[float, float]:
    """Add `sample` = (x, w, scale, plain return) `count` times. Returns its (w, d) as added."""
    x, w, scale, g = sample
    if rows[i, W] == 0:
        rows[i, CENTRE] = g
    if rows[i, SCALE] != scale:
        factor = _align(rows, i, w, scale)
        x, w = x * factor, w * factor
    d = x - rows[i, CENTRE] * w
    rows[i, N] += count
    rows[i, D] += count * d
    rows[i, DD] += count * d * d
    rows[i, W] += count * w
    rows[i, WW] += count * w * w
    rows[i, WD] += count * w * d
    return w, d


@inline
def add_grouped(rows: Array, i: Any, group: float, sample: Any) -> None:
    """Add a sample that may be correlated with earlier ones of the same group."""
    w, d = add_weighted(rows, i, 1.0, sample)
    same = 1.0 * (rows[i, GROUP] == group)
    old_k, old_w, old_d = same * rows[i, GROUP_K], same * rows[i, GROUP_W], same * rows[i, GROUP_D]
    rows[i, DD] += 2 * d * old_d
    rows[i, WW] += 2 * w * old_w
    rows[i, WD] += w * old_d + d * old_w
    rows[i, KK] += 2 * old_k
    rows[i, KW] += old_k * w + old_w
    rows[i, KD] += old_k * d + old_d
    rows[i, W4] += (w * w) * (w * w)
    rows[i, GROUP], rows[i, GROUP_K] = group, old_k + 1
    rows[i, GROUP_W], rows[i, GROUP_D] = old_w + w, old_d + d


@routine
def _align(rows: Array, i: Any, w: float, scale: float) -> float:
    """Put a row and a sample in the larger of their units. Returns the sample's factor."""
    if w == 0:
        return 1.0
    shift = int(scale - rows[i, SCALE])
    if shift < 0 and rows[i, W] != 0:
        return math.ldexp(1.0, shift)
    for column in range(rows.shape[1]):
        rows[i, column] = math.ldexp(rows[i, column], -shift * _DEGREE[column])
    rows[i, SCALE] = scale
    return 1.0


@inline
def _recentre(row: Array, centre: float) -> None:
    shift = row[CENTRE] - centre
    row[DD] += shift * (2 * row[WD] + shift * row[WW])
    row[D] += shift * row[W]
    row[WD] += shift * row[WW]
    row[KD] += shift * row[KW]
    row[CENTRE] = centre


@routine
def merge_row(totals: Array, i: Any, source: Array, factor: float) -> None:
    """Add a row of any width, its x and w times `factor`. The last row of `totals` is scratch."""
    row, new = totals[i], totals[-1]
    for column in range(TOTAL):
        new[column] = source[column] if column < len(source) else 0.0
    if len(source) == PLAIN:
        new[W], new[WW], new[WD] = new[N], new[N], new[D]
    if row[SCALE] != new[SCALE]:
        factor *= _align(totals, i, new[W] * factor, new[SCALE])
    if factor != 1:
        for column in range(TOTAL):
            for _ in range(_DEGREE[column]):
                new[column] *= factor
    # Keep the centre nearer to the joint mean; one of the returns keeps whole numbers exact.
    gap = new[CENTRE] - row[CENTRE]
    above = row[D] + new[D] + gap * new[W]
    if row[W] == 0 or abs(above - gap * (row[W] + new[W])) < abs(above):
        _recentre(row, new[CENTRE])
    else:
        _recentre(new, row[CENTRE])
    new[CENTRE] = new[SCALE] = 0.0
    for column in range(TOTAL):
        row[column] += new[column]


@kernel
def merge(totals: Array, entries: Array) -> None:
    """Add another table of entries to `totals`, which has one more row for scratch."""
    for i in range(len(totals) - 1):
        if entries[i, N]:
            merge_row(totals, u64(i), entries[i], 1.0)


@kernel
def fold(totals: Array, cells: Array, credit: Credit, ratio: Array) -> None:
    """Add cells to every entry that they count for.

    Cell `rank * len(ratio) + pair` holds independent samples for Q, and V's follow from them, so
    a step takes one scatter-add instead of three. `ratio` is π/b for each pair.
    """
    for rank in range(min(NEW_PAIR, credit.q_rank) + 1):
        for pair in range(min(len(ratio), len(cells) - rank * len(ratio))):
            cell = cells[rank * len(ratio) + pair]
            if cell[N] == 0:
                continue
            merge_row(totals, u64(pair), cell, 1.0)
            weight = state_weight(credit, rank, pair, ratio[pair])
            if weight >= 0:
                merge_row(totals, state_entry(credit, pair // credit.n_actions), cell, weight)
            if rank < NEW_STATE:
                merge_row(totals, start_entry(credit), cell, start_weight(credit, ratio[pair]))
