"""A round of casino Blackjack, card by card, as a simulator's `reset` and `step`."""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.alias import AliasRows, draw
from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.base.rng import Random, below, word
from mcfast_kernels.blackjack import add_card, dealer_hits
from mcfast_kernels.casino.deals import (
    HALF_TOTAL,
    ODD_AND_SOFT,
    OTHER_HANDS,
    PAIR_CARD,
    SITUATION,
    UP,
    deal_part,
    hand_of_parts,
)
from mcfast_kernels.casino.rules import (
    DRAWN,
    FEWEST_CARDS,
    MAX_HANDS,
    NO_CHOICE,
    ROWS_SHAPE,
    RULES,
    SPLIT,
    TEN,
    deals_hole_card,
    deals_late_hole_card,
    decides_again,
    half_bets_won,
    is_contested,
    is_natural,
    natural_result,
    opening_situation,
    split_situation,
    stake_after,
    takes_card,
    two_cards,
)
from mcfast_kernels.casino.shoe import (
    SHOE,
    begin_round,
    deal,
    gather,
    is_spent,
    shoe_count_index,
    take,
)
from mcfast_kernels.play.simulator import NO_DECISION, PREVIOUS, forkers, resets, steppers, ties
from mcfast_kernels.play.starts import ANY

# One record, so that calls pass one pointer.
TABLE = np.dtype(
    [
        *((name, np.int64) for name in ("up", "hole", "dealer", "pair", "steps")),
        ("hand", np.int64),  # the one in play
        ("hands", np.int64),
        ("places", np.int64),  # the most hands
        ("total", np.int64, MAX_HANDS),
        ("soft", np.uint8, MAX_HANDS),
        ("stake", np.int64, MAX_HANDS),  # 0 once surrendered
        ("parent", np.int64, MAX_HANDS),  # a hand's last step, or the split that made it
        ("rules", RULES),
        ("max_count", np.int64),
        ("rows", np.int32, ROWS_SHAPE),  # a hand's row at the lowest count
        ("masks", np.uint8, ROWS_SHAPE),
        ("shoe", SHOE),
    ],
    align=True,
)
Table = Any  # one such record


class Game(NamedTuple):
    """One table, as a simulator's game."""

    table: Array  # TABLE (1)
    deals: AliasRows  # for each row, the ways to deal it


@inline
def _count_index(table: Table, hidden: int) -> int:
    return shoe_count_index(table.shoe, hidden, table.max_count) if table.max_count else 0


@inline
def _ask(table: Table, situation: int) -> tuple[Any, Any]:
    hand = u64(table.hand)
    cell = u64(situation), u64(table.soft[hand]), u64(table.total[hand]), u64(table.up)
    return table.rows[cell] + _count_index(table, table.hole), np.int64(table.masks[cell])


@inline
def _give(table: Table, hand: Any, card: int) -> None:
    soft = table.soft[hand] != 0
    table.total[hand], table.soft[hand] = add_card(table.total[hand], soft, card)


@inline
def _begin_hand(table: Table, hand: Any, card: int, parent: int) -> None:
    table.total[hand], table.soft[hand] = add_card(0, False, card)
    table.stake[hand], table.parent[hand] = 1, parent


@routine
def _arrange(table: Table, deals: AliasRows, row: int, rng: Random) -> Any:
    """Deal the hand of a chosen row from a fresh shoe. Returns its situation."""
    shoe, code = table.shoe, np.int64(draw(deals, u64(row), word(rng)))
    table.up, table.pair = deal_part(code, UP), deal_part(code, PAIR_CARD)
    table.places = table.rules.max_hands - deal_part(code, OTHER_HANDS)
    table.total[0], table.soft[0] = hand_of_parts(
        deal_part(code, HALF_TOTAL), deal_part(code, ODD_AND_SOFT)
    )
    while True:
        gather(shoe)
        for rank in range(TEN):
            for _ in range(deal_part(code, rank)):
                take(shoe, rank + 1)
        table.hole = deal(shoe, rng) if table.rules.peek else 0
        if not is_natural(table.up, table.hole):
            return deal_part(code, SITUATION)


