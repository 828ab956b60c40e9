"""A table of outcomes as a learner's world. All lanes take a step, and then all take the next."""

from typing import Any

import numpy as np

from mcfast_kernels.base.eights import (
    EIGHT,
    HAS_EIGHTS,
    LOW_HALF,
    counting_from,
    gather,
    scale_down,
    store_kept,
)
from mcfast_kernels.base.jit import inline, kernel, u64
from mcfast_kernels.base.simd import as_bits, load, multiply_wide, select, store
from mcfast_kernels.learn.engine import (
    GOES_ON,
    LANE,
    OPENING,
    Engine,
    choose_actions,
    write_step,
)
from mcfast_kernels.policy.agent import n_rows
from mcfast_kernels.policy.lanes import FEW_LANES, next_word

SHARED_STEPS = 2**17  # longer rounds would leave the cache, and keep Ctrl-C waiting

# An alias cell with all that a step needs. It gives its first outcome below the threshold.
OUTCOMES = np.dtype(
    [("threshold", np.uint64, ()), ("next", np.uint32, (2,)), ("reward", np.float64, (2,))],
    align=True,
)


@inline
def _step_one_by_one(engine: Engine, lanes: Any, end: Any) -> Any:
    """Returns how many lanes go on."""
    world, first, going_on = engine.world, lanes.played, u64(0)
    for i in range(lanes.playing):
        lane, pair, word = lanes.lane[i], lanes.pair[i], next_word(lanes.word[i])
        column, rest = multiply_wide(word, world.spans[pair] & LOW_HALF)
        cell = world.cells[(world.spans[pair] >> u64(32)) + column]
        side = u64(rest >= cell.threshold)
        state = u64(cell.next[side])
        mark = lane | u64(state != end) * u64(GOES_ON)
        write_step(engine.queue.played, first + i, mark, lanes.state[i], pair, cell.reward[side])
        lanes.lane[going_on], lanes.state[going_on], lanes.word[going_on] = lane, state, word
        going_on += u64(state != end)
    return going_on


@inline
def _step_in_eights(engine: Engine, lanes: Any, end: Any) -> Any:
    """The same in two loops, so that neither waits for one look-up after another."""
    world, played, going_on = engine.world, engine.queue.played, u64(0)
    first, playing = lanes.played, lanes.playing
    for i in range(u64(0), playing, EIGHT):
        word, span = next_word(load(lanes.word, i, 8)), gather(world.spans, load(lanes.pair, i, 8))
        store(lanes.word, i, word)
        store(lanes.place, i, (span >> u64(32)) + scale_down(word, span))
        store(lanes.rest, i, word * (span & LOW_HALF))
    for i in range(u64(0), playing, EIGHT):
        threshold, states, reward, other_reward = gather(world.cells, load(lanes.place, i, 8))
        is_own, lane = load(lanes.rest, i, 8) < threshold, load(lanes.lane, i, 8)
        state = select(is_own, states & LOW_HALF, states >> u64(32))
        goes_on = (state != end) & (counting_from(i) < playing)
        store(played.marks, first + i, select(goes_on, lane | u64(GOES_ON), lane))
        store(played.states, first + i, load(lanes.state, i, 8))
        store(played.pairs, first + i, load(lanes.pair, i, 8))
        store(played.rewards, first + i, select(is_own, reward, other_reward))
        kept = as_bits(goes_on)
        store_kept(lanes.word, going_on, load(lanes.word, i, 8), kept)
        store_kept(lanes.lane, going_on, lane, kept)
        going_on = store_kept(lanes.state, going_on, state, kept)
    return going_on


@inline
def _take_steps(engine: Engine, lanes: Any) -> None:
    """Play the front's pairs, and leave in it the lanes that go on."""
    end = n_rows(engine.agent) - u64(1)
    if HAS_EIGHTS and lanes.playing >= FEW_LANES:
        going_on = _step_in_eights(engine, lanes, end)
    else:
        going_on = _step_one_by_one(engine, lanes, end)
    lanes.played, lanes.playing = lanes.played + lanes.playing, going_on


@kernel
def play_step(engine: Engine, depth: int) -> None:
    if depth != OPENING:
        _take_steps(engine, engine.queue.lanes[0])


@kernel
def play_whole(engine: Engine, depth: int) -> None:
    """Play each lane's episode to its end. None count as played if they do not fit."""
    settings, lanes, marks = engine.settings, engine.queue.lanes[0], engine.queue.played.marks
    size, depth = lanes.playing, 0
    while lanes.playing and depth < settings.cap:
        if size > 1 and lanes.played + lanes.playing > SHARED_STEPS:
            lanes.played = 0
            return
        if depth > 0 or not settings.chosen_action:
            choose_actions(engine)
        _take_steps(engine, lanes)
        lanes.counted = lanes.played if depth < settings.counted else lanes.counted
        depth += 1
    for i in range(size, lanes.played):
        lanes.length[marks[i] & u64(LANE)] += 1
