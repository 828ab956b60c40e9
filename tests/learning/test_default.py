"""The default method: its values, its doubts and where it stops."""

import numpy as np
import pytest

import mcfast as mc
from mcfast.learning.direct import DirectSampler
from mcfast.learning.pooling import pooled
from mcfast.prediction.predictor import Predictor
from mcfast.sampling.job import Job
from mcfast_kernels.learn.evidence import Evidence
from small_tasks import BLACKJACK, bandit, random_task
from stats import assert_at_most, assert_rate, assert_within_error

CLOSE_ARMS = [(0.5, 0), (0.5, 1)], [(0.48, 0), (0.52, 1)]


@pytest.mark.parametrize(("gamma", "max_steps"), [(1, None), (0.9, None), (1, 3)])
def test_intervals_hold_for_the_policy_returned(gamma, max_steps):
    env, rng, missed = random_task(2, max_steps=max_steps), np.random.default_rng(0), 0
    for seed in range(100):
        run = mc.control(env, episodes=1_000, gamma=gamma, seed=seed)
        state = rng.integers(env.n_states)  # one from each run, so that they are independent
        error = run.v[state] - mc.solve(env, run.policy, gamma=gamma).v[state]
        missed += not abs(error) <= 1.96 * run.v_stderr[state]
    assert_at_most(missed, 100, 0.05)


def test_values_are_possible_before_the_task_is_learned():
    env = mc.Racetrack("small")
    run = mc.control(env, episodes=3_000, seed=0)
    assert np.nanmax(run.q) <= -1 and run.doubtful.sum() > run.wrong.sum() > 0


def test_values_that_a_cap_cut_short_have_no_standard_errors():
    run = mc.control(mc.RandomMDP(5, end=0.01), mc.Adaptive(max_steps=20), episodes=1e4, seed=0)
    assert np.isnan(run.q_stderr).all() and "no standard errors" in run.summary()


def test_a_wrong_action_is_seldom_unmarked():
    runs = [mc.control(BLACKJACK, episodes=3e5, seed=seed) for seed in range(40)]
    wrong = sum(run.wrong.sum() for run in runs)
    assert wrong > 20 and all(run.doubtful.mean() < 0.6 for run in runs)
    assert_at_most(sum((run.wrong & ~run.doubtful).sum() for run in runs), wrong, 0.01)


def test_equal_returns_do_not_rule_out_a_long_shot():
    arms = [[(1, 0, 0.5, True)], [(0.01, 0, 100, True), (0.99, 0, 0, True)]]
    run = mc.control(mc.TabularMDP([arms] * 200, np.full(200, 1 / 200)), episodes=4e4, seed=0)
    assert run.wrong.sum() > 20
    assert_at_most((run.wrong & ~run.doubtful).sum(), run.wrong.sum(), 0.01)


def test_starts_go_where_the_choice_is_in_doubt():
    n = mc.control(bandit(*CLOSE_ARMS, [(1, -0.5)]), episodes=2e4, seed=0).n[0]
    assert n[:2].min() > 2 * n[2]


