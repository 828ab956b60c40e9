"""Playing so few exploring starts that a sampler's tables would cost more than they do."""

import threading

import numpy as np

from mcfast.envs.step_limit import StepLimit
from mcfast.envs.tabular import TabularMDP
from mcfast.envs.task import Task
from mcfast.sampling.alias_tables import alias_rows, numbered_outcomes, per_task
from mcfast.sampling.job import Job
from mcfast.sampling.sampler import Sampler
from mcfast.sampling.tables import Block, Rows
from mcfast.support.checks import Array
from mcfast_kernels.base.alias import AliasRows
from mcfast_kernels.base.rng import WIDTH, Random
from mcfast_kernels.play import direct
from mcfast_kernels.play.direct import QUEUED, DirectPlay
from mcfast_kernels.returns.moments import PLAIN
from mcfast_kernels.returns.update import Ordered

MOST_EPISODES = 2**14  # past these a sampler's tables repay their cost
MOST_WORK = 2**19  # or past so many actions to look at, if every episode is the longest
QUEUE_STEPS = 2**12


def most_episodes(env: Task, limit: StepLimit) -> int:
    """How many are quicker played directly; 0 if none can be."""
    if not isinstance(env, TabularMDP) or env.longest is None or limit.binds(env):
        return 0
    return min(MOST_EPISODES, MOST_WORK // (env.longest * env.n_actions))


@per_task
def _outcomes_by_pair(env: TabularMDP) -> AliasRows:
    return alias_rows(env.model.first, env.model.probability, numbered_outcomes(env))


def new_player(env: Task, gamma: float) -> DirectPlay:
    """For one thread, on a task that has some `most_episodes`."""
    assert isinstance(env, TabularMDP) and env.longest
    steps = max(QUEUE_STEPS, env.longest)
    return DirectPlay(
        n_states=env.n_states,
        n_actions=env.n_actions,
        outcomes=_outcomes_by_pair(env),
        rewards=env.model.reward,
        longest=env.longest,
        gamma=gamma,
        queue=np.empty(steps + 2, QUEUED),
        words=np.empty(steps // env.longest + WIDTH, np.uint64),
        starts=np.empty(MOST_EPISODES + 2, np.uint32),
    )


def new_cells(env: Task, visit_classes: int) -> Array:
    return np.zeros((visit_classes * (env.legal.size + 1), PLAIN))


class DirectSampler(Sampler):
    """For on-policy jobs with exploring starts, and no step size."""

    def block(
        self, ordered: Ordered | None, rng: Random, episodes: int, stop: threading.Event
    ) -> Block:
        job: Job = self.job
        assert job.exploring is not None
        player, cells = new_player(job.env, job.gamma), new_cells(job.env, 2)
        steps = direct.play(player, job.exploring.ravel(), job.acting.ravel(), rng, episodes, cells)
        return Block(Rows.CELLS, cells, episodes, steps)
