"""Sweep a tape backward for returns and importance weights, and hand each step to a sink.

With ρ the next step's ratio π/b and (x', w') its sample, a step's sample for Q is

    w = (1 − β) + β ρ w'        x = R w + γ ρ x'

and (R, 1) at an episode's end. β = 1 gives plain importance sampling and β = γ the
discounting-aware form. Per-decision sampling takes x = R + γ ρ x' instead.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .jit import Array, ByType, inline, kernel, u64
from .moments import (
    GROUPED,
    Credit,
    add_grouped,
    add_plain,
    add_weighted,
    start_entry,
    start_weight,
    state_entry,
    state_weight,
)
from .simd import multiply_add, prefetch
from .tape import (
    AHEAD,
    CACHED_PAIRS,
    INDEX_SHIFT,
    LAST,
    OPENS_EPISODE,
    RANK,
    TIED,
    Tape,
    mark_run,
    step_ahead,
)
from .update import LEAST_WEIGHT, Ordered, Schedule, update

_GOES_ON = np.array([1.0, 0.0])
_TINY_BITS, _HUGE = np.float64(2.0**-64).view(np.uint64), 2.0**64


class Discount(NamedTuple):
    gamma: float
    beta: float
    per_decision: bool


class PlainCells(NamedTuple):
    """Independent on-policy samples, for `moments.fold`."""

    rows: Array
    n_slots: int


class WeightedCells(NamedTuple):
    """Independent off-policy samples, for `moments.fold`."""

    rows: Array
    n_slots: int


class Entries(NamedTuple):
    """Samples that may be correlated, or whose ratio varies within a pair, for `moments.merge`."""

    rows: Array
    credit: Credit
    group: Array  # float64 (1): the number of the current group


class InOrder(NamedTuple):
    """Updates by a step size."""

    values: Ordered
    credit: Credit
    step_size: Schedule
    normalized: bool  # whether estimates divide by weights, not by counts


def put(sink: Any, tag: Any, step: Any, ratio: float, sample: Any) -> None:
    """Take the sample (x, w, scale, plain return) of a step."""


def expect(sink: Any, tag: Any, step: Any) -> None:
    """Ask the cache for the rows that a step will add to."""


_put, _expect = ByType(put), ByType(expect)


@_expect.body(PlainCells)
@_expect.body(WeightedCells)
def _expect_cell(sink: Any, tag: Any, step: Any) -> None:
    prefetch(sink.rows, _cell(sink, tag, step) * u64(sink.rows.shape[1]))


@_expect.body(Entries)
def _expect_entries(sink: Entries, tag: Any, step: Any) -> None:
    for entry in u64(step.pair), state_entry(sink.credit, step.state):
        prefetch(sink.rows, entry * u64(GROUPED))
        prefetch(sink.rows, entry * u64(GROUPED) + u64(GROUPED - 1))


@_expect.body(InOrder)
def _expect_value(sink: InOrder, tag: Any, step: Any) -> None:
    prefetch(sink.values.value, step.pair)


@inline
def _cell(sink: Any, tag: Any, step: Any) -> Any:
    """Repeats have cells too, which nothing reads: that is cheaper than a branch."""
    return (tag & u64(RANK)) * u64(sink.n_slots) + u64(step.pair)


@inline
def _times(sample: Any, factor: float) -> Any:
    return sample[0] * factor, sample[1] * factor, sample[2], sample[3]


@_put.body(PlainCells)
def _put_plain(sink: PlainCells, tag: Any, step: Any, ratio: float, sample: Any) -> None:
    add_plain(sink.rows, _cell(sink, tag, step), 1.0, sample[3])


@_put.body(WeightedCells)
def _put_weighted(sink: Any, tag: Any, step: Any, ratio: float, sample: Any) -> None:
    add_weighted(sink.rows, _cell(sink, tag, step), 1.0, sample)


@_put.body(Entries)
def _put_grouped(sink: Entries, tag: Any, step: Any, ratio: float, sample: Any) -> None:
    credit, group, rank = sink.credit, sink.group[0], np.int64(tag & u64(RANK))
    if rank <= credit.q_rank:
        add_grouped(sink.rows, step.pair, group, sample)
    weight = state_weight(credit, rank, step.pair, ratio)
    if weight >= 0:
        add_grouped(sink.rows, state_entry(credit, step.state), group, _times(sample, weight))
    if rank == OPENS_EPISODE:
        whole = _times(sample, start_weight(credit, ratio))
        add_grouped(sink.rows, start_entry(credit), group, whole)
        sink.group[0] = group + (tag & u64(TIED) == u64(0))


@_put.body(InOrder)
def _put_in_order(sink: InOrder, tag: Any, step: Any, ratio: float, sample: Any) -> None:
    rank = np.int64(tag & u64(RANK))
    if rank <= sink.credit.q_rank:
        _update_entry(sink, step.pair, sample)
    weight = state_weight(sink.credit, rank, step.pair, ratio)
    if weight >= 0:
        _update_entry(sink, state_entry(sink.credit, step.state), _times(sample, weight))


@inline
def _update_entry(sink: InOrder, i: Any, sample: Any) -> None:
    (x, w, scale, _), values = sample, sink.values
    if not sink.normalized:
        x, w = math.ldexp(x, int(scale)) if scale else x, 1.0
    elif scale != values.scale[i] and w > 0:
        held = values.weight[i] if values.weight[i] > LEAST_WEIGHT else 0.0
        held = math.ldexp(held, int(values.scale[i] - scale))
        if held < math.inf:
            values.weight[i], values.scale[i] = held, scale
        else:  # the sample is nothing beside the earlier ones
            x, w = 0.0, 0.0
    update(values, i, x, w, sink.step_size)


@inline
def _sweep(
    tags: Array, steps: Array, ratios: Any, discount: Discount, sink: Any, large: bool
) -> None:
    gamma, beta, per_decision = discount
    g, x, w, ratio = 0.0, 0.0, 1.0, 1.0
    scale, unit = 0.0, 1.0  # x and w are in units of 2^scale, in which 1 is `unit`
    for back in range(u64(len(tags))):
        t = u64(len(tags) - 1) - back
        if large:
            coming = step_ahead(tags, steps, t, -AHEAD)
            expect(sink, coming, steps[coming >> u64(INDEX_SHIFT)])
        tag = u64(tags[t])
        index = tag >> u64(INDEX_SHIFT)
        step = steps[index]
        goes_on = _GOES_ON[tag // u64(LAST) & u64(1)]
        g = multiply_add(gamma * goes_on, g, step.reward)
        if ratios is None:
            put(sink, tag, step, 1.0, (g, 1.0, 0.0, g))
        else:
            onward = goes_on * ratio
            if scale != 0 and onward == 0:
                scale, unit = 0.0, 1.0
            w = multiply_add(beta * onward, w, (1 - beta * goes_on) * unit)
            x = multiply_add(gamma * onward, x, step.reward * (1.0 if per_decision else w))
            tiny = np.float64(w).view(np.uint64) - u64(1) < _TINY_BITS  # but not 0
            if (tiny or w > _HUGE) and not per_decision:
                w, shift = math.frexp(w)
                x, scale = math.ldexp(x, -shift), scale + shift
                unit = math.ldexp(1.0, min(-int(scale), 1000))
            ratio = ratios[index]
            put(sink, tag, step, ratio, (x, w, scale, g))


@kernel
def accumulate(tape: Tape, seen: Any, ratios: Any, discount: Discount, sink: Any) -> None:
    """Put every step of a tape, marking repeats first unless `seen` is None.

    `ratios` has π/b for each of `tape.steps`, or is None.
    """
    for lane in range(len(tape.ends)):
        tags = tape.tags[lane][: tape.ends[lane]]
        if seen is not None:  # lane by lane, so that the sweep finds its records in the cache
            mark_run(tags, tape.steps, *seen)
        if len(sink.rows) > 4 * CACHED_PAIRS:
            _sweep(tags, tape.steps, ratios, discount, sink, True)
        else:
            _sweep(tags, tape.steps, ratios, discount, sink, False)


@kernel
def accumulate_in_order(tape: Tape, ratios: Any, discount: Discount, sink: Any) -> None:
    """The same for a tape of one lane, episode by episode, each from its last step."""
    tags, start = tape.tags[0], 0
    for t in range(tape.ends[0]):
        if tags[t] & LAST:
            _sweep(tags[start : t + 1], tape.steps, ratios, discount, sink, False)
            start = t + 1
