"""Where episodes are cut, and why."""

import dataclasses
import math

from mcfast.envs.task import Task

LOOP_CAP = 10_000  # a learner's policy may loop, and is given up on after this many steps
MAX_CAP = 10**7  # an episode cannot be interrupted, and this many steps take a moment
ROUNDING = 2.0**-53


def discount_horizon(gamma: float, share: float) -> int:
    """The fewest steps H ≥ 1 for which γ^H ≤ `share`."""
    return max(1, math.ceil(math.log(share, gamma))) if gamma else 1


@dataclasses.dataclass(frozen=True)
class StepLimit:
    """An episode is cut after `steps` steps, unless that is None.

    Attributes:
        cause: The "task" has this limit; or the "discount" leaves nothing of later rewards; or it
            is a learner's "cap".
        windowed: A visit at step t would see only `steps` − t rewards. So play goes on past the
            cut, with no more visits counted, until each visit has its window of `steps` rewards.
    """

    steps: int | None = None
    cause: str = "task"
    windowed: bool = False

    @property
    def played(self) -> int | None:
        """The most steps that an episode is played for."""
        return 2 * self.steps - 1 if self.steps and self.windowed else self.steps

    @classmethod
    def of(cls, env: Task, *, windowed: bool = False) -> "StepLimit":
        """The task's own limit, if an episode can run into it."""
        if not cls(env.max_steps).binds(env):
            return cls()
        return cls(env.max_steps, "task", windowed and env.max_steps != 1)

    @classmethod
    def by_discount(cls, env: Task, gamma: float) -> "StepLimit":
        """The H at which γ^H is lost in rounding; or more, to leave time to reach every state."""
        steps = discount_horizon(gamma, ROUNDING)
        if 2 * steps > MAX_CAP:
            raise ValueError(
                f"episodes of {env.name} may never end, and with gamma={gamma} each would take "
                f"{2 * steps:,} steps, past the limit of {MAX_CAP:,}; give a smaller gamma"
            )
        return cls(max(steps, min(4 * env.steps_to_every_state, LOOP_CAP)), "discount", True)

    @classmethod
    def for_learning(cls, env: Task, gamma: float, cap: int | None) -> "StepLimit":
        """The task's limit or the method's `cap`, whichever comes first. One is always set."""
        if cap is None and env.max_steps is None and env.can_loop:
            sooner = gamma**LOOP_CAP < ROUNDING or env.has_traps
            if gamma < 1 and sooner and not env.forks:
                return cls.by_discount(env, gamma)
            return cls(LOOP_CAP, "cap")
        steps = min(cap or MAX_CAP, env.longest or MAX_CAP)
        return cls(env.max_steps) if (env.max_steps or math.inf) <= steps else cls(steps, "cap")

    def binds(self, env: Task) -> bool:
        """Whether an episode of the task can run into the limit."""
        return self.steps is not None and self.steps < (env.longest or math.inf)
