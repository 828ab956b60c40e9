"""Sweep a tape backward for returns and importance weights, and hand each step to a sink."""

import math
from typing import Any, NamedTuple

import numpy as np

from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.base.simd import prefetch, select
from mcfast_kernels.returns.recursion import (
    Discount,
    WeightedReturn,
    plain_return,
    unweighted,
    weighted_return,
)
from mcfast_kernels.returns.sinks import expect, put
from mcfast_kernels.returns.stretch import NO_STRETCH, joined, one_step, through
from mcfast_kernels.returns.tape import (
    AHEAD,
    CACHED_PAIRS,
    CUT,
    INDEX_SHIFT,
    LAST,
    Tape,
    mark_run,
    step_ahead,
)

WINDOW = np.dtype([(name, np.float64) for name in WeightedReturn._fields])

_UNLESS = np.array([1.0, 0.0])  # indexed by a flag, since a choice between floats is a branch
_TINY_BITS, _HUGE = np.float64(2.0**-64).view(np.uint64), 2.0**64


class Ratios(NamedTuple):
    """π/b for each of a tape's STEP records, or for each pair, of which there are fewer."""

    values: Array
    by_pair: bool


@inline
def _place(ratios: Ratios, steps: Array, index: Any) -> Any:
    return select(ratios.by_pair, u64(steps[index].pair), index)


@inline
def _ratio(ratios: Any, steps: Array, index: Any) -> float:
    return 1.0 if ratios is None else ratios.values[_place(ratios, steps, index)]


