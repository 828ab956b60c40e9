"""The control methods."""

import math

import numba
import numpy as np
import pandas as pd
import pytest

import mcfast as mc
from references import textbook
from small_tasks import BLACKJACK, bandit, random_policy, random_task
from stats import assert_frequencies, assert_rate, assert_within_error


def log_bonus(n, action):
    return 0.7 * math.sqrt(math.log(n.sum()) / n[action]) if n[action] else math.inf


def sqrt_bonus(n, action):
    return 0.7 * math.sqrt(n.sum()) / (1 + n[action])


# Each method, the steps of an episode that must be greedy, and with what bonus.
METHODS = {
    "greedy": (mc.Greedy, {}, slice(None), None),
    "exploring starts": (mc.ExploringStarts, {}, slice(1, None), None),
    "epsilon": (mc.EpsilonGreedy, {"epsilon": 0.3}, slice(0), None),
    "ucb": (mc.UCB, {"c": 0.7}, slice(None), log_bonus),
    "ucb sqrt": (mc.UCB, {"c": 0.7, "bonus": "sqrt"}, slice(None), sqrt_bonus),
}
# Options, and the same for the reference.
VARIANTS = [
    ({"visits": "first", "ties": "random"}, {}),
    (
        {"visits": "every", "ties": "last", "initial_q": 1.5, "initial_counts": 2},
        {"q": 1.5, "n": 2},
    ),
    ({"visits": "initial", "ties": "first"}, {}),
    ({"visits": "first", "ties": "first", "step_size": 0.2, "initial_q": 3}, {"q": 3}),
    ({"visits": "every", "ties": "first", "step_size": mc.Decay(power=0.6)}, {}),
]
STEP_SIZES = {None: None, 0.2: lambda n: 0.2, mc.Decay(power=0.6): lambda n: n**-0.6}


def replay(env, method, learner, episodes, greedy_steps=slice(0), bonus=None, behavior=None):
    """The episodes that `control` plays must teach the reference the same tables."""
    options = {"episodes": episodes, "gamma": learner.gamma, "seed": 1}
    for episode in textbook.episodes_of(mc.play(env, method, **options)):
        episode = [(env.index(state), action, reward) for state, action, reward in episode]
        for state, action, _ in episode[greedy_steps]:
            assert action in learner.best(state, bonus)
        learner.learn(episode, behavior)
    run = mc.control(env, method, **options)
    assert (run.n == learner.n).all()
    assert run.q == pytest.approx(np.where(learner.c > 0, learner.q, np.nan), nan_ok=True)
    for state in np.flatnonzero(run.n.any(axis=1)):
        if not np.isnan(run.q[state]).all() and not learner.step_size:
            assert run.v[state] == np.nanmax(run.q[state])


@pytest.mark.parametrize("cycles", [True, False])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", METHODS)
def test_batch_1_is_the_textbooks_algorithm(name, variant, cycles):
    (kind, own, greedy_steps, bonus), (options, start) = METHODS[name], variant
    env, step_size = random_task(0, 6, cycles=cycles), STEP_SIZES[options.get("step_size")]
    shared = {key: options[key] for key in ("visits", "ties")}
    learner = textbook.Learner(env.legal, gamma=0.9, step_size=step_size, **shared, **start)
    replay(env, kind(batch=1, **own, **options), learner, 1_500, greedy_steps, bonus)


@pytest.mark.parametrize("ties", ["random", "first", "last"])
@pytest.mark.parametrize("name", METHODS)
def test_batch_1_with_many_actions(name, ties):
    (kind, own, greedy_steps, bonus), env = METHODS[name], random_task(2, 3, 45, final_rewards=True)
    learner = textbook.Learner(env.legal, gamma=0.9, visits="first", ties=ties)
    replay(env, kind(batch=1, ties=ties, **own), learner, 500, greedy_steps, bonus)


@pytest.mark.parametrize(("kind", "forced"), [(mc.ExploringStarts, 1), (mc.Greedy, 0)])
def test_batch_1_on_blackjack(kind, forced):
    learner = textbook.Learner(BLACKJACK.legal, gamma=1, visits="first", ties="random")
    replay(BLACKJACK, kind(batch=1), learner, 20_000, slice(forced, None))


@pytest.mark.parametrize("visits", ["every", "first"])
@pytest.mark.parametrize("ties", ["first", "random"])
def test_off_policy_control_is_the_incremental_rule(visits, ties):
    env = random_task(1, 6)
    behavior, learner = (
        random_policy(env, 0),
        textbook.Learner(env.legal, gamma=0.9, visits=visits, ties=ties),
    )
    method = mc.OffPolicy(behavior, initial_q=0, batch=1, visits=visits, ties=ties)
    replay(env, method, learner, 1_500, behavior=behavior)


