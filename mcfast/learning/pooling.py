"""States that differ only in a detail learn from each other."""

import functools

import numpy as np

from mcfast.envs.task import Task
from mcfast.support.arrays import divide
from mcfast_kernels.learn.evidence import Evidence

PRIOR_RETURNS = 1_000  # what a state's variants are worth to it, at most


@functools.singledispatch
def variants(env: Task) -> int:
    """How many states in a row are variants of one. A class of task may register more than 1."""
    return 1


def pooled(env: Task, known: Evidence) -> Evidence:
    """The evidence, with made-up returns that rank each state's actions as all its variants do.

    So a state plays like the others until its own returns say otherwise.
    """
    if variants(env) == 1:
        return known
    shape = -1, variants(env), env.n_actions
    mean, weight, squares = (table.reshape(shape) for table in known)
    # A variant has the same say on each action, so that its own level drops out of their gaps.
    least = np.where(env.legal.reshape(shape), weight, weight.max()).min(axis=2, keepdims=True)
    total = least.sum(axis=1, keepdims=True)
    shared = divide((least * mean).sum(axis=1, keepdims=True), total)
    level = divide((weight * (mean - shared)).sum(2, keepdims=True), weight.sum(2, keepdims=True))
    variance = divide(squares.sum(axis=1, keepdims=True), weight.sum(axis=1, keepdims=True))
    prior = np.minimum(total, PRIOR_RETURNS)
    mean = mean + divide(prior * (shared + level - mean), weight + prior)
    tables = mean, weight + prior, squares + prior * variance
    return Evidence(*(table.reshape(known.mean.shape) for table in tables))
