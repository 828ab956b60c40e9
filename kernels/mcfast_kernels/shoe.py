"""A shoe that is shuffled only as far as it is dealt."""

import math
from typing import Any, NamedTuple

import numpy as np

from .jit import Array, inline, routine, u64
from .rng import Random, word
from .simd import multiply_wide

DECK = 52
CARDS_PER_WORD = 3  # then every order is as likely as the next to within 1e-11
AHEAD = 6  # cards to shuffle at a time past the cut card

PLACE = np.dtype(
    [
        ("dealt", np.int64),
        ("shuffled", np.int64),  # the cards before this one are in their final order
        ("round", np.int64),  # the first card of the round in play
        ("ran_out", np.int64),
        ("shoes", np.int64),  # how many have been begun
    ]
)


class Shoe(NamedTuple):
    cards: Array  # uint8, 1 (ace) to 10
    place: Array  # PLACE (1)
    cut: int  # no round begins once this many cards are dealt
    infinite: bool  # whether `cards` is only a buffer of independent draws
    tags: Array  # float64 for each card, or empty if nobody counts
    running: Array  # float64: the sum of the tags before each card


@routine
def _shuffle(shoe: Shoe, rng: Random, start: int, wanted: int) -> None:
    """Fisher and Yates's shuffle, from card `start` and for at least `wanted` cards."""
    cards, size = shoe.cards, u64(len(shoe.cards))
    at, stop = u64(start), min(u64(start + wanted), size)
    while at < stop:
        bits = word(rng)
        if shoe.infinite:
            for _ in range(CARDS_PER_WORD):
                rank, bits = multiply_wide(bits, u64(13))
                cards[at] = min(rank + u64(1), u64(10))
                at += u64(1)
        elif at + u64(CARDS_PER_WORD) <= size:
            for _ in range(CARDS_PER_WORD):
                bits = _swap(cards, at, bits)
                at += u64(1)
        else:
            _swap(cards, at, bits)
            at += u64(1)
    shoe.place[0].shuffled = at
    _count(shoe, start, np.int64(at))  # type: ignore[arg-type]


@inline
def _swap(cards: Array, at: Any, bits: Any) -> Any:
    offset, bits = multiply_wide(bits, u64(len(cards)) - at)
    cards[at], cards[at + offset] = cards[at + offset], cards[at]
    return bits


@inline
def _count(shoe: Shoe, start: int, stop: int) -> None:
    if len(shoe.tags):
        total = shoe.running[start]
        for at in range(u64(start), u64(stop)):
            total += shoe.tags[shoe.cards[at]]
            shoe.running[at + u64(1)] = total


@routine
def _extend(shoe: Shoe, rng: Random) -> None:
    """Shuffle more cards. An empty shoe goes on with the discards, without the cards in play."""
    place, cards = shoe.place[0], shoe.cards
    if place.dealt == len(cards):
        place.dealt -= place.round
        for i in range(place.dealt):
            cards[i], cards[place.round + i] = cards[place.round + i], cards[i]
        _count(shoe, 0, place.dealt)
        place.round, place.ran_out = 0, True
    _shuffle(shoe, rng, place.dealt, max(shoe.cut - place.dealt, 0) + AHEAD)


@inline
def deal(shoe: Shoe, rng: Random) -> Any:
    place = shoe.place[0]
    if place.dealt == place.shuffled:
        _extend(shoe, rng)
    place.dealt += 1
    return np.int64(shoe.cards[u64(place.dealt - 1)])


@inline
def is_spent(shoe: Shoe) -> bool:
    return shoe.place[0].dealt >= shoe.cut or shoe.place[0].ran_out != 0


@inline
def gather(shoe: Shoe) -> None:
    """Take all the cards back."""
    place = shoe.place[0]
    place.dealt = place.shuffled = place.round = place.ran_out = 0
    place.shoes += 1


@inline
def begin_round(shoe: Shoe) -> None:
    if is_spent(shoe):
        gather(shoe)
    shoe.place[0].round = shoe.place[0].dealt


@inline
def take(shoe: Shoe, card: int) -> None:
    """Deal a chosen card from a shoe that was just gathered."""
    place, cards = shoe.place[0], shoe.cards
    at = place.dealt
    while not shoe.infinite and cards[at] != card:
        at += 1
    cards[at], cards[place.dealt] = cards[place.dealt], card
    place.dealt = place.shuffled = place.dealt + 1


@inline
def true_count(shoe: Shoe, hidden: int) -> int:
    """The running count per unseen deck, rounded down. `hidden` is a card face down, or 0."""
    dealt = shoe.place[0].dealt
    unseen = max(1, len(shoe.cards) - dealt + (hidden > 0))
    # The nudge keeps rounding error in fractional tags from lowering a whole count.
    return math.floor((shoe.running[dealt] - shoe.tags[hidden]) * DECK / unseen + 1e-9)