@pytest.mark.parametrize("batch", [10, 5_000])
def test_a_fixed_batch_freezes_the_policy(batch):
    env, method = bandit([(1, -1)], [(1, -2)], [(1, -3)]), mc.Greedy(batch=batch, ties="first")
    assert mc.control(env, method, episodes=2.5 * batch).n.tolist() == [[batch, batch, batch / 2]]


@pytest.mark.parametrize("batch", [1, 100, 5_000, "auto"])
@pytest.mark.parametrize("cycles", [True, False])
def test_each_method_reaches_its_fixed_point(batch, cycles):
    env = random_task(2, 4, cycles=cycles)
    best, soft = mc.solve(env, gamma=0.8), mc.solve(env, gamma=0.8, epsilon=0.3)
    for method, truth in [
        (mc.ExploringStarts(batch=batch), best),
        (mc.EpsilonGreedy(0.3, batch=batch), soft),
        (mc.OffPolicy(soft.policy, batch=batch), best),
        (mc.OffPolicy(epsilon=0.5, batch=batch), best),
    ]:
        runs = [mc.control(env, method, episodes=1e6, gamma=0.8, seed=seed) for seed in range(3)]
        # Medians, since one early importance weight may be in the thousands.
        q, n, policy = (np.median([vars(r)[x] for r in runs], axis=0) for x in ("q", "n", "policy"))
        # Returns spread by under 2; early policies and importance weights get as much again.
        assert_within_error(q[env.legal], truth.q[env.legal], 4 / np.sqrt(n[env.legal]))
        assert (policy == mc.improve(env, truth.q).argmax(axis=1)).all()


def test_exploring_starts_learn_blackjack():
    run = mc.control(BLACKJACK, mc.ExploringStarts(), episodes=1e9, seed=0)
    assert run.exact_return == pytest.approx(-0.04311311, abs=1e-8) and not run.wrong.any()
    assert (run.act((12, 4, False)), run.act((16, 10, False))) == (0, 1)
    assert run.v == pytest.approx(mc.solve(BLACKJACK).v, abs=0.01)


@pytest.mark.parametrize("kind", [mc.ExploringStarts, mc.EpsilonGreedy])
def test_automatic_batches_learn_as_well_as_batches_of_1(kind):
    methods = {"auto": kind(), "one": kind(batch=1)}
    result = mc.study(BLACKJACK, methods, runs=30, episodes=2e6, checkpoints=[3e5])
    auto, one = result.data.q_rmse.values
    error = np.sqrt((auto.var(0, ddof=1) + one.var(0, ddof=1)) / 30)
    assert_within_error(auto.mean(0), one.mean(0), error)


@pytest.mark.parametrize("batch", [1, 5_000])
def test_ties_and_exploration(batch):
    env, size = bandit([(1, 1)], [(1, 0)], [(1, 1)]), {"episodes": 3e4, "seed": 0}
    known = {"initial_q": [[1, 0, 1]], "batch": batch}
    assert_frequencies(mc.control(env, mc.Greedy(**known), **size).n, np.array([1, 0, 1]))
    assert_frequencies(mc.control(env, mc.EpsilonGreedy(0.3, **known), **size).n, [0.45, 0.1, 0.45])
    decaying = mc.EpsilonGreedy(mc.Decay(0.9, scale=1e4), **known)
    frozen_at = np.arange(30_000) // batch * batch
    assert_rate(
        mc.control(env, decaying, **size).n[0, 1], 3e4, np.mean(0.3 / (1 + frozen_at / 1e4))
    )


def test_greedy_gets_stuck_on_its_initial_policy():
    run = mc.control(bandit([(1, 2)], [(1, 1)]), mc.Greedy(initial_policy=[1]), episodes=1e6)
    assert run.n.tolist() == [[0, 1e6]] and np.isnan(run.q[0, 0]) and run.regret == 1


def test_the_behavior_is_refreshed_at_its_interval():
    env = bandit([(1, 0)], [(1, 1)])
    for refresh in 2_000, 20_000:
        method = mc.OffPolicy(epsilon=0.2, refresh=refresh, initial_policy=[0])
        first, both = (
            mc.control(env, method, episodes=k * refresh, seed=0).n[0, 1] for k in (1, 2)
        )
        assert_rate(first, refresh, 0.1)
        assert_rate(both - first, refresh, 0.9)


@pytest.mark.parametrize("batch", [1, 5_000])
@pytest.mark.parametrize("uniform", [True, False])
def test_starts_follow_their_distribution(batch, uniform):
    env = random_task(3, 5, 2)
    starts = None if uniform else random_policy(env, 0) / 5
    method = mc.ExploringStarts(starts=starts, visits="initial", batch=batch)
    assert_frequencies(
        mc.control(env, method, episodes=1e5, seed=0).n, env.legal if uniform else starts
    )


