"""What batched control asks of a sampler: another policy, and the sums for Q."""

import dataclasses

import numpy as np
import pytest

import mcfast as mc
from mcfast.envs.policies import one_hot, soften, uniform
from mcfast.envs.step_limit import StepLimit
from mcfast.sampling import lanes
from mcfast.sampling.choose import sampler_for
from mcfast.sampling.job import Job
from mcfast.sampling.tables import Layout, Tables
from mcfast.support.seeds import Streams
from stats import assert_within_error

BLACKJACK = mc.Blackjack()
CYCLIC = mc.RandomMDP(6, 3, end=0.3)
LARGE = mc.RandomMDP(1100, 2, end=0.3)  # too many states for a packed table
ONWARD = [[(0.5, 1, 1, False), (0.5, 2, -1, False)], [(1, 2, 3, False)]]
LAST = [[(0.5, 0, 2, True), (0.5, 0, 5, True)], [(1, 0, -4, True)]]
# State 2 is met after no step, one or two.
ACYCLIC = mc.TabularMDP(
    [ONWARD, [[(1, 2, 1, False)], [(1, 0, 2, True)]], LAST], [0.5, 0.2, 0.1], instant=[(0.2, 7)]
)


def policy(env, seed, epsilon=0.0):
    actions = np.random.default_rng(seed).integers(env.n_actions, size=env.n_states)
    return soften(env, one_hot(env, actions), epsilon)


def off_policy(env, **options):
    return Job(env, policy(env, 0), policy(env, 1, 0.8), **{"weighting": "weighted"} | options)


def assert_identical(one, other):
    np.testing.assert_equal(one._asdict(), other._asdict())


JOBS = {
    "histogram": Job(BLACKJACK, uniform(BLACKJACK)),
    "histogram, initial": Job(BLACKJACK, policy(BLACKJACK, 0), visits="initial"),
    "histogram, exploring": Job(BLACKJACK, policy(BLACKJACK, 0), exploring=BLACKJACK.legal / 400),
    "histogram, off-policy": off_policy(BLACKJACK),
    "lanes": Job(CYCLIC, uniform(CYCLIC), gamma=0.9),
    "lanes, large": Job(LARGE, policy(LARGE, 0, 0.1), visits="every"),
    "lanes, initial": Job(ACYCLIC, uniform(ACYCLIC), gamma=0.5, visits="initial"),
    "lanes, off-policy": off_policy(ACYCLIC, gamma=0.5, weighting="weighted-discounting-aware"),
    "lanes, windowed": off_policy(CYCLIC.with_max_steps(3), limit=StepLimit(3, windowed=True)),
    "lanes, voided": off_policy(CYCLIC.with_max_steps(3), limit=StepLimit(3), voids_cut=True),
    "aggregate": Job(ACYCLIC, uniform(ACYCLIC), gamma=0.5, sampler="aggregate"),
    "aggregate, exploring": Job(
        BLACKJACK, policy(BLACKJACK, 0), exploring=BLACKJACK.legal / 400, sampler="aggregate"
    ),
    "aggregate, off-policy": off_policy(ACYCLIC, gamma=0.5, sampler="aggregate"),
}


def assert_sums_are_the_tables(job, episodes):
    sampler, tables, layout = sampler_for(job), Tables.empty(job), Layout(job.env)
    sampler.sample(tables, episodes, Streams(1))
    sums = sampler.pair_sums(episodes, Streams(1))
    assert (sums.steps, sums.truncated) == (tables.steps, tables.truncated)
    assert np.array_equal(sums.counts, layout.q(tables.counts()).ravel())
    assert sums.returns == pytest.approx(layout.q(tables.return_sums()).ravel(), abs=1e-8)
    assert sums.weights == pytest.approx(layout.q(tables.weight_sums()).ravel(), 1e-9, 0)
    return sums


@pytest.mark.parametrize("episodes", [1, 30_000])
@pytest.mark.parametrize("name", JOBS)
def test_pair_sums_are_those_of_the_full_tables(name, episodes):
    assert_sums_are_the_tables(JOBS[name], episodes)


def test_pair_sums_keep_weights_far_below_1():
    step = [[(1, state + 1, 1, state == 99)] for state in range(100)]
    env = mc.TabularMDP([[outcomes] * 2 for outcomes in step], np.arange(100) == 0)
    job = Job(env, np.tile([0.99, 0.01], (100, 1)), uniform(env), "weighted")
    sums = assert_sums_are_the_tables(job, 100)
    assert 0 < sums.weights[0] < 2.0**-64 and sums.earned == 100 * 100


@pytest.mark.parametrize("name", JOBS)
def test_episodes_earn_the_acting_policys_value(name):
    job, streams, episodes = JOBS[name], Streams(2), 500
    sampler, truth = sampler_for(job), mc.solve(job.env, job.acting, gamma=job.gamma)
    mean = truth.mean_return if job.exploring is None else (truth.q * job.exploring).sum()
    earned = [sampler.pair_sums(episodes, streams).earned / episodes for _ in range(200)]
    assert_within_error(np.mean(earned), mean, np.std(earned, ddof=1) / np.sqrt(len(earned)))


