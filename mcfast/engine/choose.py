"""Which sampler, and which one-episode player, serves a task."""

from typing import TYPE_CHECKING, Any

from mcfast.engine import simulated, tabular
from mcfast.engine.compact import CompactSampler
from mcfast.engine.job import Job
from mcfast.engine.lanes import LaneSampler
from mcfast.engine.sampler import Sampler, TapeSampler
from mcfast.envs.simulator import Simulator
from mcfast.envs.tabular import tabular_task

if TYPE_CHECKING:
    from mcfast.engine.players import Setting


def sampler_for(job: Job) -> Sampler:
    if job.sampler == "aggregate":
        from mcfast.engine.aggregate import AggregateSampler

        return AggregateSampler(job)
    return CompactSampler.fitting(job) or player_for(job)


def player_for(job: Job) -> TapeSampler:
    if job.env.layout.get("kind") == "casino":
        from mcfast.engine.casino import CasinoSampler

        return CasinoSampler(job)
    if isinstance(job.env, Simulator):
        return simulated.SimulatedSampler(job)
    tabular_task(job.env, "playing episodes")
    return LaneSampler(job)


def world_for(setting: "Setting", cap: int) -> Any:
    """What `online.run` plays in."""
    env = setting.env
    if isinstance(env, Simulator):
        return simulated.learning_world(env, setting, cap)
    return tabular.transitions(tabular_task(env, "playing episodes"))
