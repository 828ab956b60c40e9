import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mcfast as mc
from mcfast.envs.policies import one_hot
from mcfast.exact import Judge, horizon, values


@pytest.fixture(params=["dense", "thin", "iterative"])
def each_solver(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(values, "DENSE_STATES", 0)
    if request.param == "iterative":
        monkeypatch.setattr(values, "THIN_ENTRIES", 0)


def task(*states, **options):
    """Starts in state 0. An action is a list of outcomes, or (next or None, reward) if sure."""
    rows = [
        [a if isinstance(a, list) else [(1, a[0] or 0, a[1], a[0] is None)] for a in actions]
        for actions in states
    ]
    return mc.TabularMDP(rows, np.eye(len(rows))[0], **options)


def random_rows(rng, n, rewards):
    def action():
        p = rng.dirichlet(np.full(rng.integers(1, 3), 5.0))
        return [(x, rng.integers(n), rng.choice(rewards), rng.random() < 0.15) for x in p]

    return [[action(), action() if rng.random() < 0.8 else []] for _ in range(n)]


def long_run(rows, table, gamma, steps):
    """The expected sum of the first `steps` rewards, from a plain matrix power."""
    n = len(rows)
    step = np.zeros((n + 1, n + 1))
    step[n, n] = 1
    for s, a in np.ndindex(n, 2):
        for p, after, reward, done in rows[s][a]:
            step[s, n] += table[s][a] * p * reward
            step[s, after] += table[s][a] * p * gamma * (not done)
    return np.linalg.matrix_power(step, steps)[:n, n]


def every_policy(env, epsilon=0.0):
    for actions in itertools.product(*map(np.flatnonzero, env.legal)):
        spread = env.legal / env.legal.sum(axis=1, keepdims=True)
        yield (1 - epsilon) * np.eye(2)[list(actions)] + epsilon * spread


def test_blackjack_matches_the_exact_figures():
    env = mc.Blackjack()
    stick = mc.solve(env, lambda s: int(s[0] < 20))
    assert stick.mean_return == pytest.approx(-0.35011115, abs=1e-8)
    assert stick.v[env.index((13, 2, True))] == pytest.approx(-0.2772041918, abs=1e-10)
    best = mc.solve(env)
    assert best.mean_return == pytest.approx(-0.04311311, abs=1e-8)
    assert_allclose(best.q[env.index((12, 4, False))], [-0.211063, -0.213537], atol=1e-6)
    assert_allclose(best.q[env.index((16, 10, False))], [-0.575782, -0.569307], atol=1e-6)
    for total, card, soft in env.states:
        hard = 13 if card in (2, 3) else 12 if card in (4, 5, 6) else 17
        sticks_from = (18 if 2 <= card <= 8 else 19) if soft else hard
        assert best.act((total, card, soft)) == (total < sticks_from)


@pytest.mark.parametrize(("gamma", "epsilon"), [(1, 0), (0.9, 0), (1, 0.3), (0.9, 0.3), (0, 0)])
@pytest.mark.parametrize("rewards", [[0, 0, 0, -1], [0, 0, 0, 1], [0, 0, -1.3, 0.7]])
def test_the_optimum_is_the_best_of_all_policies(each_solver, gamma, epsilon, rewards):
    rng = np.random.default_rng(1)
    for _ in range(25):
        rows = random_rows(rng, 4, rewards)
        env = mc.TabularMDP(rows, [1, 0, 0, 0])
        scores = [long_run(rows, table, gamma, 2**26) for table in every_policy(env, epsilon)]
        best = np.max(scores, axis=0)
        if best.max() > 1e4 or best[0] < -1e4:
            with pytest.raises(ValueError, match="unbounded"):
                mc.solve(env, gamma=gamma, epsilon=epsilon)
            continue
        found = mc.solve(env, gamma=gamma, epsilon=epsilon)
        assert_allclose(found.v, np.where(best < -1e4, -np.inf, best), atol=1e-6)
        assert_allclose(mc.solve(env, found.policy, gamma=gamma).v, found.v, atol=1e-9)
        assert_array_equal(np.isnan(found.q), ~env.legal)


@pytest.mark.parametrize("limit", [None, 1, 7, 10**7])
def test_the_judge_scores_every_policy(each_solver, limit):
    rng = np.random.default_rng(2)
    for _ in range(10):
        rows = random_rows(rng, 4, [0, 0, -1])
        env = mc.TabularMDP(rows, [1, 0, 0, 0], limit)
        judge = Judge(env, 1.0, start=2)
        for table in every_policy(env):
            truth = long_run(rows, table, 1, limit or 2**26)[2]
            truth = -np.inf if truth < -1e4 and not limit else truth
            assert judge.mean_return(table.argmax(axis=1)) == pytest.approx(truth, 1e-6, 1e-6)


def test_loops_that_pay_nothing(each_solver):
    assert mc.solve(task([(0, 0), (None, 1)])).act(0) == 1  # both are worth 1, but only one ends
    assert mc.solve(task([(0, 0), (None, 0)])).act(0) == 1
    idler = mc.solve(task([(None, -1), (0, 0)]))
    assert (idler.act(0), idler.mean_return) == (1, 0)
    # Value iteration from 0 stops at 1 here, by putting off the loss for ever.
    assert mc.solve(task([(0, 0), (1, 1)], [(None, -3)])).mean_return == 0
    over_one = [(0.5, 0, 0, False), (0.5 + 5e-13, 0, 0, False)]
    assert mc.solve(task([over_one, (None, 1)])).act(0) == 1


def test_endless_returns_are_named(each_solver):
    env = task([(1, 0)], [(2, 1), (None, 0)], [(1, -1), (1, -2)], states="abc")
    with pytest.raises(ValueError, match=r"never ends from state '.*undefined"):
        mc.solve(env, [0, 0, 0])
    with pytest.raises(ValueError, match=r"never ends from state '.*unbounded"):
        mc.solve(env, [0, 0, 1])
    assert mc.solve(env).mean_return == 0
    with pytest.raises(ValueError, match="unbounded"):
        mc.solve(task([(None, 0), (1, 0)], [(1, -1), (1, 1)]))
    avoidable = mc.solve(task([(1, 5), (None, 1)], [(1, -1)]))
    assert_array_equal(avoidable.q[0], [-np.inf, 1])


@pytest.mark.parametrize("n", [60, 700])
def test_very_long_episodes_lose_no_precision(n):
    # Each step falls back to the start with probability 1/2.
    rows = [[[(0.5, 0, -1, False), (0.5, s + 1, -1, s == n - 1)]] for s in range(n)]
    assert mc.solve(task(*rows)).mean_return == pytest.approx(2 - 2.0 ** (n + 1), rel=1e-12)


@pytest.mark.parametrize("cost", [0, -1])
def test_episodes_too_long_for_the_sparse_solver_are_refused(cost):
    n = 3100
    rows = [[[(0.5, 0, cost, False), (0.5, s + 1, s == n - 1, s == n - 1)]] for s in range(n)]
    with pytest.raises(ValueError, match="too long"):
        mc.solve(task(*rows))


@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_a_step_limit_gives_a_policy_for_each_time_left(epsilon):
    rng = np.random.default_rng(3)
    for _ in range(10):
        rows = random_rows(rng, 5, rng.normal(size=9))
        env = mc.TabularMDP(rows, np.full(5, 0.2), 8)
        best, v = mc.solve(env, gamma=0.9, epsilon=epsilon), np.zeros(5)
        for left in range(1, 9):
            q = [[sum(p * (r + 0.9 * v[s] * (not d)) for p, s, r, d in a) for a in x] for x in rows]
            q = np.where(env.legal, q, np.nan)
            v = (1 - epsilon) * np.nanmax(q, axis=1) + epsilon * np.nanmean(q, axis=1)
            policy = best.policy_at(left)
            assert_allclose(np.nansum(q * (policy if epsilon else np.eye(2)[policy]), axis=1), v)
        assert_allclose(best.v, v)
        assert_allclose(best.q, q)


def test_huge_limits(monkeypatch):
    env = task([(None, 1), [(0.5, 0, 0, False), (0.5, 0, 1.5, True)]], max_steps=1e9)
    best = mc.solve(env)
    assert best.mean_return == pytest.approx(1.5, rel=1e-12)
    assert (best.act(0), best.act(0, steps_left=2), best.act(0, steps_left=1)) == (1, 1, 0)
    assert "depends on the time left" in best.summary()
    endless = task([(0, 1)], max_steps=1e9)
    assert mc.solve(endless, [0]).mean_return == 1e9
    monkeypatch.setattr(horizon, "MAX_BACKUPS", 10**7)
    with pytest.raises(ValueError, match="with_max_steps"):
        mc.solve(endless)


def test_wrong_actions():
    env = task([(None, 0.3), (1, 0.1), (None, 0.29)], [(None, 0.2)])
    judge = Judge(env, 1.0)
    assert [judge.wrong(np.array([a, 0])).tolist() for a in range(3)] == [
        [False, False],
        [False, False],
        [True, False],
    ]
    assert Judge(env.with_max_steps(1), 1.0).wrong(np.array([0, 0])) is None
    assert Judge(env.with_max_steps(2), 1.0).wrong(np.array([2, 0])).tolist() == [True, False]
    with pytest.raises(ValueError, match="illegal"):
        judge.mean_return(np.array([0, 1]))


def test_threads_share_a_judge():
    env = mc.Blackjack()
    policies = np.random.default_rng(4).integers(2, size=(50, 200))
    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(Judge(env, 0.9).mean_return, policies))
    assert scores == [mc.solve(env, policy, gamma=0.9).mean_return for policy in policies]


