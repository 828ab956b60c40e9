"""What the default method knows of each pair, and how sure it is of each choice.

Tables are flat, by pair. Short runs spend most of their time here, so loops avoid branches.
"""

import math
from typing import Any, NamedTuple

from mcfast_kernels.base.jit import Array, inline, kernel, routine, u64
from mcfast_kernels.base.simd import select
from mcfast_kernels.returns.moments import (
    CENTRE,
    COUNT,
    DEVIATION,
    DEVIATION_SQUARED,
    PLAIN,
    SCALE,
    WEIGHT,
    WEIGHT_DEVIATION,
    WEIGHT_SQUARED,
)

MARGIN = 3.5  # standard errors by which a choice is settled
TOLERANCE = 1e-3  # a gain that does not matter, in standard deviations of all returns
EVEN = 0.25  # the share of exploration that ignores doubt, in case that is misplaced
FEWEST = 1.5  # a pair with less weight has one return at most, and so no spread


class Evidence(NamedTuple):
    """Weighted returns. Where `weight` is 0 the others mean nothing."""

    mean: Array
    weight: Array
    squares: Array  # of deviations from the mean


class Plan(NamedTuple):
    """What to do about the evidence, for an action that is z standard errors behind the best."""

    greedy: Array  # int64, by state
    acting: Array  # π(a|s) ∝ exp(−z²/2)
    doubt: Array  # 1 / (1 + z²)², and for the greedy action that of its closest rival
    doubtful: Array  # by state: whether a rival is within the margin


@inline
def _pairs_of(state: int, n_actions: int) -> range:
    return range(u64(state * n_actions), u64((state + 1) * n_actions))


@inline
def _rival(first: Any, best: Any, number: int) -> Any:
    """One of the pairs from `first` on, counted without `best`."""
    pair = first + u64(number)
    return pair + u64(pair >= best)


@inline
def _ratio(top: float, bottom: float) -> float:
    """0 where both are."""
    return top / (bottom + (bottom == 0))


@routine
def read_sums(rows: Array, batch: Evidence, visits: Array) -> None:
    """Fill `batch` from the pairs' rows of `moments`, and add their samples to `visits`."""
    is_plain = rows.shape[1] == PLAIN
    for pair in range(u64(len(visits))):
        row = rows[pair]
        weight, cross = row[COUNT] if is_plain else row[WEIGHT], row[DEVIATION]
        shift = _ratio(row[DEVIATION], weight)  # from the centre to the mean
        if not is_plain:
            cross = 2 * row[WEIGHT_DEVIATION] - shift * row[WEIGHT_SQUARED]
        squares = max(row[DEVIATION_SQUARED] - shift * cross, 0.0)
        if not is_plain and row[SCALE]:
            scale = int(row[SCALE])
            weight, squares = math.ldexp(weight, scale), math.ldexp(squares, 2 * scale)
        batch.mean[pair], batch.weight[pair] = row[CENTRE] + shift, weight
        batch.squares[pair] = squares
        visits[pair] += int(row[COUNT])


