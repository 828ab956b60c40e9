"""Exact values on a fresh shoe: against published figures, a plain recursion and sampled play."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from typer.testing import CliRunner

import mcfast as mc
from casino_tables import BASIC, random_policy, random_rules, splitting_policy
from mcfast.casino.combinations import dealer_endings
from mcfast.cli import app
from mcfast.envs.policies import policy_table
from mcfast.exact.judge import judge_for
from mcfast.prediction.predictor import Predictor
from mcfast.sampling.job import Job
from references.casino import DOUBLE, HIT, SPLIT, STAND, InfiniteDeck
from stats import assert_within_error

SIX_DECKS = mc.Casino(6, penetration=0)
# Computed with Eric Farmer's analyzer.
USUAL_CHART, STANDING_ON_12_V_3 = -0.00405922, -0.00421060
SEEING_EACH_CARD = {1: 0.00181934, 2: -0.00178860, 6: -0.00402870, 8: -0.00430581}


def changed(chart, line, card, play):
    return mc.Chart({**chart.cells, (line, card): play})


def test_an_infinite_deck_has_the_published_values():
    """Michael Shackleford's, at Wizard of Odds."""
    best = mc.solve(mc.Casino(None))
    assert best.mean_return == pytest.approx(-0.00511734, abs=5e-9)
    for label, values in {
        (16, 10, False, "pair"): [-0.540430, -0.539826, -1.079653, -0.480686],
        (9, 2, False, "dealt"): [-0.292784, 0.074446, 0.061119],
        (18, 2, True, "dealt"): [0.121742, 0.062905, 0.119750],
    }.items():
        assert best.q[best.env.index(label), : len(values)] == pytest.approx(values, abs=5e-7)
    simple = mc.Casino(None, actions=["hit", "stand"], peek=False, blackjack_pays=1)
    assert mc.solve(simple).mean_return == pytest.approx(-0.04675635, abs=5e-9)


def test_six_decks_have_the_published_values():
    usual = mc.solve(SIX_DECKS, BASIC)
    assert usual.mean_return == pytest.approx(USUAL_CHART, abs=5e-9)
    standing = mc.solve(SIX_DECKS, changed(BASIC, ("hard", 12), 3, "S"))
    assert standing.mean_return == pytest.approx(STANDING_ON_12_V_3, abs=5e-9)
    for label, (stand, hit, double) in {
        (16, 10, False, "pair"): (-0.536853, -0.535361, -1.070722),
        (18, 2, True, "dealt"): (0.124001, 0.063289, 0.120980),
        (13, 5, True, "dealt"): (-0.159409, 0.137333, 0.139852),
        (17, 2, True, "dealt"): (-0.149609, 0.000693, -0.003955),
    }.items():
        q = usual.q[SIX_DECKS.index(label)]
        assert q[[STAND, DOUBLE]] == pytest.approx([stand, double], abs=5e-7)
        assert hit - 2e-5 < q[HIT] < hit + 5e-7  # the published play sees each card
    # So does the published split, and a hand with more cards can make more of that.
    assert -0.474894 - 3e-4 < usual.q[SIX_DECKS.index((16, 10, False, "pair")), SPLIT] < -0.474893


@pytest.mark.parametrize(("das", "ceiling"), [(True, -0.005918), (False, -0.007366)])
def test_five_decks_come_close_to_the_published_play_that_sees_each_card(das, ceiling):
    """Michael Shackleford's, at Wizard of Odds."""
    env = mc.Casino(5, True, penetration=0, double_after_split=das)
    assert ceiling - 5e-5 < mc.solve(env).mean_return < ceiling


def test_the_dealer_has_the_published_endings():
    (by_up_card,) = dealer_endings(1, False, np.zeros(1, np.int64))
    published = [0.166948, 0.106454, 0.107192, 0.100705, 0.0978785, 0.420823, 0]
    assert 13 * by_up_card[6 - 1] == pytest.approx(published, abs=5e-7)


@pytest.mark.parametrize("decks", SEEING_EACH_CARD)
def test_the_best_rows_lie_between_the_best_chart_and_play_that_sees_each_card(decks):
    env = mc.Casino(decks, penetration=0)
    chart = mc.solve(env, mc.basic_strategy(env)).mean_return
    ceiling = SEEING_EACH_CARD[decks]
    assert ceiling - 4e-4 / decks < chart < mc.solve(env).mean_return < ceiling


@pytest.mark.parametrize("seed", range(8))
def test_any_rules_on_an_infinite_deck_match_a_plain_recursion(seed):
    rng = np.random.default_rng(seed)
    env = mc.Casino(None, blackjack_pays=1.2, **random_rules(rng))
    policy = random_policy(env, rng)
    reference = InfiniteDeck(env, lambda state: policy[env.index(state)])
    assert mc.solve(env, policy).mean_return == pytest.approx(reference.mean_return, abs=1e-12)
    assert mc.solve(env).mean_return == pytest.approx(InfiniteDeck(env).mean_return, abs=1e-12)


