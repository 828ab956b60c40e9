"""A simulator as a learner's world. It has one run and one lane, since a game has one state."""

from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.counter_rng import restart, word_at
from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.base.reference import read_context
from mcfast_kernels.base.rng import Random, word
from mcfast_kernels.base.simd import rarely
from mcfast_kernels.learn.engine import GOES_ON, OPENING, Engine, choose_one_by_one, write_step
from mcfast_kernels.play import simulator
from mcfast_kernels.play.simulator import Simulation, allows, check_rewards, deciders, note_legal
from mcfast_kernels.play.starts import ANY
from mcfast_kernels.policy.agent import Agent
from mcfast_kernels.policy.greedy import MIXED, Policy, chance
from mcfast_kernels.policy.lanes import next_word


class SimulatedLane(NamedTuple):
    """The context of the callbacks below: a game, its generator, and the engine that plays it."""

    simulation: Simulation
    rng: Random
    steps: Array  # STEP: scratch for an episode
    engine: Engine


@routine
def _restrict(policy: Policy, row: int, mask: int) -> None:
    """Rescale a row over its legal actions, or spread it over them if it takes none."""
    if policy.best[row] >= 0 and allows(mask, policy.best[row]):
        return
    shares, total = policy.mixed[row], 0.0
    for action in range(len(shares)):
        shares[action] = allows(mask, action) * chance(policy, row, action)
        total += shares[action]
    if total == 0:
        for action in range(len(shares)):
            shares[action] = allows(mask, action)
            total += shares[action]
    for action in range(len(shares)):
        shares[action] /= total
    policy.best[row] = MIXED


@routine
def _narrow(agent: Agent, row: int, mask: int) -> None:
    """Take a row's illegal actions away from a learner."""
    legal, count = agent.legal, 0
    for action in range(legal.mask.shape[1]):
        legal.mask[row, action] = allows(mask, action)
        if allows(mask, action):
            legal.actions[row * legal.mask.shape[1] + count] = action
            count += 1
        else:
            pair = row * legal.mask.shape[1] + action
            agent.values.value[pair] = agent.shown.value[pair] = -np.inf
            agent.values.visits[pair] = agent.shown.visits[pair] = 0
    legal.counts[row] = count
    _restrict(agent.acting, row, mask)
    if len(agent.greedy):
        _restrict(agent.target, row, mask)
        if not allows(mask, agent.greedy[row]):
            agent.greedy[row] = agent.target.mixed[row].argmax()


@kernel
def narrow(agent: Agent, masks: Array) -> None:
    """Tell a learner of the illegal actions that a batch has met."""
    for row in range(len(masks)):
        if masks[row]:
            _narrow(agent, row, masks[row])


@inline
def _enter(simulation: Simulation, agent: Agent, row: int, mask: int) -> None:
    if rarely(note_legal(simulation, row, mask)):
        _narrow(agent, row, mask)


@deciders.body(Engine)
def _decide(
    engine: Engine, simulation: Simulation, row: int, mask: int, forced: int, rng: Random
) -> Any:
    _enter(simulation, engine.agent, row, mask)
    if forced != ANY:
        return forced
    lanes = engine.queue.lanes[0]
    lanes.state[0], lanes.word[0] = row, word(rng)
    choose_one_by_one(engine)
    return np.int64(lanes.pair[0]) - row * simulation.n_actions


@inline
def _start(lanes: Any, rng: Random, n_actions: int, chosen_action: bool) -> tuple[Any, Any]:
    """The lane's first row and action, either of which may be ANY."""
    restart(rng, word_at(lanes.word[0]))
    row = np.int64(np.int32(lanes.state[0]))
    return row, np.int64(lanes.pair[0]) - row * n_actions if chosen_action else np.int64(ANY)


@kernel
def play_whole(lane: SimulatedLane, depth: int) -> None:
    simulation, rng, steps = read_context(lane.simulation), read_context(lane.rng), lane.steps
    engine = lane.engine
    lanes = engine.queue.lanes[0]
    start = _start(lanes, rng, simulation.n_actions, engine.settings.chosen_action)
    played = simulator.play(simulation, engine, start, rng, steps, None, u64(0))
    length, cut = max(played[0], 1), played[2]
    check_rewards(steps[:length])
    for t in range(u64(length)):
        write_step(engine.queue.played, t, 0, steps[t].state, steps[t].pair, steps[t].reward)
    lanes.played, lanes.counted = length, min(length, engine.settings.counted)
    lanes.playing, lanes.length[0] = cut, engine.settings.cap if cut else length


@kernel
def play_step(lane: SimulatedLane, depth: int) -> None:
    """Begin an episode, or take its step at this depth."""
    simulation, rng = read_context(lane.simulation), read_context(lane.rng)
    record, engine = lane.steps[0], lane.engine
    lanes, end, row, mask, done = engine.queue.lanes[0], len(simulation.masks), 0, 0, True
    if depth == OPENING:
        chosen = _start(lanes, rng, simulation.n_actions, False)[0]
        row, mask, record.reward, done = simulator.begin_episode(simulation, chosen, rng)
    else:
        state, pair = np.int64(lanes.state[0]), np.int64(lanes.pair[0])
        if state != end:  # or else the episode ended at the deal
            action = pair - state * simulation.n_actions
            row, mask, record.reward, done, _ = simulator.step(simulation.game, action, rng)
        check_rewards(lane.steps[:1])
        write_step(engine.queue.played, depth, GOES_ON * (not done), state, pair, record.reward)
        lanes.played, lanes.playing = depth + 1, not done
    if not done:
        simulator.check_row(simulation, row)
        _enter(simulation, engine.agent, row, mask)
    lanes.state[0], lanes.word[0] = end if done else row, next_word(lanes.word[0])
