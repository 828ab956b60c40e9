"""What a run's final policy is worth, by episodes that had no part in choosing it."""

import enum
from typing import Any

import numpy as np

from mcfast.envs.policies import one_hot
from mcfast.learning.adaptive import AdaptiveRun
from mcfast.learning.direct import DirectSampler
from mcfast.prediction.estimate import Estimate
from mcfast.prediction.predictor import Predictor
from mcfast.sampling.job import Job
from mcfast.sampling.sampler import Sampler
from mcfast.sampling.tables import Layout
from mcfast.support.checks import Array
from mcfast.support.seeds import Seed
from mcfast.support.threads import Report
from mcfast_kernels.learn.evidence import MARGIN

STREAMS_AFTER = 2**41  # more than learning takes, or any one evaluation after it


@enum.unique
class Afterwards(enum.IntEnum):
    """The evaluations that may follow a run. Each has streams of its own."""

    ESTIMATE = 1  # from the task's own start
    TRIAL = 2  # of every action, from there
    APPRAISAL = 3


def predictor_after(
    job: Job, seed: Seed, purpose: Afterwards, sampler: Sampler | None = None
) -> Predictor:
    predictor = Predictor(job, seed, sampler)
    predictor.streams.used = purpose * STREAMS_AFTER
    return predictor


def appraisal_size(episodes: int) -> int:
    """The most episodes that follow so many of learning."""
    return -(-episodes // 4)


def appraise(run: AdaptiveRun, seed: Seed, threads: int | None, report: Report) -> dict[str, Any]:
    """The fields of a `Run` that come from evaluating its policy.

    The learner's own averages will not do: they mix policies, and the best of several is too high.
    """
    setup, learned = run.setup, run.estimates()
    policy, episodes = learned.policy[0, :-1], appraisal_size(run.played)
    job = run.exploring_job(one_hot(run.env, policy), setup.problem.gamma, setup.limit)
    sampler = DirectSampler(job) if episodes <= setup.most_direct else None
    predictor = predictor_after(job, seed, Afterwards.APPRAISAL, sampler)
    if run.env.can_loop:  # then episodes may be far longer than they were under a growing cap
        predictor.advance(-(-episodes // 64), threads, report)
        length = max(predictor.tables.steps / predictor.episodes, 1)
        episodes = min(episodes, int(learned.steps[0] / length))
    if episodes > predictor.episodes:
        predictor.advance(episodes - predictor.episodes, threads, report)
    fresh = Estimate.of(predictor)
    return {
        "evaluation": fresh,
        "q": np.where(np.isnan(fresh.q), learned.q[0, :-1], fresh.q),
        "doubtful": run.doubtful | _refuted(fresh, policy, run.tolerance),
    }


def _refuted(fresh: Estimate, policy: Array, tolerance: float) -> Array:
    """The states in which the new returns show a better action than the policy's."""
    variance = Layout(fresh.env).q(fresh.tables.stderrs(normalized=True)) ** 2
    own = np.arange(len(policy)), policy
    gain, noise = fresh.q - fresh.q[own][:, None], np.sqrt(variance + variance[own][:, None])
    return np.asarray((gain > tolerance + MARGIN * noise).any(axis=1))