@routine
def shift_together(known: Evidence, batch: Evidence, n_actions: int, fewest: int) -> None:
    """Move each state's means by their common change, if `fewest` of its actions show one.

    So an action is not ahead merely for having been tried under a later policy.
    """
    for state in range(len(known.mean) // n_actions):
        moved, trusted, actions = 0.0, 0.0, 0
        for pair in _pairs_of(state, n_actions):
            old, new = known.weight[pair], batch.weight[pair]
            trust = _ratio(old, old + new) * new
            moved += trust * (batch.mean[pair] - known.mean[pair])
            trusted, actions = trusted + trust, actions + (trust > 0)
        shift = _ratio(moved, trusted) * (actions >= fewest)
        for pair in _pairs_of(state, n_actions):
            known.mean[pair] += shift


@routine
def absorb(known: Evidence, batch: Evidence, memory: float) -> None:
    """Add a batch, with the weight of each of its pairs' earlier returns multiplied by `memory`."""
    for pair in range(u64(len(known.mean))):
        new, mean = batch.weight[pair], known.mean[pair]
        kept = memory if new > 0 else 1.0
        old, gap = kept * known.weight[pair], batch.mean[pair] - mean
        share = _ratio(new, old + new)
        between = gap * gap * old * share
        known.squares[pair] = kept * known.squares[pair] + batch.squares[pair] + between
        known.mean[pair] = mean + share * gap if old else batch.mean[pair]
        known.weight[pair] = old + new


@routine
def _overall_variance(known: Evidence) -> float:
    """That of all returns together, whatever their pair."""
    total, centre, spread = 0.0, 0.0, 0.0
    for pair in range(u64(len(known.mean))):
        total += known.weight[pair]
        centre += known.weight[pair] * known.mean[pair]
    centre = _ratio(centre, total)
    for pair in range(u64(len(known.mean))):
        gap = known.mean[pair] - centre
        spread += known.squares[pair] + known.weight[pair] * gap * gap
    return _ratio(spread, total)


@inline
def _z_squared(known: Evidence, best: Any, rival: Any, prior: float, tolerance: float) -> Any:
    """For the claim that the rival gains less than `tolerance`. `prior` adds to both `squares`."""
    gap = known.mean[best] - known.mean[rival] + tolerance
    of_best, of_rival = known.weight[best], known.weight[rival]
    shown = (of_rival >= FEWEST) & (of_best >= FEWEST * (prior > 0)) & (gap > 0)
    variance = (known.squares[best] + prior) / of_best**2
    variance += (known.squares[rival] + prior) / of_rival**2
    return select(shown, gap * gap / variance, 0.0)


@routine
def choose(known: Evidence, legal: Array, untried: Array, plan: Plan) -> None:
    """Fill in `greedy`, from `untried` where a state has no returns, and `acting` up to MARGIN."""
    n_actions = len(legal) // len(untried)
    for state in range(len(untried)):
        first = u64(state * n_actions)
        best, highest = first + u64(untried[state]), -math.inf
        for pair in _pairs_of(state, n_actions):
            mean = select(legal[pair] & (known.weight[pair] > 0), known.mean[pair], -math.inf)
            best, highest = select(mean > highest, pair, best), max(highest, mean)
        plan.greedy[state] = best - first
        total = plan.acting[best] = 1.0 * legal[best]
        for number in range(n_actions - 1):
            pair = _rival(first, best, number)
            z2 = min(_z_squared(known, best, pair, 0.0, 0.0), MARGIN * MARGIN)
            odds = math.exp(-z2 / 2) * (legal[pair] & (z2 < MARGIN * MARGIN))
            plan.acting[pair], total = odds, total + odds
        for pair in _pairs_of(state, n_actions):
            plan.acting[pair] = _ratio(plan.acting[pair], total)


@routine
def weigh_doubt(known: Evidence, legal: Array, plan: Plan) -> float:
    """Fill in `doubt` and `doubtful`. Returns the gain that is taken not to matter.

    Equal returns do not show that all must be. So, as in Wilson's interval, a pair's spread counts
    MARGIN² more returns, which vary as all returns do.
    """
    variance, n_actions = _overall_variance(known), len(legal) // len(plan.greedy)
    prior, tolerance = MARGIN * MARGIN * variance, TOLERANCE * math.sqrt(variance)
    for state in range(len(plan.greedy)):
        first, closest = u64(state * n_actions), math.inf
        best = first + u64(plan.greedy[state])
        for number in range(n_actions - 1):
            pair = _rival(first, best, number)
            z2 = _z_squared(known, best, pair, prior, tolerance) if legal[pair] else math.inf
            plan.doubt[pair], closest = 1 / (1 + z2) ** 2, min(closest, z2)
        plan.doubt[best] = 1 / (1 + closest) ** 2
        plan.doubtful[state] = closest < MARGIN * MARGIN
    return tolerance


@kernel
def spread_starts(doubt: Array, legal: Array, starts: Array) -> None:
    """Write each pair's chance as a start."""
    pairs, total = 0, 0.0
    for pair in range(u64(len(legal))):
        pairs, total = pairs + legal[pair], total + doubt[pair]
    per_pair, per_doubt = (EVEN / pairs, (1 - EVEN) / total) if total else (1 / pairs, 0.0)
    for pair in range(u64(len(legal))):
        starts[pair] = per_pair * legal[pair] + per_doubt * doubt[pair]
