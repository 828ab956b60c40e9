"""Monte Carlo updates: go backward through a round's steps, and learn from their returns."""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.jit import Array, ByType, inline, routine, u64
from mcfast_kernels.base.simd import prefetch, rarely, select
from mcfast_kernels.learn.engine import (
    CLEAR,
    LANE,
    NOT_FOR_Q,
    NOT_FOR_V,
    OPENING,
    Case,
    Engine,
    Queue,
    RoundSteps,
    Step,
    case_of,
    rank_after,
    rank_unranked,
    step_at,
    step_size,
)
from mcfast_kernels.learn.rounds import note_cuts, play, updates
from mcfast_kernels.policy.agent import clearance, n_actions
from mcfast_kernels.policy.greedy import chance
from mcfast_kernels.policy.lanes import MAX_LANES, turn_of
from mcfast_kernels.policy.rules import EpsilonSoft, soft_chance
from mcfast_kernels.returns.moments import VisitRule, start_weight, state_weight
from mcfast_kernels.returns.recursion import Discount, plain_return, weighted_return
from mcfast_kernels.returns.tape import NEW_STATE, OPENS_EPISODE
from mcfast_kernels.returns.update import Move, Values, moved_plainly, update_weighted

CACHED_PAIRS = 2**13  # larger tables do not stay in the processor's second-level cache
FIRST_VISIT_LANES = 64  # each has a bit of `Queue.pair_seen`


class Visit(NamedTuple):
    """A step of a lane's episode, with its return."""

    case: Case
    step: Step
    g: float
    opens: bool  # whether it is the episode's first
    for_q: bool  # whether it counts for its pair
    for_v: bool  # and for its state


def learn_from(update: Any, engine: Engine, lanes: Any, visit: Visit) -> Any:
    """Returns a `clearance`. Without one, the step's row is ranked at the end of the episode."""


_learners = ByType(learn_from)


@inline
def move(engine: Engine, case: Case, values: Values, entry: Any, step: Step, target: float) -> Move:
    """Count a visit, and move the entry toward `target`."""
    visits = values.visits[entry] = values.visits[entry] + 1
    alpha, before = step_size(engine, case, step, visits), values.value[entry]
    after = values.value[entry] = moved_plainly(before, target, visits, alpha, case.averages)
    return Move(before, after, min(visits - 1.0, 1.0) if case.averages else 1.0)


@inline
def move_q(engine: Engine, case: Case, step: Step, target: float) -> float:
    """The same for the Q of control. Returns its `clearance`."""
    agent, lanes = engine.agent, engine.queue.lanes[0]
    row, entry = lanes.first_row[step.lane] + step.state, lanes.first_entry[step.lane] + step.pair
    moved = move(engine, case, agent.values, entry, step, target)
    return clearance(agent, case.keeps_fences, row, entry, moved)


@inline
def _move_weighted(
    engine: Engine, visit: Visit, values: Values, entry: Any, x: float, w: float
) -> Move:
    visits = values.visits[entry] = values.visits[entry] + 1
    alpha = step_size(engine, visit.case, visit.step, visits)
    before, existed = values.value[entry], values.weight[entry]
    return Move(before, update_weighted(values, entry, x, w, alpha, visit.case.averages), existed)


@inline
def _weighted(discount: Discount, lanes: Any, step: Step) -> tuple[float, float]:
    """The step's weighted return and weight. The caller then sets the lane's ratio π/b."""
    lane = step.lane
    x, w = weighted_return(
        discount, step.reward, lanes.ratio[lane], lanes.x[lane], lanes.w[lane], lanes.ending[lane]
    )
    lanes.x[lane], lanes.w[lane], lanes.ending[lane] = x, w, 1 - discount.beta
    return x, w


class OnPolicyControl(NamedTuple):
    """Q ← Q + α (G − Q), and then π ← argmax Q."""


@_learners.body(OnPolicyControl)
def _learn_on_policy(update: OnPolicyControl, engine: Engine, lanes: Any, visit: Visit) -> float:
    return move_q(engine, visit.case, visit.step, visit.g) if visit.for_q else CLEAR


class OffPolicyControl(NamedTuple):
    """The same by weighted importance sampling, for an ε-soft or a fixed behaviour."""


@_learners.body(OffPolicyControl)
def _learn_off_policy(update: OffPolicyControl, engine: Engine, lanes: Any, visit: Visit) -> float:
    agent, step, clear = engine.agent, visit.step, CLEAR
    x, w = _weighted(engine.settings.discount, lanes, step)
    turn = turn_of(lanes, step.lane, step.state, n_actions(agent))
    if visit.for_q:
        entry = lanes.first_entry[step.lane] + step.pair
        moved = _move_weighted(engine, visit, agent.values, entry, x, w)
        clear = (
            clearance(agent, visit.case.keeps_fences, turn.row, entry, moved) if w > 0 else CLEAR
        )
    if visit.opens:
        return clear
    if not clear > 0:  # at once, since the step before is weighted by the new target
        rank_after(engine, step)
    action = step.pair - step.state * turn.n_actions
    played = soft_chance(EpsilonSoft(agent.acting, agent.legal), turn, action)
    lanes.ratio[step.lane] = chance(agent.target, turn.row, action) / played
    return CLEAR


