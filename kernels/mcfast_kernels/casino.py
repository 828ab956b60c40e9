"""A round of casino Blackjack, card by card, as a simulator's `reset` and `step`."""

from typing import Any, NamedTuple

import numpy as np

from .alias import Rows, draw
from .blackjack import BLACKJACK, add_card, dealer_hits, payoff
from .greedy import Actor
from .jit import Array, inline, kernel, routine, u64
from .moments import add_grouped, add_plain
from .online import ANY
from .rng import Random, below, word
from .shoe import Shoe, begin_round, deal, gather, is_spent, take, true_count
from .simulator import NO_DECISION, PREVIOUS, World, is_tied, play, resets, steppers, ties

STAND, HIT, DOUBLE, SPLIT, SURRENDER = range(5)
# How a hand came about, which decides what it may do. PAIRs are those that may be split.
DEALT, PAIR, DRAWN, AFTER_SPLIT, PAIR_AFTER_SPLIT = range(5)
ACE = 1
FEWEST_CARDS = 3  # in a round: a natural, with no hole card
CARD_BITS = 4

HAND = np.dtype(
    [
        ("total", np.int64),
        ("soft", np.int64),
        ("stake", np.int64),  # 0 once surrendered
        ("parent", np.int64),  # its last step; before it has one, the split that made it
    ]
)
_FIELDS = "up", "hole", "dealer", "pair", "hand", "hands", "places", "steps", "count"
ROUND = np.dtype([(name, np.int64) for name in _FIELDS] + [("won", np.float64)])


class Rules(NamedTuple):
    hit_soft_17: bool
    peek: bool
    max_hands: int
    resplit_aces: bool
    hit_split_aces: bool
    blackjack_pays: float
    max_count: int


class Game(NamedTuple):
    rules: Rules
    rows: Array  # int32 (situation, soft, total, dealer's card): the row at the lowest count
    masks: Array  # int64: each row's legal actions
    # For each row, the ways to deal it: situation, dealer's card, the other card of a split
    # pair or 0, and the hand's cards, CARD_BITS each from the lowest.
    deals: Rows
    shoe: Shoe
    round: Array  # ROUND (1)
    hands: Array  # HAND
    results: Array  # PLAIN moments (1) of what rounds won
    by_count: Array  # GROUPED moments of the same, by the true count before the deal


@inline
def two_cards(first: int, second: int) -> tuple[int, bool]:
    total, soft = add_card(0, False, first)
    return add_card(total, soft, second)


@inline
def is_natural(first: int, second: int) -> bool:
    return (first + second == 11) & (first * second == 10)


@inline
def natural_result(rules: Rules, player: bool, dealer: bool) -> float:
    """What a round wins in which either side has a natural."""
    return (0.0 if dealer else rules.blackjack_pays) if player else -1.0


@inline
def hand_result(total: int, stake: int, dealer: int, dealer_natural: bool) -> float:
    if dealer_natural:
        return -1.0 * max(stake, 1)
    return 1.0 * stake * payoff(total, dealer) if stake else -0.5


@inline
def may_be_natural(up: int) -> bool:
    return up == ACE or up == 10


@inline
def _count_index(game: Game, hidden: int) -> int:
    limit = game.rules.max_count
    return min(max(true_count(game.shoe, hidden), -limit), limit) + limit if limit else 0


@inline
def _ask(game: Game, hand: Any, situation: int) -> tuple[Any, Any]:
    now = game.round[0]
    row = game.rows[u64(situation), u64(hand.soft), u64(hand.total), u64(now.up)]
    return row + _count_index(game, now.hole), game.masks[u64(row)]


@inline
def _give(hand: Any, card: int) -> None:
    hand.total, hand.soft = add_card(hand.total, hand.soft != 0, card)


@inline
def _begin_hand(hand: Any, card: int, parent: int) -> None:
    hand.total, hand.soft = add_card(0, False, card)
    hand.stake, hand.parent = 1, parent


@inline
def _book(game: Game, won: float) -> None:
    add_plain(game.results, u64(0), 1.0, won)
    if game.rules.max_count:
        group = 1.0 * game.shoe.place[0].shoes
        add_grouped(game.by_count, game.round[0].count, group, (won, 1.0, 0.0, won))


@routine
def _arrange(game: Game, row: int, rng: Random) -> int:
    """Deal the hand of a chosen row from a fresh shoe. Returns its situation."""
    now, hand, shoe = game.round[0], game.hands[0], game.shoe
    while True:
        gather(shoe)
        code = np.int64(draw(game.deals, u64(row), word(rng)))
        situation, now.up = code & 15, code >> CARD_BITS & 15
        other, cards = code >> 2 * CARD_BITS & 15, code >> 3 * CARD_BITS
        now.pair = cards & 15
        take(shoe, now.up)
        if other:
            take(shoe, other)  # type: ignore[arg-type]
        _begin_hand(hand, 0, 0)
        while cards:
            take(shoe, cards & 15)  # type: ignore[arg-type]
            _give(hand, cards & 15)  # type: ignore[arg-type]
            cards >>= CARD_BITS
        now.hole = deal(shoe, rng) if game.rules.peek else 0
        if not is_natural(now.up, now.hole):
            break
    now.places -= other > 0  # the other hand of a split is not played, but takes up a place
    return situation  # type: ignore[return-value]


