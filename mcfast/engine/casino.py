"""Playing `Casino`: its shoe and tables, and a sampler that knows rounds share a shoe."""

import functools
import math
import threading
from typing import Any

import numpy as np

from mcfast.engine.job import Job
from mcfast.engine.sampler import Scatter
from mcfast.engine.simulated import SimulatedSampler
from mcfast.engine.tables import Block, Layout
from mcfast.engine.tabular import alias_rows
from mcfast.envs.casino import CARDS, PER_DECK, Casino
from mcfast_kernels import casino, moments, shoe
from mcfast_kernels.alias import Rows
from mcfast_kernels.casino import AFTER_SPLIT, CARD_BITS, Game
from mcfast_kernels.greedy import Actor
from mcfast_kernels.rng import Random
from mcfast_kernels.simulator import World
from mcfast_kernels.tape import STEP
from mcfast_kernels.update import Values

BUFFER = 256  # cards of an infinite deck that are drawn at once; no round needs as many again
STEPS_PER_ROUND = 1.4


def new_game(env: Casino, chosen_starts: bool) -> Game:
    """A table with a fresh shoe. A chosen start gets a fresh one every time."""
    infinite = env.decks is None
    cards = np.zeros(2 * BUFFER) if infinite else np.repeat(range(11), PER_DECK * env.decks)
    cut = 0 if chosen_starts else BUFFER if infinite else env.cut
    place, running = np.zeros(1, shoe.PLACE), np.zeros(len(cards) + 1)
    return Game(
        rules_of(env),
        env.rows,
        env.masks,
        _deals(env) if chosen_starts else Rows(np.zeros(1, np.int64), np.empty((0, 3), np.uint64)),
        shoe.Shoe(cards.astype(np.uint8), place, cut, infinite, env.tags, running),
        np.zeros(1, casino.ROUND),
        np.zeros(env.max_hands, casino.HAND),
        np.zeros((1, moments.PLAIN)),
        np.zeros((len(env.counts), moments.GROUPED)),
    )


def rules_of(env: Casino) -> casino.Rules:
    return casino.Rules(*(getattr(env, name) for name in casino.Rules._fields[:-1]), env.counts[-1])


@functools.lru_cache(maxsize=8)
def _deals(env: Casino) -> Rows:
    """For each row, the ways to deal it, as likely as they are from a fresh shoe."""
    first, weights, codes = [0], [], []
    for (_, _, situation), ways in env.hands.items():
        split = situation >= AFTER_SPLIT
        if situation == AFTER_SPLIT and env.max_hands > 2:  # a pair is here only at the limit
            ways = [cards for cards in ways if cards[0] != cards[1]] or ways
        for up in CARDS:
            for cards in ways:
                weights.append(_chance(env.decks, (up, *cards[:split], *cards)))
                parts = situation, up, cards[0] * split, *cards
                codes.append(sum(part << CARD_BITS * i for i, part in enumerate(parts)))
            first.append(len(codes))
    return alias_rows(np.array(first), np.array(weights), np.array(codes))


def _chance(decks: int | None, cards: tuple[int, ...]) -> float:
    """In proportion to the chance of dealing these cards in order."""
    gone = [cards[:i].count(card) / (decks or math.inf) for i, card in enumerate(cards)]
    return math.prod((16 if card == 10 else 4) - n for card, n in zip(cards, gone, strict=True))


def sit_down(world: World, actor: Actor, rng: Random) -> None:
    """Join the shoe where a long sitting might be, so that a few rounds are a fair sample."""
    game = world.game
    if game.shoe.cut and not game.shoe.infinite:
        casino.sit_down(world, actor, rng, np.empty(len(world.parents), STEP))
        game.results[:] = game.by_count[:] = 0


class CasinoSampler(SimulatedSampler):
    env: Casino

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.grouped, self.repeats = True, self.env.forks

    def mean_length(self) -> float:
        return STEPS_PER_ROUND

    def block(
        self, ordered: Values | None, rng: Random, episodes: int, stop: threading.Event
    ) -> Block:
        world = self.new_world()
        sit_down(world, self.actor, rng)
        scatter = Scatter(self.job, self.repeats, self.grouped, ordered)
        for played in self.tapes_in(world, rng, episodes, stop):
            scatter.add(played)
        block = scatter.block(episodes)
        self._add_winnings(world.game, block.rows)
        return block

    def _add_winnings(self, game: Game, entries: Any) -> None:
        """Keep the moments of single rounds in the spare state, and those by count in their rows."""
        spare_state, job = entries[-2], self.job
        spare_state[:] = 0
        if job.behavior is not None or job.step_size is not None or self.chosen_starts:
            return
        n, d, _, _ = spare_state[: moments.PLAIN] = game.results[0]
        spare_state[[moments.W, moments.WW, moments.WD]] = n, n, d
        if self.env.count is not None:
            Layout(self.env).v(entries)[-len(game.by_count) :] = game.by_count
