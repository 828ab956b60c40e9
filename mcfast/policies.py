"""Policies in any of their forms, as tables of probabilities."""

from typing import Any

import numpy as np

from mcfast import checks
from mcfast.checks import Array
from mcfast.envs.task import Task


def uniform(env: Task) -> Array:
    return env.legal / np.maximum(env.legal.sum(axis=1, keepdims=True), 1)


def soften(env: Task, table: Array, epsilon: float) -> Array:
    """π(a|s) ← (1 − ε) π(a|s) + ε / |A(s)|, over the legal actions."""
    return (1 - epsilon) * table + epsilon * uniform(env) if epsilon else table


def policy_table(env: Task, policy: Any, name: str = "policy") -> Array:
    """A checked (n_states, n_actions) table. Rows of states with no legal action are 0.

    `policy` is an action per state, such a table, a function from a state's label to an action
    or a row of the table, a strategy chart, or "uniform".
    """
    if isinstance(policy, str):
        checks.choice(name, policy, ["uniform"])
        return uniform(env)
    if callable(getattr(policy, "policy", None)):  # a chart
        policy = policy.policy(env)
    if callable(policy):
        policy = _ask(env, policy, name)
    table = checks.floats(name, policy, (env.n_states,), env.legal.shape)
    table[~env.live] = 0
    table = _one_hot(env, table, name) if table.ndim == 1 else _normalized(env, table, name)
    checks.require(
        table <= env.legal, lambda pair: f"{name} takes {env.describe(pair)}, which is illegal"
    )
    return table


def _normalized(env: Task, table: Array, name: str) -> Array:
    checks.probabilities(table, lambda pair: f"{name}: {env.describe(pair)}")
    sums = np.where(env.live, table.sum(axis=1), 1.0)
    table /= checks.unit_sums(sums, lambda s: f"{name} in state {env.states[s]!r}")[:, None]
    return np.minimum(table, 1)


def _one_hot(env: Task, actions: Array, name: str) -> Array:
    checks.require(
        (actions >= 0) & (actions < env.n_actions) & (actions == np.floor(actions)),
        lambda s: (
            f"{name} takes action {actions[s]:g} in state {env.states[s]!r}, but actions are "
            f"whole numbers from 0 to {env.n_actions - 1}"
        ),
    )
    table = np.zeros(env.legal.shape)
    table[np.arange(env.n_states), actions.astype(np.intp)] = env.live
    return table


def _ask(env: Task, function: Any, name: str) -> Array:
    """A function's answers: an action per state, or a table if any of them is a row."""
    actions, rows, labels = np.zeros(env.n_states), {}, env.observations
    for state in np.flatnonzero(env.live).tolist():
        label = labels[state]
        answer = function(label)
        if isinstance(answer, int):
            actions[state] = answer
            continue
        if answer is None:
            raise ValueError(f"{name} returned None for state {label!r}")
        row = checks.floats(
            f"what {name} returned for state {label!r}", answer, (), (env.n_actions,)
        )
        if row.ndim:
            rows[state] = row
        else:
            actions[state] = row
    if not rows:
        return actions
    table = _one_hot(env, actions, name)
    for state, row in rows.items():
        table[state] = row
    return table