def assert_agree(estimate, exact):
    assert_within_error(estimate.mean_return, exact.mean_return, estimate.mean_return_stderr)
    for name, counts in ("v", estimate.state_n), ("q", estimate.n):
        stderr = getattr(estimate, f"{name}_stderr")
        ample = (counts > 1000) & np.isfinite(stderr)
        assert_within_error(*(getattr(x, name)[ample] for x in (estimate, exact)), stderr[ample])


@pytest.mark.parametrize(
    ("rules", "gamma"),
    [
        ({"max_hands": 8, "resplit_aces": True, "hit_split_aces": True}, 1),
        ({"max_hands": 3, "resplit_aces": True, "peek": False, "surrender": True}, 1),
        ({"max_hands": 2, "hit_soft_17": True, "double_after_split": False}, 1),
        ({"max_hands": 5, "surrender": True}, 0.7),
    ],
)
def test_sampled_rows_of_one_deck_have_their_exact_values(rules, gamma):
    env = mc.Casino(1, penetration=0, **rules)
    policy = splitting_policy(env, np.random.default_rng(0))
    estimate = mc.evaluate(env, policy, gamma=gamma, episodes=5e6, seed=0)
    assert_agree(estimate, mc.solve(env, policy, gamma=gamma))


@pytest.mark.parametrize(
    "start",
    [
        (20, 10, False, "pair"),
        (20, 1, False, "pair after split"),
        (12, 10, False, "after split"),
        (14, 1, True, "drawn"),
    ],
)
def test_a_chosen_start_has_its_exact_values(start):
    env = mc.Casino(1, penetration=0, max_hands=5)
    policy = splitting_policy(env, np.random.default_rng(1))
    estimate = mc.evaluate(env, policy, start=start, episodes=1e6, seed=1)
    assert_agree(estimate, mc.solve(env, policy, start=start))


@pytest.mark.parametrize(
    ("rules", "gamma"),
    [({}, 1), ({"max_hands": 2, "peek": False}, 1), ({"actions": ["hit", "stand"]}, 0.9)],
)
def test_exploring_starts_have_the_values_of_rounds_from_the_deal(rules, gamma):
    env = mc.Casino(1, penetration=0, **rules)
    options = {"gamma": gamma, "exploring_starts": True, "visits": "initial", "seed": 0}
    estimate = mc.evaluate(env, BASIC, episodes=3e7 if gamma == 1 else 1e7, **options)
    exact, given = mc.solve(env, BASIC, gamma=gamma), np.isfinite(estimate.q_stderr)
    assert given.sum() > 0.9 * env.legal.sum()
    assert_within_error(estimate.q[given], exact.q[given], estimate.q_stderr[given])


@pytest.mark.parametrize("label", [(12, 4, False, "after split"), (15, 10, False, "drawn")])
def test_a_start_is_dealt_as_often_as_the_policy_brings_its_cards(label):
    """Basic strategy never splits tens, and some of its drawn hands have four cards or more."""
    env = mc.Casino(1, penetration=0)
    row, starts = env.index(label), np.zeros(env.legal.shape)
    starts[row, :2] = 0.5
    predictor = Predictor(Job(env, policy_table(env, BASIC), visits="initial", exploring=starts), 0)
    predictor.advance(20_000_000)
    estimate, exact = mc.Estimate.of(predictor), mc.solve(env, BASIC)
    assert_within_error(estimate.q[row, :2], exact.q[row, :2], estimate.q_stderr[row, :2])


def test_the_default_method_finds_every_play_that_matters_on_six_decks():
    """Among them is standing on 12 against 4 after a split, though 10,2 would hit."""
    run, best = mc.control(mc.Casino(), seed=0), mc.solve(SIX_DECKS)
    losses = best.v - best.q[np.arange(len(best.v)), run.policy]
    assert losses.max() < 0.003 and run.doubtful[losses > 0].all()


def test_a_row_that_is_never_reached_has_the_value_of_a_start_there():
    fives = 10, 6, False, "pair after split"
    usual = mc.solve(SIX_DECKS, BASIC)
    assert np.isfinite(usual.q[SIX_DECKS.legal]).all()
    from_there = mc.solve(SIX_DECKS, BASIC, start=fives)
    assert usual.v[SIX_DECKS.index(fives)] == pytest.approx(from_there.mean_return)


