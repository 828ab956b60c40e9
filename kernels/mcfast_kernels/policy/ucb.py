"""Upper confidence bounds: argmax Q(s,a) + c · urge(N(s)) · scale(N(s,a))."""

import math
from typing import Any, NamedTuple

from mcfast_kernels.base.counter_rng import as_uniform
from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.base.simd import rarely, select
from mcfast_kernels.policy.greedy import (
    LAST_TIE,
    MIXED,
    RANDOM_TIE,
    break_ties,
    pick,
    top_two,
)
from mcfast_kernels.policy.lanes import Turn
from mcfast_kernels.policy.rules import ShownTables, chance_writers, choosers

_UNTRIED = 1e200  # a bonus that swallows every Q, so that untried actions tie


class UpperBound(NamedTuple):
    """The bonus is c √(ln N(s) / N(s,a)) if `logarithmic`, and else c √N(s) / (1 + N(s,a))."""

    tables: ShownTables
    c: float
    logarithmic: bool
    urges: Array  # by N(s), as far as they are tabulated
    scales: Array  # by N(s,a), as far
    scores: Array  # scratch, for each action


@inline
def _urge(logarithmic: bool, count: int) -> float:
    return math.sqrt(math.log(max(count, 1)) if logarithmic else count)


@inline
def _scale(logarithmic: bool, count: int) -> float:
    return 1 / (math.sqrt(count) if logarithmic else 1.0 + count)


@kernel
def tabulate(logarithmic: bool, urges: Array, scales: Array) -> None:
    for count in range(len(urges)):
        urges[count], scales[count] = _urge(logarithmic, count), _scale(logarithmic, count)


@inline
def _row_urge(rule: UpperBound, turn: Turn) -> tuple[float, bool]:
    """c · urge(N(s)), and whether the tables reach that far."""
    total = 0
    for action in range(turn.n_actions):
        total += rule.tables.n[turn.row * turn.n_actions + action]
    if rarely(u64(total) >= u64(len(rule.urges))):
        return rule.c * _urge(rule.logarithmic, total), False
    return rule.c * rule.urges[u64(total)], True


@inline
def _score(rule: UpperBound, entry: Any, urge: float, tabulated: bool) -> float:
    count = rule.tables.n[entry]
    bonus = urge * (rule.scales[u64(count)] if tabulated else _scale(rule.logarithmic, count))
    return rule.tables.q[entry] + select(bonus < _UNTRIED, bonus, _UNTRIED)  # also for 0 · inf


@inline
def _write_scores(rule: UpperBound, turn: Turn) -> None:
    first, (urge, tabulated) = turn.row * turn.n_actions, _row_urge(rule, turn)
    for action in range(turn.n_actions):
        rule.scores[action] = _score(rule, first + action, urge, tabulated)


@choosers.body(UpperBound)
def _choose(rule: UpperBound, turn: Turn, bits: Any) -> Any:
    tables = rule.tables
    if turn.n_actions == 2:  # with no scratch, and no branch on a tie
        first, (urge, tabulated) = turn.row * u64(2), _row_urge(rule, turn)
        one = _score(rule, first, urge, tabulated)
        other = _score(rule, first + u64(1), urge, tabulated)
        if_tied = bits >> u64(63) if tables.ties == RANDOM_TIE else u64(tables.ties == LAST_TIE)
        return select(one == other, if_tied, u64(other > one))
    _write_scores(rule, turn)
    best, top, second = top_two(rule.scores, u64(0), turn.n_actions)
    if rarely(top == second):
        action = break_ties(rule.scores, tables.legal[turn.state], tables.ties, rule.scores)
        return u64(pick(rule.scores, as_uniform(bits)) if action == MIXED else action)
    return best


@chance_writers.body(UpperBound)
def _write(rule: UpperBound, turn: Turn, chances: Array) -> None:
    _write_scores(rule, turn)
    best = break_ties(rule.scores, rule.tables.legal[turn.state], rule.tables.ties, chances)
    for action in range(len(chances) * (best != MIXED)):
        chances[action] = action == best
