"""The tables of a group of runs, and how a change of Q reaches their policies.

Each run has a row for every state and one to spare, for episodes that end at the deal. A table
lists the runs one after another, so `row = run * rows + state` and `entry = row * n_actions +
action`. An illegal pair's Q is -inf.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.eights import scale_down
from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.base.rng import GOLDEN, mix
from mcfast_kernels.base.simd import rarely, select
from mcfast_kernels.policy.greedy import (
    EVEN,
    LAST_TIE,
    MIXED,
    RANDOM_TIE,
    Policy,
    break_ties,
    top_two,
)
from mcfast_kernels.returns.update import Move, Values, has_estimate

CLOCK = np.dtype(
    [
        ("key", np.uint64),  # of the run's random words
        ("episodes", np.int64),
        ("steps", np.int64),  # an ending at the deal counts as one
        ("truncated", np.int64),
        ("earned", np.float64),  # the sum of the returns of the episodes as played
        ("improve_at", np.int64),  # when the target policy is next made greedy
        ("refresh_at", np.int64),  # when the behaviour is next copied from it
        ("frozen_at", np.int64),  # when the acting policy, and with it ε, last changed
        ("batches", np.bool_),  # whether a sampler has taken over
        ("streams", np.int64),  # how many of the seed's streams it has used
    ],
    align=True,
)

_UNLESS_KNOWN = np.array([-math.inf, 0.0])  # by a flag: a choice between floats would be a branch
_TIE_OF_TWO = np.zeros(3, np.int64)
_TIE_OF_TWO[[RANDOM_TIE, LAST_TIE]] = EVEN, 1


class Legal(NamedTuple):
    """The actions of each state, which all runs share."""

    mask: Array  # bool (rows, n_actions)
    actions: Array  # uint32, n_actions for each row: the legal ones come first
    counts: Array  # uint32


class Stale(NamedTuple):
    """Rows that wait for a policy to catch up with them."""

    states: Array  # int32 (runs, rows + 2): each run's list, and last its length
    listed: Array  # bool, for each row


class Agent(NamedTuple):
    """What a group of runs has learned."""

    clocks: Array  # CLOCK, for each run
    values: Values  # `weight` is empty where every weight is 1
    legal: Legal
    averages: bool  # whether Q is a mean, not moved by a step size
    ties: int
    greedy: Array  # int32: the policy to report, the best action among those with an estimate
    left_at: Array  # int64, by entry: the last episode after which `greedy` gave it up, or 0
    fence: Array  # float64: only the greedy action's Q lies above it, or NaN; see `clearance`
    target: Policy  # greedy for all of Q, as it stood when it was last improved
    improved: Array  # bool: whether the target has left an initial policy; empty if no rule asks
    acting: Policy  # the target itself, a copy of it, or one fixed policy for all runs
    shown: Values  # the Q and N that a rule acts on: `values`, or a copy that waits with the target
    waits: bool  # whether the target is improved only when the clock says
    unimproved: Stale
    uncopied: Stale  # empty unless `acting` is a copy


@inline
def n_rows(agent: Agent) -> Any:
    return u64(agent.legal.mask.shape[0])


@inline
def n_actions(agent: Agent) -> Any:
    return u64(agent.legal.mask.shape[1])


@inline
def clearance(agent: Agent, keeps_fences: bool, row: Any, entry: Any, move: Move) -> float:
    """Above 0 if an update has left an entry's Q on its side of the fence, and so needs no `rank`.

    With two actions no fences are kept: each is the other's, and then only an entry's first
    estimate needs more care. A number is quicker to store than the truth of a comparison.
    """
    fence = agent.fence[row] if keeps_fences else agent.values.value[entry ^ u64(1)]
    return (move.before - fence) * (1.0 if keeps_fences else move.existed) * (move.after - fence)


@inline
def _mark(stale: Stale, run: Any, state: Any, row: Any) -> None:
    length = stale.states[run, -1]
    stale.states[run, u64(length)] = state
    stale.states[run, -1] = length + (not stale.listed[row])
    stale.listed[row] = True


@inline
def _estimate(agent: Agent, entry: Any) -> float:
    """Its Q, or -inf if that is no estimate."""
    known = has_estimate(agent.values, agent.averages, entry)
    return agent.values.value[entry] + _UNLESS_KNOWN[u64(known)]


@inline
def _best_estimate(agent: Agent, row: Any, width: Any) -> Any:
    """Of equal actions, random ties keep the one that is reported, so that the report is steady."""
    action = best = u64(agent.greedy[row] * (agent.ties == RANDOM_TIE))
    if width == 2:
        one, other = _estimate(agent, row * width), _estimate(agent, row * width + u64(1))
        if_tied = best | u64((agent.ties == LAST_TIE) & (other > -math.inf))
        return select(one == other, if_tied, u64(other > one))
    top = -math.inf
    for _ in range(width):
        value = _estimate(agent, row * width + action)
        leads = (value >= top) & (value > -math.inf) if agent.ties == LAST_TIE else value > top
        best, top = select(leads, action, best), max(top, value)
        action = select(action + u64(1) == width, u64(0), action + u64(1))
    return best


@inline
def _set_target(
    agent: Agent, run: Any, state: Any, row: Any, best: Any, tied: bool, width: Any
) -> bool:
    """Returns whether the row's policy may have changed."""
    action: Any = np.int64(best)
    if width == 2:  # ties are common early on, and a branch would be mispredicted
        action = select(tied, _TIE_OF_TWO[u64(agent.ties)], action)
    elif rarely(tied):
        scores, mixed = agent.values.value[row * width :][:width], agent.target.mixed[row]
        action = break_ties(scores, agent.legal.mask[state], agent.ties, mixed)
        action = EVEN if action == MIXED and mixed[0] == 1 / width else action
    changed = (action != agent.target.best[row]) | (action == MIXED)
    agent.target.best[row] = action
    if len(agent.improved):
        changed, agent.improved[row] = changed | (not agent.improved[row]), True
    if len(agent.uncopied.listed):
        _mark(agent.uncopied, run, state, row)
    return changed


