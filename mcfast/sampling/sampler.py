"""Samplers: each fills a job's tables with blocks of episodes."""

import abc
import dataclasses
import functools
import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mcfast.envs.tabular import TabularMDP
from mcfast.sampling.job import VISITS, Job
from mcfast.sampling.tables import Block, Layout, PairSums, Rows, Tables
from mcfast.support.arrays import aligned
from mcfast.support.checks import Array
from mcfast.support.schedules import step_schedule
from mcfast.support.seeds import Streams
from mcfast.support.threads import Report, run_blocks
from mcfast_kernels.base.rng import Random
from mcfast_kernels.returns import moments, sinks, sweep
from mcfast_kernels.returns.tape import NEW_STATE, REPEAT, LastSeen, Tape
from mcfast_kernels.returns.update import Ordered

PILOT_EPISODES = 16  # to find an episode's mean length
SLOW_EPISODE = 2**14  # steps; episodes this long on average can keep a kernel busy for seconds
LEAST_BLOCKS = 16  # in a large batch, to share among threads


class Sampler(abc.ABC):
    """Draws episodes for one job. It keeps no state of its own, so threads can share it.

    Attributes:
        episode_cost: The work of an average episode, in steps of the general player.
        earnings_gamma: If it is set, played blocks tell what they `earned` at this discount.
    """

    episode_cost = 1.0
    earnings_gamma: float | None = None

    def __init__(self, job: Job) -> None:
        self.job = job

    @abc.abstractmethod
    def block(
        self, ordered: Ordered | None, rng: Random, episodes: int, stop: threading.Event
    ) -> Block:
        """Draw `episodes` episodes, applying a step size to `ordered` if there is one."""

    def pair_block(self, rng: Random, episodes: int, stop: threading.Event) -> PairSums:
        """The same for `pair_sums`. A sampler may well have a quicker way."""
        return PairSums.of(self.job, self.block(None, rng, episodes, stop))

    def block_size(self, episodes: int) -> int:
        """Enough blocks to share among threads, each worth the cost of adding up its table."""
        return self._even_blocks(episodes, max(2**19, 128 * self.job.env.legal.size))

    def pair_block_size(self, episodes: int) -> int:
        """The same for `pair_block`."""
        return self.block_size(episodes)

    def _even_blocks(self, episodes: int, least_work: float) -> int:
        """The size of 1, 2, 4, 8, 16, 32, 48, … equal blocks, so that threads finish together."""
        work = episodes * self.episode_cost
        least = min(max(least_work, 512 * self.episode_cost), 2**23)
        if work < 2 * least:
            return episodes
        count = 2 ** int(math.log2(work / least))
        if count >= LEAST_BLOCKS:
            count = LEAST_BLOCKS * math.ceil(work / max(least, 2**22) / LEAST_BLOCKS)
        return -(-episodes // count)

    def for_job(self, job: Job, mean_length: float | None = None) -> "Sampler":
        """A sampler for a job with other policies or starts, made cheaply from this one.

        It runs no pilot. Blocks are sized for episodes of `mean_length` steps, or else as this
        sampler's are. So a caller that must give the same bits after an interruption passes a
        length that it keeps, such as its steps so far over its episodes. Nothing else that shapes
        the bits is handed on, and this sampler stays valid.
        """
        if _fixed_settings(job) != _fixed_settings(self.job):
            raise ValueError("a sampler can be carried over only to a job with other policies")
        return self._for_job(job, mean_length)

    def _for_job(self, job: Job, mean_length: float | None) -> "Sampler":
        return type(self)(job)

    def pair_sums(
        self, episodes: int, streams: Streams, threads: int | None = 1, report: Report | None = None
    ) -> PairSums:
        """The sums for Q of one or more new episodes, with the same bits on any threads."""
        total: list[PairSums] = []

        def add(sums: PairSums) -> None:
            total.append(total.pop().plus(sums) if total else sums)

        size, slow = self.pair_block_size(episodes), self.episode_cost >= SLOW_EPISODE
        run_blocks(self.pair_block, add, episodes, size, streams, threads, report, slow=slow)
        return total[0]

    def sample(
        self,
        tables: Tables,
        episodes: int,
        streams: Streams,
        threads: int | None = 1,
        report: Report | None = None,
    ) -> float:
        """Add `episodes` episodes to `tables`, with the same bits for any number of threads.

        Returns what they earned, or NaN if their blocks do not tell.
        """
        earned = 0.0

        def add(block: Block) -> None:
            nonlocal earned
            tables.add(self.job, block)
            earned += math.nan if block.earned is None else block.earned

        run_blocks(
            functools.partial(self.block, tables.ordered),
            add,
            episodes,
            self.block_size(episodes),
            streams,
            threads if tables.ordered is None else 1,
            report,
            slow=self.episode_cost >= SLOW_EPISODE,
        )
        return earned


def _fixed_settings(job: Job) -> tuple[Any, ...]:
    """Those by which a sampler is chosen."""
    return job.env, job.gamma, job.limit, job.step_size, job.sampler


class Played(NamedTuple):
    """A tape, and what its player knows about it."""

    tape: Tape
    ratios: Array | None  # π/b for each of the tape's steps
    truncated: int
    repeats: bool = True  # False if no episode met a state twice, which saves a pass
    masks: Array | None = None  # the legal actions that a simulator has shown so far
    ratios_by_pair: bool = False  # whether `ratios` are for each pair instead


class TapeSampler(Sampler):
    """A sampler that plays episodes onto tapes.

    Attributes:
        repeats: Whether an episode can meet a state twice.
        grouped: Whether samples need their groups tracked even under first-visit.
        step_cost: The work of one step, in steps of the general player.
    """

    repeats = True
    grouped = False
    step_cost = 1.0

    @abc.abstractmethod
    def mean_length(self) -> float:
        """A pilot: the steps per episode of a few on a fixed stream, which only size the blocks."""

    @functools.cached_property
    def episode_cost(self) -> float:  # type: ignore[override]
        return self.step_cost * self.mean_length()

    def _for_job(self, job: Job, mean_length: float | None) -> Sampler:
        sampler = self._rebuilt(job)
        if mean_length is None:
            sampler.episode_cost = self.episode_cost
        else:
            sampler.episode_cost = self.step_cost * max(mean_length, 1)
        return sampler

    def _rebuilt(self, job: Job) -> "TapeSampler":
        return type(self)(job)

    @abc.abstractmethod
    def tapes(
        self, rng: Random, episodes: int, stop: threading.Event, in_order: bool
    ) -> Iterator[Played]:
        """Tapes that hold `episodes` episodes in all. Each is valid until the next is asked for.

        `in_order` tapes have one lane, with episodes in the order that they started.
        """

    def block(
        self, ordered: Ordered | None, rng: Random, episodes: int, stop: threading.Event
    ) -> Block:
        builder = BlockBuilder(self.job, self.repeats, self.grouped, ordered)
        sweepers: list[Sweeper] = [builder]
        if self.earnings_gamma is not None:  # weighted sums do not show them
            as_played = dataclasses.replace(self.job, gamma=self.earnings_gamma, visits="initial")
            sweepers.append(earnings := PairSweeper(as_played, False))
        for played in self.tapes(rng, episodes, stop, ordered is not None):
            for sweeper in sweepers:
                sweeper.add(played)
        block = builder.block(episodes)
        return block._replace(earned=earnings.sums().earned) if len(sweepers) > 1 else block

    def pair_block(self, rng: Random, episodes: int, stop: threading.Event) -> PairSums:
        sweeper = PairSweeper(self.job, self.repeats)
        for played in self.tapes(rng, episodes, stop, False):
            sweeper.add(played)
        return sweeper.sums()


class Sweeper:
    """Hands the steps of tapes to a sink, and to a second one `in_order` if there is one.

    Attributes:
        drawn: The steps so far, with those that are no decision.
        truncated: The episodes so far that the step limit cut.
    """

    def __init__(self, job: Job, repeats: bool, sink: Any, in_order: Any = None) -> None:
        self._job, self._sink, self._in_order = job, sink, in_order
        self.drawn = self.truncated = 0
        self._seen = None
        if repeats and job.visits == "first":
            states, pairs = job.env.n_states + 1, job.env.legal.size + 1
            self._seen = LastSeen(
                np.zeros(states, np.int64), np.zeros(pairs, np.int64), np.zeros(1, np.int64)
            )

    def add(self, played: Played) -> None:
        tape, ratios = played.tape, None
        if played.ratios is not None:
            ratios = sweep.Ratios(played.ratios, played.ratios_by_pair)
        limit, discount, window = self._job.limit, self._job.discount, None
        if limit.windowed and limit.steps and tape.ends.max() > limit.steps:
            window = np.empty(limit.steps, sweep.WINDOW)
        seen = self._seen if played.repeats else None
        cut, uncounted = sweep.accumulate(tape, seen, ratios, discount, window, self._sink)
        if self._in_order:
            sweep.accumulate_in_order(tape, ratios, discount, window, self._in_order)
        self.drawn += int(tape.ends.sum()) - uncounted
        self.truncated += cut if limit.windowed else played.truncated


class PairSweeper(Sweeper):
    """Turns tapes into `PairSums`."""

    def __init__(self, job: Job, repeats: bool) -> None:
        rows = aligned((job.env.legal.size + 2, sinks.PAIR_COLUMNS))
        super().__init__(job, repeats, sinks.PairRows(rows, VISITS[job.visits][0]))

    def sums(self) -> PairSums:
        rows, pairs = self._sink.rows, self._job.env.legal.size
        return PairSums(
            counts=rows[:pairs, sinks.PAIR_COUNT].astype(np.int64),
            returns=rows[:pairs, sinks.PAIR_RETURNS].copy(),
            weights=rows[:pairs, sinks.PAIR_WEIGHTS].copy(),
            steps=self.drawn - int(rows[pairs, sinks.PAIR_COUNT]),
            truncated=self.truncated,
            earned=float(rows[:, sinks.PAIR_EARNED].sum()),
        )


class BlockBuilder(Sweeper):
    """Turns tapes, played or recorded, into one block of sums, with the cheapest sink that does."""

    def __init__(self, job: Job, repeats: bool, grouped: bool, ordered: Ordered | None) -> None:
        slots = job.env.legal.size + 1
        cells = (1 + (REPEAT if repeats and job.visits == "first" else NEW_STATE)) * slots
        sink: Any
        self._holds = Rows.CELLS
        if grouped or (repeats and job.visits == "every"):
            self._holds = Rows.ENTRIES
            rows = aligned((Layout(job.env).size, moments.GROUPED))
            sink = sinks.Entries(rows, job.visit_rule, np.ones(1))
        elif job.weighting is None:
            sink = sinks.PlainCells(aligned((cells, moments.PLAIN)), slots)
        else:
            sink = sinks.WeightedCells(aligned((cells, moments.WEIGHTED)), slots)
        self._extremes = None
        if job.recorded or not isinstance(job.env, TabularMDP):
            self._extremes = np.full((2, slots, 2), -np.inf)
            sink = sinks.WithExtremes(sink, sink.rows, self._extremes)
        in_order = ordered and sinks.InOrder(
            ordered, job.visit_rule, step_schedule(job.step_size), job.normalized
        )
        super().__init__(job, repeats, sink, in_order)

    def block(self, episodes: int) -> Block:
        rows = self._sink.rows
        return Block(self._holds, rows, episodes, self.drawn, self.truncated, self._extremes)
