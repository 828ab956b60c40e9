"""One-step temporal differences: Q(s,a) ← Q(s,a) + α (R + γ · later − Q(s,a)), at every step.

`later` is 0 at an episode's end, but not where it is cut (Sutton & Barto, chapter 6).
"""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.jit import ByType, inline, u64
from mcfast_kernels.base.simd import select
from mcfast_kernels.learn.engine import (
    CLEAR,
    GOES_ON,
    OPENING,
    Case,
    Engine,
    Step,
    case_of,
    choose_actions,
    rank_unranked,
    step_at,
)
from mcfast_kernels.learn.monte_carlo import move, move_q
from mcfast_kernels.learn.rounds import note_cuts, play, updates
from mcfast_kernels.policy.agent import n_actions
from mcfast_kernels.policy.greedy import top_two
from mcfast_kernels.returns.recursion import plain_return
from mcfast_kernels.returns.update import Values

_ONE_IF = np.array([0.0, 1.0])  # by a flag: a choice between floats would be a branch


class NextAction(NamedTuple):
    """Sarsa: `later` is Q(S′,A′), for an action that is chosen before the update."""


class BestAction(NamedTuple):
    """Q-learning: `later` is max Q(S′,a)."""


class NextState(NamedTuple):
    """TD(0) prediction: `later` is V(S′), and V moves toward the same target as Q."""

    states: Values


STEP_BY_STEP = NextAction, BestAction, NextState


def later_value(update: Any, engine: Engine, lane: Any, state: Any, pair: Any) -> Any:
    """The estimate for the next state. `pair` is the next one, if it has been chosen."""


def learn_target(update: Any, engine: Engine, case: Case, step: Step, target: float) -> Any:
    """Move a step's estimates toward the target. Returns a `clearance`."""


def chooses_first(update: Any) -> Any:
    """Whether the next action is chosen before the update."""


_laters, _learners, _orders = ByType(later_value), ByType(learn_target), ByType(chooses_first)
_orders.body(NextAction)(lambda update: True)
_orders.body(BestAction)(lambda update: False)
_orders.body(NextState)(lambda update: False)


@_laters.body(NextAction)
def _next_action(update: NextAction, engine: Engine, lane: Any, state: Any, pair: Any) -> float:
    return engine.agent.values.value[engine.queue.lanes[0].first_entry[lane] + pair]


@_laters.body(BestAction)
def _best_action(update: BestAction, engine: Engine, lane: Any, state: Any, pair: Any) -> float:
    agent, row = engine.agent, engine.queue.lanes[0].first_row[lane] + state
    first = row * n_actions(agent)
    if len(agent.fence) and not np.isnan(agent.fence[row]):  # the greedy action is known to lead
        return agent.values.value[first + u64(agent.greedy[row])]
    return top_two(agent.values.value, first, n_actions(agent))[1]


@_laters.body(NextState)
def _next_state(update: NextState, engine: Engine, lane: Any, state: Any, pair: Any) -> float:
    return update.states.value[engine.queue.lanes[0].first_row[lane] + state]


@_learners.body(NextAction)
@_learners.body(BestAction)
def _improve(update: Any, engine: Engine, case: Case, step: Step, target: float) -> float:
    return move_q(engine, case, step, target)


@_learners.body(NextState)
def _predict(update: Any, engine: Engine, case: Case, step: Step, target: float) -> float:
    lanes = engine.queue.lanes[0]
    move(engine, case, engine.agent.values, lanes.first_entry[step.lane] + step.pair, step, target)
    move(engine, case, update.states, lanes.first_row[step.lane] + step.state, step, target)
    return CLEAR


@inline
def _learn_steps(
    update: Any, engine: Engine, case: Case, start: Any, worth: float, length: int
) -> None:
    """Learn from the steps of one depth, whose rewards have this `worth`.

    The front holds what follows them.
    """
    queue, lanes, gamma = engine.queue, engine.queue.lanes[0], engine.settings.discount.gamma
    child = u64(0)
    for i in range(start, lanes.played):
        step = step_at(queue.played, i)
        goes_on = step.mark >= GOES_ON
        state = select(goes_on, lanes.state[child], step.state)
        pair = select(goes_on, lanes.pair[child], step.pair)
        later = later_value(update, engine, step.lane, state, pair)
        target = plain_return(step.reward, gamma * _ONE_IF[u64(goes_on)], later)
        lanes.g[step.lane] += worth * step.reward
        lanes.length[step.lane] = length
        queue.clearances[i] = learn_target(update, engine, case, step, target)
        child += u64(goes_on)


@updates.body(NextAction)
@updates.body(BestAction)
@updates.body(NextState)
def _play_and_learn(update: Any, engine: Engine, size: Any, speculating: bool) -> Any:
    agent, lanes = engine.agent, engine.queue.lanes[0]
    case = case_of(engine)
    is_simple = not (case.averages or case.step_size_varies or case.keeps_fences)
    play(engine, OPENING)
    depth, worth = 0, 1.0
    while lanes.playing and depth < engine.settings.limit:
        if depth == 0 or not chooses_first(update):
            choose_actions(engine)
        start = lanes.played = lanes.played * u64(size == 1)  # only a lone run may be traced
        play(engine, depth)
        if chooses_first(update):
            choose_actions(engine)
        depth += 1
        if n_actions(agent) == 2 and is_simple:
            _learn_steps(update, engine, Case(False, False, False, False), start, worth, depth)
        else:
            _learn_steps(update, engine, case, start, worth, depth)
        rank_unranked(engine, start, lanes.played)
        worth *= engine.settings.discount.gamma
    note_cuts(lanes)
    return size