@resets.body(Game)
def _deal_round(game: Game, start: int, rng: Random) -> tuple[Any, Any, float, bool]:
    table = game.table[0]
    rules, shoe = table.rules, table.shoe
    table.hand, table.hands, table.places, table.steps = 0, 1, rules.max_hands, 0
    if start != ANY:
        situation = _arrange(table, game.deals, start, rng)
    else:
        begin_round(shoe)
        first, up, second = deal(shoe, rng), deal(shoe, rng), deal(shoe, rng)
        natural = is_natural(first, second)
        hole = deal(shoe, rng) if deals_hole_card(rules, up, natural) else 0
        if natural | is_natural(up, hole):
            return 0, 0, natural_result(rules, natural, is_natural(up, hole)), True
        table.up, table.hole, table.pair = up, hole, first
        table.total[0], table.soft[0] = two_cards(first, second)
        situation = opening_situation(rules, first, second)
    row, mask = _ask(table, situation)
    return row, mask, 0.0, False


@routine
def _next_split_hand(table: Table, rng: Random) -> int:
    """Give split hands their second cards until one has a choice. Returns its situation."""
    while table.hand < table.hands:
        card = deal(table.shoe, rng)
        _give(table, table.hand, card)
        situation = split_situation(table.rules, table.pair, card, table.hands < table.places)
        if situation != NO_CHOICE:
            return situation
        table.hand += 1
    return NO_CHOICE


@inline
def _play_dealer(table: Table, rng: Random) -> None:
    """The dealer draws only as far as some bet depends on it."""
    contested = is_contested(table.total[0], table.stake[0])
    for hand in range(1, table.hands):
        contested |= is_contested(table.total[hand], table.stake[hand])
    if deals_late_hole_card(table.up, table.hole, contested, table.stake[0]):
        table.hole = deal(table.shoe, rng)
    total, soft = two_cards(table.up, table.hole)
    while contested & dealer_hits(total, soft, table.rules.hit_soft_17):
        total, soft = add_card(total, soft, deal(table.shoe, rng))
    table.dealer = total


@steppers.body(Game)
def _act(game: Game, action: int, rng: Random) -> Any:
    table = game.table[0]
    hand = u64(table.hand)
    if action != NO_DECISION:
        table.parent[hand], table.steps = table.steps, table.steps + 1
        table.stake[hand] = stake_after(action)
        if takes_card(action):
            _give(table, hand, deal(table.shoe, rng))
            if decides_again(action, table.total[hand]):
                row, mask = _ask(table, DRAWN)
                return row, mask, 0.0, False, PREVIOUS
        if action == SPLIT:
            _begin_hand(table, hand, table.pair, table.steps - 1)
            _begin_hand(table, table.hands, table.pair, table.steps - 1)
            table.hands += 1
        if table.hands > 1:
            table.hand += action != SPLIT
            situation = _next_split_hand(table, rng)
            if situation != NO_CHOICE:
                row, mask = _ask(table, situation)
                return row, mask, 0.0, False, table.parent[table.hand]
        _play_dealer(table, rng)
        table.hand = 0
        if table.hands > 1:
            return NO_DECISION, 0, 0.0, False, table.parent[0]
    # Split hands are paid one by one, each to the credit of its last decision.
    natural = is_natural(table.up, table.hole)
    won = half_bets_won(table.total[hand], table.stake[hand], table.dealer, natural) / 2
    table.hand += 1
    if table.hand < table.hands:
        return NO_DECISION, 0, won, False, table.parent[table.hand]
    return 0, 0, won, True, PREVIOUS


@forkers.body(Game)
def _splits(game: Game) -> bool:
    return True


@ties.body(Game)
def _same_shoe(game: Game) -> bool:
    shoe = game.table[0].shoe
    return shoe.dealt > 0 and not (shoe.infinite or is_spent(shoe))


@kernel
def pick_round(game: Game, rng: Random) -> int:
    """Begin a fresh shoe, and pick evenly among the numbers that its rounds might have."""
    shoe = game.table[0].shoe
    gather(shoe)
    return below(rng, shoe.cut // FEWEST_CARDS + 1)


@kernel
def has_rounds_left(game: Game) -> bool:
    return not is_spent(game.table[0].shoe)
