"""Policy improvement: from Q and N to the action that each state takes."""

import math
from typing import Any, NamedTuple

import numpy as np

from .jit import Array, inline, kernel, routine, u64
from .rng import Random, below, uniform
from .simd import select
from .update import Values

RANDOM_TIE, FIRST_TIE, LAST_TIE = range(3)
NO_BONUS, LOG_BONUS, SQRT_BONUS = range(3)
MIXED = -1


class Ranking(NamedTuple):
    """How actions are compared."""

    legal: Array  # bool (n_states, n_actions)
    ties: int
    bonus: int
    c: float


class Policy(NamedTuple):
    best: Array  # int32: each state's action, or MIXED
    mixed: Array  # float64 (n_states, n_actions): the probabilities of MIXED states
    stale: Array  # int32: states whose Q has changed since they were ranked; last, their count
    is_stale: Array  # bool


@routine
def _bonus(values: Values, ranking: Ranking, pair: Any, state_count: int) -> float:
    count = values.count[pair]
    if ranking.bonus == SQRT_BONUS:
        return ranking.c * math.sqrt(state_count) / (1 + count)
    return ranking.c * math.sqrt(math.log(state_count) / count) if count else math.inf


@routine
def _rank_fully(values: Values, ranking: Ranking, policy: Policy, state: Any) -> None:
    n_actions = ranking.legal.shape[1]
    base, score = np.int64(state) * n_actions, policy.mixed[state]
    state_count, top, ties = 0, -math.inf, 0
    for action in range(n_actions):
        state_count += values.count[base + action]
    for action in range(n_actions):
        score[action] = math.nan
        if ranking.legal[state, action]:
            score[action] = values.value[base + action]
            if ranking.bonus:
                score[action] += _bonus(values, ranking, base + action, state_count)
            top = max(top, score[action])
    for action in range(n_actions):
        if score[action] == top:
            ties += 1
            if ties == 1 or ranking.ties == LAST_TIE:
                policy.best[state] = action
    if ties > 1 and ranking.ties == RANDOM_TIE:
        policy.best[state] = MIXED
        for action in range(n_actions):
            score[action] = (score[action] == top) / ties


@inline
def rank(values: Values, ranking: Ranking, policy: Policy, state: Any) -> None:
    """Make `state` greedy. Illegal pairs must hold a Q of -inf."""
    n_actions = u64(ranking.legal.shape[1])
    base = u64(state) * n_actions
    top, best, tie = values.value[base], u64(0), False
    for action in range(u64(1), n_actions):
        q = values.value[base + action]
        tie |= q == top
        best = select(q > top, action, best)
        top = max(top, q)
    policy.best[state] = best
    if tie or ranking.bonus:
        _rank_fully(values, ranking, policy, state)


@inline
def mark_stale(policy: Policy, state: Any) -> None:
    count = policy.stale[-1]
    policy.stale[u64(count)] = state
    policy.stale[-1] = count + (not policy.is_stale[state])
    policy.is_stale[state] = True


@routine
def rank_stale(values: Values, ranking: Ranking, policy: Policy) -> None:
    for i in range(policy.stale[-1]):
        state = u64(policy.stale[i])
        rank(values, ranking, policy, state)
        policy.is_stale[state] = False
    policy.stale[-1] = 0


@kernel
def rank_states(values: Values, ranking: Ranking, policy: Policy, states: Array) -> None:
    for state in states:
        rank(values, ranking, policy, u64(state))


@inline
def chance(policy: Policy, state: Any, action: Any) -> float:
    best = policy.best[state]
    return policy.mixed[state, action] if best == MIXED else 1.0 * (best == np.int64(action))


@routine
def _draw_mixed(probabilities: Array, rng: Random) -> int:
    rest, last = uniform(rng), 0
    for action in range(len(probabilities)):
        last = select((rest >= 0) & (probabilities[action] > 0), action, last)
        rest -= probabilities[action]
    return last


class Actor(NamedTuple):
    """An ε-soft version of a policy."""

    policy: Policy
    legal_actions: Array  # int32 (n_states, n_actions): each state's legal actions come first
    legal_count: Array  # int32
    epsilon: float


@inline
def act(actor: Actor, state: Any, rng: Random) -> Any:
    action = np.int64(actor.policy.best[state])
    if action == MIXED:
        action = _draw_mixed(actor.policy.mixed[state], rng)
    if actor.epsilon > 0:
        any_action = actor.legal_actions[state, u64(below(rng, actor.legal_count[state]))]
        action = select(uniform(rng) < actor.epsilon, any_action, action)
    return u64(action)


@inline
def soft_chance(actor: Actor, state: Any, action: Any) -> float:
    """The probability that `act` returns this legal action."""
    greedy = chance(actor.policy, state, action)
    return (1 - actor.epsilon) * greedy + actor.epsilon / actor.legal_count[state]