@inline
def _rank(agent: Agent, run: Any, state: Any, row: Any, episodes: int, width: Any) -> bool:
    first = row * width
    best, top, second = top_two(agent.values.value, first, width)
    is_clear = (top != second) & has_estimate(agent.values, agent.averages, first + best)
    reported = _best_estimate(agent, row, width) if width == 2 or rarely(not is_clear) else best
    held = first + u64(agent.greedy[row])
    agent.left_at[held] = select(held != first + reported, episodes, agent.left_at[held])
    agent.greedy[row] = reported
    if rarely(agent.waits):  # its fence stays unknown, so that every update comes here
        _mark(agent.unimproved, run, state, row)
        return False
    if len(agent.fence):
        agent.fence[row] = (top + second) / 2 if is_clear else math.nan
    return _set_target(agent, run, state, row, best, top == second, width)


@routine
def _rank_any_width(agent: Agent, run: Any, state: Any, row: Any, episodes: int) -> bool:
    return _rank(agent, run, state, row, episodes, n_actions(agent))


@inline
def rank(agent: Agent, run: Any, state: Any, row: Any, episodes: int) -> bool:
    """Find a row's greedy action after this many episodes. True if the target may have changed."""
    if n_actions(agent) == 2:  # a constant unrolls the loops
        return _rank(agent, run, state, row, episodes, u64(2))
    return _rank_any_width(agent, run, state, row, episodes)


@routine
def improve_waiting(agent: Agent, run: Any) -> None:
    """Bring the target, and the tables that rules see, up to date."""
    stale, width = agent.unimproved, n_actions(agent)
    for i in range(stale.states[run, -1]):
        state = u64(stale.states[run, i])
        row = run * n_rows(agent) + state
        best, top, second = top_two(agent.values.value, row * width, width)
        _set_target(agent, run, state, row, best, top == second, width)
        for entry in range(row * width, (row + u64(1)) * width):
            agent.shown.value[entry] = agent.values.value[entry]
            agent.shown.visits[entry] = agent.values.visits[entry]
        stale.listed[row] = False
    stale.states[run, -1] = 0


@routine
def copy_target(target: Policy, behavior: Policy, stale: Stale, run: Any, offset: Any) -> None:
    for i in range(stale.states[run, -1]):
        row = offset + u64(stale.states[run, i])
        behavior.best[row], stale.listed[row] = target.best[row], False
        for action in range(target.mixed.shape[1] * (target.best[row] == MIXED)):
            behavior.mixed[row, action] = target.mixed[row, action]
    stale.states[run, -1] = 0


@kernel
def report_initial_policy(likeliest: Legal, ties: int, clocks: Array, greedy: Array) -> None:
    """Until a state has data, report one of the initial policy's likeliest actions.

    `greedy` is by run.
    """
    width = u64(likeliest.mask.shape[1])
    for run in range(len(clocks)):
        key, own = clocks[run].key, greedy[run]
        for state in range(u64(len(own))):
            bits = mix(~key + state * GOLDEN) if ties == RANDOM_TIE else u64(-(ties == LAST_TIE))
            own[state] = likeliest.actions[
                state * width + scale_down(bits, u64(likeliest.counts[state]))
            ]
