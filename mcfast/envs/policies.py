"""Policies in any of their forms, as tables of probabilities."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcfast.envs.labelled import Labelled, positions, table_over
from mcfast.envs.task import Task
from mcfast.support import checks
from mcfast.support.checks import Array
from mcfast_kernels.policy.greedy import EVEN, MIXED, Actor, Policy

# A function is asked again, to see that it does not draw its action. That finds a 1% chance of a
# random action all but surely, and a slow function is asked only once more.
REPEAT_CALLS, REPEAT_SECONDS = 4096, 1.0


def uniform(env: Task) -> Array:
    """π(a|s) = 1 / |A(s)|, over the legal actions."""
    return env.legal / np.maximum(env.legal.sum(axis=1, keepdims=True), 1)


def one_hot(env: Task, actions: Array) -> Array:
    """An action per state as a table of probabilities; all 0 where it is illegal or -1."""
    return 1.0 * (_chosen(actions, env.n_actions) & env.legal)


def _chosen(actions: Array, n_actions: int) -> Array:
    return actions[:, None] == np.arange(n_actions)


def soften(env: Task, table: Array, epsilon: float) -> Array:
    """π(a|s) ← (1 − ε) π(a|s) + ε / |A(s)|, over the legal actions."""
    return (1 - epsilon) * table + epsilon * uniform(env) if epsilon else table


def boltzmann(q: Array, temperature: float) -> Array:
    """π(a|s) ∝ exp(Q(s,a) / τ) along the last axis. It is NaN in a state whose Q are all -inf."""
    by_action = np.moveaxis(q, -1, 0).copy()  # NumPy is slow along a short last axis
    with np.errstate(invalid="ignore", over="ignore"):
        odds = np.exp((by_action - by_action.max(axis=0)) / temperature)
        return np.ascontiguousarray(np.moveaxis(odds / odds.sum(axis=0), 0, -1))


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
        labels = [env.observations[state] for state in np.flatnonzero(env.live).tolist()]
        policy = table_of_answers(env, answers_of(policy, labels, name), name)
    table = table_over(env, name, policy, (env.n_states,), env.legal.shape)
    table[~env.live] = 0
    table = _from_actions(env, table, name) if table.ndim == 1 else _normalized(env, table, name)
    checks.require(
        table <= env.legal, lambda pair: f"{name} takes {env.describe(pair)}, which is illegal"
    )
    return table


def _normalized(env: Task, table: Array, name: str) -> Array:
    checks.probabilities(table, lambda pair: f"{name}: {env.describe(pair)}")
    sums = np.where(env.live, table.sum(axis=1), 1.0)
    table /= checks.unit_sums(sums, lambda s: f"{name} in state {env.states[s]!r}")[:, None]
    return np.minimum(table, 1)


def _from_actions(env: Task, actions: Array, name: str) -> Array:
    """Unlike `one_hot`, this keeps an illegal action, for the caller to name."""
    checks.require(
        (actions >= 0) & (actions < env.n_actions) & (actions == np.floor(actions)),
        lambda s: (
            f"{name} takes action {actions[s]:g} in state {env.states[s]!r}, but actions are "
            f"whole numbers from 0 to {env.n_actions - 1}"
        ),
    )
    return 1.0 * (_chosen(actions, env.n_actions) & env.live[:, None])


def table_of_answers(env: Task, answers: list[Any], name: str) -> Array:
    """From an answer for each live state: an action per state, or a table if any is a row."""
    actions, rows = np.zeros(env.n_states), {}
    for state, answer in zip(np.flatnonzero(env.live).tolist(), answers, strict=True):
        if isinstance(answer, Labelled):
            rows[state] = np.zeros(env.n_actions)
            rows[state][positions(name, "action", answer.index, env.action_names)] = answer.values
        elif isinstance(answer, list):
            what = f"what {name} returned for state {env.observations[state]!r}"
            rows[state] = checks.floats(what, answer, (env.n_actions,))
        else:
            actions[state] = answer
    if not rows:
        return actions
    table = _from_actions(env, actions, name)
    for state, row in rows.items():
        table[state] = row
    return table


def answers_of(
    function: Callable[[Any], Any], labels: Sequence[Any], name: str, calls: int = REPEAT_CALLS
) -> list[Any]:
    """A policy function's answer for each label, if it is the same every time that it is asked."""
    first = [plain_answer(function(label), label, name) for label in labels]
    deadline = time.monotonic() + REPEAT_SECONDS
    for _ in range(max(1, calls // max(len(labels), 1))):
        for label, before in zip(labels, first, strict=True):
            answer = function(label)
            if type(answer) is not type(before) or answer != before:
                check_same_answer(before, plain_answer(answer, label, name), label, name)
        if time.monotonic() > deadline:
            break
    return first


def plain_answer(answer: Any, label: Any, name: str) -> Any:
    """A number, a list or a `Labelled`, which no later call can overwrite."""
    if isinstance(answer, int | np.integer | np.bool_):
        return int(answer)
    if answer is None:
        raise ValueError(f"{name} returned None for state {label!r}")
    what = f"what {name} returned for state {label!r}"
    return Labelled.of(answer) or checks.floats(what, answer).tolist()


def check_same_answer(before: Any, answer: Any, label: Any, name: str) -> None:
    if before == answer:
        return
    one, other = (np.asarray(getattr(x, "values", x)) for x in (before, answer))
    if one.shape != other.shape or not np.allclose(one, other, 0, 1e-6, equal_nan=True):
        raise ValueError(
            f"{name} answered {one.tolist()} and then {other.tolist()} for state {label!r}. A "
            "policy function must not draw its action: return each action's probability, such as "
            "[0.95, 0.05], and mcfast draws from those"
        )


def as_policy(table: Array) -> Policy:
    best = np.where(table.max(axis=1) == 1, table.argmax(axis=1), MIXED).astype(np.int32)
    return Policy(best, table.copy())


def as_table(policy: Policy) -> Array:
    best, n_actions = policy.best[:, None], policy.mixed.shape[1]
    plain = np.where(best == EVEN, 1 / n_actions, _chosen(policy.best, n_actions))
    return np.where(best == MIXED, policy.mixed, plain)


def frozen_actor(table: Array) -> Actor:
    return Actor(as_policy(table))
