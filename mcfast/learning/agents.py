"""The tables that a control method's runs begin with."""

from typing import TYPE_CHECKING

import numpy as np

from mcfast.envs.labelled import table_over
from mcfast.envs.policies import as_policy, as_table, policy_table
from mcfast.envs.task import Task
from mcfast.learning.acting import Acting
from mcfast.learning.engine import (
    legal_actions,
    listed_actions,
    new_clocks,
    padded_policy,
    repeated,
)
from mcfast.learning.group import with_spare_row
from mcfast.support import checks
from mcfast.support.checks import Array
from mcfast.support.seeds import RunSeeds
from mcfast_kernels.policy.agent import Agent, Legal, Stale, report_initial_policy
from mcfast_kernels.policy.greedy import MIXED, Policy, make_greedy
from mcfast_kernels.returns.update import NO_ESTIMATE, Values

if TYPE_CHECKING:
    from mcfast.learning.methods.control import Control

TIES = ("random", "first", "last")  # as `mcfast_kernels.policy.greedy` numbers them


def greedy_policy(scores: Array, legal: Array, ties: str) -> Policy:
    policy = as_policy(np.zeros(legal.shape))
    make_greedy(scores, legal, TIES.index(ties), policy)
    return policy


def no_stale_rows(runs: int) -> Stale:
    return Stale(np.zeros((runs, 2), np.int32), np.zeros(0, bool))


class InitialTables:
    """One run's Q, N and policies before its first episode, each with the spare row."""

    def __init__(self, env: Task, method: "Control", acting: Acting) -> None:
        self._method, self._acting, self.legal = method, acting, legal_actions(env)
        initial_q = method.initial_q
        if initial_q is None:
            initial_q = 0.0 if method.initial_counts != 0 else NO_ESTIMATE
        q = table_over(env, "initial_q", initial_q, (), env.legal.shape, missing=np.nan)
        n = table_over(env, "initial_counts", method.initial_counts, (), env.legal.shape, missing=0)
        for name, table in {"initial_q": q, "initial_counts": n}.items():
            if table.ndim:
                _check_complete(env, name, table)
        self.q = with_spare_row(np.where(env.legal, q, -np.inf), -np.inf)
        self.q[-1, 0] = 0
        self.n = with_spare_row(np.where(env.legal, n, 0).astype(np.int64))
        if method.initial_policy is None:
            table = as_table(greedy_policy(self.q, self.legal.mask, method.ties))[:-1]
        else:
            table = policy_table(env, method.initial_policy, "initial_policy")
        self.policy, table = padded_policy(table), with_spare_row(table)
        self._likeliest = listed_actions((table == table.max(axis=1)[:, None]) & self.legal.mask)

    def _values(self, runs: int) -> Values:
        weight = np.empty(0)
        if self._acting.off_policy:
            # Under a step size, a weight of 1 with no data would swamp small ones for ever.
            counted = self.n if self._method.step_size is None else self.n > 0
            weight = repeated(counted.astype(np.float64).ravel(), runs)
        return Values(repeated(self.q.ravel(), runs), repeated(self.n.ravel(), runs), weight)

    def _policies(self, runs: int) -> Policy:
        best, mixed = repeated(self.policy.best, runs), self.policy.mixed
        if MIXED in self.policy.best:
            return Policy(best, repeated(mixed, runs))
        return Policy(best, np.zeros((len(best), mixed.shape[1])))  # untouched pages cost nothing

    def agent(self, seeds: RunSeeds, waits: bool) -> Agent:
        """`waits` says whether the policy is improved only after each batch of a fixed size."""
        acting, runs, rows = self._acting, len(seeds), len(self.q)
        clocks, ties = new_clocks(seeds), TIES.index(self._method.ties)
        greedy = np.empty((runs, rows), np.int32)
        report_initial_policy(self._likeliest, ties, clocks, greedy)

        def stale_rows() -> Stale:
            return Stale(np.zeros((runs, rows + 2), np.int32), np.zeros(runs * rows, bool))

        rule_waits_its_turn = bool(acting.rule) and self._method.initial_policy is not None
        starts_plain = self._method.initial_policy is None and not self.n.any()
        needs_fences = self.q.shape[1] != 2 or waits or not starts_plain
        values, target = self._values(runs), self._policies(runs)
        played = target
        if acting.behavior is not None:
            played = padded_policy(acting.behavior)
        elif acting.refresh is not None:
            played = self._policies(runs)
        return Agent(
            clocks=clocks,
            values=values,
            legal=Legal._make(map(np.copy, self.legal)),  # a simulator's are narrowed in play
            averages=self._method.step_size is None,
            ties=ties,
            greedy=greedy.ravel(),
            left_at=np.zeros(runs * self.q.size, np.int64),
            fence=np.full(runs * rows * needs_fences, np.nan),
            target=target,
            improved=np.zeros(runs * rows * rule_waits_its_turn, bool),
            acting=played,
            shown=self._values(runs) if waits and acting.rule else values,
            waits=waits,
            unimproved=stale_rows() if waits else no_stale_rows(runs),
            uncopied=no_stale_rows(runs) if acting.refresh is None else stale_rows(),
        )


def _check_complete(env: Task, name: str, table: Array) -> None:
    checks.require(~np.isnan(table) | ~env.legal, lambda i: f"{name} is nan for {env.describe(i)}")
