"""The default method's rounds: how large they are, and what each does to a run."""

from typing import NamedTuple

import numpy as np

from mcfast_kernels.base.jit import Array, inline, kernel, u64
from mcfast_kernels.base.rng import Random, seed
from mcfast_kernels.learn import evidence
from mcfast_kernels.learn.evidence import Evidence, Plan
from mcfast_kernels.play import direct
from mcfast_kernels.play.direct import DirectPlay

CALL_STEPS = 2**22  # after which a kernel returns, so that Ctrl-C is heard

TOTALS = np.dtype(
    [(name, np.int64) for name in ("episodes", "steps", "truncated", "streams")]
    + [("earned", np.float64), ("tolerance", np.float64)]  # as `weigh_doubt` gives it
)


class RunTables(NamedTuple):
    """A run. Its tables are flat, by pair."""

    totals: Array  # TOTALS (1)
    n_actions: int
    legal: Array
    visits: Array
    left_at: Array  # the last episode after which a pair was the policy's
    known: Evidence  # compares actions
    plain: Evidence  # is never shifted, so its values are possible ones
    plan: Plan
    batch: Evidence  # scratch
    before: Array  # scratch, by state


class RoundSizes(NamedTuple):
    """A round adds 1/`share` of the episodes so far, and at least `least`."""

    least: int
    share: int


@inline
def round_size(sizes: RoundSizes, episodes: int) -> int:
    return max(sizes.least, episodes // sizes.share)


@kernel
def take_in(run: RunTables, rows: Array, episodes: int, own_start: bool) -> None:
    """Learn from the `moments` rows of new episodes, which explored or had their `own_start`."""
    totals = run.totals[0]
    memory = totals.episodes / (totals.episodes + episodes)
    totals.episodes += episodes
    evidence.read_sums(rows, run.batch, run.visits)
    # One action alone cannot tell its own change from its state's, and is given the benefit.
    evidence.shift_together(run.known, run.batch, run.n_actions, 1 if own_start else 2)
    evidence.absorb(run.known, run.batch, memory)
    if not own_start:
        evidence.absorb(run.plain, run.batch, memory * memory)


@kernel
def improve(run: RunTables, ranked: Evidence, untried: Array) -> None:
    """Make the next round's plan, with the actions that `evidence.choose` finds in `ranked`."""
    totals, greedy = run.totals[0], run.plan.greedy
    for state in range(len(greedy)):
        run.before[state] = greedy[state]
    evidence.choose(ranked, run.legal, untried, run.plan)
    totals.tolerance = evidence.weigh_doubt(run.known, run.legal, run.plan)
    for state in range(len(greedy)):
        if greedy[state] != run.before[state]:
            run.left_at[state * run.n_actions + run.before[state]] = totals.episodes


@kernel
def play_small_rounds(
    run: RunTables,
    sizes: RoundSizes,
    player: DirectPlay,
    rng: Random,
    key: Array,
    starts: Array,
    cells: Array,
    until: int,
    largest: int,
) -> None:
    """Play a round, cut short at `until` episodes, and then whole ones of up to `largest`.

    `rng`, `starts` and the PLAIN `cells` are scratch. `key` is that of the run's streams.
    """
    totals = run.totals[0]
    last_step = totals.steps + CALL_STEPS
    episodes = min(round_size(sizes, totals.episodes), until - totals.episodes)
    while episodes <= min(largest, until - totals.episodes) and totals.steps < last_step:
        seed(rng.state, key, totals.streams)
        totals.streams += 1
        for i in range(u64(cells.size)):  # `fill` is far slower
            cells.flat[i] = 0.0
        evidence.spread_starts(run.plan.doubt, run.legal, starts)
        totals.steps += direct.play(player, starts, run.plan.acting, rng, episodes, cells)
        take_in(run, cells, episodes, False)
        improve(run, run.known, run.plan.greedy)
        episodes = round_size(sizes, totals.episodes)
