"""Playing `Casino`: its shoe and table, and a sampler that knows that rounds share a shoe."""

import functools
import math
import threading
from collections.abc import Iterator

import numpy as np

from mcfast.checks import Array
from mcfast.engine.job import Job
from mcfast.engine.simulated import TAPE_STEPS, SimulatedSampler, new_tape
from mcfast.engine.starts import start_rows
from mcfast.engine.tables import Block, Layout
from mcfast.engine.tabular import alias_rows
from mcfast.envs.casino import CARDS, PER_DECK, Casino
from mcfast_kernels import automaton, casino, moments, shoe, simulator, tally
from mcfast_kernels.alias import CELL, Rows
from mcfast_kernels.automaton import Automaton
from mcfast_kernels.casino import AFTER_SPLIT, CARD_BITS, Game
from mcfast_kernels.greedy import Actor
from mcfast_kernels.rng import Random
from mcfast_kernels.simulator import World
from mcfast_kernels.tape import STEP, Tape, mark_repeats
from mcfast_kernels.update import Values

STEPS_PER_ROUND = 1.4


def new_game(env: Casino, chosen_starts: bool) -> Game:
    """A table with a fresh shoe. A chosen start gets a fresh one every time."""
    tables = np.zeros(1, casino.TABLE)
    table = tables[0]
    for name in casino.RULES.names or ():
        table["rules"][name] = getattr(env, name)
    table["max_count"], table["rows"], table["masks"] = (
        env.counts[-1],
        env.rows,
        env.masks[env.rows],
    )
    cards = table["shoe"]
    if env.decks is None:  # no round needs half of the buffer
        cards["infinite"], cards["size"], cards["cut"] = True, shoe.ROOM, shoe.ROOM // 2
    else:
        cards["size"], cards["cut"] = shoe.DECK * env.decks, max(env.cut, 1)
        cards["cards"][: cards["size"]] = np.repeat(range(11), PER_DECK * env.decks)
    if env.count is not None:
        cards["counted"], cards["tags"] = True, env.tags
    deals = Rows(np.zeros(1, np.int64), np.empty(0, CELL))
    if chosen_starts:
        cards["cut"], deals = 1, _deals(env)
    return Game(tables, deals, np.zeros((len(env.counts), moments.GROUPED)))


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


def sit_down(env: Casino, world: World, actor: Actor, rng: Random) -> None:
    """Move to a round drawn evenly from all that an endless sitting would play.

    Pick a round's number evenly, and play a fresh shoe up to it. If the cut card comes first,
    try again: shoes are then accepted in proportion to the rounds that they hold.
    """
    game = world.game
    if env.decks is None or game.table["shoe"]["cut"][0] == 1:
        return
    starts, tape = start_rows(env, None, None), new_tape(world)
    while True:
        simulator.record(world, actor, starts, rng, tape, casino.pick_round(game, rng), 1)
        if casino.has_rounds_left(game):
            break
    game.by_count[:] = 0


class CasinoSampler(SimulatedSampler):
    """Plain averages from the deal take a short cut, and deterministic policies a second one."""

    env: Casino

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.grouped, self.repeats = True, self.env.forks
        self._plain = job.behavior is None and job.step_size is None and job.gamma == 1
        self._plain &= not self.chosen_starts
        self._mixed = bool((self.actor.policy.best[self.env.masks > 0] < 0).any())
        self._automaton = None
        if self._plain and not self._mixed and self.env.count is None:
            self._automaton, self._outcomes = _automaton(self.env, self.actor.policy.best)
            self.episode_cost /= 3

    def mean_length(self) -> float:
        return STEPS_PER_ROUND

    def block(
        self, ordered: Values | None, rng: Random, episodes: int, stop: threading.Event
    ) -> Block:
        if not self._plain:
            block = super().block(ordered, rng, episodes, stop)
            block.rows[-2] = 0  # where plain play keeps the moments of single rounds
            return block
        world, layout, credit = self.new_world(), Layout(self.env), self.job.credit
        sums, drawn = np.zeros(layout.size + 1, tally.SUMS), 0
        for tape in self._marked_tapes(world, rng, episodes, stop):
            tally.tally(tape, credit, self._mixed, sums)
            drawn += int(tape.ends[0])
        entries = np.zeros((layout.size, moments.GROUPED))
        tally.widen(sums, credit, self._mixed, entries)
        if self.env.count is not None:
            layout.v(entries)[-len(self.env.counts) :] = world.game.by_count
        return Block(entries, episodes, drawn)

    def _marked_tapes(
        self, world: World, rng: Random, waiting: int, stop: threading.Event
    ) -> Iterator[Tape]:
        if self._automaton is None:
            seen = [np.zeros(n + 1, np.int64) for n in (self.env.n_states, self.env.legal.size, 0)]
            for played in self.tapes_in(world, rng, waiting, stop):
                mark_repeats(played.tape, *seen)
                yield played.tape
            return
        sit_down(self.env, world, self.actor, rng)
        tape = new_tape(world, 4 * TAPE_STEPS + len(self._outcomes))
        tape.steps[: len(self._outcomes)] = self._outcomes
        while waiting and not stop.is_set():
            known = world, self._automaton, self.actor, rng, tape
            waiting = automaton.record(*known, waiting, 4 * TAPE_STEPS)
            yield tape


def _automaton(env: Casino, actions: Array) -> tuple[Automaton, Array]:
    """The automaton of a policy, and the STEP records that its tags index."""
    cells = automaton.MAX_STATES * automaton.CARDS + 1
    rewards = np.resize([0, -2, -1, -0.5, 1, 2, env.blackjack_pays], automaton.OUTCOMES)
    moves = Automaton(np.empty(cells, np.uint16), np.empty(cells, np.uint32), rewards)
    scratch = np.zeros(automaton.MAX_STATES, np.int64), np.zeros(automaton.KEYS, np.uint16)
    automaton.build(new_game(env, False).table, actions, moves, *scratch)
    steps, rows = np.empty((env.n_states + 1, len(rewards)), STEP), np.arange(env.n_states + 1)
    steps["reward"], steps["state"] = rewards, rows[:, None]
    steps["pair"] = (rows * env.n_actions + np.append(actions, 0))[:, None]
    return moves, steps.ravel()
