"""A table and its shoe, as the kernels hold them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mcfast.casino.deals import shortest_deals
from mcfast.casino.rules import PER_DECK
from mcfast.envs.simulator import new_tape
from mcfast.support.arrays import aligned
from mcfast.support.checks import Array
from mcfast_kernels.base.alias import CELL, AliasRows
from mcfast_kernels.base.rng import Random
from mcfast_kernels.casino import shoe
from mcfast_kernels.casino.lane_round import TABLES
from mcfast_kernels.casino.round import (
    TABLE,
    Game,
    has_rounds_left,
    pick_round,
)
from mcfast_kernels.casino.rules import DECK, RULES
from mcfast_kernels.play import simulator
from mcfast_kernels.play.simulator import Simulation
from mcfast_kernels.play.starts import ANY
from mcfast_kernels.policy.greedy import Actor

if TYPE_CHECKING:
    from mcfast.casino.table import Casino


NO_ROWS = AliasRows(np.zeros(1, np.int64), np.empty(0, CELL))


def new_game(env: "Casino", chosen_starts: bool) -> Game:
    """A table with a fresh shoe. A chosen start gets a fresh one every time."""
    tables = np.zeros(1, TABLE)
    table, cards = tables[0], tables[0]["shoe"]
    table["rules"], table["max_count"] = _rules(env), env.counts[-1]
    table["rows"], table["masks"] = env.rows, env.masks[env.rows]
    if env.decks is None:  # no round needs half of the buffer
        cards["infinite"], cards["size"], cards["cut"] = True, shoe.ROOM, shoe.ROOM // 2
    else:
        cards["size"], cards["cut"] = DECK * env.decks, max(env.cut, 1)
        cards["cards"][: cards["size"]] = np.repeat(range(11), PER_DECK * env.decks)
    if env.count is not None:
        cards["counted"], cards["tags"] = True, env.tags
    if chosen_starts:
        cards["cut"] = 1
    return Game(tables, shortest_deals(env) if chosen_starts else NO_ROWS)


def new_lane_tables(env: "Casino") -> Array:
    """One `TABLES` record, on a cache line's boundary for the sake of its vectors."""
    record = aligned(1, TABLES)
    tables, shoes = record[0], record[0]["shoes"]
    tables["rules"], tables["forced"] = _rules(env), ANY
    shoes["full"] = np.cumsum(PER_DECK[1:]) * (env.decks or 1)
    shoes["finite"], shoes["cut"] = env.decks is not None, env.cut
    if env.count is not None:
        shoes["max_count"], shoes["tag_steps"] = env.counts[-1], np.diff(env.tags[1:], append=0)
    return record


def _rules(env: "Casino") -> tuple[Any, ...]:
    return tuple(getattr(env, name) for name in RULES.names or ())


def join_shoe(env: "Casino", simulation: Simulation, actor: Actor, rng: Random) -> None:
    """Move to a round drawn evenly from all that an endless sitting would play.

    Pick a round's number evenly, and play a fresh shoe up to it. If the cut card comes first,
    try again: shoes are then accepted in proportion to the rounds that they hold.
    """
    game = simulation.game
    if env.decks is None or game.table["shoe"]["cut"][0] == 1:
        return
    tape = new_tape(simulation)
    while True:
        simulator.record(simulation, actor, None, rng, tape, pick_round(game, rng), 1)
        if has_rounds_left(game):
            break
