"""What a study measures, against values worked out by hand."""

import numpy as np
import pytest

import mcfast as mc
from mcfast.studies import design
from stats import assert_within_error

BLACKJACK = mc.Blackjack()


def end(reward):
    return [(1, 0, reward, True)]


def go(state, reward=0):
    return [(1, state, reward, False)]


# From state 0, a safe 1 or a step to state 1, which pays 2 or -30. State 2 is never reached.
CLIFF = mc.TabularMDP([[end(1), go(1)], [end(2), end(-30)], [end(7), []]], [1, 0, 0])
ENDLESS = mc.TabularMDP([[go(0, -1), end(-3)]], [1])


def last(result, metric):
    return result.data[metric].isel(episodes=-1).values.ravel().tolist()


def test_prediction_is_measured_against_the_policys_exact_values():
    options = {"behavior": "uniform", "weighting": "ordinary", "exploring_starts": True}
    policy, size = [int(s[0] < 20) for s in BLACKJACK.states], {"episodes": 20_000, "gamma": 0.9}
    method, truth = mc.Prediction(policy, **options), mc.solve(BLACKJACK, policy, gamma=0.9)
    data = mc.study(
        BLACKJACK, method, runs=200, checkpoints=[20_000], states=BLACKJACK.states, **size
    ).data.squeeze()
    run = data.isel(run=2)
    for name, error in {"q": run.q.values - truth.q, "v": run.v.values - truth.v}.items():
        assert run[f"{name}_rmse"] == pytest.approx(np.sqrt(np.mean(error**2)))
        assert run[f"{name}_max_error"] == pytest.approx(np.abs(error).max())
    assert run.return_error == pytest.approx(abs(run.mean_return - truth.q.mean()))
    assert_within_error(data.q.mean("run"), truth.q, data.q.std("run") / np.sqrt(200))


def test_control_is_measured_as_control_would_give_it():
    method = mc.ExploringStarts()
    result = mc.study(BLACKJACK, method, runs=1, episodes=20_000, checkpoints=[20_000], seed=4)
    run = mc.control(BLACKJACK, method, episodes=20_000, seed=np.random.SeedSequence(4).spawn(1)[0])
    truth = mc.solve(BLACKJACK)
    assert last(result, "q_rmse") == pytest.approx([np.sqrt(np.mean((run.q - truth.q) ** 2))])
    assert last(result, "v_max_error") == pytest.approx([np.abs(run.v - truth.v).max()])
    assert last(result, "regret") == pytest.approx([-0.04311311 - run.exact_return], abs=1e-8)
    assert last(result, "wrong_actions") == [np.count_nonzero(run.policy != truth.policy)]


def test_each_method_has_its_own_target():
    methods = {
        "es": mc.ExploringStarts(),
        "off": mc.OffPolicy(),
        "decaying": mc.EpsilonGreedy(mc.Decay(scale=100, power=0.5)),
        "soft": mc.EpsilonGreedy(0.5),
        "uniform": mc.Prediction("uniform"),
    }
    result = mc.study(CLIFF, methods, runs=1, episodes=2e5, states=[0])
    assert result.data.true_q.values[:, 0, 1] == pytest.approx([2, 2, 2, -6, -14])
    assert result.data.true_v.values[:, 0] == pytest.approx([2, 2, 2, -0.75, -6.5])
    assert result.data.pairs.values.tolist() == [4] * 5 and last(result, "coverage") == [1] * 5
    soft = result.data.sel(algorithm="soft").isel(run=0, episodes=-1)
    assert soft.q_max_error < 0.3 and soft.v_max_error < 0.1
    assert (soft.regret, soft.wrong_actions, soft.off_target_actions) == (1, 1, 0)
    assert np.isnan(last(result, "regret")[-1]) and last(result, "regret")[0] == 0


def test_unvisited_entries_do_not_flatter():
    stuck = mc.Greedy(initial_policy=[0, 0, 0])  # takes the safe 1; its guess in state 1 is right
    result = mc.study(CLIFF, stuck, runs=1, episodes=50)
    assert last(result, "coverage") == [0.25] and last(result, "wrong_actions") == [2]
    assert last(result, "q_rmse") == pytest.approx([np.sqrt(3 * 32**2 / 4)])
    as_zero = mc.study(CLIFF, stuck, runs=1, episodes=50, unvisited=0)
    assert last(as_zero, "q_rmse") == pytest.approx([np.sqrt((4 + 4 + 900) / 4)])


def test_an_unvisited_entry_is_as_wrong_as_the_worst_visited():
    gamble = [(0.5, 0, 100, True), (0.5, 0, -100, True)]
    env = mc.TabularMDP([[gamble], [end(1)]], [1 - 1e-12, 1e-12])
    assert last(mc.study(env, mc.Prediction([0, 0]), runs=1, episodes=1), "v_rmse") == [100]


