"""Playing `Casino`: its shoe and table, and a sampler that knows that rounds share a shoe."""

import functools
import math
import threading

import numpy as np

from mcfast.checks import Array
from mcfast.engine.job import Job
from mcfast.engine.simulated import TAPE_STEPS, SimulatedSampler, new_tape
from mcfast.engine.tables import Block, Layout
from mcfast.engine.tabular import alias_rows
from mcfast.envs.casino import CARDS, PER_DECK, SITUATIONS, Casino
from mcfast_kernels import automaton, casino, moments, pit, shoe, simulator, tally
from mcfast_kernels.alias import CELL, Rows
from mcfast_kernels.casino import AFTER_SPLIT, CARD_BITS, Game
from mcfast_kernels.greedy import MIXED, Actor
from mcfast_kernels.rng import Random
from mcfast_kernels.simulator import World
from mcfast_kernels.tape import mark_repeats
from mcfast_kernels.update import Ordered

STEPS_PER_ROUND, CARDS_PER_ROUND = 1.4, 5
SHORTEST_CUT = 20  # cards; the automaton gains nothing on shorter shoes
FEWEST_ROUNDS = 2**15  # in a block; nor does it on fewer
MOST_MIXED = 0.5  # nor if a larger share of the rows leaves the action to chance
GROUPS = 64  # the fewest in a block, for its error bars
GROUP_CARDS = 2**16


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
    tape = new_tape(world)
    while True:
        simulator.record(world, actor, None, rng, tape, casino.pick_round(game, rng), 1)
        if casino.has_rounds_left(game):
            break
    game.by_count[:] = 0


class CasinoSampler(SimulatedSampler):
    """Plain averages from the deal take a short cut, and nearly fixed policies a second one."""

    env: Casino

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        env, self.grouped, self.repeats = self.env, True, self.env.forks
        self._plain = job.behavior is None and job.step_size is None and job.gamma == 1
        self._plain &= not self.chosen_starts
        mixed = (self.actor.policy.best[env.masks > 0] == MIXED).mean()
        self._mixed = bool(mixed)
        long_shoe = env.decks is None or env.cut >= SHORTEST_CUT
        self._automatic = self._plain and mixed <= MOST_MIXED and env.count is None and long_shoe

    def mean_length(self) -> float:
        return STEPS_PER_ROUND

    def block_size(self, episodes: int) -> int:
        return (
            min(max(episodes // 16, 2**19), 2**22)
            if self._automatic
            else super().block_size(episodes)
        )

    def block(
        self, ordered: Ordered | None, rng: Random, episodes: int, stop: threading.Event
    ) -> Block:
        if not self._plain:
            block = super().block(ordered, rng, episodes, stop)
            block.rows[-2] = 0  # where plain play keeps the moments of single rounds
            return block
        env, world, layout, credit = self.env, self.new_world(), Layout(self.env), self.job.credit
        sums, tape = np.zeros(layout.size + 1, tally.SUMS), new_tape(world)
        seen = [np.zeros(n + 1, np.int64) for n in (env.n_states, env.legal.size, 0)]
        waiting, drawn, automatic = episodes, 0, self._automatic and episodes >= FEWEST_ROUNDS
        sit_down(env, world, self.actor, rng)
        while waiting and not stop.is_set():
            # Before the automaton's whole shoes, finish only the one in play.
            waiting = self.record(world, rng, tape, waiting, 1 if automatic else TAPE_STEPS)[0]
            mark_repeats(tape, *seen)
            tally.tally(tape, credit, self._mixed, sums)
            drawn += int(tape.ends[0])
            if automatic:
                waiting, steps = self._play_whole_shoes(world, rng, sums, waiting)
                drawn, automatic = drawn + steps, False
        entries = np.zeros((layout.size, moments.GROUPED))
        tally.widen(sums, credit, self._mixed, entries)
        if env.count is not None:
            layout.v(entries)[-len(env.counts) :] = world.game.by_count
        return Block(entries, episodes, drawn)

    @functools.cached_property
    def _automaton(self) -> tuple[Array, Array, Array, Array]:
        """The fields of a `Pit` that depend only on the policy."""
        env, actions = self.env, self.actor.policy.best
        rewards = np.resize([0, -2, -1, -0.5, 1, 2, env.blackjack_pays], automaton.OUTCOMES)
        moves = np.zeros(automaton.MAX_STATES * automaton.CARDS + 1, np.uint32)
        scratch = np.zeros(automaton.MAX_STATES, np.int64), np.zeros(automaton.KEYS, np.uint16)
        automaton.build(new_game(env, False).table, actions, rewards, moves, *scratch)
        pairs = np.arange(env.n_states + 1) * env.n_actions + np.append(actions, 0)
        opens = np.array([state[3] != SITUATIONS[casino.DRAWN] for state in env.states] + [True])
        return moves, rewards, pairs, opens

    def _play_whole_shoes(
        self, world: World, rng: Random, sums: Array, waiting: int
    ) -> tuple[int, int]:
        """Many shoes make one group here: as valid for the error bars, and cheaper to add up."""
        tables = np.repeat(world.game.table, pit.TABLES)
        floor = pit.Pit(
            *self._automaton,
            tables,
            np.zeros(pit.TABLES, np.uint64),
            np.zeros(pit.TABLES, np.uint64),
            np.empty((pit.TABLES, shoe.ROOM), np.uint32),
            np.empty(shoe.ROOM + 1, np.uint32),
            np.zeros((self.env.n_states + 2, automaton.OUTCOMES), np.int32),
        )
        cut = int(tables["shoe"]["cut"][0])
        shoes = min(waiting * CARDS_PER_ROUND // GROUPS, GROUP_CARDS) // cut + 1
        tape = new_tape(world, shoes * (cut + self.env.longest))
        known = world, floor, self.actor, rng, tape, self.job.credit, self._mixed
        return pit.play(*known, sums, waiting, shoes)
