"""Updates that are applied one sample at a time, in order."""

import math
from typing import Any, NamedTuple

from mcfast_kernels.base.jit import Array, inline, kernel, u64

LEAST_WEIGHT = 1e-300  # a C of 0 would mean that an entry has no estimate
NO_ESTIMATE = -1e300  # a Q below every real one, and above an illegal action's


class Schedule(NamedTuple):
    """start / (1 + k / scale)^power at the k-th use, counting from 0."""

    start: float
    scale: float
    power: float


class Values(NamedTuple):
    """Estimates that take their samples one by one."""

    value: Array  # float64
    visits: Array  # int64: N
    weight: Array  # float64: C, the sum of weights; under a step size their running mean


class Move(NamedTuple):
    """What an update did to an estimate."""

    before: float
    after: float
    existed: float  # above 0 if there was one before, and else 0


class Ordered(NamedTuple):
    """Prediction's `Values` under a step size, whose weights may leave the range of floats."""

    value: Array
    visits: Array
    weight: Array
    scale: Array  # float64: `weight` is in units of 2^scale


@inline
def scheduled(schedule: Schedule, k: Any) -> float:
    if schedule.power == 0:
        return schedule.start
    base = 1 + k / schedule.scale
    return schedule.start / (base if schedule.power == 1 else base**schedule.power)


@inline
def has_estimate(values: Values, averages: bool, i: Any) -> bool:
    """Under a step size, the initial value is one. `weight` is empty where every weight is 1."""
    if len(values.weight):
        return values.weight[i] > 0
    return (values.visits[i] > 0) | (not averages)


@kernel
def write_estimates(values: Values, averages: bool, estimates: Array) -> None:
    """Each value, or NaN where there is no estimate or the action is illegal."""
    for i in range(u64(len(estimates))):
        known = has_estimate(values, averages, i) & (values.value[i] > -math.inf)
        estimates[i] = values.value[i] if known else math.nan


@inline
def update_weighted(
    values: Values | Ordered, i: Any, x: float, w: float, alpha: float, averages: bool
) -> float:
    """Q ← Q + α (x − wQ) / C, with x = wG. Returns the new Q.

    Averages have α = 1 and C ← C + w. Otherwise C ← C + α (w − C), which stays 1 on-policy and
    keeps large weights from overshooting.
    """
    before = values.weight[i]
    weight = before + w
    if not averages and weight > 0:
        weight = max(before + alpha * (w - before) if alpha < 1 else w, LEAST_WEIGHT)
    value = values.value[i]
    if w > 0:
        value = value if before else 0.0  # the first estimate replaces whatever stood there
        value += alpha * (x - w * value) / weight
    values.value[i], values.weight[i] = value, weight
    return value


@inline
def moved_plainly(value: float, target: float, visits: int, alpha: float, averages: bool) -> float:
    """The same for w = 1, where C is N or 1 and need not be kept. N counts this visit already."""
    if averages:
        value *= min(visits - 1.0, 1.0)  # the first return replaces whatever stood there
        return value + (target - value) / visits
    return value + alpha * (target - value)


@inline
def update(values: Values | Ordered, i: Any, x: float, w: float, step_size: Schedule) -> None:
    """Count a visit, and take its sample by a step size."""
    update_weighted(values, i, x, w, scheduled(step_size, values.visits[i]), False)
    values.visits[i] += 1