@resets.body(Game)
def _deal_round(game: Game, start: int, rng: Random) -> tuple[Any, Any, float, bool]:
    rules, shoe, now, hand = game.rules, game.shoe, game.round[0], game.hands[0]
    now.hand, now.hands, now.places, now.steps, now.won = 0, 1, rules.max_hands, 0, 0.0
    if start != ANY:
        row, mask = _ask(game, hand, _arrange(game, start, rng))
        return row, mask, 0.0, False
    begin_round(shoe)
    now.count = _count_index(game, 0)
    first, up, second = deal(shoe, rng), deal(shoe, rng), deal(shoe, rng)
    natural = is_natural(first, second)
    hole = deal(shoe, rng) if rules.peek or (natural and may_be_natural(up)) else 0
    if natural | is_natural(up, hole):
        won = natural_result(rules, natural, is_natural(up, hole))
        _book(game, won)
        return 0, 0, won, True
    now.up, now.hole, now.pair = up, hole, first
    hand.total, hand.soft = two_cards(first, second)
    hand.stake = 1
    row, mask = _ask(game, hand, PAIR * ((first == second) & (rules.max_hands > 1)))
    return row, mask, 0.0, False


@inline
def _play_dealer(game: Game, rng: Random, contested: bool, surrendered: bool) -> None:
    """The dealer draws only as far as some bet depends on it."""
    now = game.round[0]
    if now.hole == 0 and (contested or (surrendered and may_be_natural(now.up))):
        now.hole = deal(game.shoe, rng)
    total, soft = two_cards(now.up, now.hole)
    while contested and dealer_hits(total, soft, game.rules.hit_soft_17):
        total, soft = add_card(total, soft, deal(game.shoe, rng))
    now.dealer = total


@inline
def _result(game: Game, hand: Any) -> float:
    now = game.round[0]
    return hand_result(hand.total, hand.stake, now.dealer, is_natural(now.up, now.hole))


@inline
def _next_split_hand(game: Game, rng: Random) -> Any:
    """Give split hands their second cards until one has a choice. After the last, settle."""
    rules, now = game.rules, game.round[0]
    while now.hand < now.hands:
        hand, card = game.hands[now.hand], deal(game.shoe, rng)
        _give(hand, card)
        aces = now.pair == ACE
        resplit = card == now.pair and now.hands < now.places
        if resplit and (rules.resplit_aces or not aces):
            row, mask = _ask(game, hand, PAIR_AFTER_SPLIT)
            return row, mask, 0.0, False, hand.parent
        if hand.total < BLACKJACK and (rules.hit_split_aces or not aces):
            row, mask = _ask(game, hand, AFTER_SPLIT)
            return row, mask, 0.0, False, hand.parent
        now.hand += 1
    now.hand, contested = 0, False
    for i in range(now.hands):
        contested |= game.hands[i].total <= BLACKJACK
    _play_dealer(game, rng, contested, False)
    return NO_DECISION, 0, 0.0, False, game.hands[0].parent


@steppers.body(Game)
def _act(game: Game, action: int, rng: Random) -> Any:
    now = game.round[0]
    hand = game.hands[u64(now.hand)]
    if action == NO_DECISION:  # one split hand is paid, to the credit of its last decision
        won = _result(game, hand)
        now.won, now.hand = now.won + won, now.hand + 1
        if now.hand < now.hands:
            return NO_DECISION, 0, won, False, game.hands[now.hand].parent
        _book(game, now.won)
        return 0, 0, won, True, PREVIOUS
    hand.parent, now.steps = now.steps, now.steps + 1
    if action == HIT or action == DOUBLE:
        _give(hand, deal(game.shoe, rng))
        if (action == HIT) & (hand.total < BLACKJACK):
            row, mask = _ask(game, hand, DRAWN)
            return row, mask, 0.0, False, PREVIOUS
    hand.stake = 1 + (action == DOUBLE) - (action == SURRENDER)
    if action == SPLIT:
        _begin_hand(hand, now.pair, hand.parent)
        _begin_hand(game.hands[now.hands], now.pair, hand.parent)
        now.hands += 1
    if now.hands > 1:
        now.hand += action != SPLIT
        return _next_split_hand(game, rng)
    surrendered = action == SURRENDER
    _play_dealer(game, rng, (hand.total <= BLACKJACK) & (not surrendered), surrendered)
    won = _result(game, hand)
    _book(game, won)
    return 0, 0, won, True, PREVIOUS


@ties.body(Game)
def _same_shoe(game: Game) -> bool:
    return not (game.shoe.infinite or is_spent(game.shoe))


@kernel
def sit_down(world: World, actor: Actor, rng: Random, steps: Array) -> None:
    """Move to a round drawn evenly from all that an endless sitting would play.

    Pick a round's number evenly, and play a fresh shoe up to it. If the cut card comes first,
    try again: shoes are then accepted in proportion to the rounds that they hold.
    """
    shoe = world.game.shoe
    while True:
        gather(shoe)
        skip = below(rng, shoe.cut // FEWEST_CARDS + 1)
        while skip and is_tied(world.game):
            play(world, actor, None, ANY, ANY, rng, steps)
            skip -= 1
        if is_tied(world.game):
            return
