"""The grouped scatter-add of `moments`, cut down for undiscounted returns without weights.

Half of its columns then follow from the others, and a row fits one cache line.
"""

from typing import Any

import numpy as np

from . import moments
from .jit import Array, inline, kernel, u64
from .moments import Credit, start_entry, state_entry
from .simd import select
from .tape import INDEX_SHIFT, LAST, OPENS_EPISODE, RANK, TIED, Tape

# A group's squares are those of its samples' count k and sum d; `kk` and `kd` are the excess.
SUMS = np.dtype([(name, np.float64) for name in ("n", "d", "dd", "kk", "kd", "group", "k", "sum")])


@inline
def _add(row: Any, group: float, g: float) -> None:
    same = row.group == group
    k, earlier = select(same, row.k, 0.0), select(same, row.sum, 0.0)
    row.n += 1
    row.d += g
    row.dd += g * (g + 2 * earlier)
    row.kk += 2 * k
    row.kd += k * g + earlier
    row.group, row.k, row.sum = group, k + 1, earlier + g


@kernel
def tally(tape: Tape, credit: Credit, with_states: bool, rows: Array) -> None:
    """Add a tape of whole groups to SUMS, laid out as entries with a last row of scratch.

    The spare state gets the returns of the episodes one by one, whatever their groups.
    """
    tags, start = tape.tags[0], start_entry(credit)
    g, squares, group = 0.0, 0.0, rows[start].group + 1
    for t in range(tape.ends[0] - 1, -1, -1):
        tag = np.int64(tags[u64(t)])
        step, rank = tape.steps[u64(tag >> INDEX_SHIFT)], tag & RANK
        g = step.reward + select(tag & LAST != 0, 0.0, g)
        if rank <= credit.q_rank:
            _add(rows[step.pair], group, g)
        if with_states and rank <= credit.v_rank and step.state < credit.n_states:
            _add(rows[state_entry(credit, step.state)], group, g)
        _add(rows[start + u64(rank != OPENS_EPISODE)], group, g)
        squares += select(rank == OPENS_EPISODE, g * g, 0.0)
        group += tag & (RANK | TIED) == OPENS_EPISODE
    single = rows[state_entry(credit, credit.n_states)]
    single.n, single.d, single.dd = rows[start].n, rows[start].d, single.dd + squares


@kernel
def widen(rows: Array, credit: Credit, with_states: bool, entries: Array) -> None:
    """Write SUMS as GROUPED entries. Without states' own sums, each has one action's."""
    for i in range(len(entries)):
        if rows[i].n:
            _widen(rows[i], entries[i])
            if not with_states and i < credit.n_states * credit.n_actions:
                _widen(rows[i], entries[state_entry(credit, i // credit.n_actions)])


@inline
def _widen(row: Any, entry: Array) -> None:
    entry[moments.N] = entry[moments.W] = entry[moments.W4] = row.n
    entry[moments.KK] = entry[moments.KW] = row.kk
    entry[moments.D], entry[moments.DD], entry[moments.KD] = row.d, row.dd, row.kd
    entry[moments.WW], entry[moments.WD] = row.n + row.kk, row.d + row.kd