def test_a_solution_saves_and_converts(tmp_path):
    best = mc.solve(mc.Blackjack(), start=(13, 2, True), epsilon=0.1)
    assert best.mean_return == best.v[best.env.index((13, 2, True))]
    assert_allclose(best.act((20, 5, False)), [0.95, 0.05])
    best.save(tmp_path / "best")
    loaded = mc.load(tmp_path / "best")
    assert loaded.summary() == best.summary()
    assert loaded.start == loaded.to_dict()["start"] == (13, 2, True)
    assert loaded.to_frame().equals(best.to_frame())
    assert list(best.to_frame()) == ["state", "action", "probability", "q", "v"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 1.1}, "gamma"),
        ({"epsilon": -0.1}, "epsilon"),
        ({"policy": "uniform", "epsilon": 0.1}, "cannot go with a policy"),
        ({"start": (3, 3, True)}, "unknown state"),
        ({"policy": [0, 1]}, "shape"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        mc.solve(mc.Blackjack(), **options)


@pytest.mark.parametrize("gamma", [1, 0.95])
@pytest.mark.parametrize("env", [mc.Racetrack("small"), mc.WindyCliff(6, 9)], ids=repr)
def test_thin_rows_give_the_values_of_full_ones(env, gamma, monkeypatch):
    rng, inside = np.random.default_rng(0), np.ones(env.n_states, bool)
    best = mc.solve(env, gamma=gamma).policy
    for share in 0, 0.2, 1:
        drawn = (rng.random(env.legal.shape) * env.legal).argmax(axis=1)
        table = one_hot(env, np.where(rng.random(env.n_states) < share, drawn, best))
        evaluate, v = values.Evaluator(env, gamma), np.zeros(env.n_states + 1)
        assert evaluate._eliminate_thin(table, inside, v)
        monkeypatch.setattr(values, "DENSE_STATES", env.n_states)
        assert_allclose(v, evaluate(table), rtol=1e-11)
