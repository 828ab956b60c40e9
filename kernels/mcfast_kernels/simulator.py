"""Play a game that is known only by its `reset` and `step`: a user's own, or the casino's.

Both return (row, legal actions as bits, reward, done). `step` adds the parent of the next step.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from .alias import Rows, draw
from .greedy import MIXED, Actor, Policy, act, chance, soft_chance
from .jit import Array, ByType, inline, kernel, routine, u64
from .online import ANY, Agent, worlds
from .rng import Random, uniform, word
from .simd import select
from .tape import CUT, INDEX_SHIFT, LAST, NEW_STATE, OPENS_EPISODE, TIED, Tape

NO_DECISION = -1  # as a row: the next step only pays a reward, and this is its action too
PREVIOUS = -1  # as a parent: the step just taken
MAX_REWARD = 1e100

BAD_ROW, BAD_REWARD, BAD_PARENT, BAD_START, EARLY_REWARD, NO_ACTION, CHANGED, ILLEGAL = range(8)
_FAULTS = (
    "the simulator returned row {0:.0f}, but its rows run from 0 to {1:.0f}",
    "the simulator returned a reward of {0}; rewards must be finite and at most 1e100 in size",
    "step {1:.0f} of an episode named step {0:.0f} as a parent, which has not been taken",
    "reset_to was asked for row {0:.0f}, and did not start an episode there",
    "reset returned a reward of {0} without ending the episode; pay it with the first step",
    "the simulator returned no legal action for row {0:.0f}, and did not end the episode",
    "the legal actions of row {0:.0f} changed; whatever decides them must be part of the row",
    "the policy takes only actions that are illegal in row {0:.0f}, such as action {1:.0f}",
)


class SimulatorError(ValueError):
    """A simulator, or a policy played on it, broke the interface."""

    def __str__(self) -> str:
        return _FAULTS[self.args[0]].format(*self.args[1:])


@register_jitable(_nrt=True, forceinline=False)  # an exception that carries values allocates
def _raise(fault: int, first: float, second: float) -> None:
    raise SimulatorError(fault, first, second)


@inline
def _fail(fault: int, first: Any, second: Any) -> None:
    _raise(np.int64(fault), np.float64(first), np.float64(second))


def reset(game: Any, row: int, rng: Random) -> Any:
    """Begin an episode, in `row` unless that is ANY."""


def step(game: Any, action: int, rng: Random) -> Any:
    """Take an action."""


def is_tied(game: Any) -> Any:
    """Whether the next episode will be correlated with the last."""


resets, steppers, ties = ByType(reset), ByType(step), ByType(is_tied)


class World(NamedTuple):
    game: Any
    n_actions: int
    masks: Array  # int64: each row's legal actions, or 0 while they are unknown
    discovers: bool  # whether any are unknown
    lenient: bool  # whether a policy with no legal action in a row plays any, or is an error
    gamma: float
    parents: Array  # int32 scratch, as long as the cap on an episode


@inline
def allows(mask: int, action: Any) -> bool:
    """Actions past the last bit share it, so -1 allows any number of them."""
    return mask >> min(action, 63) & 1 != 0


@inline
def _trimmed(mask: int, n_actions: int) -> int:
    return mask & ((1 << n_actions) - 1 if n_actions < 64 else -1)


@routine
def _legal_chance(policy: Policy, row: int, mask: int, action: int, lenient: bool) -> float:
    """The policy's probability of a legal action, given that it takes a legal one."""
    total, count = 0.0, 0
    for other in range(policy.mixed.shape[1]):
        total += allows(mask, other) * chance(policy, row, other)
        count += allows(mask, other)
    if total == 0 and not lenient:
        _fail(ILLEGAL, row, policy.mixed[row].argmax())
    return chance(policy, row, action) / total if total else 1 / count


@routine
def _redraw(policy: Policy, row: int, mask: int, lenient: bool, rng: Random) -> int:
    if mask == 0:
        _fail(NO_ACTION, row, 0)
    rest, last = uniform(rng), 0
    for action in range(policy.mixed.shape[1]):
        if allows(mask, action) and rest >= 0:
            share = _legal_chance(policy, row, mask, action, lenient)
            rest, last = rest - share, action if share else last
    return last


