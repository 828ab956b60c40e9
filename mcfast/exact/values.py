"""The values of a given policy. As in the kernels, `v` has a last entry of 0 for the end."""

from typing import Any

import numpy as np

from mcfast.envs.tabular import TabularMDP
from mcfast.support.arrays import aligned
from mcfast.support.checks import Array
from mcfast_kernels.exact import bellman, elimination

DENSE_STATES = 600  # up to here, elimination in a square array beats a sparse solver
RESCUE_STATES = 3000  # and up to here it takes over when episodes are too long for one
THIN_ENTRIES = 40  # room in the average row of `elimination.ThinRows`


class Evaluator:
    """Solves v = r + γ P v for one policy after another, with no step limit.

    At γ = 1, a state that can reach an endless loop with rewards gets -inf or inf, or NaN where
    gains and losses cancel.

    Attributes:
        noise: The error of the last values, beyond rounding relative to each.
    """

    def __init__(self, env: TabularMDP, gamma: float) -> None:
        self.env, self.gamma = env, gamma
        self.noise = 0.0
        self._chain: Any = None
        self._may_be_thin = True  # until one policy's rows are not

    def __call__(self, table: Array, within: Array | None = None) -> Array:
        """Values under `table`; only `within` a set that it never leaves, if that is given."""
        env = self.env
        v = np.zeros(env.n_states + 1)
        if env.graph.acyclic or self.gamma == 0:
            bellman.evaluate(env.model, backward_order(env), self.gamma, table, v, v, 1)
            return v
        inside = np.ones(env.n_states, bool) if within is None else within
        n = int(np.count_nonzero(inside))
        if n > DENSE_STATES and self._may_be_thin:
            if self._eliminate_thin(table, inside, v):
                return v
            self._may_be_thin = False
        states = np.flatnonzero(inside)
        slot = _slots(env, states)
        if n > DENSE_STATES:
            from mcfast.exact import sparse

            # If iteration was too slow for the last policy, it will be for this one.
            factorise, self._chain = self._chain is not None and self._chain.factorised, None
            v[states], self._chain = sparse.values(env, table, self.gamma, slot, n, factorise)
            self._states, self.noise = states, self._chain.noise(v)
            if n > RESCUE_STATES or not self._chain.too_long.any():
                return v
        self._chain, self.noise = None, 0.0
        elimination.eliminate(env.model, states, slot, self.gamma, table, elimination_rows(n), v)
        return v

    def _eliminate_thin(self, table: Array, inside: Array, v: Array) -> bool:
        """Start states go last, since cycles often pass through them, as after a crash."""
        env, last = self.env, inside & (self.env.start > 0)
        first = np.empty(np.count_nonzero(inside & ~last), np.int64)
        stack = np.empty(len(env.model.next) + 2, np.int64)
        elimination.successors_first(
            env.model, table, np.append(last | ~inside, True), stack, first
        )
        states = np.append(first, np.flatnonzero(last))
        n = len(states)
        rows = elimination.ThinRows(
            first=np.zeros(n + 1, np.int64),
            columns=np.empty(THIN_ENTRIES * n, np.int32),
            entries=np.empty(THIN_ENTRIES * n),
            row=np.zeros(n + 3),
            listed=np.zeros(n + 3, bool),
        )
        slot = _slots(env, states)
        return elimination.eliminate_thin(env.model, states, slot, self.gamma, table, rows, v)

    def vetted(self, v: Array) -> Array:
        """The last values, with NaN where episodes are too long for floating point."""
        if self._chain is not None:
            v[self._states[self._chain.too_long & np.isfinite(v[self._states])]] = np.nan
        return v


def _slots(env: TabularMDP, states: Array) -> Array:
    """Each state's place among `states`; for the others and the end, their number."""
    slot = np.full(env.n_states + 1, len(states))
    slot[states] = np.arange(len(states))
    return slot


def elimination_rows(n_states: int) -> Array:
    """Scratch for `elimination.eliminate`."""
    return aligned((n_states, -(-(n_states + 3) // elimination.WIDTH) * elimination.WIDTH))


def backward_order(env: TabularMDP) -> Array:
    """The states with a legal action; without cycles, each comes after all that it leads to."""
    order = np.arange(env.n_states) if env.graph.order is None else env.graph.order[::-1]
    return order[env.legal[order].any(axis=1)]


def sum_by_pair(env: TabularMDP, per_outcome: Array) -> Array:
    """An (n_states, n_actions) table of sums over each pair's outcomes."""
    sums = np.bincount(env.outcome_pair, per_outcome, env.legal.size + 1)
    return sums[:-1].reshape(env.legal.shape)


def action_values(env: TabularMDP, v: Array, gamma: float) -> Array:
    """q(s, a) = Σ p (r + γ v(s')); NaN for an illegal action."""
    model = env.model
    q = sum_by_pair(env, model.probability * (model.reward + gamma * v[model.next]))
    return np.where(env.legal, q, np.nan)


class Start:
    """Where episodes begin: the task's own distribution, or the state with the given label.

    Attributes:
        instant: What endings at the deal add to the mean return.
    """

    def __init__(self, env: TabularMDP, label: Any) -> None:
        self.label, weights, self.instant = None, env.start, 0.0
        if label is None:
            deal = slice(env.model.first[-2], None)
            reward = env.model.probability[deal] @ env.model.reward[deal]
            self.instant = env.instant_probability * float(reward)
        else:
            row = env.start_index(label)
            self.label, weights = env.states[row], 1.0 * (np.arange(env.n_states) == row)
        self.chances, self.possible = weights, weights > 0
        self._rows = np.flatnonzero(weights)
        self._weights = weights[self._rows]

    def mean(self, v: Array) -> float:
        """The expected return of an episode, endings at the deal included."""
        return float(np.einsum("i,i", self._weights, v[self._rows])) + self.instant
