"""The casino's rounds under a deterministic policy, as one table look-up for each card.

No branch then depends on a card. A round that the table does not cover, such as a split, is dealt
again from its first card by `casino`'s own `step`, so the two give the same rounds from one shoe.
"""

from typing import Any, NamedTuple

import numpy as np

from . import casino
from .blackjack import BLACKJACK, add_card, dealer_hits
from .casino import DOUBLE, DRAWN, HIT, STAND, SURRENDER, Table, hand_result, is_natural
from .greedy import Actor
from .jit import Array, inline, kernel, routine, u64
from .online import ANY
from .rng import Random
from .shoe import begin_round, shuffle_more
from .simd import select
from .simulator import World, is_tied, record_episode
from .tape import INDEX_SHIFT, LAST, NEW_STATE, OPENS_EPISODE, REPEAT, TIED, Tape

# A state is a phase, named for the card that comes next, and two numbers below 128.
FIRST, UNCOVERED, UP, SECOND, HOLE, HITS, DOUBLES, LATE_HOLE, DEALER = range(9)
KEYS = 9 << 14
MAX_STATES = 5000
CARDS = 10
NEW_STEP = 1 << 31
OUTCOMES = 8  # a row has a STEP record for each reward that it may bring, 0 first


class Automaton(NamedTuple):
    """Cell `state + card` is a move. States are multiples of CARDS, and 0 is between rounds."""

    next: Array  # uint16
    adds: Array  # uint32: what to add to the step's tag, and whether to begin a NEW_STEP first
    rewards: Array  # float64 (OUTCOMES)


class _Play(NamedTuple):
    table: Table
    actions: Array
    rewards: Array


@inline
def _key(phase: int, player: int, dealer: int) -> int:
    return phase << 14 | player << 7 | dealer


@inline
def _packed(total: int, high: int) -> int:
    return total + 32 * high


@routine
def _end(play: _Play, reward: float) -> tuple[int, int]:
    outcome = 0
    while play.rewards[outcome] != reward:
        outcome += 1
    return 0, outcome << INDEX_SHIFT | LAST


