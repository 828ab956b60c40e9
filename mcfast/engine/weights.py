"""Whether importance weights are tame enough for an error bar. No sample can show that."""

import numpy as np

from mcfast.checks import Array
from mcfast.engine.job import Job
from mcfast.envs.tabular import TabularMDP

HOPELESS = 1e18  # no possible number of episodes makes up for a larger second moment
WORK = 2e8  # outcomes to sweep before an unsettled moment is taken to be infinite


def second_moments(env: TabularMDP, job: Job) -> Array:
    """E[w²] for each entry of an off-policy job, from the model; inf where it diverges.

    It solves m(s,a) = 1 − β² + β² Σ p(s'|s,a) m(s') with m(s) = Σ π²/b m(s,a), and m = 1 once
    the episode has ended. Under a step limit it is the moment with all the time left.
    """
    model, beta2 = env.model, job.discount.beta**2
    assert job.policy is not None
    squared = job.policy * job.ratio[:-1].reshape(env.legal.shape)
    v = np.ones(env.n_states + 1)
    sweeps = max(200, int(WORK / (len(model.next) + 10_000)))
    for _ in range(min(sweeps, job.limit or sweeps)):
        onward = np.bincount(env.outcome_pair, model.probability * v[model.next], squared.size + 1)
        q = 1 - beta2 + beta2 * onward
        before, v = v, np.append(_expect(squared, q[:-1].reshape(squared.shape), axis=1), 1.0)
        v[v > HOPELESS] = np.inf
        moving = ~np.isclose(v, before, rtol=1e-9, atol=0)
        if not moving.any():
            break
    if moving.any() and (job.limit is None or job.limit > sweeps):
        v[moving] = np.inf
        q[np.bincount(env.outcome_pair, moving[model.next], len(q)) > 0] = np.inf
    opening = job.opening if job.exploring is not None else job.opening * job.ratio**2
    return np.concatenate([q, v, [_expect(opening, q, axis=0)]])


def _expect(weights: Array, values: Array, axis: int) -> Array:
    return (weights * np.where(weights > 0, values, 0)).sum(axis=axis)