class PlainPrediction(NamedTuple):
    """Q and V of the acting policy, from its own starts."""

    states: Values  # V, for each row; empty if it is to be worked out from Q and N


@_learners.body(PlainPrediction)
def _predict(update: PlainPrediction, engine: Engine, lanes: Any, visit: Visit) -> float:
    lane, step = visit.step.lane, visit.step
    if visit.for_q:
        entry = lanes.first_entry[lane] + step.pair
        move(engine, visit.case, engine.agent.values, entry, step, visit.g)
    if len(update.states.value) and visit.for_v:
        row = lanes.first_row[lane] + step.state
        move(engine, visit.case, update.states, row, step, visit.g)
    return CLEAR


class WeightedPrediction(NamedTuple):
    """Q and V of another policy, or from exploring starts."""

    states: Values
    mean_returns: Values  # for each run; always a mean
    ratio: Array  # π/b for each pair
    visit_rule: VisitRule
    normalized: bool  # whether estimates divide by weights, not by counts


@_learners.body(WeightedPrediction)
def _predict_weighted(
    update: WeightedPrediction, engine: Engine, lanes: Any, visit: Visit
) -> float:
    lane, step, normalized = visit.step.lane, visit.step, update.normalized
    x, w = _weighted(engine.settings.discount, lanes, step)
    ratio = lanes.ratio[lane] = update.ratio[step.pair]
    if visit.for_q:
        entry = lanes.first_entry[lane] + step.pair
        _move_weighted(engine, visit, engine.agent.values, entry, x, w if normalized else 1.0)
    visit_class = OPENS_EPISODE if visit.opens else NEW_STATE
    own = state_weight(update.visit_rule, visit_class, step.pair, ratio)
    if visit.for_v and own >= 0:
        row, weight = lanes.first_row[lane] + step.state, own * w if normalized else 1.0
        _move_weighted(engine, visit, update.states, row, own * x, weight)
    if visit.opens:
        own = start_weight(update.visit_rule, ratio)
        weight = own * w if normalized else 1.0
        update_weighted(update.mean_returns, lanes.run[lane], own * x, weight, 1.0, True)
    return CLEAR


@inline
def _flag_repeats(marks: Array, places: Array, seen: Array, flag: int) -> None:
    """Flag each step whose lane has met its pair, or its state, before. `seen` is left 0."""
    for i in range(u64(len(marks))):
        lane = marks[i] & u64(FIRST_VISIT_LANES - 1)
        marks[i] |= (seen[places[i]] >> lane & u64(1)) * u64(flag)
        seen[places[i]] |= u64(1) << lane
    if len(seen) < 8 * len(marks):
        seen[:] = 0
        return
    for i in range(u64(len(marks))):
        seen[places[i]] = 0


@inline
def _flag_uncounted(queue: Queue, lanes: Any) -> None:
    played, counted = queue.played, queue.played.marks[: lanes.counted]
    if len(queue.pair_seen):
        _flag_repeats(counted, played.pairs, queue.pair_seen, NOT_FOR_Q)
    if len(queue.state_seen):
        _flag_repeats(counted, played.states, queue.state_seen, NOT_FOR_V)
    for i in range(lanes.counted, lanes.played):
        played.marks[i] |= u64(NOT_FOR_Q | NOT_FOR_V)


@inline
def _fetch_entries(engine: Engine, lanes: Any) -> None:
    """All at once, which is quicker than as they are needed."""
    agent = engine.agent
    for i in range(lanes.played):
        step = step_at(engine.queue.played, i)
        entry = lanes.first_entry[step.lane] + step.pair
        prefetch(agent.values.value, entry)
        prefetch(agent.values.visits, entry)
        prefetch(agent.fence, lanes.first_row[step.lane] + step.state)


@inline
def _learn_step(update: Any, engine: Engine, case: Case, i: Any, opens: bool) -> Any:
    """For the step at place i. Returns whether its row needs a new rank."""
    lanes, step = engine.queue.lanes[0], step_at(engine.queue.played, i)
    g = plain_return(step.reward, engine.settings.discount.gamma, lanes.g[step.lane])
    lanes.g[step.lane], flags = g, step.mark * u64(case.has_flags)
    visit = Visit(case, step, g, opens, flags & u64(NOT_FOR_Q) == 0, flags & u64(NOT_FOR_V) == 0)
    clear = engine.queue.clearances[i] = learn_from(update, engine, lanes, visit)
    return not clear > 0


