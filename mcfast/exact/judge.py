"""Scoring many policies against the truth."""

import functools
from typing import Any

import numpy as np

from mcfast.envs.policies import policy_table
from mcfast.envs.step_limit import ROUNDING, StepLimit, discount_horizon
from mcfast.envs.tabular import TabularMDP, tabular_task
from mcfast.envs.task import Task
from mcfast.exact import horizon
from mcfast.exact.solution import Solution
from mcfast.exact.solver import solve
from mcfast.exact.values import (
    DENSE_STATES,
    Evaluator,
    Start,
    backward_order,
    elimination_rows,
    sum_by_pair,
)
from mcfast.support.arrays import aligned
from mcfast.support.checks import Array
from mcfast_kernels.exact import bellman
from mcfast_kernels.exact.policies import evaluate_by_elimination, evaluate_by_sweeps

QUICK_TO_SOLVE = 200_000  # outcomes; larger tasks are compared with the optimum only on request


def is_quick_to_solve(env: Task) -> bool:
    return isinstance(env, TabularMDP) and len(env.model.next) <= QUICK_TO_SOLVE


class Judge:
    """Exact scores of policies on one problem. Build it once; threads may share it.

    Attributes:
        target: What its scores are against, in words.
    """

    target = "the optimum"

    def __init__(self, env: TabularMDP, gamma: float, start: Any = None) -> None:
        self.env = tabular_task(env, "an exact score")
        self.gamma = env.checked_gamma(gamma)
        self._start, self._limit = Start(env, start), StepLimit.of(env).steps
        self._order, self._live = backward_order(env), 1.0 * env.live
        self._first_pair = np.arange(env.n_states) * env.n_actions

    @functools.cached_property
    def optimal(self) -> Solution:
        return solve(self.env, gamma=self.gamma, start=self._start.label)

    def mean_return(self, policy: Any) -> float:
        """The policy's expected return, within the step limit if there is one.

        A policy that never ends scores -inf or inf if its rewards add up without bound, and NaN
        if their sum is undefined, or if it takes over 1e13 steps to end among over 3,000 states.
        """
        env, table = self.env, self._table(policy)
        if self._limit:
            v = horizon.values(env, table, self.gamma, self._limit)
        elif env.graph.acyclic:
            v = np.zeros(env.n_states + 1)
            bellman.evaluate(env.model, self._order, self.gamma, table, v, v, 1)
        else:
            evaluate = Evaluator(env, self.gamma)
            reachable = env.graph.reachable(table > 0, self._start.possible)
            v = evaluate.vetted(evaluate(table, reachable))
        return self._start.mean(v)

    def mean_returns(self, policies: Array) -> Array:
        """The same for each row of legal actions, as int32. They are not checked.

        Rows may have a spare entry at their end.
        """
        env = self.env
        if isinstance(env, TabularMDP) and self._sweeps:
            kernel = self._by_sweeps
        elif isinstance(env, TabularMDP) and self._can_eliminate:
            kernel = self._by_elimination
        else:
            distinct = {actions.tobytes(): actions[: env.n_states] for actions in policies}
            scores = {key: self.mean_return(actions) for key, actions in distinct.items()}
            return np.array([scores[actions.tobytes()] for actions in policies])
        return kernel(np.ascontiguousarray(policies)) + self._start.instant

    def _by_sweeps(self, actions: Array) -> Array:
        size, means = 8 * (self.env.n_states + 1), np.empty(len(actions) + 7)
        v = aligned(size)
        evaluate_by_sweeps(
            self.env.model,
            self._order,
            self.gamma,
            self._rewards,
            self._start.chances,
            actions,
            self._sweeps,
            aligned(size, np.uint64),
            v,
            aligned(size) if self._limit else v,
            means,
        )
        return means[: len(actions)]

    def _by_elimination(self, actions: Array) -> Array:
        env, n, means = self.env, self.env.n_states, np.empty(len(actions))
        slot, table, work = np.arange(n + 1), np.empty(env.legal.shape), elimination_rows(n)
        start, v = self._start.chances, np.zeros(n + 1)
        evaluate_by_elimination(env.model, slot, self.gamma, start, actions, table, work, v, means)
        return means

    @functools.cached_property
    def _rewards(self) -> Array:
        model = self.env.model
        return sum_by_pair(self.env, model.probability * model.reward).ravel()

    @property
    def _can_eliminate(self) -> bool:
        return self.env.n_states <= DENSE_STATES and not self._limit

    @functools.cached_property
    def _sweeps(self) -> int:
        """How many give any policy's values; or 0, if another way is quicker."""
        env, model = self.env, self.env.model
        if not self._limit and (env.graph.acyclic or self.gamma == 0):
            return 1
        going_on = sum_by_pair(env, model.probability * (model.next < env.n_states)).max()
        shrinks_by = self.gamma * min(going_on, 1)  # the error, at each sweep
        if not self._limit and shrinks_by == 1:
            return 0
        sweeps = self._limit or discount_horizon(shrinks_by, ROUNDING)
        most = env.n_states**3 // 3 if self._can_eliminate else horizon.CALL_BACKUPS
        return sweeps if sweeps * len(model.next) <= most else 0

    def regrets(self, policies: Array) -> Array:
        """The optimal mean return less each of `mean_returns`. Rounding is no regret."""
        regrets = self.optimal.mean_return - self.mean_returns(policies)
        regrets[np.isnan(regrets)] = np.inf  # the policy never ends, and its return is undefined
        regrets[regrets <= self._rounding] = 0.0
        return regrets

    @functools.cached_property
    def _rounding(self) -> float:
        values = self.optimal.v
        return 1e-11 * float(np.abs(values[np.isfinite(values)]).max())

    def wrong(self, actions: Array) -> Array | None:
        """Per state, whether its action is worse than the best by more than rounding.

        None under a step limit that can bind, where the best action depends on the time left.
        """
        if self._limit:
            return None
        return np.asarray((self.worse & (self._table(actions) > 0)).any(axis=1))

    @functools.cached_property
    def worse(self) -> Array:
        """Per pair, whether the optimum has a better action."""
        return worse_actions(self.optimal.q)

    def _table(self, policy: Any) -> Array:
        """`policy_table`, with a short cut for arrays that are plainly valid."""
        env, live = self.env, len(self._order)
        shape = policy.shape if isinstance(policy, np.ndarray) else None
        if shape == env.legal.shape and policy.dtype == float and policy.min() >= 0:
            table = np.multiply(policy, env.legal, order="C")
            off = np.abs(table.dot(np.ones(env.n_actions)) - self._live).max()
            if off < 1e-12 and not np.count_nonzero(table != policy):
                return table
        if shape == (env.n_states,) and policy.dtype.kind == "i":
            pairs = self._first_pair + policy
            if not np.count_nonzero(policy.astype(np.uint64) >= env.n_actions):
                table, legal = np.zeros(env.legal.shape), env.legal.take(pairs)
                table.put(pairs, legal)
                if np.count_nonzero(legal) == live:
                    return table
        return policy_table(env, policy)


@functools.singledispatch
def judge_for(env: Task, gamma: float, start: Any) -> Judge | None:
    """None for a task with no exact values. A class of task may register a judge of its own."""
    return Judge(env, gamma, start) if isinstance(env, TabularMDP) else None


def worse_actions(q: Array) -> Array:
    """Per pair, whether its state has an action that is better by more than rounding."""
    best = np.fmax.reduce(q, axis=1)[:, None]
    rounding = 1e-10 * np.abs(best) + 1e-13 * np.abs(q[np.isfinite(q)]).max(initial=0)
    return ~(q >= best - rounding) & np.isfinite(best)
