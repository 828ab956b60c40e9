"""Rounds at many tables side by side, under a frozen policy.

This is `round` with a mask in place of each branch on a card: all lanes deal, then decide until
none has a choice left, and then draw for their dealers. Both follow `rules`.
"""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.alias import AliasRows, draw
from mcfast_kernels.base.jit import Array, inline, routine, u64
from mcfast_kernels.base.rng import Random, fill
from mcfast_kernels.base.simd import first_of, load, select, store
from mcfast_kernels.blackjack import BLACKJACK, add_card, dealer_hits
from mcfast_kernels.casino.deals import (
    DEAL_PARTS,
    HALF_TOTAL,
    ODD_AND_SOFT,
    OTHER_HANDS,
    PAIR_CARD,
    SITUATION,
    UP,
    deal_part,
    hand_of_parts,
)
from mcfast_kernels.casino.lane_shoes import (
    SHOES,
    begin_round,
    count_indexes,
    deal,
    deal_no_natural,
    gather,
    gather_all_but,
    has_round_left,
)
from mcfast_kernels.casino.lanes import LANES, Lanes, as_bits, everywhere, pop_lane, read, write
from mcfast_kernels.casino.rules import (
    DECK,
    DRAWN,
    FEWEST_CARDS,
    MAX_HANDS,
    N_ACTIONS,
    NO_CHOICE,
    RULES,
    SPLIT,
    TEN,
    deals_hole_card,
    deals_late_hole_card,
    decides_again,
    either,
    half_bets_won,
    is_contested,
    is_natural,
    opening_situation,
    split_situation,
    stake_after,
    takes_card,
    two_cards,
)
from mcfast_kernels.play.starts import ANY, unpack_start

MOST_ROUNDS = 8 * DECK // FEWEST_CARDS + 1  # in a shoe
# A result is a number of half bets, or else NATURALS + 2 · the player's natural + the dealer's.
NATURALS = 4 * MAX_HANDS + 1

# A step of a round. One that ends at the deal has a single step, with the spare pair.
DECISION = np.dtype(
    [
        ("pair", np.uint32),
        ("result", np.uint16),  # its hand's row of `results`
        ("hands", np.uint8),  # how many there are before it
        ("is_later", np.uint8),  # than the round's first
    ],
    align=True,
)


def _per_lane(*names: str) -> list[tuple[Any, ...]]:
    return [(name, np.int16, LANES) for name in names]


TABLES = np.dtype(
    [
        *_per_lane("up", "hole", "pair", "hands"),
        *_per_lane("places"),  # the most hands
        *_per_lane("hand", "total", "soft", "stake", "situation"),  # of the one in play
        *_per_lane("cell", "count", "result", "action"),  # of its decision
        *_per_lane("start", "forced"),  # a chosen start's row, and its action or ANY
        *_per_lane("steps", "rounds"),  # logged so far
        ("deal", np.int16, (DEAL_PARTS, LANES)),
        ("totals", np.int16, (MAX_HANDS, LANES)),  # of finished split hands
        ("stakes", np.int16, (MAX_HANDS, LANES)),
        ("first_steps", np.int16, (MOST_ROUNDS + 1, LANES)),  # where each round's log begins
        ("first_counts", np.int16, (MOST_ROUNDS, LANES)),  # `count_index` before each deal
        ("results", np.int16, (MAX_HANDS * MOST_ROUNDS, LANES)),  # see `result_row`
        ("words", np.uint64, LANES),
        ("shoes", SHOES),
        ("rules", RULES),
    ],
    align=True,
)
LaneTables = Any  # one such record


class LaneGame(NamedTuple):
    """A table in each lane, and the policy that plays them."""

    tables: Array  # TABLES (1)
    log: Array  # DECISION (steps, LANES)
    rows: Array  # int32: ROWS_SHAPE, flat. The first cell is no hand's, and has the spare row
    actions: Array  # uint8: each row's action; empty if some are left to chance
    tails: Array  # uint64 (rows, 4): 2^63 times the chance of an action after each one
    starts: AliasRows  # as `unpack_start` reads them; with no cells, the lanes keep theirs
    deals: AliasRows  # as in `Game`; with no cells if rounds begin at the deal


@inline
def result_row(hand: Any, number: Any) -> Any:
    """That of a hand in a lane's round of this number."""
    return hand * MOST_ROUNDS + number