@inline
def _learn_side_by_side(update: Any, engine: Engine, case: Case, size: Any) -> None:
    i = played = engine.queue.lanes[0].played
    while i > 0:
        i -= u64(1)
        _learn_step(update, engine, case, i, i < size)
    rank_unranked(engine, u64(0), played)


@inline
def _sort_by_episode(queue: Queue, lanes: Any, size: Any) -> None:
    """Each lane's steps, from its last to its first, and then the next lane's."""
    place = u64(0)
    for lane in range(size):
        place += u64(lanes.length[lane])
        lanes.opens_at[lane] = lanes.place[lane] = place - u64(1)
    for i in range(lanes.played):
        lane = queue.played.marks[i] & u64(LANE)
        queue.by_episode[lanes.place[lane]] = i
        lanes.place[lane] -= u64(1)


@inline
def _next_to_meet(step: Step, played: RoundSteps, count: Any) -> Any:
    """The first lane after the step's own that was in its state; or else one past all lanes."""
    nearest, after = np.uint32(MAX_LANES), np.uint32(step.lane + u64(1))
    for i in range(count):
        distance = np.uint32(np.uint32(played.marks[i] & LANE) - after)  # huge for earlier lanes
        met = played.states[i] == np.uint32(step.state)
        nearest = min(nearest, select(met, distance, np.uint32(MAX_LANES)))
    return u64(after) + u64(nearest)


@inline
def _first_to_follow(queue: Queue, lanes: Any, size: Any) -> Any:
    """The first lane that was in a state of an earlier lane's; or else `size`."""
    for i in queue.by_episode[: lanes.played]:
        step = step_at(queue.played, i)
        met_in, episode = queue.met_in[step.state], lanes.episode[step.lane]
        if (lanes.episode[0] <= met_in) & (met_in < episode):
            return step.lane
        queue.met_in[step.state] = episode
    return size


@routine
def _rank_in_turn(engine: Engine, lane: Any, counted: Any) -> Any:
    """Rank the rows of a lane's episode. Returns how many of the lanes that `counted` still do."""
    queue, lanes = engine.queue, engine.queue.lanes[0]
    for i in queue.by_episode[lanes.place[lane] + u64(1) : lanes.opens_at[lane] + u64(1)]:
        step = step_at(queue.played, i)
        if not queue.clearances[i] > 0 and rank_after(engine, step) and engine.settings.target_acts:
            counted = min(counted, _next_to_meet(step, queue.played, lanes.played))
    return counted


@inline
def _learn_in_turn(update: Any, engine: Engine, case: Case, size: Any) -> Any:
    """From one run's episodes, until one has met a row that has since changed. Returns how many."""
    queue, lanes = engine.queue, engine.queue.lanes[0]
    counted = _first_to_follow(queue, lanes, size) if len(queue.met_in) else size
    place, last = u64(0), lanes.opens_at[counted - u64(1)]
    while place <= last:
        i, needs_rank = u64(0), False
        while place <= last:  # a loop with no call keeps its tables in registers
            i, place = u64(queue.by_episode[place]), place + u64(1)
            needs_rank |= _learn_step(update, engine, case, i, i < size)
            if rarely(needs_rank) and i < size:
                break
        if needs_rank:
            counted = _rank_in_turn(engine, i, counted)
            last = lanes.opens_at[counted - u64(1)]
    return counted


@inline
def _learn(update: Any, engine: Engine, case: Case, size: Any, speculating: bool) -> Any:
    if speculating:
        return _learn_in_turn(update, engine, case, size)
    _learn_side_by_side(update, engine, case, size)
    return size


@updates.body(OnPolicyControl)
@updates.body(OffPolicyControl)
@updates.body(PlainPrediction)
@updates.body(WeightedPrediction)
def _play_and_learn(update: Any, engine: Engine, size: Any, speculating: bool) -> Any:
    agent, queue, lanes = engine.agent, engine.queue, engine.queue.lanes[0]
    play(engine, OPENING)
    if lanes.played == 0:
        return u64(0)
    if agent.legal.mask.size > CACHED_PAIRS:
        _fetch_entries(engine, lanes)
    _flag_uncounted(queue, lanes)
    speculating &= size > 1
    if speculating:
        _sort_by_episode(queue, lanes, size)
    note_cuts(lanes)
    for lane in range(size * u64(len(agent.values.weight) > 0)):
        voided = engine.settings.discount.voids_cut & (lanes.length[lane] > engine.settings.cap)
        lanes.x[lane] = lanes.w[lane] = lanes.ratio[lane] = 0.0
        lanes.ending[lane] = 1.0 - voided
    case = case_of(engine)
    if case.step_size_varies or case.keeps_fences or case.has_flags:
        return _learn(update, engine, case, size, speculating)
    if case.averages:
        return _learn(update, engine, Case(True, False, False, False), size, speculating)
    return _learn(update, engine, Case(False, False, False, False), size, speculating)
