"""A shoe for each lane. It is never put in order: a card is drawn from the numbers that are left.

Each rank's chance is met to within 2^-32.
"""

from typing import Any

import numpy as np

from mcfast_kernels.base.jit import Array, inline, routine
from mcfast_kernels.base.rng import Random, fill
from mcfast_kernels.casino.lanes import (
    LANES,
    WORDS_PER_DRAW,
    Lanes,
    as_bits,
    below_each,
    everywhere,
    read,
    write,
)
from mcfast_kernels.casino.rules import ACE, TEN, count_index, either

SHOES = np.dtype(
    [
        ("left", np.int16, (TEN, LANES)),  # row r counts the cards of value r + 1 or less
        ("before_round", np.int16, (TEN, LANES)),  # the same when the round began
        ("ran_out", np.int16, LANES),
        ("unseen", np.int16, LANES),  # scratch, like the next two
        ("running", np.float64, LANES),
        ("words", np.uint64, WORDS_PER_DRAW),
        ("full", np.int64, TEN),  # `left` of a fresh shoe
        ("tag_steps", np.float64, TEN),  # the next value's tag less each one's own
        ("cut", np.int64),  # no round begins once this many cards are dealt
        ("max_count", np.int64),
        ("finite", np.bool_),
    ],
    align=True,
)
Shoes = Any  # one such record
ALL = TEN - 1  # the row of `left` that counts every card


@inline
def gather(shoes: Shoes, where: Lanes) -> None:
    """Take all the cards back."""
    for rank in range(TEN):
        write(shoes.left[rank], either(where, shoes.full[rank], read(shoes.left[rank])))
    write(shoes.ran_out, 0)


@inline
def begin_round(shoes: Shoes) -> None:
    for rank in range(TEN):
        write(shoes.before_round[rank], read(shoes.left[rank]))


@inline
def has_round_left(shoes: Shoes) -> Lanes:
    dealt = shoes.full[ALL] - read(shoes.left[ALL])
    return (dealt < shoes.cut) & (read(shoes.ran_out) == 0)


@routine
def _replenish(shoes: Shoes, empty: Lanes) -> None:
    """An empty shoe goes on with its discards, without the cards in play."""
    for rank in range(TEN):
        discards = shoes.full[rank] - read(shoes.before_round[rank])
        write(shoes.left[rank], read(shoes.left[rank]) + empty * discards)
    write(shoes.ran_out, read(shoes.ran_out) | empty)


@routine
def deal(shoes: Shoes, where: Lanes, rng: Random) -> Lanes:
    """A card in the lanes that are asked for, and 0 in the others."""
    empty = where & (read(shoes.left[ALL]) == 0)
    if as_bits(empty):
        _replenish(shoes, empty)
    fill(rng, shoes.words, WORDS_PER_DRAW)
    size = read(shoes.left[ALL])
    return where * _take_at(shoes, either(where, below_each(shoes.words, size), size))


@inline
def deal_no_natural(shoes: Shoes, up: Lanes, rng: Random) -> Lanes:
    """A card in every lane, from those that make no natural with `up`."""
    fill(rng, shoes.words, WORDS_PER_DRAW)
    low = (up == TEN) * read(shoes.left[ACE - 1])
    high = either(up == ACE, read(shoes.left[ALL - 1]), read(shoes.left[ALL]))
    return _take_at(shoes, low + below_each(shoes.words, high - low))


@inline
def _take_at(shoes: Shoes, place: Lanes) -> Lanes:
    """The card at this place of the sorted shoe. A place past its end takes none."""
    card = everywhere(TEN + 1)
    for rank in range(TEN):
        left = read(shoes.left[rank])
        card -= place < left
        if shoes.finite:
            write(shoes.left[rank], left - (place < left))
    return card


@inline
def gather_all_but(shoes: Shoes, gone: Array) -> None:
    """Fresh shoes, less `gone[rank]` cards of each rank."""
    so_far = everywhere(0)
    for rank in range(TEN * shoes.finite):
        so_far += read(gone[rank])
        write(shoes.left[rank], shoes.full[rank] - so_far)


@inline
def _is_counted_in(rank: int, card: Lanes) -> Lanes:
    return (card > 0) & (card <= rank + 1)


@routine
def count_indexes(shoes: Shoes, hidden: Lanes, indexes: Array) -> None:
    """Fill in each lane's `count_index`. `hidden` is a card face down, or 0.

    A whole shoe's tags sum to 0, so the running count is minus the sum over the unseen cards.
    """
    running, unseen = shoes.running, shoes.unseen
    for lane in range(LANES):
        running[lane] = 0.0
    for rank in range(TEN):
        step = shoes.tag_steps[rank]
        if step or rank == ALL:  # the last leaves the number of all unseen cards
            write(unseen, read(shoes.left[rank]) + _is_counted_in(rank, hidden))
            for lane in range(LANES):
                running[lane] += step * unseen[lane]
    limit = shoes.max_count
    for lane in range(LANES):
        indexes[lane] = count_index(running[lane], unseen[lane], limit)