@inline
def _deal_round(tables: LaneTables, seated: Lanes, results: Array, rng: Random) -> Lanes:
    """Returns the lanes that have a decision to make, and settles the others."""
    rules, shoes = tables.rules, tables.shoes
    first, up, second = deal(shoes, seated, rng), deal(shoes, seated, rng), deal(shoes, seated, rng)
    natural = is_natural(first, second)
    hole = deal(shoes, seated & deals_hole_card(rules, up, natural), rng)
    total, soft = two_cards(first, second)
    write(tables.up, up)
    write(tables.hole, hole)
    write(tables.pair, first)
    write(tables.places, rules.max_hands)
    write(tables.total, total)
    write(tables.soft, soft)
    write(tables.situation, opening_situation(rules, first, second))
    naturals = 2 * natural + is_natural(up, hole)
    write(results, NATURALS + naturals)
    return seated & (naturals == 0)


@routine
def _draw_starts(game: LaneGame, rng: Random) -> None:
    tables = game.tables[0]
    fill(rng, tables.words, LANES)
    for lane in range(LANES):
        start = np.int64(draw(game.starts, u64(0), tables.words[lane]))
        tables.start[lane], tables.forced[lane] = unpack_start(start)


@routine
def _arrange(game: LaneGame, rng: Random) -> None:
    """Deal the hand of each lane's start from a fresh shoe."""
    tables = game.tables[0]
    rules, shoes, parts = tables.rules, tables.shoes, tables.deal
    fill(rng, tables.words, LANES)
    for lane in range(LANES):
        tables.words[lane] = draw(game.deals, u64(tables.start[lane]), tables.words[lane])
    for lane in range(0, LANES, 8):
        codes = load(tables.words, lane, 8)
        for part in range(DEAL_PARTS):
            store(parts, part * LANES + lane, deal_part(codes, part))
    gather_all_but(shoes, parts)
    up = read(parts[UP])
    total, soft = hand_of_parts(read(parts[HALF_TOTAL]), read(parts[ODD_AND_SOFT]))
    write(tables.up, up)
    write(tables.hole, deal_no_natural(shoes, up, rng) if rules.peek else everywhere(0))
    write(tables.pair, read(parts[PAIR_CARD]))
    write(tables.places, rules.max_hands - read(parts[OTHER_HANDS]))
    write(tables.total, total)
    write(tables.soft, soft)
    write(tables.situation, read(parts[SITUATION]))


@inline
def _decide(
    game: LaneGame, logged: Lanes, deciding: Lanes, number: int, is_later: bool, rng: Random
) -> Lanes:
    """Each deciding lane's action. Lanes that are only `logged` get a step with the spare pair."""
    tables = game.tables[0]
    cell = (read(tables.situation) * 2 + read(tables.soft)) * BLACKJACK + read(tables.total)
    write(tables.cell, deciding * (cell * (TEN + 1) + read(tables.up)))
    write(tables.result, result_row(read(tables.hand), number))
    if tables.shoes.max_count:
        count_indexes(tables.shoes, read(tables.hole), tables.count)
        write(tables.count, deciding * read(tables.count))
    by_chance = len(game.actions) == 0
    if by_chance:
        fill(rng, tables.words, LANES)
    bits = as_bits(logged)
    while bits:
        lane, bits = pop_lane(bits)
        row = u64(game.rows[u64(tables.cell[lane])] + tables.count[lane])
        if by_chance:
            fraction = (tables.words[lane] >> u64(1)) + u64(1)
            action = first_of(load(game.tails, row * u64(4), 4) < fraction)
        else:
            action = np.int64(game.actions[row])
        if not is_later:
            action = select(tables.forced[lane] != ANY, tables.forced[lane], action)
        tables.action[lane] = action
        step = game.log[u64(tables.steps[lane]), lane]
        step.pair, step.is_later = row * u64(N_ACTIONS) + u64(action), is_later
        step.result, step.hands = tables.result[lane], tables.hands[lane]
    write(tables.steps, read(tables.steps) + logged)
    return read(tables.action)


@inline
def _act(tables: LaneTables, deciding: Lanes, action: Lanes, rng: Random) -> Lanes:
    """Returns the lanes that have another decision to make."""
    write(tables.stake, either(deciding, stake_after(action), read(tables.stake)))
    card = deal(tables.shoes, deciding & takes_card(action), rng)
    total, soft = add_card(read(tables.total), read(tables.soft), card)
    write(tables.total, total)
    write(tables.soft, soft)
    write(tables.situation, DRAWN)
    again, splits = deciding & decides_again(action, total), deciding & (action == SPLIT)
    write(tables.hands, read(tables.hands) + splits)
    finished = deciding - again - splits
    while as_bits(splits | _has_next_hand(tables, finished)):
        begun = splits | _set_hand_aside(tables, _has_next_hand(tables, finished))
        has_choice = _begin_split_hand(tables, begun, rng)
        again, finished, splits = again | has_choice, begun - has_choice, everywhere(0)
    return again


