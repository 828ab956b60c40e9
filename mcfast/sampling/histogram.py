"""The sampler for Blackjack and its like: small, without cycles, and paid only at the end."""

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from mcfast.envs.tabular import TabularMDP, tabular_task
from mcfast.sampling.alias_tables import (
    PolicyTables,
    new_cursor,
    packed_row_bits,
    per_task,
    scratch_row,
)
from mcfast.sampling.job import VISITS, Job
from mcfast.sampling.lanes import LaneSampler
from mcfast.sampling.sampler import Sampler
from mcfast.sampling.tables import Block, PairSums, Rows
from mcfast.support.arrays import aligned
from mcfast.support.checks import Array
from mcfast_kernels.base.callback import Bound
from mcfast_kernels.base.rng import STATE_WORDS, Random
from mcfast_kernels.play import histogram, histogram_batch, two_steps
from mcfast_kernels.play.batch import Batch
from mcfast_kernels.play.outcomes import RowPlan
from mcfast_kernels.play.packed_alias import (
    COLUMN_BITS,
    KEY_BITS,
    LANES,
    ROUNDS,
    Cursor,
    PackedTable,
)
from mcfast_kernels.returns import moments
from mcfast_kernels.returns.update import Ordered

TWO_STEP_EPISODES = 900_000  # in a block; fewer do not repay a second table
WIDER_START = 8  # times as many cells in that table's start row
SMALL_BATCH_WORK = 2**19  # a batch with less is not worth a second thread
_NO_COUPLES = np.empty((0, 2), np.int64)


class Endings(NamedTuple):
    """The ways in which a task's episodes end, and the key that each outcome writes."""

    returns: Array  # the distinct final rewards, which keys number from 1
    keys: Array
    key_format: histogram.KeyFormat

    @property
    def episode_cost(self) -> float:
        return (1 + self.key_format.longest) / 40

    @property
    def ratio_bound(self) -> float:
        """Within it, plain products of ratios and their squares neither under- nor overflow."""
        return 2.0 ** (400 / self.key_format.longest)


@per_task
def _endings(env: TabularMDP) -> Endings | None:
    """How the task's outcomes become keys, or None if they cannot."""
    model = env.model
    if packed_row_bits(env) is None or env.graph.longest is None:
        return None
    done = model.next == env.n_states
    returns = np.unique(model.reward[done])
    slots, bits = env.legal.size + 1, len(returns).bit_length()
    if model.reward[~done].any() or (2 * slots + 1) << bits > 2**KEY_BITS:
        return None
    ending = np.where(done, np.searchsorted(returns, model.reward) + 1, 0)
    keys = (env.outcome_pair + np.array([[0], [slots]])) << bits | ending
    return Endings(
        returns, keys.astype(np.uint32), histogram.KeyFormat(slots, bits, env.graph.longest)
    )


def _endings_for(job: Job) -> Endings | None:
    """None unless the task and the settings suit a histogram, whatever the policies."""
    env = job.env
    plain = job.gamma == 1 and job.step_size is None and not job.limit.binds(env)
    return _endings(env) if plain and isinstance(env, TabularMDP) else None


def _new_scratch(longest: int) -> tuple[Cursor, histogram.KeyTape]:
    keys = aligned((2 * longest + 4 * ROUNDS) * LANES, np.uint16)
    return new_cursor(), histogram.KeyTape(keys, keys.view(np.uint32), aligned(LANES, bool))


@functools.lru_cache(maxsize=256)
def _scratch(thread: int, longest: int) -> tuple[Cursor, histogram.KeyTape]:
    """Kept for each thread, since making it takes as long as playing 3,000 episodes."""
    return _new_scratch(longest)


def _new_histogram(job: Job, key_format: histogram.KeyFormat, couples: int = 0) -> Any:
    size = (2 * key_format.n_slots + 1 + couples) << key_format.ending_bits  # 1 for parked lanes
    if job.behavior is None:
        return histogram.CountBins(np.zeros(size, np.uint32))
    return histogram.WeightBins(aligned(size, histogram.BIN, np.empty), np.empty(LANES))


def histogram_sampler(job: Job, earlier: PolicyTables | None = None) -> Sampler | None:
    """None unless the task and the settings suit a histogram, whatever the policies."""
    if not (endings := _endings_for(job)):
        return None
    if job.behavior is None or histogram.ratios_within(job.ratio, endings.ratio_bound):
        return HistogramSampler(job, endings, earlier)
    return _WideWeightsSampler(job)


def has_batch_player(job: Job) -> bool:
    return job.sampler != "aggregate" and _endings_for(job) is not None


def batch_player(job: Job, batch: Batch) -> Bound | None:
    """A callback that plays this job's small batches, each by the policies that it brings."""
    if not has_batch_player(job):
        return None
    env = tabular_task(job.env, "playing episodes")
    endings = _endings(env)
    assert endings is not None
    cursor, tape = _new_scratch(endings.key_format.longest)
    player = histogram_batch.HistogramPlayer(
        batch=batch,
        folded=_unfolded(env, job, endings.keys),
        key_format=endings.key_format,
        rng=Random(np.empty(STATE_WORDS, np.uint64)),
        cursor=cursor,
        tape=tape,
        histogram=_new_histogram(job, endings.key_format),
        returns=endings.returns,
        q_class=VISITS[job.visits][0],
        ratio=np.ones(env.legal.size + 1),
        ratio_bound=endings.ratio_bound,
        most_episodes=int(SMALL_BATCH_WORK / endings.episode_cost),
    )
    return Bound(histogram_batch.play_batch, player, ())