def test_initial_counts_are_not_coverage():
    method = mc.Greedy(initial_counts=5, initial_q=-100)
    assert last(mc.study(CLIFF, method, runs=1, episodes=1, start=1), "coverage") == [0.5]


def test_prediction_counts_only_what_its_episodes_can_reach():
    methods = [
        mc.Prediction([0, 0, 0]),
        mc.Prediction([1, 0, 0]),
        mc.Prediction([1, 0, 0], visits="initial"),
        mc.Prediction([1, 0, 0], behavior="uniform"),
        mc.Prediction([1, 0, 0], exploring_starts=True),
    ]
    result = mc.study(CLIFF, methods, runs=1, episodes=200)
    assert result.data.pairs.values.tolist() == [1, 2, 1, 4, 5]
    assert last(result, "q_max_error") == last(result, "v_max_error") == [0] * 5


def test_ties_are_not_wrong():
    env = mc.TabularMDP([[end(0.3), go(1, 0.1)], [end(0.2), []]], [1, 0])
    methods = [mc.Greedy(initial_policy=[action, 0]) for action in (0, 1)]
    result = mc.study(env, methods, runs=1, episodes=5)
    assert last(result, "wrong_actions") == last(result, "regret") == [0, 0]


def test_a_policy_that_never_ends_has_infinite_regret():
    method = mc.Greedy(initial_q=[[0, -1e9]], max_steps=5)
    result = mc.study(ENDLESS, method, runs=3, episodes=10)
    assert last(result, "regret") == [np.inf] * 3 and last(result, "truncated") == [10] * 3
    assert np.isinf(result.mean("regret").value).all() and "inf" in result.summary()
    assert np.isinf(result.episodes_to_optimal()).all()


def test_a_loop_of_tied_actions_is_not_optimal():
    env = mc.TabularMDP([[go(0), end(1)]], [1])
    result = mc.study(env, mc.Greedy(initial_q=[[0, -1]], max_steps=3), runs=1, episodes=2)
    assert last(result, "wrong_actions") == [0] and (result.not_optimal().value == 1).all()


def test_initial_values_are_estimates_under_a_step_size():
    truth = np.nan_to_num(mc.solve(CLIFF).q)
    for method in (
        mc.Greedy(initial_q=truth, step_size=0.1),
        mc.Greedy(initial_q=truth, initial_counts=1),
    ):
        result = mc.study(CLIFF, method, runs=1, episodes=1, start=1)
        assert last(result, "q_max_error") == last(result, "wrong_actions") == [0]
    walk = mc.study(mc.RandomWalk(99), mc.Prediction("uniform", step_size=1e-9), runs=1, episodes=1)
    assert last(walk, "v_rmse") == pytest.approx([np.sqrt(np.mean((np.arange(1, 100) / 100) ** 2))])
    assert last(walk, "coverage")[0] < 1


def test_cut_returns_are_never_compared_with_uncut_truth():
    limited = mc.Loop(0.5).with_max_steps(2)
    result = mc.study(limited, mc.Greedy(), runs=2, episodes=10, states=[0])
    assert result.data.true_mean_return.values.tolist() == [1.5]
    assert result.data.true_v.isnull().all() and "bias" not in result.errors()
    for metric in "q_rmse", "v_max_error", "wrong_actions":
        assert metric not in result.data
    with pytest.raises(ValueError, match="time left"):
        result.mean("v_rmse")
    with pytest.raises(ValueError, match="time left"):
        result.not_optimal()
    assert (result.not_optimal(regret=0).value == 0).all()

    capped = {"short": mc.Greedy(max_steps=2), "long": mc.Greedy(max_steps=100)}
    assert mc.study(mc.Loop(0.5), capped, runs=1, episodes=5).measured("q_rmse") == ["long"]


def test_a_run_depends_only_on_seed_method_and_index():
    methods = {"a": mc.ExploringStarts(), "b": mc.Prediction("uniform")}
    few = mc.study(BLACKJACK, {"other name": methods["b"]}, runs=2, episodes=1_000, threads=1)
    many = mc.study(BLACKJACK, methods, runs=5, episodes=10_000, threads=3)
    for name in few.data.drop_vars(["finished", "settings"]):
        mine = few.data[name].isel(algorithm=0, drop=True)
        theirs = many.data[name].sel(algorithm="b", drop=True)
        assert mine.equals(theirs.sel({dim: mine[dim] for dim in mine.dims}))
    reseeded = mc.study(BLACKJACK, methods["b"], runs=2, episodes=1_000, seed=1)
    assert len({*last(few, "q_rmse"), *last(reseeded, "q_rmse")}) == 4


