"""The sampler for Blackjack and its like: small, without cycles, and paid only at the end."""

import threading
from typing import NamedTuple

import numpy as np

from mcfast.checks import Array
from mcfast.engine.job import Job
from mcfast.engine.sampler import Sampler
from mcfast.engine.tables import Block
from mcfast.engine.tabular import folded_rows, per_task
from mcfast.envs.tabular import TabularMDP
from mcfast_kernels import compact, moments
from mcfast_kernels.alias import CELL, Rows
from mcfast_kernels.compact import LANES, ROUNDS
from mcfast_kernels.rng import Random
from mcfast_kernels.update import Values

MAX_OUTCOMES = 2**compact.COLUMN_BITS
MAX_CELLS = 2**17  # of padded rows; past this they leave the cache, and take long to build


class Endings(NamedTuple):
    returns: Array  # the distinct final rewards
    number: Array  # uint32, for each outcome: 1 + its place among them, or 0 if play goes on
    bits: int
    row_bits: int


@per_task
def _endings(env: TabularMDP) -> Endings | None:
    """How the task's outcomes are packed, or None if they do not fit."""
    model = env.model
    if env.n_states >= 2**compact.STATE_BITS or len(model.next) > MAX_OUTCOMES:
        return None
    done = model.next == env.n_states
    returns = np.unique(model.reward[done])
    bits = len(returns).bit_length()
    row_bits = int(np.diff(model.first[: -1 : env.n_actions]).max() - 1).bit_length()
    if (
        not env.graph.acyclic
        or model.reward[~done].any()
        or (2 * env.legal.size + 3) << bits > 2**compact.KEY_BITS
        or env.n_states << row_bits > MAX_CELLS
    ):
        return None
    number = np.where(done, np.searchsorted(returns, model.reward) + 1, 0).astype(np.uint32)
    return Endings(returns, number, bits, row_bits)


def _weights_fit(job: Job, longest: int) -> bool:
    """Whether plain products of ratios, and their squares, stay far from under- and overflow."""
    return job.behavior is None or longest * np.abs(np.log2(job.ratio[job.ratio > 0])).max() < 400


class CompactSampler(Sampler):
    @classmethod
    def fitting(cls, job: Job) -> "CompactSampler | None":
        env = job.env
        plain = job.gamma == 1 and job.step_size is None
        if plain and isinstance(env, TabularMDP) and (endings := _endings(env)):
            longest = env.graph.longest
            if longest and longest <= (job.limit or longest) and _weights_fit(job, longest):
                return cls(job, env, endings, longest)
        return None

    def __init__(self, job: Job, env: TabularMDP, endings: Endings, longest: int) -> None:
        super().__init__(job)
        self._endings = endings
        self.episode_cost = (1 + longest) / 40
        rows, weight = folded_rows(env, job)
        start_width = 1 << int(rows.first[-1] - rows.first[-2] - 1).bit_length()
        size = (env.n_states << endings.row_bits) + start_width
        self._table = compact.Table(
            np.zeros((size, 2), np.uint32),
            np.empty(size, np.uint64),
            endings.row_bits,
            env.n_states,
            env.legal.size + 1,
            endings.bits,
            longest,
        )
        widest = max(start_width, 1 << endings.row_bits)
        work = Rows(np.empty(widest, np.int64), np.empty(widest, CELL))
        padded = np.empty(widest)
        compact.pack(rows, weight, env.outcome_pair, endings.number, self._table, work, padded)

    def block(
        self, ordered: Values | None, rng: Random, episodes: int, stop: threading.Event
    ) -> Block:
        table = self._table
        words = np.empty(ROUNDS * LANES // 2, np.uint64)
        keys = np.empty((2 * table.longest + 4 * ROUNDS) * LANES, np.uint16)
        at, parked = np.empty(2 * LANES, np.uint32), np.zeros(LANES, bool)
        scratch = compact.Scratch(
            words, words.view(np.uint32), keys, keys.view(np.uint32), at, parked
        )
        shape, returns = (2 * table.n_slots + 1, 1 << table.ending_bits), self._endings.returns
        if self.job.behavior is None:
            bins = np.zeros(shape, np.uint32)
            compact.play(table, rng, episodes, scratch, compact.Counts(bins.ravel()))
            cells = np.zeros((2 * table.n_slots, moments.PLAIN))
            return Block(cells, episodes, compact.tally(bins[:-1], returns, cells))
        bins = np.zeros(shape, compact.BIN)
        bins["restart"][: table.n_slots] = bins["restart"][-1] = 1
        bins["ratio"][table.n_slots : -1] = self.job.ratio[:, None]
        compact.play(table, rng, episodes, scratch, compact.Weights(bins.ravel(), np.empty(LANES)))
        cells = np.zeros((2 * table.n_slots + 1, moments.TOTAL))
        drawn = compact.tally_weighted(bins[:-1], returns, cells, np.zeros(moments.WEIGHTED))
        return Block(cells[:-1], episodes, drawn)
