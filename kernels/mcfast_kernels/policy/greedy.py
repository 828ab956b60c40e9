"""Greedy policies: from a state's scores to its action, or to a draw among those that tie."""

import math
from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.counter_rng import as_uniform
from mcfast_kernels.base.eights import EIGHT
from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.base.rng import Random, word
from mcfast_kernels.base.simd import any_of, element, first_of, load, select

RANDOM_TIE, FIRST_TIE, LAST_TIE = range(3)
MIXED, EVEN = -1, -2  # in place of an action; in an EVEN row all are equally likely
WIDE = 24  # actions, from which a row is quicker to go through in vectors


class Policy(NamedTuple):
    """An action for each row, or a probability for each of the row's actions."""

    best: Array  # int32: the action or MIXED, or in a learner's policy EVEN
    mixed: Array  # float64 (rows, n_actions): the probabilities of MIXED rows


@inline
def _take_in(top: Any, second: Any, score: Any) -> Any:
    """The best two of the three, for numbers or for vectors."""
    beaten = select(score < top, score, top)
    return select(score > top, score, top), select(beaten > second, beaten, second)


@routine
def _top_two_of_many(scores: Array, first: Any, count: Any) -> tuple[Any, float, float]:
    """`top_two` for each of eight columns at once, and then among the columns."""
    tops, whole = load(scores, first, 8), count - count % EIGHT
    seconds = select(tops > math.inf, tops, -math.inf)
    for start in range(EIGHT, whole, EIGHT):
        tops, seconds = _take_in(tops, seconds, load(scores, first + start, 8))
    top, second = -math.inf, -math.inf
    for column in range(8):
        top, second = _take_in(top, max(second, element(seconds, column)), element(tops, column))
    for action in range(whole, count):
        top, second = _take_in(top, second, scores[first + action])
    start = u64(0)
    while start < count - EIGHT and not any_of(load(scores, first + start, 8) == top):
        start += EIGHT
    start = min(start, count - EIGHT)
    return start + u64(first_of(load(scores, first + start, 8) == top) % 8), top, second


@inline
def top_two(scores: Array, first: Any, count: Any) -> tuple[Any, float, float]:
    """Of `count` scores from `first` on: the first argmax, its score, and the best other score."""
    if count == 2:
        one, other = scores[first], scores[first + u64(1)]
        return u64(other > one), max(one, other), min(one, other)
    if count >= WIDE:
        return _top_two_of_many(scores, first, count)
    best, top, second = u64(0), scores[first], -math.inf
    for action in range(u64(1), count):
        score = scores[first + action]
        best = select(score > top, action, best)
        top, second = _take_in(top, second, score)
    return best, top, second


@routine
def break_ties(scores: Array, legal: Array, ties: int, mixed: Array) -> int:
    """The best legal action, or MIXED with its probabilities in `mixed`."""
    top, tied, best = -math.inf, 0, 0
    for action in range(len(scores)):
        if legal[action] and scores[action] >= top:
            tied = tied + 1 if scores[action] == top else 1
            top, best = scores[action], action if tied == 1 or ties == LAST_TIE else best
    if tied <= 1 or ties != RANDOM_TIE:
        return best
    for action in range(len(scores)):
        mixed[action] = (legal[action] and scores[action] == top) / tied
    return MIXED


@kernel
def make_greedy(scores: Array, legal: Array, ties: int, policy: Policy) -> None:
    for row in range(len(scores)):
        policy.best[row] = break_ties(scores[row], legal[row], ties, policy.mixed[row])


@inline
def chance(policy: Policy, row: Any, action: Any) -> float:
    best = policy.best[row]
    if best == MIXED:
        return policy.mixed[row, action]
    return ((best == np.int64(action)) | (best == EVEN)) / select(
        best == EVEN, policy.mixed.shape[1], np.int64(1)
    )


@inline
def pick(chances: Array, share: float) -> int:
    """The action at which the running sum of `chances` passes `share`."""
    last = 0
    for action in range(len(chances)):
        last = select((share >= 0) & (chances[u64(action)] > 0), action, last)
        share -= chances[u64(action)]
    return last


class Actor(NamedTuple):
    """A frozen policy, as a simulator plays it."""

    policy: Policy


@inline
def act(actor: Actor, row: Any, rng: Random) -> Any:
    action: Any = np.int64(actor.policy.best[row])
    return u64(pick(actor.policy.mixed[row], as_uniform(word(rng))) if action == MIXED else action)