@pytest.mark.parametrize(
    ("options", "opening"),
    [
        ({}, [[0.25, 0.25], [0.1, 0.1], [0.05, 0.05]]),
        ({"start": 1}, [[0, 0], [0.5, 0.5], [0, 0]]),
        ({"exploring": np.array([[0, 0.7], [0.2, 0], [0.1, 0]])}, [[0, 0.7], [0.2, 0], [0.1, 0]]),
    ],
)
def test_a_table_with_no_start_row_opens_episodes_at_their_rates(options, opening, monkeypatch):
    monkeypatch.setattr(lanes, "_outcome_keys", lambda _: None)  # as for a large task
    job, episodes = Job(ACYCLIC, uniform(ACYCLIC), gamma=0.5, visits="initial", **options), 200_000
    sums, chance = sampler_for(job).pair_sums(episodes, Streams(0)), np.ravel(opening)
    assert_within_error(sums.counts / episodes, chance, np.sqrt(chance * (1 - chance) / episodes))
    truth = chance @ mc.solve(ACYCLIC, "uniform", gamma=0.5).q.ravel() + 7 * (1 - chance.sum())
    assert_within_error(sums.earned / episodes, truth, 4 / np.sqrt(episodes))


def test_a_carried_sampler_follows_starts_that_are_written_over():
    starts = LARGE.legal / LARGE.legal.size
    job = Job(LARGE, uniform(LARGE), visits="initial", exploring=starts)
    first = sampler_for(job)
    assert first.pair_sums(500, Streams(0)).counts.max() < 10
    starts[:], starts[3, 1] = 0, 1
    assert first.for_job(dataclasses.replace(job)).pair_sums(500, Streams(0)).counts[7] == 500


def deal(hidden, rng):
    over = rng.random() < 0.25
    return 0, -1, 3.0 * over, over


def pay(hidden, action, rng):
    return 0, -1, 1.0 + action, rng.random() < 0.5


@pytest.mark.parametrize("behavior", [False, True])
def test_a_simulator_earns_what_it_pays(behavior):
    env, target = mc.Simulator(deal, pay, states=1, actions=2), np.array([[1.0, 0.0]])
    job = Job(env, target, uniform(env), "weighted") if behavior else Job(env, target)
    sums = sampler_for(job).for_job(job).pair_sums(40_000, Streams(0))
    assert_within_error(sums.earned / 40_000, 0.75 + 1.5 * (1.5 if behavior else 1), 2 / 200)
    assert_sums_are_the_tables(job, 1000)


@pytest.mark.parametrize("name", JOBS)
def test_a_carried_sampler_is_a_fresh_one(name):
    job = JOBS[name]
    env, field = job.env, "policy" if job.behavior is None else "behavior"
    first = carried = sampler_for(job).for_job(job, 3)
    before, table = first.pair_sums(30_000, Streams(3)), job.acting.copy()
    # One array is written over: no row, a few rows, rows of other widths, and then all.
    for rows, epsilon, episodes in (0, 0, 50), (2, 0.5, 30_000), (3, 0, 50), (None, 0.1, 30_000):
        table[:rows] = policy(env, rows or 0, epsilon)[:rows]
        job = dataclasses.replace(job, **{field: table})
        carried, fresh = carried.for_job(job), sampler_for(job).for_job(job, 3)
        assert_identical(*(s.pair_sums(episodes, Streams(3)) for s in (carried, fresh)))
    assert_identical(first.pair_sums(30_000, Streams(3)), before)


def test_a_sampler_is_carried_to_weights_too_wide_for_a_histogram_and_back():
    tame = off_policy(BLACKJACK)
    carried = sampler_for(tame)
    for job in dataclasses.replace(tame, policy=policy(BLACKJACK, 0, 1e-200)), tame:
        carried, fresh = carried.for_job(job, 3), sampler_for(job)
        assert_identical(carried.pair_sums(999, Streams(0)), fresh.pair_sums(999, Streams(0)))


def test_a_sampler_is_not_carried_to_another_problem():
    job = JOBS["histogram"]
    with pytest.raises(ValueError, match="other policies"):
        sampler_for(job).for_job(dataclasses.replace(job, gamma=0.9))


@pytest.mark.parametrize(("name", "episodes"), [("histogram, off-policy", 5e6), ("lanes", 1e6)])
def test_pair_sums_do_not_depend_on_the_threads(name, episodes):
    sampler, reports = sampler_for(JOBS[name]), []
    one = sampler.pair_sums(int(episodes), Streams(4), 1, reports.append)
    assert len(reports) > 4 and sum(reports) == episodes
    for threads in 2, 5:
        assert_identical(sampler.pair_sums(int(episodes), Streams(4), threads), one)
