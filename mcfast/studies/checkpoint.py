"""A group of runs at one checkpoint, set against its target. Each figure is found on demand."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from mcfast.learning.group import Estimates, Snapshot, with_spare_row
from mcfast.studies.targets import Target
from mcfast.support.checks import Array
from mcfast_kernels.learn import measure

T = TypeVar("T")


class kept(Generic[T]):
    """`functools.cached_property`, without the lock that makes threads take turns in 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type) -> T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


class Errors(NamedTuple):
    """For each run, over the entries that count."""

    root_mean_square: Array
    largest: Array


class TrueTable:
    """True values in the kernels' form: flat, with a spare row, and NaN where they do not count."""

    def __init__(self, values: Array, counted: Array) -> None:
        self._truth = with_spare_row(np.where(counted, values, np.nan), np.nan).ravel()
        self._count, known = np.count_nonzero(counted), values[counted]
        # The error of the worst guess within the range of the true values and 0.
        self._penalty = np.maximum(
            known.max(initial=0) - self._truth, self._truth - known.min(initial=0)
        )
        self._padded_size = -(-len(self._truth) // measure.WIDTH) * measure.WIDTH

    def errors(self, estimates: Array, unvisited: float) -> Errors:
        flat, found = estimates.reshape(len(estimates), -1), np.empty((2, len(estimates)))
        scratch = np.zeros(self._padded_size)
        measure.errors(flat, self._truth, self._penalty, unvisited, scratch, found)
        return Errors(np.sqrt(found[0] / self._count), found[1])


class WorseActions:
    """The pairs that some policy would not take, with a spare row."""

    def __init__(self, worse: Array) -> None:
        self.pairs = with_spare_row(worse)
        # A guess in a state without an estimate gets no credit, unless all its actions tie.
        self._faults = (self.pairs + 2 * self.pairs.any(axis=1, keepdims=True)).astype(np.int64)

    def count(self, estimates: Estimates) -> Array:
        q, found = estimates.q.reshape(len(estimates.q), -1), np.empty(len(estimates.q))
        measure.count_wrong(q, estimates.policy, self._faults.ravel(), found)
        return found


class Yardstick:
    """What the checkpoints of one method on one problem share.

    Attributes:
        unvisited: What stands for a missing estimate; NaN for a penalty.
    """

    def __init__(self, target: Target, initial_counts: Array | int, unvisited: float) -> None:
        self.target, self.unvisited = target, unvisited
        self.q, self.v = TrueTable(target.q, target.pairs), TrueTable(target.v, target.states)
        self.wrong = None if target.wrong is None else WorseActions(target.wrong)
        self.off_target = None if target.off_target is None else WorseActions(target.off_target)
        self.legal = with_spare_row(target.legal, True)
        self.every_pair, never = np.ones_like(self.legal), np.iinfo(np.int64).max
        self.uncovered_up_to = with_spare_row(np.where(target.pairs, initial_counts, never), never)
        self.pairs = np.count_nonzero(target.pairs)


class Checkpoint:
    """Each figure has one entry for each run.

    Attributes:
        earlier: What `carried` gave at the checkpoint before; empty at the first.
    """

    def __init__(
        self, yardstick: Yardstick, estimates: Estimates, episodes: int, earlier: Snapshot
    ) -> None:
        self._yardstick, self.target = yardstick, yardstick.target
        self.estimates, self.episodes, self.earlier = estimates, episodes, earlier
        self._runs = len(estimates.q)

    def carried(self) -> Snapshot:
        """What the next checkpoint needs of this one."""
        if self.estimates.policy is None:
            return {}
        known = {"regret": self.regret} if "regret" in vars(self) else {}
        return known | {"policy": self.estimates.policy.copy()}

    def filled(self, values: Array) -> Array:
        unvisited = self._yardstick.unvisited
        return values if np.isnan(unvisited) else np.where(np.isnan(values), unvisited, values)

    @kept
    def v(self) -> Array:
        learned, goal = self.estimates, self.target.goal
        if goal is None:
            return learned.v
        if learned.legal is not None:  # each run has its own
            return np.concatenate(
                [
                    goal.state_values(learned.q[i : i + 1], learned.policy[i : i + 1], own)
                    for i, own in enumerate(learned.legal)
                ]
            )
        return goal.state_values(learned.q, learned.policy, self._yardstick.legal)

    @property
    def mean_return(self) -> Array:
        return self.filled(self.estimates.mean_return)

    @kept
    def q_errors(self) -> Errors:
        return self._yardstick.q.errors(self.estimates.q, self._yardstick.unvisited)

    @kept
    def v_errors(self) -> Errors:
        return self._yardstick.v.errors(self.v, self._yardstick.unvisited)

    @property
    def coverage(self) -> Array:
        q, n = self.estimates.q.reshape(self._runs, -1), self.estimates.n.reshape(self._runs, -1)
        found = np.empty(self._runs)
        measure.count_covered(q, n, self._yardstick.uncovered_up_to.ravel(), found)
        return found / self._yardstick.pairs

    @kept
    def regret(self) -> Array:
        judge, policies = self.target.judge, self.estimates.policy
        assert judge is not None
        if "regret" not in self.earlier or (changed := self.policy_changes > 0).all():
            return judge.regrets(policies)
        regret = self.earlier["regret"].copy()
        if changed.any():
            regret[changed] = judge.regrets(policies[changed])
        return regret

    @kept
    def wrong_actions(self) -> Array:
        assert self._yardstick.wrong is not None
        return self._yardstick.wrong.count(self.estimates)

    @property
    def off_target_actions(self) -> Array:
        assert self._yardstick.off_target is not None
        return self._yardstick.off_target.count(self.estimates)

    @kept
    def policy_changes(self) -> Array:
        found = np.full(self._runs, np.nan)
        if self.earlier:
            measure.count_changes(self.estimates.policy, self.earlier["policy"], found)
        return found

    @property
    def last_change(self) -> Array:
        return self.estimates.last_held(self._yardstick.every_pair)

    @property
    def last_wrong(self) -> Array:
        assert self._yardstick.wrong is not None
        if (wrong_now := self.wrong_actions > 0).all():
            return np.full(self._runs, self.episodes)
        left = self.estimates.last_held(self._yardstick.wrong.pairs)
        return np.where(wrong_now, self.episodes, left)

    def tables_by_run(self) -> Iterator[tuple[Array, Array, Array]]:
        """Copies of Q, N and the policy, as a `Run` has them. Prediction's policy is its table."""
        learned = self.estimates
        for run in range(self._runs):
            policy = self.target.policy if learned.policy is None else learned.policy[run, :-1]
            policy = np.array(policy, np.float64 if learned.policy is None else np.int64)
            yield learned.q[run, :-1].copy(), learned.n[run, :-1].copy(), policy
