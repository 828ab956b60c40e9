"""The table that recorded labels index: a given task's, or one that grows with the data."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from mcfast import checks
from mcfast.checks import Array
from mcfast.envs.task import Task, check_size, plain_label
from mcfast.recorded.rows import Rows

NO_DECISION = -1
DENSE_STATES = 2**20  # whole numbers below this are their own rows


def actions_of(rows: Rows, env: Task | None) -> Array:
    """The action column as numbers. Names are those of `env`."""
    column = rows["action"]
    if column.dtype.kind not in "biu":
        codes, names = pd.factorize(column)
        known = {name.lower(): i for i, name in enumerate(env.action_names)} if env else {}
        numbers = [known.get(str(name).strip().lower(), name) for name in names]
        column = pd.to_numeric(pd.Series(numbers), errors="coerce").to_numpy(float)[codes]
        problem = "the action {} is neither a whole number nor the name of one of env's actions"
        rows.require((column == np.floor(column)) & (np.abs(column) < 2**53), problem, "action")
    column = column.astype(np.int64, copy=False)
    if column.min() < NO_DECISION or (env and column.max() >= env.n_actions):
        limit = env.n_actions if env else np.inf
        rows.require((column >= NO_DECISION) & (column < limit), "there is no action {}", "action")
    return column


class States:
    """The state column as `codes` into its distinct `labels`."""

    def __init__(self, rows: Rows, actions: Array) -> None:
        column = rows["state"]
        self.labels: Any
        if column.dtype.kind in "iu" and column.min() >= 0 and (top := column.max()) < DENSE_STATES:
            self.codes, self.labels = column.astype(np.int64, copy=False), range(int(top) + 1)
            return
        self.codes, decided = np.zeros(len(column), np.int64), actions != NO_DECISION
        try:
            self.codes[decided], labels = pd.factorize(column[decided])
        except TypeError:  # lists and arrays do not hash
            tuples = pd.Series([plain_label(label) for label in column[decided]])
            self.codes[decided], labels = pd.factorize(tuples)
        self.labels = [plain_label(label) for label in labels]

    def rows_in(self, env: Task, rows: Rows, actions: Array) -> Array:
        dense = isinstance(self.labels, range) and isinstance(env.states, range)
        if dense and len(self.labels) <= env.n_states:
            return self.codes
        lookup = np.full(max(1, len(self.labels)), -1)
        for code in np.flatnonzero(np.bincount(self.codes)[: len(self.labels)]).tolist():
            with contextlib.suppress(ValueError):
                lookup[code] = env.index(self.labels[code])
        found = lookup[self.codes]
        problem = "there is no state {} in " + env.name.replace("{", "{{").replace("}", "}}")
        rows.require((found >= 0) | (actions == NO_DECISION), problem, "state")
        return np.maximum(found, 0)


def grown(env: Task | None, states: States, actions: Array, policies: list[Any]) -> Task:
    """A task with room for these states and actions, those of `env`, and the policies'."""
    n_actions = max(int(actions.max()) + 1, env.n_actions if env else 1)
    labels, old = states.labels, env.states if env else range(0)
    tables = [checks.floats("a policy", policy) for policy in policies if not callable(policy)]
    if tables:
        labels = range(len(np.atleast_1d(tables[0])))
    elif isinstance(labels, range) and isinstance(old, range) and not policies:
        labels = range(max(len(labels), len(old)))
    else:
        if isinstance(labels, range):  # a function need not answer for states that never occur
            labels = np.unique(states.codes[actions != NO_DECISION]).tolist()
        new = [label for label in labels if env is None or label not in env]
        tables = [_answer(policy, label) for policy in policies for label in new]
        labels = [*old, *new] if new or env else [None]
        with contextlib.suppress(TypeError):  # labels of mixed types keep the order they came in
            labels = sorted(labels)
    for table in tables:
        widest = table.shape[1] if table.ndim == 2 else np.nan_to_num(table).max(initial=0) + 1
        n_actions = max(n_actions, int(widest))
    if env and env.legal.shape == (len(labels), n_actions):
        return env
    check_size(len(labels), n_actions)
    names = None if isinstance(labels, range) else labels
    return Task(np.ones((len(labels), n_actions), bool), name="recorded episodes", states=names)


def _answer(policy: Any, label: Any) -> Array:
    return checks.floats(f"the policy's answer for state {label!r}", [policy(label)])