@pytest.mark.parametrize("env", [BLACKJACK, mc.RandomMDP(8, 3)], ids=repr)
def test_pausing_at_every_chance_changes_no_bit(env, monkeypatch):
    methods = [
        mc.Prediction("uniform", step_size=0.1, visits="every"),
        mc.Prediction("uniform", behavior="uniform"),
        mc.ExploringStarts(),
        mc.EpsilonGreedy(mc.Decay(), batch=7),
        mc.OffPolicy(),
        mc.Adaptive(),
    ]
    whole = mc.study(env, methods, runs=2, episodes=7e5, threads=1)
    monkeypatch.setattr("mcfast.studies.work.SECONDS_PER_PAIR", 0)
    monkeypatch.setattr("mcfast.studies.executors.LOCAL_SECONDS", 0)
    assert mc.study(env, methods, runs=2, episodes=7e5, threads=3).data.identical(whole.data)


def test_aggregate_control_reaches_the_optimum():
    result = mc.study(BLACKJACK, mc.ExploringStarts(sampler="aggregate"), runs=1, episodes=1e12)
    assert last(result, "wrong_actions") == [0] and last(result, "q_rmse")[0] < 1e-4


def test_a_failed_run_is_reported_and_the_others_are_kept():
    env = mc.TabularMDP([[[(0.5, 0, 0, True), (0.5, 0, 1, True)]]], [1])
    options = {"methods": {"m": mc.Prediction("uniform")}, "runs": 9, "episodes": 1}
    whole = mc.study(env, states=[0], **options)
    lost = whole.data.v.values.ravel() == 0
    with pytest.warns(UserWarning, match=f"{lost.sum()} of 9 runs failed.*'inverse' raised Zero"):
        result = mc.study(env, metrics={"inverse": lambda q, n, p: 1 / q.item()}, **options)
    assert [run for _, run, _ in result.failures] == np.flatnonzero(lost).tolist()
    assert result.mean("mean_return").value == 1 and "ZeroDivisionError" in result.summary()
    assert set(result.to_frame().run) == set(np.flatnonzero(~lost))
    with pytest.raises(ValueError, match=r"every run failed.*must return a number"):
        mc.study(env, metrics={"table": lambda q, n, policy: q}, **options)


def test_checkpoints():
    def listed(episodes, checkpoints):
        return design.Checkpoints.of(episodes, checkpoints).all

    assert listed(1, 3) == [1]
    assert listed(300, 3) == [1, 2, 5, 10, 20, 50, 100, 200, 300]
    assert listed(10**15, 1) == [10**k for k in range(16)]
    assert listed(50, np.array([20.0, 3, 20])) == [3, 20, 50]
    for density in 3, 4, 30, 33, 34, 333, 1000:
        assert np.count_nonzero(np.array(listed(10**6, density)) > 10**5) == density


def test_reward_while_learning_ranks_methods_otherwise_than_the_final_policy():
    env = mc.TabularMDP([[end(1), end(0)]], [1])
    methods = {"soft": mc.EpsilonGreedy(0.5), "ucb": mc.UCB(), "es": mc.ExploringStarts()}
    result = mc.study(
        env, methods, runs=1, episodes=1_000, metrics={"bad": lambda q, n, p: n[0, 1]}
    )
    soft, ucb, _ = last(result, "bad")  # each pull of the worse arm gives up 1
    assert last(result, "cumulative_regret")[:2] == [soft, ucb] and ucb < 20 < soft
    assert last(result, "online_return")[:2] == [1 - soft / 1_000, 1 - ucb / 1_000]
    assert result.measured("online_return") == ["soft", "ucb"] and last(result, "regret") == [0] * 3


def test_a_users_metric_gets_each_runs_tables():
    seed, truth = np.random.SeedSequence(0).spawn(2)[1], mc.solve(BLACKJACK)
    metrics = {
        "gap": lambda q, n, policy: truth.mean_return - mc.solve(BLACKJACK, policy).mean_return,
        "sum": lambda q, n, policy: np.nansum(q * n),
    }
    result = mc.study(BLACKJACK, mc.UCB(), runs=2, episodes=300, metrics=metrics)
    run = mc.control(BLACKJACK, mc.UCB(), episodes=300, seed=seed)
    assert last(result, "sum")[1] == np.nansum(run.q * run.n)
    np.testing.assert_allclose(result.data.gap, result.data.regret)
    assert (
        "gap" in result.summary()
        and "gap" in result.to_frame()
        and "gap" in result.to_dict()["means"]
    )