@routine
def _restrict(policy: Policy, row: int, mask: int) -> None:
    if policy.best[row] != MIXED and allows(mask, policy.best[row]):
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
def _narrow(agent: Agent, acting: Policy, row: int, mask: int) -> None:
    """Take a row's illegal actions away from a learner."""
    n_actions, count = agent.legal_actions.shape[1], 0
    for action in range(n_actions):
        agent.ranking.legal[row, action] = allows(mask, action)
        if allows(mask, action):
            agent.legal_actions[row, count] = action
            count += 1
        else:
            pair = row * n_actions + action
            agent.values.value[pair], agent.values.visits[pair] = -np.inf, 0
    agent.legal_count[row] = count
    _restrict(agent.target, row, mask)
    _restrict(acting, row, mask)


@kernel
def narrow(agent: Agent, acting: Policy, masks: Array) -> None:
    for row in range(len(masks)):
        if masks[row]:
            _narrow(agent, acting, row, masks[row])


@routine
def _flatten(steps: Array, parents: Array, spare: int, gamma: float) -> int:
    """Turn a tree of steps into a chain with the same returns, and return its length.

    A step's return G sums over its descendants. Rewards of G_t − γ G_t+1 give a backward sweep
    just that. Steps without a decision take no time, and are dropped.
    """
    for t in range(len(steps) - 1, 0, -1):
        child = steps[u64(t)]
        steps[u64(parents[u64(t)])].reward += child.reward * (1.0 if child.pair == spare else gamma)
    kept = 1
    for t in range(u64(1), u64(len(steps))):
        later, place = steps[t], steps[u64(kept)]
        if later.pair != spare:
            steps[u64(kept - 1)].reward -= gamma * later.reward
            place.reward, place.pair, place.state = later.reward, later.pair, later.state
            kept += 1
    return kept


@inline
def play(
    world: World, actor: Actor, agent: Any, start: int, forced: int, rng: Random, steps: Array
) -> tuple[int, int, bool, float]:
    """One episode of at most `len(steps)` steps. `agent`, unless None, is told what is illegal.

    Returns its decisions, its steps, whether it was cut, and the reward of an ending with no step.
    """
    n_states, n_actions = len(world.masks), world.n_actions
    spare = n_states * n_actions
    row, mask, reward, done = reset(world.game, start, rng)
    if start != ANY and (done or row != start):
        _fail(BAD_START, start, 0)
    if not abs(reward) <= (MAX_REWARD if done else 0.0):
        _fail(BAD_REWARD if done else EARLY_REWARD, reward, 0)
    if done:
        return 0, 0, False, reward
    t, forked = 0, False
    while True:
        record = steps[u64(t)]
        if u64(row) < u64(n_states):
            mask = _trimmed(mask, n_actions)
            if mask != world.masks[u64(row)]:
                if mask == 0 or world.masks[row] or not world.discovers:
                    _fail(CHANGED if mask else NO_ACTION, row, 0)
                world.masks[row] = mask
                if agent is not None:
                    _narrow(agent, actor.policy, row, mask)
            action = np.int64(act(actor, u64(row), rng)) if forced == ANY else forced
            if not allows(mask, action):
                action = _redraw(actor.policy, row, mask, world.lenient, rng)
            record.state, record.pair, forced = row, row * n_actions + action, ANY
        else:
            if row != NO_DECISION or t == 0:
                _fail(BAD_ROW, row, n_states - 1)
            record.pair, action = spare, NO_DECISION
        row, mask, reward, done, parent = step(world.game, action, rng)  # type: ignore[arg-type]
        if not abs(reward) <= MAX_REWARD:
            _fail(BAD_REWARD, reward, 0)
        record.reward = reward
        t += 1
        if done or t == len(steps):
            break
        if not PREVIOUS <= parent < t:
            _fail(BAD_PARENT, parent, t - 1)
        world.parents[u64(t)] = select(parent == PREVIOUS, t - 1, parent)
        forked |= (parent != PREVIOUS) | (row == NO_DECISION)
    length = _flatten(steps[:t], world.parents, spare, world.gamma) if forked else t
    return length, t, not done, 0.0