def _unfolded(env: TabularMDP, job: Job, keys: Array) -> histogram_batch.FoldedPolicy:
    """A table that holds no policy yet, so that the first one changes every row."""
    row_bits, pairs, rows = packed_row_bits(env), env.legal.size, env.n_states + 1
    assert row_bits is not None
    widest = 1 << (len(env.model.next) - 1).bit_length()
    size, start = (env.n_states << row_bits) + widest, env.start.copy()
    if job.start is not None:
        start = 1.0 * (np.arange(env.n_states) == job.start)
    first, changed = np.empty(rows + 1, np.int64), np.empty(rows, bool)
    return histogram_batch.FoldedPolicy(
        model=env.model,
        start=start if job.exploring is None else np.empty(0),
        opening=job.opening.copy(),
        plan=RowPlan(np.full(pairs, np.nan), np.full(pairs + 1, np.nan), first, changed),
        keys=keys,
        table=PackedTable(np.zeros((size, 2), "u4"), np.empty(size, "u8"), row_bits, env.n_states),
        work=scratch_row(widest),
        padded=np.empty(widest),
    )


class _WideWeightsSampler(LaneSampler):
    """Stands in for a histogram, for as long as the weights do not fit one."""

    def _for_job(self, job: Job, mean_length: float | None) -> Sampler:
        return histogram_sampler(job) or LaneSampler(job)


class HistogramSampler(Sampler):
    """Counts how often each pair leads to each ending. Undiscounted returns need no more."""

    def __init__(self, job: Job, endings: Endings, earlier: PolicyTables | None = None) -> None:
        super().__init__(job)
        env = tabular_task(job.env, "playing episodes")
        self._env, self._endings, self._tables = env, endings, PolicyTables(env, job, earlier)
        self._table = self._tables.packed(endings.keys)
        self.episode_cost = endings.episode_cost

    def _for_job(self, job: Job, mean_length: float | None) -> Sampler:
        return histogram_sampler(job, self._tables) or LaneSampler(job)

    @functools.cached_property
    def _two_step_table(self) -> tuple[PackedTable, Array]:
        """The table with a wider start row, as in `two_steps`, and its couples."""
        one, key_format = self._table, self._endings.key_format
        base = one.n_states << one.row_bits
        width = min(WIDER_START * (len(one.rest) - base), 2**COLUMN_BITS)
        table = one._replace(
            cells=np.resize(one.cells, (base + width, 2)), rest=np.resize(one.rest, base + width)
        )
        free_cells = (2**KEY_BITS >> key_format.ending_bits) - 2 * key_format.n_slots - 1
        couples = np.empty((free_cells, 2), np.int64)
        count = two_steps.pack_start(
            self._env.model,
            self._tables.plan,
            self._endings.keys[0],
            key_format,
            table,
            couples,
            scratch_row(width),
            np.empty(width),
        )
        return table, couples[:count]

    def _play(self, rng: Random, episodes: int) -> Any:
        """The histogram of so many episodes."""
        key_format, table, couples = self._endings.key_format, self._table, _NO_COUPLES
        if episodes >= TWO_STEP_EPISODES and self.job.behavior is None:
            table, couples = self._two_step_table
        sink = _new_histogram(self.job, key_format, len(couples))
        if self.job.behavior is not None:
            histogram.set_ratios(sink, key_format, self.job.ratio)
        cursor, tape = _scratch(threading.get_ident(), key_format.longest)
        histogram.play(table, key_format, rng, episodes, cursor, tape, sink)
        if len(couples):
            two_steps.count_steps(self._by_cell(sink), couples, key_format.n_slots)
        return sink

    def _by_cell(self, sink: Any) -> Array:
        return sink.bins.reshape(-1, 1 << self._endings.key_format.ending_bits)

    def block(
        self, ordered: Ordered | None, rng: Random, episodes: int, stop: threading.Event
    ) -> Block:
        bins = self._by_cell(self._play(rng, episodes))[: 2 * self._endings.key_format.n_slots]
        returns = self._endings.returns
        if self.job.behavior is None:
            cells = np.zeros((len(bins), moments.PLAIN))
            drawn = histogram.to_plain_cells(bins, returns, cells)
            return Block(Rows.CELLS, cells, episodes, drawn)
        cells = np.zeros((len(bins) + 1, moments.TOTAL))
        drawn = histogram.to_weighted_cells(bins, returns, cells, np.zeros(moments.WEIGHTED))
        return Block(Rows.CELLS, cells[:-1], episodes, drawn)

    def pair_block_size(self, episodes: int) -> int:
        return self._even_blocks(episodes, SMALL_BATCH_WORK / 2)

    def pair_block(self, rng: Random, episodes: int, stop: threading.Event) -> PairSums:
        sink, endings = self._play(rng, episodes), self._endings
        pairs, q_class = self._env.legal.size, VISITS[self.job.visits][0]
        counts, return_sums, weight_sums = (
            np.empty(pairs, np.int64),
            np.empty(pairs),
            np.empty(pairs),
        )
        steps, earned = histogram.sum_pairs(
            sink, endings.key_format, endings.returns, q_class, counts, return_sums, weight_sums
        )
        return PairSums(counts, return_sums, weight_sums, steps, 0, earned)
