"""A group's small batches, which are played without leaving the kernel."""

import numpy as np
import pytest

import mcfast as mc
from mcfast.learning import batches
from mcfast.learning.group import Pace, Problem
from mcfast.sampling.sampler import Sampler
from mcfast.support.seeds import RunSeeds
from small_tasks import BLACKJACK
from stats import assert_within_error

STOPS = [700, 5_000, 70_000, 200_001]
CASES = {
    "greedy rows, of many widths": (mc.Greedy(), None),
    "exploring starts": (mc.ExploringStarts(visits="initial"), None),
    "a decaying epsilon": (mc.EpsilonGreedy(mc.Decay(scale=1e4)), None),
    "one start": (mc.EpsilonGreedy(batch=5_000), BLACKJACK.states[7]),
    "a copied behavior": (mc.OffPolicy(), None),
    "a fixed behavior": (mc.OffPolicy("uniform"), None),
    "prediction": (mc.Prediction("uniform"), None),
}


def group_of(method, runs, start=None):
    setup = method.pinned(BLACKJACK).prepare(Problem(BLACKJACK, 1.0, start))
    return setup.begin(RunSeeds(5, np.array(runs)))


def advanced(group):
    reports = []
    for stop in STOPS:
        assert group.advance(stop, Pace(report=reports.append))
    assert sum(reports) == group.episodes.sum() == len(group.episodes) * STOPS[-1]
    return group.snapshot()


@pytest.mark.parametrize("name", CASES)
def test_the_kernel_plays_just_what_a_sampler_would(name, monkeypatch):
    method, start = CASES[name]
    with monkeypatch.context() as patch:
        patch.delattr(Sampler, "pair_sums")
        in_kernel = advanced(group_of(method, range(3), start))
    assert in_kernel["clock.streams"].min() >= 3
    monkeypatch.setattr(batches, "batch_player", lambda *_: None)
    np.testing.assert_equal(advanced(group_of(method, range(3), start)), in_kernel)


@pytest.mark.parametrize("name", ["greedy rows, of many widths", "a copied behavior", "prediction"])
def test_a_run_is_the_same_in_any_company_and_after_any_pause(name, monkeypatch):
    method = CASES[name][0]
    together, alone = advanced(group_of(method, range(3))), group_of(method, [2])
    monkeypatch.setattr(batches, "CALL_STEPS", 1)
    for stop in STOPS:
        while not alone.advance(stop, Pace(should_pause=lambda: True)):
            snapshot, alone = alone.snapshot(), group_of(method, [2])
            alone.restore(snapshot)
    for part, table in alone.snapshot().items():
        np.testing.assert_array_equal(table[0], together[part][2], part)


def test_weights_too_wide_for_the_kernels_player_go_to_a_sampler():
    rare = np.tile([1e-200, 1.0], (BLACKJACK.n_states, 1))
    run = mc.control(BLACKJACK, mc.OffPolicy(rare, initial_q=0.0, batch=5e3), episodes=2e4, seed=0)
    assert run.n[:, 0].sum() == 0 < run.n[:, 1].min() and np.isfinite(run.q[:, 1]).all()


def test_runs_and_their_batches_are_independent():
    """If batches shared a stream, the runs' means would spread too little or too much."""
    group, truth = group_of(mc.Prediction("uniform"), range(400)), mc.solve(BLACKJACK, "uniform")
    for stop in range(1_000, 9_000, 1_000):
        group.advance(stop, Pace())
    means = group.estimates().mean_return
    stderr = mc.evaluate(BLACKJACK, "uniform", episodes=8e5, seed=0).mean_return_stderr * 10
    assert_within_error(means.mean(), truth.mean_return, stderr / 20)
    assert_within_error(means.std(ddof=1), stderr, stderr / np.sqrt(2 * 399))