@inline
def record_episode(
    world: World, actor: Actor, start: int, forced: int, rng: Random, tape: Tape, used: int
) -> tuple[int, int, bool]:
    """Play an episode onto a tape, after the `used` steps that it holds."""
    tags, flags = tape.tags[0], OPENS_EPISODE + TIED * (is_tied(world.game) and used > 0)
    room = tape.steps[used : used + len(world.parents)]
    length, taken, cut, reward = play(world, actor, None, start, forced, rng, room)
    if length == 0:
        length, n_states = 1, len(world.masks)
        room[0].reward, room[0].state, room[0].pair = reward, n_states, n_states * world.n_actions
    tags[u64(used)] = used << INDEX_SHIFT | flags
    # Most episodes are short; writing past their end saves a branch on their length.
    for t in range(1, 4):
        tags[u64(used + t)] = (used + t) << INDEX_SHIFT | NEW_STATE
    for t in range(4, length):
        tags[u64(used + t)] = (used + t) << INDEX_SHIFT | NEW_STATE
    tags[u64(used + length - 1)] |= LAST + CUT * cut
    return length, max(taken, 1), cut


@kernel
def record(
    world: World, actor: Actor, starts: Rows, rng: Random, tape: Tape, waiting: int, enough: int
) -> tuple[int, int]:
    """Play `waiting` episodes, or as many as take `enough` steps and finish a group.

    `starts` is as for `online.run`. Returns the episodes still waiting, and how many were cut.
    """
    used, work, cuts = 0, 0, 0
    start = np.int64(draw(starts, u64(0), u64(0)))
    while waiting and (work < enough or is_tied(world.game)):
        if len(starts.cells) > 1:
            start = np.int64(draw(starts, u64(0), word(rng)))
        row, forced = (start >> 32) - 1, (start & 0xFFFFFFFF) - 1
        length, taken, cut = record_episode(world, actor, row, forced, rng, tape, used)  # type: ignore[arg-type]
        used, work, cuts, waiting = used + length, work + taken, cuts + cut, waiting - 1
    tape.ends[0] = used
    return waiting, cuts


@kernel
def weigh(
    tape: Tape, masks: Array, target: Policy, acting: Policy, lenient: bool, ratios: Array
) -> None:
    """Correct each step's π/b for the share that either policy gave to illegal actions."""
    n_actions = target.mixed.shape[1]
    for t in range(tape.ends[0]):
        row = np.int64(tape.steps[t].state)
        if row < len(masks) and masks[row] != _trimmed(-1, n_actions):
            action = tape.steps[t].pair - row * n_actions
            ratios[t] = _legal_chance(target, row, masks[row], action, lenient)  # type: ignore[arg-type]
            ratios[t] /= _legal_chance(acting, row, masks[row], action, lenient)  # type: ignore[arg-type]


@kernel
def probe(game: Any, n_actions: int, rng: Random, masks: Array) -> None:
    """Ask `reset_to` for each row's legal actions. A row where it ends at once has none."""
    for start in range(len(masks)):
        row, mask, _, done = reset(game, start, rng)
        masks[start] = 0 if done else _trimmed(mask, n_actions)
        if not done and (row != start or masks[start] == 0):
            _fail(BAD_START if row != start else NO_ACTION, start, 0)


class Learning(NamedTuple):
    """A world as `online.run` plays in it."""

    world: World
    agent: Agent


@worlds.body(Learning)
def _play_and_weigh(
    learning: Learning,
    actor: Actor,
    start: int,
    forced: int,
    rng: Random,
    visits: Array,
    weigh: bool,
) -> tuple[int, bool]:
    world = learning.world
    length, _, cut, _ = play(world, actor, learning.agent, start, forced, rng, visits)
    for t in range(length * weigh):
        state = u64(visits[t].state)
        visits[t].chance = soft_chance(actor, state, visits[t].pair - state * u64(world.n_actions))
    return length, cut
