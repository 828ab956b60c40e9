"""A group of runs, the unit of work. `control` has a group of one, and a study has many."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcfast.envs.step_limit import StepLimit
from mcfast.envs.task import Task
from mcfast.support.checks import Array
from mcfast.support.seeds import RunSeeds
from mcfast.support.threads import Report
from mcfast_kernels.learn.measure import latest_left

GROUP_BYTES = 2**23  # of a group's tables
BYTES_PER_PAIR = 48
LARGEST_GROUP = 1024

# All that a group needs to go on, by name. Each array has a first axis for the runs.
Snapshot = dict[str, Array]


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """What a method is run on. `start` is a state's label, or None for the task's own start."""

    env: Task
    gamma: float
    start: Any = None


@dataclasses.dataclass(frozen=True)
class Pace:
    """How a group is to go about its work. None of this changes a result.

    Attributes:
        threads: Says how many a batch may use.
        report: Is told of the episodes played, and may raise to stop the work.
        should_pause: Is asked between pieces of work.
    """

    threads: Callable[[], int | None] = lambda: 1
    report: Report = lambda _: None
    should_pause: Callable[[], bool] = lambda: False


@dataclasses.dataclass
class Estimates:
    """What a group has learned. Tables have a first axis for the runs, and a spare last state.

    Attributes:
        q, v: NaN where there is no estimate. Control keeps no V.
        mean_return: Prediction's estimate of it.
        policy: Control's greedy actions, as int32.
        left_at: By pair, the last episode after which `policy` gave it up; or 0.
        legal: On a task that shows its legal actions only in play, those not yet ruled out.
        earned: The sum of the returns of the episodes as they were played.
    """

    q: Array
    n: Array
    steps: Array
    truncated: Array
    earned: Array
    v: Any = None
    mean_return: Any = None
    policy: Any = None
    left_at: Any = None
    legal: Any = None

    def last_held(self, pairs: Array) -> Array:
        """By run, the last episode after which `policy` gave up any of these pairs; or 0."""
        found = np.empty(len(self.q))
        latest_left(self.left_at.reshape(len(found), -1), pairs.ravel(), found)
        return found


def with_spare_row(table: Array, fill: float = 0) -> Array:
    """A table by state, with one more row for episodes that end at the deal."""
    padded = np.empty((len(table) + 1, *table.shape[1:]), table.dtype)
    padded[:-1], padded[-1] = table, fill
    return padded


class RunGroup(abc.ABC):
    """Runs of one method on one problem. A run's bits do not depend on the others."""

    @property
    @abc.abstractmethod
    def episodes(self) -> Array:
        """How many each run has played."""

    @abc.abstractmethod
    def advance(self, until: int, pace: Pace, whole_batches: bool = False) -> bool:
        """Take every run to this many episodes. False if the pace paused it before that.

        With `whole_batches`, stop where a longer run would part from this one, which may be short.
        """

    @abc.abstractmethod
    def estimates(self) -> Estimates:
        """Valid until the next `advance`."""

    @abc.abstractmethod
    def state(self) -> Snapshot:
        """The very arrays that hold all that has changed since the runs began."""

    def snapshot(self) -> Snapshot:
        return {name: array.copy() for name, array in self.state().items()}

    def restore(self, snapshot: Snapshot) -> None:
        for name, array in self.state().items():
            if name not in snapshot or snapshot[name].shape != array.shape:
                raise ValueError(f"the stored state of a run does not fit its method: see {name}")
            array[...] = snapshot[name]


class OneByOne(RunGroup):
    """Runs that cannot be stepped side by side, each in a group of its own."""

    def __init__(self, members: Sequence[RunGroup]) -> None:
        self._members = members

    @property
    def episodes(self) -> Array:
        return np.concatenate([member.episodes for member in self._members])

    def advance(self, until: int, pace: Pace, whole_batches: bool = False) -> bool:
        for member in self._members:
            before = int(member.episodes[0])
            if not member.advance(until, pace, whole_batches):
                return False
            if member.episodes[0] > before and pace.should_pause():
                return False
        return True

    def estimates(self) -> Estimates:
        return Estimates(**_joined([vars(member.estimates()) for member in self._members]))

    def state(self) -> Snapshot:
        return _joined([member.state() for member in self._members])

    def restore(self, snapshot: Snapshot) -> None:
        for i, member in enumerate(self._members):
            member.restore({name: array[i : i + 1] for name, array in snapshot.items()})


def _joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    names = [name for name, array in parts[0].items() if array is not None]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


class Setup(abc.ABC):
    """A method on a problem, checked. Threads share it, and workers get a copy.

    Attributes:
        limit: Where episodes are cut.
        side_by_side: Whether one group can step many runs together.
        initial_counts: The N(s,a) that runs begin with.
        chooses_starts: Whether episodes begin elsewhere than the problem says.
        behavior: The policy that plays, if that is a fixed one.
    """

    limit: StepLimit
    side_by_side = False
    initial_counts: Any = 0
    chooses_starts = False
    behavior: Array | None = None

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def __getstate__(self) -> dict[str, Any]:
        """What is only cached is made again where it is needed."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), functools.cached_property)
        }

    @property
    def largest_group(self) -> int:
        """The most runs whose tables fit GROUP_BYTES."""
        env = self.problem.env
        size = BYTES_PER_PAIR * (env.legal.size + env.n_states) * (1 if self.side_by_side else 8)
        return min(max(GROUP_BYTES // size, 1), LARGEST_GROUP if self.side_by_side else 16)

    def begin(self, seeds: RunSeeds) -> RunGroup:
        if self.side_by_side or len(seeds) == 1:
            return self.new_group(seeds)
        return OneByOne([self.new_group(seeds.only(i)) for i in range(len(seeds))])

    @abc.abstractmethod
    def new_group(self, seeds: RunSeeds) -> RunGroup:
        """For one run, or for any number if they go `side_by_side`."""