def test_no_change_in_one_row_beats_the_optimum():
    env = mc.Casino(1, True, penetration=0, surrender=True, resplit_aces=True)
    judge = judge_for(env, 1.0, None)
    best = judge.optimal
    assert not judge.wrong(best.policy).any()
    gaps = np.where(judge.worse & env.legal, np.abs(best.v[:, None] - best.q), np.inf)
    for pair in np.argsort(gaps, axis=None)[:40]:
        policy = best.policy.copy()
        policy[pair // 5] = pair % 5
        assert judge.mean_return(policy) <= best.mean_return
        assert np.flatnonzero(judge.wrong(policy)).tolist() == [pair // 5]


def test_the_best_soft_policy_beats_the_softened_optimum():
    env = mc.Casino(None)
    soft = mc.solve(env, epsilon=0.3)
    explores = 0.3 * env.legal / env.legal.sum(axis=1, keepdims=True)
    assert (soft.policy >= explores - 1e-15).all()
    softened = 0.7 * np.eye(5)[mc.solve(env).policy] + explores
    assert soft.mean_return > mc.solve(env, softened).mean_return + 1e-4


def test_basic_strategy_is_the_usual_chart_and_follows_the_rules():
    six_decks = mc.Casino()
    np.testing.assert_array_equal(
        mc.basic_strategy(mc.Casino(count="hi-lo")).policy(six_decks), BASIC.policy(six_decks)
    )
    chart = mc.basic_strategy(mc.Casino(hit_soft_17=True, surrender=True))
    cells = ("11", "A"), ("A,8", 6), ("A,7", 2), ("17", "A"), ("8,8", "A"), ("15", "A")
    assert [chart[cell] for cell in cells] == ["D", "Ds", "Ds", "Rs", "Rp", "R"]
    chart = mc.basic_strategy(mc.Casino(peek=False))
    assert [chart["11", 10], chart["8,8", 10], chart["A,A", "A"]] == ["H", "H", "H"]
    assert set(mc.basic_strategy(mc.Casino(actions="hit stand")).cells.values()) == {"H", "S"}


def test_a_charts_departures_are_listed_priced_and_marked():
    chart = changed(changed(BASIC, ("hard", 12), 3, "S"), ("pair", 10), 6, "P")
    estimate = mc.evaluate(mc.Casino(), chart, episodes=1000)
    tens, twelve = estimate.departures
    assert (tens.hand, tens.dealer, tens.play, tens.basic) == ("T,T", "6", "P", "S")
    assert twelve.cost == pytest.approx(USUAL_CHART - STANDING_ON_12_V_3, abs=1e-8)
    assert str(twelve) in estimate.summary()
    figure = estimate.plot()
    marks = [axes.lines[0].get_xydata().round().tolist() for axes in figure.axes if axes.lines]
    assert marks == [[[1, 7]], [], [[4, 8]]]
    plt.close(figure)
    assert mc.evaluate(mc.Casino(), BASIC, episodes=1).departures == []
    assert mc.evaluate(mc.Casino(), "uniform", episodes=1).departures is None


def test_a_cut_card_or_a_count_has_no_exact_values():
    for env in mc.Casino(), mc.Casino(penetration=0, count="hi-lo"):
        with pytest.raises(ValueError, match="penetration=0"):
            mc.solve(env)
    assert judge_for(mc.Casino(count="hi-lo"), 1.0, None) is None
    judge = judge_for(mc.Casino(), 1.0, None)
    assert judge.target == "the optimum on a fresh shoe"
    assert judge.mean_return(BASIC) == pytest.approx(USUAL_CHART, abs=5e-9)
    assert judge_for(SIX_DECKS, 1.0, None).target == "the optimum"
    with pytest.raises(TypeError, match=r"mc\.Casino"):
        mc.basic_strategy(mc.Blackjack())


def test_a_solution_loads_whole(tmp_path):
    best = mc.solve(SIX_DECKS, start=(16, 10, False, "pair"))
    best.save(tmp_path / "best")
    loaded = mc.load(tmp_path / "best")
    assert (loaded.summary(), loaded.act(loaded.start)) == (best.summary(), SPLIT)


def test_the_commands_play_and_solve_basic_strategy(tmp_path):
    def result(*words):
        return json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)

    played = result("evaluate", "casino", "--episodes", "100")
    assert (played["exact_return"], played["departures"]) == (None, [])
    assert played["fresh_shoe_return"] == pytest.approx(USUAL_CHART, abs=5e-9)
    path = str(tmp_path / "basic.csv")
    solved = result("solve", "casino", "-o", "penetration=0", "-p", "basic", "--chart", path)
    assert solved["house_edge"] == -played["fresh_shoe_return"]
    assert mc.Chart.load(path) == mc.basic_strategy(SIX_DECKS)
