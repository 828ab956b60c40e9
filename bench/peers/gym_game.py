"""Gymnasium's Blackjack (sab=True), sticking on 20, as lookup tables for the hand-written peers."""

import functools
import itertools

import numpy as np

CARDS = [*range(1, 10), 10, 10, 10, 10]
NATURAL = 2  # in place of the usable-ace flag
SHAPE = 22, 11, 3
N_STATES = int(np.prod(SHAPE))


def row(total, shown, ace):
    return (total * SHAPE[1] + shown) * SHAPE[2] + ace


def _add(total, ace, card):
    hard, ace = total - 10 * ace + card, ace or card == 1
    return (hard + 10, 1) if ace and hard <= 11 else (hard, 0)


def _deal(first, second, shown):
    total, ace = _add(*_add(0, 0, first), second)
    return row(total, shown, NATURAL if total == 21 else ace)


def _hit(total, shown, ace, card):
    total, ace = _add(total, min(ace, 1), card)
    return row(total, shown, ace) if 0 <= total <= 21 else -1


@functools.cache
def _dealer(total, ace):
    """The chance of each final total, with 0 for bust."""
    if total >= 17:
        return np.arange(22) == total * (total <= 21)
    return np.mean([_dealer(*_add(total, ace, card)) for card in CARDS], axis=0)


def dealer_odds():
    """For each state, the chance that sticking loses, and that it does not win."""
    lose, tie = np.zeros((2, N_STATES))
    for state, (total, shown, ace) in enumerate(np.ndindex(SHAPE)):
        finals = _dealer(*_add(0, 0, shown))
        lose[state], tie[state] = finals[total + 1 :].sum(), finals[total:].sum()
        if ace == NATURAL:
            tie[state] = {1: 4 / 13, 10: 1 / 13}.get(shown, 0)
    return lose, tie


DEALS = np.array([_deal(*cards) for cards in itertools.product(CARDS, repeat=3)])
NEXT = np.array([[_hit(*state, card) for card in CARDS] for state in np.ndindex(SHAPE)])
STICKS = np.arange(N_STATES) >= row(20, 0, 0)
