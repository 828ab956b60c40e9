"""A group's batches. A kernel goes through them, and hands those that it cannot play to Python."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mcfast.envs.task import Task
from mcfast.learning.group import Pace
from mcfast.sampling.histogram import batch_player
from mcfast.sampling.job import Job
from mcfast.sampling.tables import PairSums
from mcfast.support.checks import Array
from mcfast.support.seeds import KEY_WORDS, Streams
from mcfast_kernels.base.callback import Bound, Callback
from mcfast_kernels.base.jit import is_outside_kernels
from mcfast_kernels.learn import batches
from mcfast_kernels.learn.engine import Engine
from mcfast_kernels.play.batch import BATCH_TOTALS, Batch

SLICE_STEPS = 2**27  # between chances to pause: from a tenth of a second to a few seconds
CALL_STEPS = 2**26  # for one call of the kernel, whose player takes about a nanosecond for each

# Plays so many episodes for a run, from its streams.
Play = Callable[[int, int, Streams, Pace], PairSums]


def slice_steps(job: Job) -> float:
    """The most that a sampler plays at once. A large table is worth more, for its cost to add."""
    if job.sampler == "aggregate":
        return math.inf
    return float(max(SLICE_STEPS, 256 * job.env.legal.size))


def _new_batch(job: Job) -> Batch:
    pairs = job.env.legal.size
    return Batch(
        acting=job.acting.flatten(),
        target=np.empty(0) if job.behavior is None else np.array(job.policy).ravel(),
        key=np.empty(KEY_WORDS, np.uint64),
        counts=np.empty(pairs, np.int64),
        returns=np.empty(pairs),
        weights=np.empty(pairs),
        totals=np.zeros(1, BATCH_TOTALS),
    )


class Batches:
    """Takes an engine's runs on in batches.

    Args:
        rule: The kernels' rule by which they act.
        job: What each batch is, but that control freezes its own policies.
        in_kernel: Whether a player in the kernel may take the batches that it can.
    """

    def __init__(self, engine: Engine, rule: Any, job: Job, in_kernel: bool = True) -> None:
        self._clocks, self._job, self._batch = engine.agent.clocks, job, _new_batch(job)
        self._player = batch_player(job, self._batch) if in_kernel else None
        learner = batches.BatchLearner(
            rule=rule,
            agent=engine.agent,
            settings=engine.settings,
            lanes=engine.queue.lanes,
            batch=self._batch,
            player=self._player.callback if self._player else Callback(),
            slice_steps=slice_steps(job),
        )
        examples = np.empty(0, np.int64), True, 0
        self._advance = Bound(batches.advance, learner, examples, is_outside_kernels(type(rule)))

    def advance(self, goals: Array, whole: bool, pace: Pace, play: Play) -> bool:
        """As `RunGroup.advance`, with a goal for each run. `play` does what the kernel cannot."""
        clocks, totals, pausing = self._clocks, self._batch.totals[0], False
        reported = int(clocks["episodes"].sum())
        while True:
            outcome = self._advance(goals, whole, 0 if pausing else CALL_STEPS)
            played = int(clocks["episodes"].sum())
            if played > reported:
                pace.report(played - reported)
            reported = played
            if outcome == batches.FINISHED or pausing:
                return outcome == batches.FINISHED
            if outcome == batches.NEEDS_SAMPLER:
                self._have_played(pace, play)
                reported += int(totals["episodes"])
            pausing = pace.should_pause()

    def frozen_job(self, env: Task) -> Job:
        """The batch that waits to be played, on the group's own copy of the task."""
        acting, target = self._batch.acting.reshape(env.legal.shape), self._batch.target
        if not len(target):
            return dataclasses.replace(self._job, env=env, policy=acting)
        policy = target.reshape(acting.shape)
        return dataclasses.replace(self._job, env=env, policy=policy, behavior=acting)

    def _have_played(self, pace: Pace, play: Play) -> None:
        batch, totals = self._batch, self._batch.totals[0]
        streams = Streams.of_key(batch.key, int(totals["streams"]))
        sums = play(int(totals["run"]), int(totals["episodes"]), streams, pace)
        for name in "counts", "returns", "weights":
            getattr(batch, name)[:] = getattr(sums, name)
        for name in "steps", "truncated", "earned":
            totals[name] = getattr(sums, name)
        totals["streams"], totals["played"] = streams.used, True
