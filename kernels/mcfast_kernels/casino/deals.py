"""The ways to deal a chosen row, and how often a policy comes to each of them."""

from typing import Any, NamedTuple

from mcfast_kernels.base.alias import AliasRows, pair_up
from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.casino.rules import TEN

# A way to deal a row is one word, in parts of PART_BITS from the lowest. The first ten count the
# cards of each value that have left the shoe, the dealer's among them.
PART_BITS = 4
UP, PAIR_CARD, OTHER_HANDS, SITUATION, HALF_TOTAL, ODD_AND_SOFT = range(TEN, TEN + 6)
DEAL_PARTS = ODD_AND_SOFT + 1


@inline
def deal_part(code: Any, part: int) -> Any:
    return code >> part * PART_BITS & (1 << PART_BITS) - 1


@inline
def hand_of_parts(half_total: Any, odd_and_soft: Any) -> tuple[Any, Any]:
    """A total, which is too large for one part, and whether it is soft."""
    return 2 * half_total + (odd_and_soft & 1), odd_and_soft > 1


class Ways(NamedTuple):
    """Sets of cards that have a choice, each before those that it leads to.

    Tables of (ways, 10) have a column for each card of the dealer's.
    """

    rows: Array  # against an ace
    children: Array  # int32 (ways, 10): the way after each card, or -1
    codes: Array  # int64 (ways, 10)
    chance: Array  # (ways, 10): in proportion to that of the cards in one order
    by_row: Array  # the ways in the order of their rows
    first: Array  # the hand with rows 10 i to 10 i + 9 has by_row[first[i] : first[i + 1]]


@kernel
def follow_hits(ways: Ways, hits: Array, orders: Array) -> int:
    """From how often hands of two cards come about, add how often the longer ones do.

    `hits` is the policy's chance to hit in each row. Returns how many `orders` are above 0.
    """
    reached = 0
    for way in range(u64(len(orders))):
        row, goes_on = u64(ways.rows[way]), False
        for up in range(u64(TEN)):
            orders[way, up] *= ways.chance[way, up] > 0
            reached += orders[way, up] > 0
            goes_on |= orders[way, up] * hits[row + up] > 0
        for card in range(TEN * goes_on):
            child = ways.children[way, card]
            for up in range(u64(TEN * (child >= 0))):
                orders[u64(child), up] += orders[way, up] * hits[row + up]
    return reached


@kernel
def list_ways(
    ways: Ways, orders: Array, unreached: AliasRows, deals: AliasRows, weight: Array, stack: Array
) -> None:
    """Fill `deals` with the ways that come about. A row with none is copied from `unreached`.

    `weight` and `stack` are scratch with room for every way.
    """
    deals.first[0] = 0
    for row in range(len(deals.first) - 1):
        hand, up, size = u64(row // TEN), u64(row % TEN), 0
        cells = deals.cells[deals.first[row] :]
        for way in ways.by_row[ways.first[hand] : ways.first[hand + u64(1)]]:
            if orders[u64(way), up] > 0:
                cells[size].own = ways.codes[u64(way), up]
                weight[size] = orders[u64(way), up] * ways.chance[u64(way), up]
                size += 1
        if size:
            pair_up(weight[:size], cells[:size], stack)
        else:
            size = unreached.first[row + 1] - unreached.first[row]
            for i in range(size):
                cells[i] = unreached.cells[unreached.first[row] + i]
        deals.first[row + 1] = deals.first[row] + size
