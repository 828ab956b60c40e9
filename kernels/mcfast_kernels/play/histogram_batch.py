"""A whole batch by `histogram`, with no Python: from the policy's table to each pair's sums."""

from typing import Any, NamedTuple

from mcfast_kernels.base.alias import AliasRows
from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.base.model import Model
from mcfast_kernels.base.reference import read_context
from mcfast_kernels.base.rng import Random, seed
from mcfast_kernels.play.batch import Batch
from mcfast_kernels.play.histogram import (
    KeyFormat,
    KeyTape,
    clear,
    play,
    ratios_within,
    sum_pairs,
)
from mcfast_kernels.play.outcomes import RowPlan, compare
from mcfast_kernels.play.packed_alias import Cursor, PackedTable, pack, start_width


class FoldedPolicy(NamedTuple):
    """A packed table that is kept up with a policy, in place."""

    model: Model
    start: Array  # each state's chance of opening an episode; empty if starts bring their action
    opening: Array  # scratch for the next plan's
    plan: RowPlan  # what the table holds
    keys: Array
    table: PackedTable  # with room for the widest start row
    work: AliasRows
    padded: Array


class HistogramPlayer(NamedTuple):
    """All that `play_batch` works with."""

    batch: Batch
    folded: FoldedPolicy
    key_format: KeyFormat
    rng: Random
    cursor: Cursor
    tape: KeyTape
    histogram: Any
    returns: Array  # the endings'
    q_class: int
    ratio: Array  # π/b for each pair, and 1 for the spare
    ratio_bound: float
    most_episodes: int


@inline
def _table_in_use(folded: FoldedPolicy) -> PackedTable:
    table = folded.table
    size = (table.n_states << table.row_bits) + start_width(folded.plan)
    return PackedTable(table.cells[:size], table.rest[:size], table.row_bits, table.n_states)


@inline
def _fold(folded: FoldedPolicy, acting: Array) -> None:
    """Pack the rows in which `acting` differs from the policy before it."""
    held, opening, width = folded.plan, folded.opening, u64(folded.model.n_actions)
    differences = 0
    for pair in range(u64(len(acting))):
        differences += acting[pair] != held.acting[pair]
    if not differences:
        return
    for state in range(u64(len(folded.start))):
        for pair in range(state * width, (state + u64(1)) * width):
            opening[pair] = folded.start[state] * acting[pair]
    plan = RowPlan(acting, opening, held.first, held.changed)
    compare(folded.model, plan, held)
    pack(folded.model, plan, folded.keys, _table_in_use(folded), folded.work, folded.padded)
    for pair in range(u64(len(acting))):
        held.acting[pair] = acting[pair]
    for pair in range(u64(len(opening))):
        held.opening[pair] = opening[pair]


@kernel
def play_batch(context: Any) -> None:
    """A callback. It leaves a batch unplayed if threads should share it, or weights do not fit."""
    player = read_context(context)
    batch, totals = player.batch, player.batch.totals[0]
    if totals.episodes > player.most_episodes:
        return
    for pair in range(u64(len(batch.target))):
        acting = batch.acting[pair]
        player.ratio[pair] = batch.target[pair] / acting if acting > 0 else 0.0
    if len(batch.target) and not ratios_within(player.ratio, player.ratio_bound):
        return
    _fold(player.folded, batch.acting)
    table, key_format, histogram = _table_in_use(player.folded), player.key_format, player.histogram
    clear(histogram, key_format, player.ratio)
    seed(player.rng.state, batch.key, totals.streams)
    play(table, key_format, player.rng, totals.episodes, player.cursor, player.tape, histogram)
    totals.steps, totals.earned = sum_pairs(
        histogram,
        key_format,
        player.returns,
        player.q_class,
        batch.counts,
        batch.returns,
        batch.weights,
    )
    totals.played, totals.streams, totals.truncated = True, totals.streams + 1, 0