def test_a_function_picks_starts():
    @numba.njit
    def least_tried(q, n, rng):
        return divmod(n.argmin(), n.shape[1])

    method = mc.ExploringStarts(starts=least_tried, visits="initial")
    assert (mc.control(BLACKJACK, method, episodes=4_000).n == 10).all()
    with pytest.raises(ValueError, match="out of range or illegal"):
        mc.control(mc.TabularMDP([[[], [(1, 0, 0, True)]]], [1]), method)
    with pytest.raises(TypeError, match="two integers"):
        mc.control(BLACKJACK, mc.ExploringStarts(starts=lambda q, n, rng: 0.5))


def test_a_policy_that_loops_is_cut_and_counted():
    env = mc.TabularMDP([[[(1, 0, 1, False)], [(1, 0, 0, True)]]], [1])
    for batch in 1, 5_000:
        run = mc.control(env, mc.Greedy(initial_policy=[0], batch=batch), episodes=20)
        assert (run.truncated, run.steps, run.max_steps) == (20, 200_000, 10_000)
    assert mc.control(env, mc.Greedy(initial_policy=[0], max_steps=7), episodes=20).q[0, 0] == 7


@pytest.mark.parametrize(
    ("task", "episodes", "best"),
    [
        ("Blackjack", 1e7, -0.04311311),
        ("FrozenLake-v1", 1e6, 0.7402),  # the lakes' best known stationary policies
        ("FrozenLake8x8-v1", 3e6, 0.8936),
        ("CliffWalking-v1", 1e5, -13),
        ("Taxi-v4", 1e6, 7.93),
        ("Racetrack", 1e7, None),
    ],
)
def test_the_default_needs_no_tuning(task, episodes, best):
    env = mc.from_gymnasium(task) if "-v" in task else getattr(mc, task)()
    best = best or mc.solve(env).mean_return
    assert mc.control(env, episodes=episodes, seed=0).exact_return > best - 0.01 * abs(best)


def test_the_default_reaches_the_goal_where_dawdling_costs_nothing():
    env = mc.from_gymnasium("FrozenLake8x8-v1", max_steps=None)
    assert mc.control(env, episodes=1e6, seed=0).exact_return > 0.99


@pytest.mark.parametrize("end", [0.05, 1e-4])  # the limit cuts some episodes, or all
def test_the_default_under_a_step_limit(end):
    env = mc.RandomMDP(30, end=end, max_steps=20)
    run = mc.control(env, episodes=3e6, seed=0)
    # No stationary policy matches the optimum that knows the time left.
    assert run.regret < 0.03 * run.exact_return
    assert mc.solve(env, mc.improve(env, run.q)).mean_return > 0.99 * run.exact_return
    assert run.v == pytest.approx(mc.solve(env, run.policy).v, abs=0.03 * run.exact_return)


def test_tables_from_other_results_start_a_method():
    env = random_task(0)
    truth = mc.solve(env)
    start = {"initial_q": pd.DataFrame(truth.q), "initial_policy": pd.Series(truth.policy)}
    method = mc.Greedy(initial_counts=1e12, **start)
    run = mc.control(env, method, episodes=100, gamma=np.float32(1))
    assert not env.legal.all() and run.q == pytest.approx(truth.q, nan_ok=True)
    with pytest.raises(ValueError, match="initial_q is nan for action"):
        mc.control(env, mc.Greedy(initial_q=truth.q * np.nan))


def test_off_policy_control_reports_only_estimates():
    run = mc.control(BLACKJACK, mc.OffPolicy(step_size=1), episodes=1e5, seed=0)
    assert not np.isnan(run.q[run.n > 500]).any()  # a weight of 0 erases none
    cliff = mc.control(mc.WindyCliff(), mc.OffPolicy(step_size=0.1), episodes=300, seed=0)
    assert np.isnan(cliff.q[cliff.n > 0]).any() and np.nanmax(cliff.q) <= -1


@pytest.mark.parametrize("method", [mc.OffPolicy(), mc.OffPolicy(batch=5_000)], ids=repr)
def test_off_policy_control_finishes_the_books_racetrack(method):
    for seed in range(5):
        assert mc.control(mc.Racetrack("small"), method, episodes=1e5, seed=seed).regret < 3


def test_an_action_with_no_estimate_is_not_the_policys():
    env = bandit([(1, -1)], [(1, -2)], [(1, -3)])
    assert mc.control(env, mc.Greedy(ties="last"), episodes=2).policy.tolist() == [1]
