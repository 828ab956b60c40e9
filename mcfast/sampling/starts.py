"""Where episodes begin, as a table to draw from."""

from typing import Any

import numpy as np

from mcfast.envs.tabular import TabularMDP
from mcfast.envs.task import Task
from mcfast.sampling.alias_tables import alias_rows, per_task
from mcfast.support.checks import Array
from mcfast_kernels.base.alias import AliasRows
from mcfast_kernels.play.starts import ANY
from mcfast_kernels.returns.tape import INDEX_SHIFT, LAST


def start_states(env: Task, start: int | None) -> tuple[Array, Array]:
    """The rows that episodes start in and their chances; n_states is an ending at the deal."""
    if start is None and isinstance(env, TabularMDP):
        chances = np.append(env.start, env.instant_probability)
        return np.flatnonzero(chances), chances[chances > 0]
    return np.array([ANY if start is None else start]), np.ones(1)


def _coded_outcomes(env: TabularMDP, first: int) -> Array:
    """The model's from number `first` on, each as its next state and the code of an opening."""
    target = env.model.next[first:].astype(np.int64)
    numbers = np.arange(first, first + len(target))
    return target << 32 | numbers << INDEX_SHIFT | LAST * (target == env.n_states)


def _one_row(weight: Array, own: Array) -> Array:
    return alias_rows(np.array([0, len(weight)]), weight, own).cells


@per_task
def _own_starts(env: TabularMDP) -> Array:
    states, deal = np.flatnonzero(env.start), env.model.first[-2]
    weight = np.r_[env.start[states], env.instant_probability * env.model.probability[deal:]]
    return _one_row(weight, np.r_[states << 32, _coded_outcomes(env, deal)])


def opening_starts(env: TabularMDP, start: int | None, exploring: Array | None) -> Array:
    """For the lanes' `FirstSteps`: states, or the rows of `outcomes_by_pair` if starts explore."""
    if exploring is not None:
        pairs = np.flatnonzero(exploring > 0)
        return _one_row(exploring.ravel()[pairs], pairs << 32)
    return _own_starts(env) if start is None else _one_row(np.ones(1), np.array([start << 32]))


@per_task
def outcomes_by_pair(env: TabularMDP) -> AliasRows:
    return alias_rows(env.model.first.copy(), env.model.probability, _coded_outcomes(env, 0))


def start_rows(env: Task, start: int | None, exploring: Array | None) -> AliasRows:
    """One alias row over (state, action), in the form that `unpack_start` reads."""
    action: Any = ANY
    if exploring is None:
        state, weight = start_states(env, start)
    else:
        state, action = np.nonzero(exploring)
        weight = exploring[state, action]
    return alias_rows(np.array([0, len(weight)]), weight, (state + 1) << 32 | (action + 1))