@inline
def _sweep(
    codes: Array, steps: Array, ratios: Any, discount: Discount, sink: Any, large: bool
) -> None:
    """Put whole episodes, from the last step back. `large` tables are fetched ahead of use."""
    voiding = u64(CUT * discount.voids_cut)
    g, x, w, ratio = 0.0, 0.0, 1.0, 1.0
    scale, unit = 0.0, 1.0  # x and w are in units of 2^scale, in which 1 is `unit`
    for back in range(u64(len(codes))):
        t = u64(len(codes) - 1) - back
        if large:
            coming = step_ahead(codes, steps, t, -AHEAD)
            expect(sink, coming, steps[coming >> u64(INDEX_SHIFT)])
            if ratios is not None:
                prefetch(ratios.values, _place(ratios, steps, coming >> u64(INDEX_SHIFT)))
        step_code = u64(codes[t])
        index = step_code >> u64(INDEX_SHIFT)
        step = steps[index]
        goes_on = _UNLESS[step_code // u64(LAST) & u64(1)]
        g = plain_return(step.reward, discount.gamma * goes_on, g)
        if ratios is None:
            put(sink, step_code, step, 1.0, unweighted(g))
        else:
            onward = goes_on * ratio
            if scale != 0 and onward == 0:
                scale, unit = 0.0, 1.0
            ending = (1 - discount.beta * goes_on) * _UNLESS[(step_code & voiding) // u64(CUT)]
            x, w = weighted_return(discount, step.reward, onward, x, w, ending * unit)
            tiny = np.float64(w).view(np.uint64) - u64(1) < _TINY_BITS  # but not 0
            if (tiny or w > _HUGE) and not discount.per_decision:
                w, shift = math.frexp(w)
                x, scale = math.ldexp(x, -shift), scale + shift
                unit = math.ldexp(1.0, min(-int(scale), 1000))
            ratio = _ratio(ratios, steps, index)
            put(sink, step_code, step, ratio, WeightedReturn(x, w, scale, g))


@routine
def _sweep_windows(
    codes: Array, steps: Array, ratios: Any, discount: Discount, window: Array, sink: Any
) -> None:
    """Put the first H steps of an episode that is longer, each with its own H rewards.

    Every window holds step H − 1. Its part from there on is found going forward and kept in
    `window`, which has H records, and the part before going backward.
    """
    last, stretch = len(window) - 1, NO_STRETCH
    rescales = ratios is not None and discount.beta == 1 and not discount.per_decision
    for t in range(last, len(codes)):
        index = u64(codes[u64(t)]) >> u64(INDEX_SHIFT)
        reward = steps[index].reward
        if t > last:
            before = steps[u64(codes[u64(t - 1)]) >> u64(INDEX_SHIFT)].reward
            ratio = _ratio(ratios, steps, index)
            stretch = joined(stretch, one_step(discount, before, ratio), rescales)
        sample = through(stretch, unweighted(reward))
        kept = window[u64(t - last)]
        kept.plain = sample.plain
        if ratios is not None:
            kept.x, kept.w, kept.scale = sample.x, sample.w, sample.scale
    stretch, ratio = NO_STRETCH, 1.0
    for t in range(last, -1, -1):
        step_code = u64(codes[u64(t)])
        index = step_code >> u64(INDEX_SHIFT)
        if t < last:
            stretch = joined(one_step(discount, steps[index].reward, ratio), stretch, rescales)
        end, ratio = window[u64(min(t, len(codes) - 1 - last))], _ratio(ratios, steps, index)
        sample = through(stretch, WeightedReturn(end.x, end.w, end.scale, end.plain))
        if ratios is None:
            sample = unweighted(sample.plain)
        put(sink, step_code, steps[index], ratio, sample)


@inline
def _next_long_episode(codes: Array, start: int, limit: int) -> tuple[int, int]:
    """Where the first episode of over `limit` steps begins and ends; at the end, if none does."""
    while start + limit < len(codes):
        t = start + limit - 1
        while t >= start and not codes[u64(t)] & LAST:
            t -= 1
        if t < start:
            stop = start + limit
            while not codes[u64(stop)] & LAST:
                stop += 1
            return start, stop + 1
        start = t + 1
    return len(codes), len(codes)


@routine
def _sweep_whole_episodes(
    codes: Array, steps: Array, seen: Any, ratios: Any, discount: Discount, sink: Any
) -> None:
    if seen is not None:  # just before the sweep, which then finds its records in the cache
        mark_run(codes, steps, seen)
    if len(sink.rows) > 4 * CACHED_PAIRS:
        _sweep(codes, steps, ratios, discount, sink, True)
    else:
        _sweep(codes, steps, ratios, discount, sink, False)


@kernel
def accumulate(
    tape: Tape, seen: Any, ratios: Any, discount: Discount, window: Any, sink: Any
) -> tuple[int, int]:
    """Put every step of a tape, marking repeats first unless `seen` is None.

    `ratios` are `Ratios`, or None on-policy. `window` is None, or WINDOW scratch
    as long as the step limit. Returns the episodes that passed the limit, and their steps past it.
    """
    cut = uncounted = 0
    for lane in range(len(tape.ends)):
        codes, done = tape.codes[lane][: tape.ends[lane]], 0
        while done < len(codes):
            start = stop = len(codes)
            if window is not None:
                start, stop = _next_long_episode(codes, done, len(window))
            _sweep_whole_episodes(codes[done:start], tape.steps, seen, ratios, discount, sink)
            if window is not None:  # noqa: SIM102 (Numba prunes only a bare test for None)
                if start < stop:
                    if seen is not None:
                        mark_run(codes[start : start + len(window)], tape.steps, seen)
                    _sweep_windows(codes[start:stop], tape.steps, ratios, discount, window, sink)
                    cut, uncounted = cut + 1, uncounted + stop - start - len(window)
            done = stop
    return cut, uncounted


@kernel
def accumulate_in_order(
    tape: Tape, ratios: Any, discount: Discount, window: Any, sink: Any
) -> None:
    """The same for a tape of one lane, episode by episode, each from its last step."""
    codes, start = tape.codes[0], 0
    for t in range(tape.ends[0]):
        if codes[t] & LAST:
            episode, start = codes[start : t + 1], t + 1
            if window is not None:  # noqa: SIM102
                if len(episode) > len(window):
                    _sweep_windows(episode, tape.steps, ratios, discount, window, sink)
                    continue
            _sweep(episode, tape.steps, ratios, discount, sink, False)