def test_news_of_a_reward_travels_back_through_a_lock():
    ends = [(1, 0, 0, True)]
    rows = [[ends, ends, [(1, (s + 1) % 100, s // 99, s == 99)], ends] for s in range(100)]
    assert mc.control(mc.TabularMDP(rows, np.arange(100) == 0), episodes=1e5, seed=0).regret == 0


def test_with_no_episodes_it_stops_once_settled(tmp_path):
    env = bandit([(0.5, 0), (0.5, 1)], [(0.498, 0), (0.502, 1)], [(1, -0.5)])
    run = mc.control(env, seed=0)
    assert (run.stop_reason, run.regret, run.doubtful.any()) == ("settled", 0, False)
    run.save(tmp_path / "run")
    loaded = mc.load(tmp_path / "run")
    assert loaded.summary() == run.summary() and "nothing that matters" in run.summary()
    np.testing.assert_array_equal(loaded.q_stderr, run.q_stderr)
    longer = mc.control(env, episodes=run.episodes + 5, seed=0)
    np.testing.assert_array_equal(loaded.extend(5).q, longer.q)
    assert longer.stop_reason is None


def test_a_run_that_settles_in_the_last_round_of_its_budget_says_settled(monkeypatch):
    steps = mc.control(mc.Blackjack(), seed=0).steps
    monkeypatch.setattr("mcfast.learning.adaptive.STEP_BUDGET", steps)
    run = mc.control(mc.Blackjack(), seed=0)
    assert (run.stop_reason, run.steps) == ("settled", steps)


def test_with_no_reward_in_sight_it_spends_its_budget(monkeypatch):
    monkeypatch.setattr("mcfast.learning.adaptive.STEP_BUDGET", 2_000_000)
    run = mc.control(bandit([(1, 0)], [(1, 0)]), seed=0)
    assert run.stop_reason == "budget" and 2e6 <= run.steps < 2.3e6 and run.doubtful.all()
    assert "budget" in run.summary() and run.to_frame().doubtful.all()


def test_a_named_method_claims_nothing():
    run = mc.control(bandit(*CLOSE_ARMS), mc.ExploringStarts(), seed=0)
    assert run.episodes == 1e6 and run.doubtful is None and np.isnan(run.q_stderr).all()


def test_with_no_chosen_starts_it_counts_what_was_earned():
    def reset(hidden, rng):
        return 0, -1, 0.0, False

    def step(hidden, action, rng):
        return 0, -1, 1.0 + action, True

    run = mc.control(mc.Simulator(reset, step, states=1, actions=2), episodes=1e4, seed=0)
    assert run.online_return == pytest.approx(run.n[0] @ [1, 2] / 1e4)
    assert run.policy.tolist() == [1] and run.q.tolist() == [[1, 2]]


def test_with_no_chosen_starts_it_does_not_sit_out_a_step_limit():
    """Waiting for the limit has a regret of 27."""
    env = mc.WindyCliff(4, 9, max_steps=40)
    env.can_start_anywhere = False
    assert np.median([mc.control(env, episodes=1e5, seed=seed).regret for seed in range(5)]) < 5


def test_with_no_chosen_starts_it_heeds_the_time_left():
    on, cash, late = [(1, 1, 0, False)], [(1, 0, 1, True)], [(1, 0, 10, True)]
    env = mc.TabularMDP(
        [[on, on], [cash, [(1, 2, 0, False)]], [late, late]], [1, 0, 0], max_steps=2
    )
    env.can_start_anywhere = False
    assert mc.control(env, episodes=1e4, seed=0).exact_return == 1


def test_a_casino_marks_its_doubts():
    run = mc.control(mc.Casino(None, surrender=True), episodes=2e6, seed=0)
    lines = {line[:2]: line[7:37].split() for line in run.summary().splitlines()}
    assert lines["12"][2].endswith("?") and lines["20"] == ["S"] * 10
    assert any("in doubt" in text.get_text() for text in run.plot().legends[0].texts)
    given = np.isfinite(run.q_stderr)
    assert given.sum() > run.env.legal.sum() / 2
    truth = mc.solve(run.env, run.policy)
    missed = np.abs(run.q - truth.q)[given] > 1.96 * run.q_stderr[given] + 1e-9
    assert_at_most(missed.sum(), missed.size, 0.05)


@pytest.mark.parametrize("gamma", [1, 0.8])
def test_short_runs_on_a_task_without_cycles_have_the_exact_values(gamma):
    """Their rounds and their evaluation take a path of their own."""
    rng, rows = np.random.default_rng(0), []
    for state in range(6):
        ahead = [(min(state + step, 5), state + step > 5) for step in (1, 2, 6)]
        chances = rng.dirichlet(np.ones(3), 3)
        rows.append(
            [
                [(p, to, rng.normal(), done) for p, (to, done) in zip(odds, ahead, strict=True)]
                for odds in chances
            ]
        )
        rows[-1][state % 3] = []  # illegal
    env = mc.TabularMDP(rows, np.arange(6) == 0)
    run = mc.control(env, episodes=4e4, gamma=gamma, seed=0)
    assert run.regret < 1e-12 and run.n.sum() == run.steps and not run.n[~env.legal].any()
    assert run.evaluation.episodes == run.evaluation.tables.counts()[-1] == 10_000
    truth = mc.solve(env, run.policy, gamma=gamma).q
    assert_within_error(run.q[env.legal], truth[env.legal], run.q_stderr[env.legal])


def test_a_direct_player_takes_each_start_and_action_as_often_as_it_should():
    ends = [[(1, 0, action, True)] for action in range(4)]
    env = mc.TabularMDP([[[(1, 1, 0, False)]] * 2, ends], [1, 0])
    policy = np.array([[1, 0, 0, 0], [0.2, 0, 0.8, 0]])
    starts = np.array([[0.3, 0.6, 0, 0], [0, 0.1, 0, 0]])
    predictor = Predictor(job := Job(env, policy, exploring=starts), 0, DirectSampler(job))
    predictor.advance(10_000)
    n = mc.Estimate.of(predictor).n
    assert n[starts > 0] == pytest.approx(10_000 * starts[starts > 0], abs=1)
    assert n[1, 0] + n[1, 2] == n[0].sum() and n[1, 3] == 0
    assert_rate(n[1, 0], n[0].sum(), 0.2)


def test_a_rare_count_plays_like_the_others_until_its_own_returns_differ():
    env = mc.Casino(count="hi-lo")
    weight = 1e5 * env.legal
    known = Evidence(np.zeros(weight.shape), weight, weight.copy())
    known.mean[:, 1] = 0.1
    rare, common = (env.index((16, 10, False, "drawn", count)) for count in (9, 1))
    known.mean[[rare, common], 0], known.weight[rare] = 0.3, 10 * env.legal[rare]
    assert pooled(env, known).mean[[rare, common], :2].argmax(axis=1).tolist() == [1, 0]
