"""Playing `Casino` under a frozen policy."""

import functools
import math
import threading

import numpy as np

from mcfast.casino.deals import deals_in_play, shortest_deals
from mcfast.casino.game import NO_ROWS, new_lane_tables
from mcfast.casino.table import Casino
from mcfast.sampling.choose import player_class
from mcfast.sampling.job import Job
from mcfast.sampling.simulated import SimulatedSampler
from mcfast.sampling.tables import Block, Layout, PairSums, Rows
from mcfast.support.arrays import aligned, divide
from mcfast.support.checks import Array
from mcfast_kernels.base.rng import Random
from mcfast_kernels.casino import openings, sums
from mcfast_kernels.casino.lane_round import DECISION, NATURALS, LaneGame
from mcfast_kernels.casino.lanes import LANES
from mcfast_kernels.casino.rules import N_ACTIONS, natural_result
from mcfast_kernels.play.simulator import Simulation
from mcfast_kernels.returns import moments
from mcfast_kernels.returns.update import Ordered

STEPS_PER_ROUND, CARDS_PER_ROUND = 1.4, 5.4
SIDE_BY_SIDE_COST = 0.5  # of a step, as `step_cost` counts it
GROUPS = 64  # in a block: enough for its error bars, and more would cost time
FRESH_ROUNDS = 30  # that a lane logs at a time, where there is no cut card


class CasinoSampler(SimulatedSampler):
    """Deals many tables side by side, and sums their rounds by groups of whole shoes.

    A discount, a step size or a weight for each reward needs the steps in their order. Those jobs
    play one table onto tapes, as any simulator does.
    """

    env: Casino

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.grouped, self.repeats = True, job.env.revisits
        self._deals = NO_ROWS if job.start is None else shortest_deals(self.env)
        if job.exploring is not None:
            self._deals = deals_in_play(self.env, job.acting if job.policy is None else job.policy)
        whole_returns = job.gamma == 1 and not job.discount.per_decision
        self._side_by_side = whole_returns and job.step_size is None
        if self._side_by_side:
            self.step_cost = SIDE_BY_SIDE_COST
            self._actions, self._tails = _action_tables(job.acting)

    def mean_length(self) -> float:
        return STEPS_PER_ROUND

    def new_simulation(self) -> Simulation:
        simulation = super().new_simulation()
        return simulation._replace(game=simulation.game._replace(deals=self._deals))

    def block(
        self, ordered: Ordered | None, rng: Random, episodes: int, stop: threading.Event
    ) -> Block:
        """The spare state's entry holds the rounds one by one, for their variance, or nothing."""
        if not self._side_by_side:
            block = super().block(ordered, rng, episodes, stop)
            block.rows[-2] = 0
            return block
        job = self.job
        if job.exploring is not None and job.visits == "initial" and job.behavior is None:
            return self._openings(job.exploring, rng, episodes)
        added, steps = self._play(rng, episodes, episodes / GROUPS)
        if not self.chosen_starts and self.job.behavior is None:
            singles = added.entries[-2]
            singles[[moments.COUNT, moments.WEIGHT, moments.WEIGHT_SQUARED]] = episodes
            singles[[moments.DEVIATION, moments.WEIGHT_DEVIATION]] = added.singles[0]
            singles[moments.DEVIATION_SQUARED] = added.singles[1]
        return Block(Rows.ENTRIES, added.entries, episodes, steps, earned=added.singles[0])

    def pair_block(self, rng: Random, episodes: int, stop: threading.Event) -> PairSums:
        if not self._side_by_side:
            return super().pair_block(rng, episodes, stop)
        added, steps = self._play(rng, episodes, group_rounds=episodes)
        pairs, spare = np.split(added.entries[: self.env.legal.size + 1], [-1])
        return PairSums(
            counts=pairs[:, moments.COUNT].astype(np.int64),
            returns=pairs[:, moments.DEVIATION].copy(),
            weights=pairs[:, moments.WEIGHT].copy(),
            steps=steps - int(spare[0, moments.COUNT]),
            truncated=0,
            earned=float(added.singles[0]),
        )

    def _openings(self, chances: Array, rng: Random, rounds: int) -> Block:
        game, odds = self._new_game()._replace(starts=NO_ROWS), chances.T.copy()
        later = np.append(np.cumsum(odds.ravel()[:0:-1])[::-1], 0).reshape(odds.shape)
        cells = np.zeros((odds.size + 1, moments.PLAIN))
        steps = openings.play(game, odds, later, cells, rng, rounds)
        return Block(Rows.CELLS, cells, rounds, steps)

    def _play(self, rng: Random, rounds: int, group_rounds: float) -> tuple[sums.RoundSums, int]:
        """The sums of so many rounds, and their steps."""
        if self.env.cut and not self.chosen_starts:
            fresh_rounds, shoe_rounds = 0, self.env.cut / CARDS_PER_ROUND + 1
        else:
            fresh_rounds = math.ceil(min(rounds / LANES, group_rounds, FRESH_ROUNDS))
            shoe_rounds = fresh_rounds
        group_shoes = max(math.floor(group_rounds / shoe_rounds), 1)
        added = self._new_sums()
        return added, sums.play(self._new_game(), added, rng, rounds, fresh_rounds, group_shoes)

    def _new_game(self) -> LaneGame:
        env = self.env
        rows = env.rows.flatten()
        rows[0] = env.n_states
        return LaneGame(
            tables=new_lane_tables(env),
            log=np.empty((FRESH_ROUNDS * env.longest, LANES), DECISION),  # mostly untouched
            rows=rows,
            actions=self._actions,
            tails=self._tails,
            starts=self._starts or NO_ROWS,
            deals=self._deals,
        )

    def _new_sums(self) -> sums.RoundSums:
        job = self.job
        cells = sums.WHOLE_ROUND * len(job.ratio) + sums.COPIES * len(self.env.counts)
        return sums.RoundSums(
            cells=aligned(cells * sums.CELL_COLUMNS),
            used=np.zeros(cells + 2, np.uint32),
            entries=aligned((Layout(self.env).size, moments.GROUPED)),
            singles=np.zeros(2),
            visit_rule=job.visit_rule,
            ratios=job.ratio,
            payouts=_payouts(self.env),
        )


def _action_tables(policy: Array) -> tuple[Array, Array]:
    """`LaneGame.actions` and `LaneGame.tails`, of which one is empty. The spare row stands."""
    if np.count_nonzero(policy) == np.count_nonzero(policy == 1):
        actions = np.append(policy @ np.arange(N_ACTIONS), 0).astype(np.uint8)
        return actions, np.empty((0, N_ACTIONS - 1), np.uint64)
    at_least = policy @ np.tri(N_ACTIONS)
    tails = np.zeros((len(policy) + 1, N_ACTIONS - 1), np.uint64)
    tails[:-1] = 2.0**63 * divide(at_least[:, 1:], at_least[:, :1])
    return np.empty(0, np.uint8), tails


@functools.lru_cache(maxsize=8)
def _payouts(env: Casino) -> Array:
    sides = False, True
    naturals = [natural_result(env, player, dealer) for player in sides for dealer in sides]
    return np.append(np.arange(-sums.LOWEST_RESULT, NATURALS) / 2, naturals)


player_class.register(Casino, lambda _: CasinoSampler)