@routine
def _dealer_holds(play: _Play, bet: int, total: int, soft: bool, natural: bool) -> tuple[int, int]:
    if dealer_hits(total, soft, play.table.rules.hit_soft_17):
        return _key(DEALER, bet, _packed(total, soft)), 0
    return _end(play, hand_result(bet % 32, bet // 32, total, natural))


@routine
def _stand(play: _Play, total: int, stake: int, up: int, hole: int) -> tuple[int, int]:
    if total > BLACKJACK:
        return _end(play, hand_result(total, stake, 0, False))
    bet = _packed(max(total, 16), stake)  # all lower totals fare alike
    if hole == 0:
        return _key(LATE_HOLE, bet, up), 0
    dealer, soft = casino.two_cards(up, hole)
    return _dealer_holds(play, bet, dealer, soft, is_natural(up, hole))


@routine
def _decide(play: _Play, situation: int, hand: int, up: int, hole: int) -> tuple[int, int]:
    row = play.table.rows[situation, hand // 32, hand % 32, up]
    action, key, adds = play.actions[row], _key(UNCOVERED, 0, 0), 0
    if action == STAND:
        key, adds = _stand(play, hand % 32, np.int64(1), up, hole)  # type: ignore[arg-type]
    elif action == SURRENDER and hole:
        key, adds = _end(play, hand_result(0, 0, 0, False))
    elif (action == HIT) | (action == DOUBLE):
        key = _key(HITS if action == HIT else DOUBLES, hand, up * 11 + hole)
    return key, adds + (row * OUTCOMES << INDEX_SHIFT)


@routine
def _move(play: _Play, key: int, card: int) -> tuple[int, int]:
    phase, player, dealer = key >> 14, key >> 7 & 127, key & 127
    rules = play.table.rules
    if phase == FIRST:
        return _key(UP, card, 0), NEW_STEP + OPENS_EPISODE + TIED * (not play.table.shoe.infinite)
    if phase == UP:
        return _key(SECOND, player, card), 0
    if phase == SECOND:
        total, soft = casino.two_cards(player, card)
        player = _packed(total, soft) + 64 * casino.opening_situation(rules, player, card)
        if casino.deals_hole_card(rules, dealer, total == BLACKJACK):
            return _key(HOLE, player, dealer), 0
        phase, card = HOLE, 0
    if phase == HOLE:
        natural = player % 32 == BLACKJACK
        if not (natural or is_natural(dealer, card)):
            return _decide(play, player // 64, player % 64, dealer, card)
        key, adds = _end(play, casino.natural_result(rules, natural, is_natural(dealer, card)))
        return key, adds + (len(play.actions) * OUTCOMES << INDEX_SHIFT)
    if phase == LATE_HOLE:
        return _stand(play, player % 32, player // 32, dealer, card)
    if phase == DEALER:
        total, soft = add_card(dealer % 32, dealer >= 32, card)
        return _dealer_holds(play, player, total, soft, total < 0)
    total, soft = add_card(player % 32, player >= 32, card)
    if phase == DOUBLES or total >= BLACKJACK:
        return _stand(play, total, 1 + (phase == DOUBLES), dealer // 11, dealer % 11)
    key, adds = _decide(play, np.int64(DRAWN), _packed(total, soft), dealer // 11, dealer % 11)  # type: ignore[arg-type]
    return key, adds + NEW_STEP + NEW_STATE


@kernel
def build(tables: Array, actions: Array, automaton: Automaton, keys: Array, number: Array) -> None:
    """List the states that can be reached. `keys` and `number`, its inverse, start as zeros."""
    play = _Play(tables[0], actions, automaton.rewards)
    keys[1], number[_key(UNCOVERED, 0, 0)] = _key(UNCOVERED, 0, 0), 1
    state, found = 0, 2
    while state < found:
        for card in range(1, (CARDS + 1) * (state != UNCOVERED)):
            key, automaton.adds[state * CARDS + card] = _move(play, keys[state], card)
            if key and not number[key]:
                keys[found], number[key] = key, found
                found += 1
            automaton.next[state * CARDS + card] = number[key] * CARDS
        state += 1


@routine
def _run(automaton: Automaton, shoe: Any, rng: Random, tags: Array, used: Any, waiting: int) -> Any:
    """Play up to the cut card, or a round that is not covered. Also returns whether it met one."""
    cards, cut, first = shoe.cards, u64(shoe.cut), used
    at = dealt = u64(shoe.dealt)
    state, tag, filled = u64(0), u64(0), used
    while state != u64(UNCOVERED * CARDS):
        if at == u64(shoe.shuffled):
            if at == u64(shoe.size):
                break
            shuffle_more(shoe, rng)
        cell = state + u64(cards[at])
        state, adds = u64(automaton.next[cell]), u64(automaton.adds[cell])
        at, filled = at + u64(1), filled + (adds >> u64(31))
        tag = select(adds >= u64(NEW_STEP), u64(0), tag) + (adds & u64(NEW_STEP - 1))
        tags[filled - u64(1)] = tag
        ended = state == u64(0)
        dealt, used, waiting = (
            select(ended, at, dealt),
            select(ended, filled, used),
            waiting - ended,
        )
        if dealt >= cut or not waiting:
            break
    if shoe.dealt == 0 or first == 0:
        tags[first] &= ~TIED
    shoe.dealt = dealt
    return used, waiting, state != u64(0)


@kernel
def record(
    world: World,
    automaton: Automaton,
    actor: Actor,
    rng: Random,
    tape: Tape,
    waiting: int,
    enough: int,
) -> int:
    """As `simulator.record`, with repeats marked. `tape.steps` begins with the rows' outcomes."""
    shoe, tags = world.game.table[0].shoe, tape.tags[0]
    used, free = 0, (len(world.masks) + 1) * OUTCOMES
    while waiting and (used < enough or is_tied(world.game)):
        begin_round(shoe)
        filled, waiting, uncovered = _run(automaton, shoe, rng, tags, u64(used), waiting)
        used = np.int64(filled)  # type: ignore[assignment]
        if uncovered:
            length, _, _ = record_episode(world, actor, ANY, ANY, rng, tape, used, free)
            for t in range(1, length):
                for earlier in range(t):
                    if tape.steps[free + earlier].pair == tape.steps[free + t].pair:
                        tags[used + t] |= REPEAT
            used, free, waiting = used + length, free + length, waiting - 1
    tape.ends[0] = used
    return waiting
