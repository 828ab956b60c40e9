"""The parts of a learner that goes episode by episode, and the rules that its updates share."""

from typing import Any, NamedTuple

from numba.cpython.unsafe.numbers import trailing_zeros

from mcfast_kernels.base.callback import Callback, call
from mcfast_kernels.base.eights import HAS_EIGHTS
from mcfast_kernels.base.jit import Array, inline, routine, u64
from mcfast_kernels.base.simd import as_bits, load, rarely
from mcfast_kernels.policy.agent import Agent, n_actions, n_rows, rank
from mcfast_kernels.policy.lanes import FEW_LANES, MAX_LANES
from mcfast_kernels.policy.rules import EpsilonSoft, choose_each, choose_in_eights, choose_pair
from mcfast_kernels.returns.recursion import Discount
from mcfast_kernels.returns.update import Schedule, scheduled

NEVER = 2**62
CLEAR = 1.0  # the clearance of a step that moves no Q of control
OPENING = -1  # as a depth: begin the episodes
LANE = MAX_LANES - 1  # in a step's mark, below its flags
GOES_ON, NOT_FOR_Q, NOT_FOR_V = 1 << 8, 1 << 9, 1 << 10


class Interval(NamedTuple):
    """The larger of `least` episodes and a `share` of all those so far."""

    least: int
    share: float


class Settings(NamedTuple):
    """What stays the same through all rounds."""

    discount: Discount
    limit: int  # an episode that is longer was cut
    cap: int  # the most steps that are played
    counted: int  # how many of an episode's steps count as visits
    chosen_action: bool  # whether a start brings its action
    exploration: Schedule
    batch: Interval
    refresh: Interval
    lanes: int  # the most in a round
    speculates: bool  # whether an action depends on the tables only through its own state's row
    alone_from: int  # the episodes from which a run that speculates is quicker without company
    target_acts: bool  # whether `Agent.acting` is the target


class World(NamedTuple):
    """What episodes are played in: a table of outcomes, or else a simulator."""

    spans: Array  # uint64, for each pair: its first cell << 32 | how many it has
    cells: Array  # OUTCOMES
    all_legal: bool
    play: Callback  # (depth): `play_whole` or `play_step`, of `tabular` or of `simulated`


class RoundSteps(NamedTuple):
    """A round's steps: all first steps, then all second steps, and so on."""

    marks: Array  # uint32: the lane, and flags
    states: Array  # uint32
    pairs: Array  # uint32
    rewards: Array


class Step(NamedTuple):
    """One of those."""

    mark: Any
    lane: Any
    state: Any
    pair: Any
    reward: float


class Queue(NamedTuple):
    """Scratch for a round."""

    lanes: Array  # LANES (1)
    played: RoundSteps
    by_episode: Array  # uint32: the places of the steps, episode by episode
    clearances: Array  # for each step; see `agent.clearance`
    pair_seen: Array  # uint64: a bit for each lane that has met the pair; empty if repeats count
    state_seen: Array  # the same for V
    met_in: Array  # int64: the last episode to meet each state, if a rule acts on every update


class StepSizes(NamedTuple):
    """α: a constant, a function of N, or a user's function."""

    varies: bool
    schedule: Schedule
    known: Array  # float64: α by N, and 0 until it is needed, since a power takes long
    function: Callback  # (lanes, lane, state, pair), which leaves α in `known[0]`


class Case(NamedTuple):
    """What a loop over steps would test at each. Constants give it a copy without the tests."""

    averages: bool
    step_size_varies: bool
    keeps_fences: bool
    has_flags: bool  # whether some visits do not count


class Engine(NamedTuple):
    """The type of `update` chooses the code that is compiled."""

    world: World
    update: Any
    agent: Agent
    settings: Settings
    queue: Queue
    starts: Array  # CELL: one alias row of `state << 32 | pair`. The pair counts if `chosen_action`
    start_function: Callback  # (lanes), in its place
    rule: Callback  # `choose_by_rule`, in place of ε-soft actions
    step_sizes: StepSizes