@pytest.mark.parametrize("gamma", [1, 0.9, 0])
@pytest.mark.parametrize(
    "env",
    [
        BLACKJACK,
        mc.RandomMDP(12),
        mc.RandomMDP(12, max_steps=4),
        mc.RandomMDP(300, 3),
        mc.RandomMDP(300, 3, max_steps=5),
        mc.RandomMDP(700, 2, end=1e-4),
        mc.WindyCliff(3, 4),
    ],
    ids=repr,
)
def test_regret_is_that_of_each_policy_alone(env, gamma):
    judge, size = mc.exact.Judge(env, gamma), {"episodes": 200, "gamma": gamma, "seed": 0}
    metrics = {"alone": lambda q, n, policy: judge.optimal.mean_return - judge.mean_return(policy)}
    method = mc.EpsilonGreedy(0.5, max_steps=50)
    data = mc.study(env, method, runs=9, metrics=metrics, **size).data
    np.testing.assert_allclose(data.regret, data.alone, atol=1e-10)
    first = mc.study(env, method, runs=1, **size).data
    np.testing.assert_array_equal(first.regret[0, 0], data.regret[0, 0])


def test_a_run_that_passes_through_the_optimum_has_not_settled():
    gamble = [(0.5, 0, -9, True), (0.5, 0, 9.2, True)]
    env = mc.TabularMDP([[gamble, end(0)]], [1])
    # A step size of 1 leaves Q at the last return, so the policy changes for ever.
    methods = {
        "cycles": mc.ExploringStarts(step_size=1),
        "settles": mc.Greedy(initial_q=[[0, -99]]),
    }
    result = mc.study(env, methods, runs=60, episodes=1e3)
    cycling = result.data.sel(algorithm="cycles", episodes=1_000)
    assert (cycling.wrong_actions == 0).sum() > 10 and cycling.last_change.min() > 950
    episodes = result.episodes_to_optimal()
    assert np.isinf(episodes.sel(algorithm="cycles")).all()
    assert (episodes.sel(algorithm="settles") == 1).all()
    assert "0 of 60 runs; " in result.summary() and "but not settled" in result.summary()


def test_changes_among_equally_good_actions_are_settled():
    coin = [(0.5, 0, 1, True), (0.5, 0, 2, True)]
    env = mc.TabularMDP([[coin, coin, end(0)]], [1])
    result = mc.study(env, mc.ExploringStarts(step_size=1), runs=20, episodes=1e3)
    assert min(last(result, "last_change")) > 500 and (result.episodes_to_optimal() <= 50).all()


def test_the_summary_says_how_many_episodes_were_cut():
    result = mc.study(ENDLESS, mc.Greedy(initial_q=[[0, -1e9]], max_steps=5), runs=2, episodes=10)
    assert "10 of 10 a run at 5 steps" in result.summary()


def test_grid():
    assert mc.grid(mc.UCB, c=np.array([0.5, 2]), bonus="sqrt") == {
        "UCB(c=0.5)": mc.UCB(0.5, bonus="sqrt"),
        "UCB(c=2)": mc.UCB(2, bonus="sqrt"),
    }
    both = mc.grid(mc.Prediction([0, 1]), visits=["first", "every"], behavior={"u": "uniform"})
    assert both["Prediction(visits=every, behavior=u)"] == mc.Prediction(
        [0, 1], visits="every", behavior="uniform"
    )
    for settings, message in [
        ({"cc": [1]}, "mean 'c'"),
        ({"c": []}, "no values"),
        ({"c": [1, 1]}, "both"),
    ]:
        with pytest.raises(ValueError, match=message):
            mc.grid(mc.UCB, **settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": {}}, "number of methods"),
        ({"methods": {"a": mc.UCB}}, "methods must be"),
        ({"methods": {"a": lambda q, n, state, episode, rng: 0}}, "as mc.Custom"),
        ({"metrics": {"a": lambda q, n, policy: q}, "runs": 1, "episodes": 1}, "array of shape"),
        ({"methods": [mc.UCB(), mc.UCB()]}, "both called"),
        ({"methods": {"p": mc.Prediction([1, 1, 1])}}, "method 'p'.*illegal"),
        ({"methods": mc.ExploringStarts(), "start": 1}, "give one"),
        ({"methods": mc.Prediction("uniform", start=0), "start": 1}, "give one"),
        ({"env": ENDLESS, "methods": mc.Prediction([0])}, "never ends"),
        ({"env": mc.Loop(), "methods": mc.Greedy(sampler="aggregate")}, "cycle"),
        ({"runs": 0.5}, "runs must be a whole"),
        ({"runs": 1e12}, "past the limit"),
        ({"checkpoints": [11]}, "at most 10"),
        ({"states": [9]}, "unknown state 9"),
        ({"states": 1}, "list of labels"),
        ({"reference": mc.solve(CLIFF)}, "has exact values"),
        ({"metrics": {"regret": print}}, "another name"),
        ({"metrics": {"=x": print}}, "plain text"),
        ({"gamma": [0.5, 0.5]}, "different discounts"),
        ({"env": [CLIFF]}, "in a dict"),
        ({"executor": 4}, "executor must be"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mc.study(**{"env": CLIFF, "methods": mc.Greedy(), "episodes": 10} | options)
