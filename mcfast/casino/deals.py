"""Which cards a chosen start deals.

A row stands for many sets of cards, and on a finite shoe its values depend on their mix. Hard 12
after a split is 10,2 mostly if tens are split, and seldom if they are not.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from mcfast.casino.combinations import (
    KEY_OF_CARD,
    CardSets,
    cards_by_rank,
    chance_in_order,
    player_hands,
)
from mcfast.casino.rules import CARDS, PER_DECK
from mcfast.casino.splits import FULL, ROOM, hands_begun
from mcfast.sampling.alias_tables import alias_rows
from mcfast.support.arrays import aligned
from mcfast.support.checks import Array
from mcfast_kernels.base.alias import CELL, AliasRows
from mcfast_kernels.casino import deals, rules
from mcfast_kernels.casino.deals import PART_BITS, Ways
from mcfast_kernels.casino.rules import (
    ACE,
    AFTER_SPLIT,
    DEALT,
    DECK,
    DRAWN,
    HIT,
    NO_CHOICE,
    PAIR,
    PAIR_AFTER_SPLIT,
    SPLIT,
    TEN,
)

if TYPE_CHECKING:
    from mcfast.casino.table import Casino

MOST_CARDS = 6  # longer hands are too rare to move a row's values
# How a set of cards comes about: by hits, as two cards, or as a pair at the limit of hands.
HITS, UNLIKE, ALIKE, AT_LIMIT = range(ORIGINS := 4)
_CARDS = np.array(CARDS)
_SHARES = PER_DECK[1:] / DECK


class Holdings(NamedTuple):
    """Hands as a decision finds them, each with an entry in these arrays."""

    keys: Array  # of a hand's own cards
    totals: Array
    soft: Array
    situations: Array
    pair_cards: Array  # the card that was split, or may be
    other_hands: Array  # each takes up a place, and holds a pair's card that is not played

    def rows(self, env: "Casino") -> Array:
        return np.asarray(env.rows[self.situations, 1 * self.soft, self.totals, ACE], np.int64)

    def dealt(self, env: "Casino") -> tuple[Array, Array]:
        """Against each card of the dealer's: the code, and the chance of the cards in one order.

        The chance takes in that a dealer who peeks has no natural.
        """
        keys = self.keys + self.other_hands * KEY_OF_CARD[self.pair_cards]
        gone = cards_by_rank(keys)
        parts = {
            deals.PAIR_CARD: self.pair_cards,
            deals.OTHER_HANDS: self.other_hands,
            deals.SITUATION: self.situations,
            deals.HALF_TOTAL: self.totals // 2,
            deals.ODD_AND_SOFT: self.totals % 2 + 2 * self.soft,
        } | dict(enumerate(gone.T))
        codes = sum(np.int64(1) * value << PART_BITS * part for part, value in parts.items())
        up_codes = (_CARDS << PART_BITS * deals.UP) + (1 << PART_BITS * (_CARDS - 1))
        depletion = 1 / (env.decks or np.inf)
        left = np.maximum(PER_DECK[1:] - depletion * gone, 0)
        size = left.sum(axis=1, keepdims=True)
        chance = chance_in_order(env.decks, keys)[:, None] * left / size
        if env.peek:
            chance[:, [ACE - 1, TEN - 1]] *= 1 - left[:, [TEN - 1, ACE - 1]] / (size - depletion)
        return np.add.outer(codes, up_codes), chance


@functools.lru_cache(maxsize=8)
def shortest_deals(env: "Casino") -> AliasRows:
    """For each row, `Casino.ways`, as likely as they are from a fresh shoe."""
    found = [
        (KEY_OF_CARD[list(cards)].sum(), total, soft, situation, cards[0], situation >= AFTER_SPLIT)
        for (total, soft, situation), ways in env.ways.items()
        for cards in ways
    ]
    distinct, orders = np.unique(found, axis=0, return_counts=True)
    holdings = Holdings(*distinct.T)
    codes, chance = holdings.dealt(env)
    rows = np.add.outer(holdings.rows(env), _CARDS - 1).ravel()
    order, first = _grouped(rows, env.n_states)
    return alias_rows(first, (orders[:, None] * chance).ravel()[order], codes.ravel()[order])


def deals_in_play(env: "Casino", policy: Array) -> AliasRows:
    """Each row's sets of cards, as often as the policy's rounds bring them from a fresh shoe.

    A row that they never reach has its `shortest_deals`.
    """
    shortest = shortest_deals(env)
    if env.decks is None:  # then the cards tell no more than the row does
        return shortest
    ways, origins = _all_ways(env)
    orders = _orders_by_origin(env, policy)[origins]
    size = deals.follow_hits(ways, policy[:, HIT].copy(), orders) + len(shortest.cells)
    found = AliasRows(np.empty_like(shortest.first), aligned(size, CELL, np.empty))
    scratch = np.empty(len(orders)), np.empty(len(orders), np.int64)
    deals.list_ways(ways, orders, shortest, found, *scratch)
    return found


def _orders_by_origin(env: "Casino", policy: Array) -> Array:
    """Over (origin, dealer's card): in how many orders a round comes to a set of two cards."""
    orders = np.zeros((1 + len(CARDS), ORIGINS, len(CARDS)))
    orders[0, ALIKE], orders[0, UNLIKE] = 1, 2
    if env.forks:
        totals, soft = rules.two_cards(_CARDS, _CARDS)
        again = rules.split_situation(env, _CARDS, _CARDS, env.max_hands > 2) == PAIR_AFTER_SPLIT
        splits, resplits = (
            policy[env.rows[situation, 1 * soft, totals, ACE:], SPLIT]
            for situation in (PAIR, PAIR_AFTER_SPLIT)
        )
        chance = resplits * (again * _SHARES)[:, None]
        hands = splits * polyval(chance, hands_begun(env.max_hands - 2, 1.0).T)
        orders[1:, ALIKE], orders[1:, AT_LIMIT] = hands[ROOM], hands[FULL]
        orders[1:, UNLIKE] = hands.sum(axis=0)
    return orders.reshape(-1, len(CARDS))


@functools.lru_cache(maxsize=8)
def _all_ways(env: "Casino") -> tuple[Ways, Array]:
    """Every way to a decision, and its row of `_orders_by_origin`."""
    hands = player_hands()
    hands = hands.only(rules.has_choice(hands.totals) & (hands.sizes <= MOST_CARDS))
    parts = [_unsplit(env, hands), *(_split(env, hands, card) for card in CARDS if env.forks)]
    holdings = Holdings(*map(np.concatenate, zip(*(part.holdings for part in parts), strict=True)))
    codes, chance = holdings.dealt(env)
    # The resplits that lead to the limit have their chance in the orders already.
    resplits = np.maximum(holdings.other_hands - 1, 0)
    chance /= (_SHARES[holdings.pair_cards - 1] ** resplits)[:, None]
    children, before = [], 0
    for part in parts:
        children.append(np.where(part.children < 0, -1, part.children + before))
        before += len(part.children)
    rows = holdings.rows(env)
    by_row, first = _grouped(rows // len(CARDS), env.n_states // len(CARDS))
    ways = Ways(rows, np.concatenate(children, dtype=np.int32), codes, chance, by_row, first)
    return ways, np.concatenate([part.origins for part in parts])


class _Family(NamedTuple):
    """The hands that grow from the deal, or from the split of one pair."""

    holdings: Holdings
    children: Array
    origins: Array


def _unsplit(env: "Casino", hands: CardSets) -> _Family:
    pair_cards, drawn = (cards_by_rank(hands.keys) == 2) @ _CARDS, hands.sizes > 2
    pair_cards[drawn] = 0
    situations = np.where(drawn, DRAWN, np.where(env.forks & (pair_cards > 0), PAIR, DEALT))
    holdings = Holdings(hands.keys, hands.totals, hands.soft, situations, pair_cards, 0 * drawn)
    return _Family(
        holdings, hands.children, np.select([drawn, pair_cards > 0], [HITS, ALIKE], UNLIKE)
    )


def _split(env: "Casino", hands: CardSets, card: int) -> _Family:
    """The pair comes twice: at the limit, with all the other hands' cards gone, and below it.

    The rest have one other hand. What resplits take from their shoe moves a value very little.
    """
    hands = hands.only(cards_by_rank(hands.keys)[:, card - 1] > 0)
    places = np.append(np.flatnonzero(hands.keys == 2 * KEY_OF_CARD[card]), range(len(hands.keys)))
    hands = CardSets(*(column[places] for column in hands))
    hands.children[hands.children >= 0] += 1
    second, drawn = cards_by_rank(hands.keys) @ _CARDS - card, hands.sizes > 2
    at_limit = np.arange(len(places)) == 0
    opening = rules.split_situation(env, card, second, ~at_limit & (env.max_hands > 2))
    situations = np.where(drawn, DRAWN, opening)
    origins = np.select([drawn, at_limit, second == card], [HITS, AT_LIMIT, ALIKE], UNLIKE)
    others, kept = np.where(at_limit, env.max_hands - 1, 1), situations != NO_CHOICE
    columns = hands.keys, hands.totals, hands.soft, situations, np.full(len(kept), card), others
    holdings = Holdings(*(column[kept] for column in columns))
    return _Family(holdings, hands.only(kept).children, card * ORIGINS + origins[kept])


def _grouped(groups: Array, count: int) -> tuple[Array, Array]:
    """The order that sorts by group, and where each group then begins."""
    sizes = np.bincount(groups + 1, minlength=count + 1)
    return np.argsort(groups, kind="stable"), np.cumsum(sizes)