@inline
def case_of(engine: Engine) -> Case:
    agent, queue = engine.agent, engine.queue
    skips = len(queue.pair_seen) > 0 or engine.settings.counted < engine.settings.cap
    return Case(agent.averages, engine.step_sizes.varies, len(agent.fence) > 0, skips)


@inline
def step_at(played: RoundSteps, i: Any) -> Step:
    mark = u64(played.marks[i])
    return Step(
        mark, mark & u64(LANE), u64(played.states[i]), u64(played.pairs[i]), played.rewards[i]
    )


@inline
def write_step(played: RoundSteps, i: Any, mark: Any, state: Any, pair: Any, reward: float) -> None:
    played.marks[i], played.states[i] = mark, state
    played.pairs[i], played.rewards[i] = pair, reward


@inline
def choose_one_by_one(engine: Engine) -> None:
    """Give the front its pairs."""
    agent, lanes, width = engine.agent, engine.queue.lanes[0], n_actions(engine.agent)
    if engine.rule.code:
        call(engine.rule, (lanes, width))
        for i in range(lanes.playing * u64(len(agent.improved) > 0)):
            if not agent.improved[lanes.first_row[lanes.lane[i]] + lanes.state[i]]:
                choose_pair(agent.acting, lanes, i, width)
    elif engine.settings.exploration.start == 0:  # which spares two look-ups
        choose_each(agent.acting, lanes, width)
    else:
        choose_each(EpsilonSoft(agent.acting, agent.legal), lanes, width)


@inline
def choose_actions(engine: Engine) -> None:
    """The same, in vectors where that is quicker."""
    agent, lanes = engine.agent, engine.queue.lanes[0]
    if HAS_EIGHTS and lanes.playing >= FEW_LANES and not engine.rule.code:
        threshold, last = lanes.threshold[0], lanes.lane[lanes.playing - u64(1)]
        is_simple = threshold == lanes.threshold[last] and (engine.world.all_legal or not threshold)
        spare = n_rows(agent) - u64(1)
        if is_simple and choose_in_eights(agent.acting, lanes, n_actions(agent), spare):
            return
    choose_one_by_one(engine)


@inline
def step_size(engine: Engine, case: Case, step: Step, visits: int) -> float:
    """α for the update from a step, of an entry that has this many visits with it."""
    sizes, lanes = engine.step_sizes, engine.queue.lanes[0]
    if not case.step_size_varies:
        return sizes.schedule.start
    if sizes.function.code:
        call(sizes.function, (lanes, step.lane, step.state, step.pair))
        return sizes.known[0]
    place = u64(visits if u64(visits) < u64(len(sizes.known)) else 0)
    if rarely(sizes.known[place] == 0 or place == 0):
        sizes.known[place] = scheduled(sizes.schedule, visits - 1)
    return sizes.known[place]


@inline
def rank_after(engine: Engine, step: Step) -> bool:
    """Rank the step's row. True if the target may have changed."""
    lanes, lane = engine.queue.lanes[0], step.lane
    row = lanes.first_row[lane] + step.state
    return rank(engine.agent, lanes.run[lane], step.state, row, lanes.episode[lane] + 1)


@routine
def rank_unranked(engine: Engine, start: Any, stop: Any) -> None:
    """For the steps from `start` to `stop`. A branch at each would often be mispredicted."""
    if len(engine.agent.greedy) == 0:  # it only predicts
        return
    for block in range(start, stop, u64(32)):
        clear = as_bits(load(engine.queue.clearances, block, 32) > 0)
        flags = ~clear & (u64(1) << min(stop - block, u64(32))) - u64(1)
        while flags:
            rank_after(engine, step_at(engine.queue.played, block + trailing_zeros(flags)))
            flags &= flags - u64(1)
