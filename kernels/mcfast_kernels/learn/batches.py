"""Learning in batches, for a group of runs: freeze a run's policy, have it played, and absorb."""

from typing import Any, NamedTuple

from mcfast_kernels.base.callback import Callback, call
from mcfast_kernels.base.counter_rng import STRIDE, word_at
from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.learn.engine import NEVER, Settings
from mcfast_kernels.learn.rounds import keep_time, seat
from mcfast_kernels.play.batch import Batch
from mcfast_kernels.policy.agent import Agent, n_actions, n_rows, rank
from mcfast_kernels.policy.greedy import chance
from mcfast_kernels.policy.lanes import turn_of
from mcfast_kernels.policy.rules import write_chances
from mcfast_kernels.returns.update import Values, scheduled

# Why `advance` returned.
FINISHED, OUT_OF_BUDGET, NEEDS_SAMPLER = range(3)
STEPS_PER_PAIR = 64  # the most that setting up a batch may cost


class BatchLearner(NamedTuple):
    """The context of `advance`."""

    rule: Any  # by which the runs act
    agent: Agent
    settings: Settings
    lanes: Array
    batch: Batch
    player: Callback  # plays `batch` if it can
    slice_steps: float  # the most that a batch is expected to take


@inline
def slice_size(slice_steps: float, episodes: int, steps: int) -> int:
    """The episodes in so many steps, for a run that has come this far; at first they count long."""
    return 1 + int(min(slice_steps * (episodes + 1.0) / (max(steps, episodes) + 1024.0), NEVER))


@inline
def _next_batch(clock: Any, goal: int, slice_steps: float, whole: bool) -> int:
    """How many episodes it has. If it must be `whole`, it is not cut short at the goal."""
    due = min(clock.improve_at, clock.refresh_at) - clock.episodes
    size = min(due, slice_size(slice_steps, clock.episodes, clock.steps))
    left = goal - clock.episodes
    return 0 if whole and size > left else max(min(size, left), 0)


@routine
def _freeze(learner: BatchLearner, run: Any) -> None:
    """Write the probabilities with which the run's next batch acts, and those of its target."""
    agent, lanes, batch = learner.agent, learner.lanes[0], learner.batch
    seat(agent, lanes, u64(0), run)
    lanes.exploration[0] = scheduled(learner.settings.exploration, agent.clocks[run].frozen_at)
    width = n_actions(agent)
    for state in range(n_rows(agent) - u64(1)):
        turn, first = turn_of(lanes, u64(0), state, width), state * width
        acts = agent.legal.counts[state] > 0
        if acts and (len(agent.improved) == 0 or agent.improved[turn.row]):
            write_chances(learner.rule, turn, batch.acting[first : first + width])
        else:
            for action in range(width):
                batch.acting[first + action] = acts * chance(agent.acting, turn.acting_row, action)
        for action in range(width if len(batch.target) else u64(0)):
            batch.target[first + action] = chance(agent.target, turn.row, action)


@inline
def _average_in(values: Values, entry: Any, count: int, x: float, w: float) -> None:
    """Q ← Q + (Σx − Q Σw) / C."""
    before = values.weight[entry] if len(values.weight) else values.visits[entry]
    values.visits[entry] += count
    if w > 0:
        value = values.value[entry] if before else 0.0
        values.value[entry] = value + (x - w * value) / (before + w)
        if len(values.weight):
            values.weight[entry] = before + w


@kernel
def average_in(values: Values, first: int, counts: Array, x: Array, w: Array) -> None:
    """Take a batch's sums for the entries from `first` on."""
    for i in range(len(counts)):
        _average_in(values, u64(first + i), counts[i], x[i], w[i])


@routine
def _absorb(agent: Agent, settings: Settings, batch: Batch) -> None:
    """Take a batch's sums, and improve."""
    totals, width = batch.totals[0], n_actions(agent)
    run, clock = u64(totals.run), agent.clocks[totals.run]
    clock.episodes, clock.steps = clock.episodes + totals.episodes, clock.steps + totals.steps
    clock.truncated, clock.earned = clock.truncated + totals.truncated, clock.earned + totals.earned
    clock.streams, totals.played = totals.streams, False
    first = run * n_rows(agent) * width
    for state in range(n_rows(agent) - u64(1)):
        informed = False
        for pair in range(state * width, (state + u64(1)) * width):
            weight = batch.weights[pair]
            _average_in(agent.values, first + pair, batch.counts[pair], batch.returns[pair], weight)
            informed |= weight > 0
        if informed and len(agent.greedy):
            rank(agent, run, state, run * n_rows(agent) + state, clock.episodes)
    keep_time(agent, settings, run)


@kernel
def advance(learner: BatchLearner, goals: Array, whole: bool, budget: int) -> int:
    """Take each run to its goal in episodes, or stop after about `budget` steps.

    If no player plays a batch, this returns NEEDS_SAMPLER, and the next call takes the batch's sums
    if it has been played by then. An agent with no `greedy` policy only predicts, and acts as the
    batch says already.
    """
    agent, batch = learner.agent, learner.batch
    totals, run = batch.totals[0], 0
    while run < len(goals):
        if totals.played:
            _absorb(agent, learner.settings, batch)
        clock = agent.clocks[run]
        totals.run = run
        totals.episodes = _next_batch(clock, goals[run], learner.slice_steps, whole)
        if totals.episodes == 0:
            run += 1
            continue
        if budget <= 0:
            return OUT_OF_BUDGET
        if len(agent.greedy):
            _freeze(learner, u64(run))
        for i in range(len(batch.key)):
            batch.key[i] = word_at(clock.key + u64(i) * STRIDE)
        totals.streams = clock.streams
        if learner.player.code:
            call(learner.player, ())
        if not totals.played:
            return NEEDS_SAMPLER
        budget -= totals.episodes + totals.steps + STEPS_PER_PAIR * len(batch.acting)
    return FINISHED
