"""Which sampler, and which one-episode player, serves a task."""

from typing import Any

from mcfast.engine import tabular
from mcfast.engine.compact import CompactSampler
from mcfast.engine.job import Job
from mcfast.engine.lanes import LaneSampler
from mcfast.engine.sampler import Sampler, TapeSampler
from mcfast.envs.tabular import tabular_task
from mcfast.envs.task import Task


def sampler_for(job: Job) -> Sampler:
    if job.sampler == "aggregate":
        from mcfast.engine.aggregate import AggregateSampler

        return AggregateSampler(job)
    return CompactSampler.fitting(job) or player_for(job)


def player_for(job: Job) -> TapeSampler:
    tabular_task(job.env, "playing episodes")
    return LaneSampler(job)


def world_for(env: Task) -> Any:
    """What `online.run` plays in."""
    return tabular.transitions(tabular_task(env, "playing episodes"))