@inline
def _has_next_hand(tables: LaneTables, where: Lanes) -> Lanes:
    return where & (read(tables.hand) + 1 < read(tables.hands))


@inline
def _set_hand_aside(tables: LaneTables, where: Lanes) -> Lanes:
    hand = read(tables.hand)
    for place in range(tables.rules.max_hands - 1):
        here = hand == place  # written over until the lane moves on
        write(tables.totals[place], either(here, read(tables.total), read(tables.totals[place])))
        write(tables.stakes[place], either(here, read(tables.stake), read(tables.stakes[place])))
    write(tables.hand, hand + where)
    return where


@inline
def _begin_split_hand(tables: LaneTables, where: Lanes, rng: Random) -> Lanes:
    """Give a split hand its second card. Returns the lanes where it has a choice."""
    pair, card = read(tables.pair), deal(tables.shoes, where, rng)
    total, soft = two_cards(pair, card)
    situation = split_situation(tables.rules, pair, card, read(tables.hands) < read(tables.places))
    write(tables.total, either(where, total, read(tables.total)))
    write(tables.soft, either(where, soft, read(tables.soft)))
    write(tables.stake, either(where, 1, read(tables.stake)))
    write(tables.situation, either(where, situation, read(tables.situation)))
    return where & (situation != NO_CHOICE)


@inline
def _finished_hand(tables: LaneTables, place: int) -> tuple[Lanes, Lanes]:
    """The total and stake at a place. Those past a lane's last hand repeat it."""
    aside = place < read(tables.hand)
    return (
        either(aside, read(tables.totals[place]), read(tables.total)),
        either(aside, read(tables.stakes[place]), read(tables.stake)),
    )


@inline
def _settle(tables: LaneTables, played: Lanes, number: int, rng: Random) -> None:
    """Draw for the dealers as far as some bet depends on it, and note each hand's result."""
    shoes, up, hole = tables.shoes, read(tables.up), read(tables.hole)
    contested, most_hands = everywhere(0), 0
    while as_bits(most_hands < read(tables.hands)):
        total, stake = _finished_hand(tables, most_hands)
        contested, most_hands = contested | (played & is_contested(total, stake)), most_hands + 1
    if not tables.rules.peek:
        hole += deal(
            shoes, played & deals_late_hole_card(up, hole, contested, read(tables.stake)), rng
        )
    dealer, soft = two_cards(up, hole)
    draws = contested & dealer_hits(dealer, soft, tables.rules.hit_soft_17)
    while as_bits(draws):
        dealer, soft = add_card(dealer, soft, deal(shoes, draws, rng))
        draws &= dealer_hits(dealer, soft, tables.rules.hit_soft_17)
    for place in range(most_hands):
        total, stake = _finished_hand(tables, place)
        won = half_bets_won(total, stake, dealer, is_natural(up, hole))
        results = tables.results[result_row(place, number)]
        write(results, either(played, won, read(results)))


@inline
def _play_round(game: LaneGame, seated: Lanes, number: int, rng: Random) -> None:
    tables = game.tables[0]
    if tables.shoes.max_count:
        count_indexes(tables.shoes, everywhere(0), tables.first_counts[number])
    write(tables.hand, 0)
    write(tables.hands, 1)
    if len(game.starts.cells):
        _draw_starts(game, rng)
    if len(game.deals.cells):
        _arrange(game, rng)
        played = seated
    else:
        played = _deal_round(tables, seated, tables.results[result_row(0, number)], rng)
    logged, deciding, is_later = seated, played, False
    while as_bits(logged):
        action = _decide(game, logged, deciding, number, is_later, rng)
        logged = deciding = _act(tables, deciding, action, rng)
        is_later = True
    _settle(tables, played, number, rng)


@routine
def play_shoes(game: LaneGame, fresh_rounds: int, rng: Random) -> None:
    """Log a shoe in each lane up to its cut card, or else `fresh_rounds` rounds of a fresh one."""
    tables = game.tables[0]
    shoes, seated, number = tables.shoes, everywhere(1), 0
    write(tables.steps, 0)
    write(tables.rounds, 0)
    while as_bits(seated):
        if fresh_rounds or number == 0:
            gather(shoes, seated)
        begin_round(shoes)
        _play_round(game, seated, number, rng)
        number += 1
        write(tables.first_steps[number], read(tables.steps))
        write(tables.rounds, read(tables.rounds) + seated)
        seated = everywhere(number < fresh_rounds) if fresh_rounds else has_round_left(shoes)
