"""Exploring starts of which only the opening step counts. Such samples need no groups.

Nor does their order matter, so like starts are dealt together. The lanes then finish together,
where one split would keep all the others waiting.
"""

from mcfast_kernels.base.binomial import binomial
from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.base.rng import Random
from mcfast_kernels.casino.lane_round import LaneGame, play_shoes, result_row
from mcfast_kernels.casino.lanes import LANES, everywhere, read, write
from mcfast_kernels.returns.moments import COUNT, DEVIATION, DEVIATION_SQUARED


@inline
def _play_seated(game: LaneGame, rng: Random) -> None:
    """Play every lane's start, and leave the half bets that its round wins in `results[0]`."""
    tables, won = game.tables[0], everywhere(0)
    play_shoes(game, 1, rng)
    for hand in range(tables.rules.max_hands):
        won += (hand < read(tables.hands)) * read(tables.results[result_row(hand, 0)])
    write(tables.results[0], won)


@inline
def _add_seated(game: LaneGame, seated: int, cells: Array) -> int:
    """Add the first `seated` lanes' returns, a run of like starts at a time. Returns the steps."""
    tables, lane, steps = game.tables[0], u64(0), 0
    while lane < seated:
        pair, rounds, total, squares = game.log[0, lane].pair, 0, 0, 0
        while lane < seated and game.log[0, lane].pair == pair:
            won = tables.results[0, lane]
            rounds, total, squares = rounds + 1, total + won, squares + won * won
            steps += tables.steps[lane]
            lane += u64(1)
        cells[pair, COUNT] += rounds
        cells[pair, DEVIATION] += total / 2
        cells[pair, DEVIATION_SQUARED] += squares / 4
    return steps


@kernel
def play(game: LaneGame, odds: Array, later: Array, cells: Array, rng: Random, rounds: int) -> int:
    """Add each round's return to its start's PLAIN row, with a centre of 0. Returns the steps.

    The game has no `starts` of its own. `odds` has those of each start, by action and row, and
    `later` the sum of all that follow it.
    """
    tables, steps, seated = game.tables[0], 0, 0
    for action in range(odds.shape[0]):
        for row in range(odds.shape[1]):
            if odds[action, row] == 0:
                continue
            waiting = binomial(rng, rounds, odds[action, row], later[action, row])
            while waiting:
                taken = min(waiting, LANES - seated)
                for lane in range(u64(seated), u64(seated + taken)):
                    tables.start[lane], tables.forced[lane] = row, action
                waiting, seated, rounds = waiting - taken, seated + taken, rounds - taken
                if seated == LANES or not rounds:
                    _play_seated(game, rng)
                    steps += _add_seated(game, seated, cells)
                    seated = 0
    return steps
