"""Greedy policies, in the kernels' form and as tables."""

import numpy as np

from mcfast.checks import Array
from mcfast.envs.task import Task
from mcfast_kernels.greedy import MIXED, Policy, Ranking, rank_states
from mcfast_kernels.update import Values


def as_policy(table: Array) -> Policy:
    n_states = len(table)
    best = np.where(table.max(axis=1) == 1, table.argmax(axis=1), MIXED).astype(np.int32)
    stale = np.zeros(n_states + 2, np.int32)
    return Policy(best, table.copy(), stale, np.zeros(n_states, bool))


def as_table(policy: Policy) -> Array:
    best = policy.best[:, None]
    return np.where(best == MIXED, policy.mixed, best == np.arange(policy.mixed.shape[1]))


def greedy(env: Task, values: Values, ranking: Ranking) -> Policy:
    """The policy that is greedy in every state with a legal action."""
    policy = as_policy(np.zeros(env.legal.shape))
    rank_states(values, ranking, policy, np.flatnonzero(env.live))
    return policy
