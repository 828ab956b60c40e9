import io
import itertools
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import mcfast as mc
from stats import assert_rate, assert_within_error

TASK = mc.RandomMDP(4, 2, end=0.25, seed=3)
TARGET = np.array([[0.8, 0.2], [1, 0], [0.3, 0.7], [0.5, 0.5]])
BEHAVIOR = np.array([[0.5, 0.5], [0.7, 0.3], [0.4, 0.6], [0.2, 0.8]])
WEIGHTINGS = "ordinary", "weighted", "per-decision", "discounting-aware"
WEIGHTINGS += ("weighted-discounting-aware",)
COLUMNS = ["episode", "state", "action", "reward", "probability"]
GAMMA = 0.9


@pytest.fixture(scope="module")
def steps():
    return mc.play(TASK, BEHAVIOR, episodes=40, seed=1)


def frame(*episodes):
    """From lists of (state, action, reward), played with probability ½."""
    rows = [(i, *step, 0.5) for i, episode in enumerate(episodes) for step in episode]
    return pd.DataFrame(rows, columns=COLUMNS)


def chunks(data, size):
    return (data.iloc[i : i + size] for i in range(0, len(data), size))


def interleaved(data):
    """Each episode starts one tick after the one before it."""
    tick = data.episode + data.groupby("episode").cumcount()
    return data.iloc[np.lexsort([data.episode, tick])]


def through_csv(data, **options):
    return pd.read_csv(io.StringIO(data.to_csv(index=False)), **options)


def assert_same(found, expected, rows=slice(None)):
    assert (found.episodes, found.steps) == (expected.episodes, expected.steps)
    for name in "v", "q", "n", "state_n", "weight_sums", "q_stderr":
        np.testing.assert_allclose(getattr(found, name)[rows], getattr(expected, name), atol=1e-7)
    assert found.mean_return == pytest.approx(expected.mean_return)


def sample(rewards, ratios, weighting):
    """(Numerator, weight) of a return, given the ratios of the steps after its first."""
    reach = np.cumprod([1, *ratios])
    discounts = GAMMA ** np.arange(len(rewards))
    if weighting == "per-decision":
        return (reach * discounts) @ rewards, 1
    if weighting and "discounting" in weighting:  # Sutton & Barto, equation 5.9
        horizons = np.append((1 - GAMMA) * discounts[:-1], discounts[-1]) * reach
        return horizons @ np.cumsum(rewards), horizons.sum()
    return reach[-1] * (discounts @ rewards), reach[-1]


def reference(data, visits, weighting, alpha):
    """V by state and Q by pair, from lists of samples in the order that they are applied."""
    samples = defaultdict(list)
    for _, episode in data.groupby("episode", sort=False):
        states, rewards = episode.state.tolist(), episode.reward.to_numpy()
        pairs = list(zip(states, episode.action, strict=True))
        ratios = [TARGET[pair] / BEHAVIOR[pair] if weighting else 1 for pair in pairs]
        for t in reversed(range(len(pairs))):
            x, w = sample(rewards[t:], ratios[t + 1 :], weighting)
            for keys, own in (pairs, 1), (states, ratios[t]):
                if visits == "every" or t == 0 or (visits == "first" and keys[t] not in keys[:t]):
                    weighted = weighting is None or weighting.startswith("weighted")
                    samples[keys[t]].append((own * x, own * w if weighted else 1))
    values = {}
    for key, listed in samples.items():
        numerator, weight = np.sum(listed, axis=0)
        if alpha:  # both are then running means, from a value of 0
            value, mean_weight = 0, 0 if weighting and weighted else 1
            for count, (x, w) in enumerate(listed, 1):
                mean_weight += alpha(count) * (w - mean_weight)
                value += alpha(count) * (x - w * value) / mean_weight if w else 0
        values[key] = (value if alpha else numerator / (weight or 1)) if weight else np.nan
    return values, {key: len(listed) for key, listed in samples.items()}


@pytest.mark.parametrize("visits", ["first", "every", "initial"])
@pytest.mark.parametrize("weighting", [None, *WEIGHTINGS])
@pytest.mark.parametrize(
    ("step_size", "alpha"),
    [(None, None), (0.2, lambda n: 0.2), (mc.Decay(power=0.7), lambda n: n**-0.7)],
    ids=["average", "constant", "polynomial"],
)
def test_tables_equal_a_plain_loops(steps, visits, weighting, step_size, alpha):
    options = {"visits": visits, "weighting": weighting, "step_size": step_size}
    found = mc.evaluate_recorded(steps, weighting and TARGET, gamma=GAMMA, **options)
    values, counts = reference(steps, visits, weighting, alpha)
    for key in *range(4), *np.ndindex(4, 2):
        table, n = (found.q, found.n) if isinstance(key, tuple) else (found.v, found.state_n)
        assert n[key] == counts.get(key, 0)
        assert table[key] == pytest.approx(values.get(key, np.nan), nan_ok=True)
    assert (found.episodes, found.steps) == (40, len(steps))


def test_first_and_every_visit():
    twice = frame([(0, 0, 1), (0, 0, 1)])
    assert mc.evaluate_recorded(twice).v == [2]
    assert mc.evaluate_recorded(twice, visits="every").v == [1.5]
    both = mc.evaluate_recorded(frame([(0, 0, 1), (0, 1, 1)]))
    assert (both.q.tolist(), both.n.tolist()) == ([[2, 1]], [[1, 1]])


def test_a_pairs_own_action_is_not_in_its_weight():
    data = frame([(0, 0, 1)], [(0, 1, 5)], [(0, 1, 5)])
    for weighting, v in ("ordinary", 2 / 3), ("weighted", 1):
        found = mc.evaluate_recorded(data, [[1, 0]], weighting=weighting)
        assert found.v == pytest.approx([v])
        assert found.q.tolist() == [[1, 5]]


def test_zero_weights_give_no_weighted_estimate():
    data = frame([(0, 1, 5)], [(0, 1, 5)])
    assert np.isnan(mc.evaluate_recorded(data, [0]).v).all()
    assert mc.evaluate_recorded(data, [0], weighting="ordinary").v == [0]


@pytest.mark.parametrize("action", [0, 1], ids=["overflow", "underflow"])
def test_weights_survive_long_episodes(action):
    data = frame([(0, action, 0)] * 1999 + [(0, action, 1)])
    assert mc.evaluate_recorded(data, [[0.9, 0.1]]).v == pytest.approx([1])


def test_episodes_may_be_longer_than_a_tape():
    lengths = [3, 200_000, 2]
    data = pd.DataFrame({"episode": np.repeat([0, 1, 2], lengths)})
    found = mc.evaluate_recorded(data.assign(state=data.episode, action=0, reward=1))
    assert found.v.tolist() == lengths


@pytest.mark.parametrize("options", [{}, {"visits": "every", "step_size": 0.3}])
@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_chunks_and_interleaving_change_nothing(steps, size, options):
    expected = mc.evaluate_recorded(steps, TARGET, **options)
    named = interleaved(steps).assign(episode=lambda data: "game " + data.episode.astype(str))
    for data in steps, steps[COLUMNS], interleaved(steps), named:
        assert_same(mc.evaluate_recorded(chunks(data, size), TARGET, **options), expected)


def test_interleaving_needs_endings_only_across_chunks(steps):
    mixed = interleaved(steps)[COLUMNS]
    assert_same(mc.evaluate_recorded(mixed), mc.evaluate_recorded(steps))
    with pytest.raises(ValueError, match=r"row \d+: episode \d+ appeared in an earlier chunk"):
        mc.evaluate_recorded(chunks(mixed, 30))


def log(text, **options):
    return pd.read_csv(io.StringIO(text.replace(" ", "\n")), **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode,state,action,reward 0,0,0,1 0,1,0,1 1,0,0,2 0,0,0,1 0,1,0,1", "row 3: .* joined"),
        ("episode,state,action,reward 0,0,0,1 1,0,0,2 0,0,0,1 1,0,0,2", "row 2: .* joined"),
        ("episode,t,state,action,reward 0,0,0,0,1 1,0,0,0,2 0,0,0,0,1", "row 2: step 0 does not"),
        ("episode,step,state,action,reward 0,1,1,0,5 0,0,0,0,1", "row 1: step 0 does not"),
        ("episode,state,action,reward,terminals 0,0,0,1,1 0,0,0,1,1", "has ended, but goes on"),
    ],
)
def test_episodes_are_never_glued_or_reordered(text, message):
    with pytest.raises(ValueError, match=message):
        mc.evaluate_recorded(log(text))


def test_logs_that_overlap_in_their_numbers_are_not_glued(steps):
    joined = pd.concat([steps, steps.assign(episode=steps.episode + 20)])
    with pytest.raises(ValueError, match="If logs were joined"):
        mc.evaluate_recorded(joined[COLUMNS])


def test_steps_tell_two_interleaved_episodes_from_joined_logs():
    data = log("episode,step,state,action,reward 0,0,0,0,1 1,0,0,0,2 0,1,1,0,4 1,1,1,0,8")
    assert mc.evaluate_recorded(data).v.tolist() == [7.5, 6]


def test_terminals_and_timeouts_are_endings():
    data = log("episode,state,action,reward,terminals,timeouts 0,0,0,1,0,0 0,1,0,2,1,0 1,0,0,3,0,1")
    assert mc.evaluate_recorded(data).truncated == 1


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize("order", [1, -1])
def test_csv_chunks_give_the_labels_of_the_whole_file(size, order):
    steps = ["1,7,0,1", "1,8,0,1"] * 4 + ["2,7,0,2", "2,end,0,4", "2,7,0,8", "x,8,0,1", "3,7,0,1"]
    text = " ".join(["episode,state,action,reward", *steps[::order]])
    whole, found = (mc.evaluate_recorded(log(text, chunksize=n)) for n in (None, size))
    assert found.env.states == whole.env.states == ("7", "8", "end")
    assert_same(found, whole)
    assert_same(mc.evaluate_recorded(log(text, chunksize=size), env=whole.env), whole)


def test_a_spelling_that_chunks_of_numbers_would_lose_is_refused():
    text = "episode,state,action,reward 0,007,0,1 0,7,0,1 1,007,0,1 1,end,0,1"
    with pytest.raises(ValueError, match="dtype=str"):
        mc.evaluate_recorded(log(text, chunksize=2))


@pytest.mark.parametrize("growing", ["state", "episode"])
def test_work_is_in_proportion_to_the_rows(growing):
    """Going over all that came before for each chunk would look at labels over 100 n times."""
    looks, n = itertools.count(), 20_000

    class Label:
        def __hash__(self):
            next(looks)
            return id(self)

    data = pd.DataFrame({"episode": [Label()] * n, "state": "a", "action": 0, "reward": 1})
    if growing == "state":
        data = data.assign(episode=range(n), state=[Label() for _ in range(n)])
    assert mc.evaluate_recorded(chunks(data, 100)).steps == n
    assert n <= next(looks) < 40 * n


def test_a_labelled_policy_gives_the_rows(steps):
    named = steps.assign(state=steps.state.map("dcba".__getitem__))
    found = mc.evaluate_recorded(named, pd.DataFrame(TARGET, list("dcba")))
    assert_same(found, mc.evaluate_recorded(steps, TARGET), [3, 2, 1, 0])


def test_gymnasiums_naturals_land_in_their_own_rows():
    task, hand = mc.from_gymnasium("Blackjack-v1"), (21, 10, 1)
    rows = [task.index((*hand, "natural")), task.index(hand)]
    data = mc.record(gym.make("Blackjack-v1"), lambda seen: seen[0] < 20, episodes=40_000, seed=0)
    found = mc.evaluate_recorded(data, env=task)
    assert found.state_n[rows[0]] == (data.groupby("episode").state.first() == hand).sum()
    assert_within_error(found.v[rows], [0.923077, 0.888576], 0.32 / np.sqrt(found.state_n[rows]))
    own = mc.evaluate_recorded(mc.play(task, [0] * task.n_states, episodes=9, start=hand), env=task)
    assert own.state_n[rows].tolist() == [0, 9]


LABELS = {
    "text": ["d", "c", "b", "a"],
    "tuples": [(1, "x"), (1, "y"), (0, True), ((2, 3), None)],
    "negative": [5, 2, -1, 0],
    "large": [3, 10**15, 0, 2**40],
    "floats": [3.0, 0.5, 1.0, -2.5],
    "mixed": [1, "1", (1,), 1.5],
    "times": list(pd.date_range("2020-01-01", periods=4)),
}


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("size", [3, 1000])
def test_states_may_be_any_labels(steps, kind, size):
    labels = LABELS[kind]
    data = steps.assign(state=pd.Series([labels[s] for s in steps.state]))
    for policy, table in (None, None), (lambda s: TARGET[labels.index(s)], TARGET):
        found = mc.evaluate_recorded(chunks(data, size), policy)
        assert set(found.env.states) == set(labels)
        assert_same(found, mc.evaluate_recorded(steps, table), list(map(found.env.index, labels)))


def test_columns_may_be_of_any_type(steps):
    expected = mc.evaluate_recorded(steps, TARGET)
    for data in (
        steps.to_dict("list"),
        {name: steps[name].to_numpy().repeat(2)[::2] for name in steps},
        steps.convert_dtypes(),
        steps.astype({"state": "category", "action": np.uint8, "episode": float}),
        steps.astype(object).rename(columns=lambda name: f" {name.title()}").assign(note="x"),
    ):
        assert_same(mc.evaluate_recorded(data, TARGET), expected)


@pytest.mark.parametrize("wrap", [list, np.array, lambda pair: {"x": pair[0], "y": [pair[1]]}])
def test_unhashable_states_become_tuples(steps, wrap):
    data = dict(steps) | {"state": [wrap(divmod(s, 2)) for s in steps.state]}
    assert_same(mc.evaluate_recorded(data), mc.evaluate_recorded(steps))


def test_rows_do_not_depend_on_the_cuts():
    for labels in itertools.permutations([4, 2, -1]):
        data = frame(*([(label, i, label)] for i, label in enumerate(labels)))
        found = mc.evaluate_recorded({k: v.tolist() for k, v in c.items()} for c in chunks(data, 1))
        assert list(found.env.states) == found.v.tolist() == [-1, 2, 4]


@pytest.mark.parametrize("policy", [None, {5: 0, 2: 0}.__getitem__], ids=["none", "function"])
def test_small_whole_numbers_are_their_own_rows(policy):
    data = frame([(5, 0, 50)], [(None, -1, 1)], [(2, 0, 20)])  # the gap makes them floats
    for size in 1, 3:
        found = mc.evaluate_recorded(chunks(data, size), policy)
        np.testing.assert_equal(found.v, [np.nan, np.nan, 20, np.nan, np.nan, 50])
        assert (found.episodes, found.steps) == (3, 2)


def test_play_and_csv_give_back_the_tasks_values():
    env = mc.Blackjack()
    data = mc.play(env, "uniform", episodes=20_000, seed=2)
    assert (data.action == -1).any() and data.state[data.action == -1].isna().all()

    def stick(hand):
        return int(hand[0] < 20)

    expected = mc.evaluate_recorded(data, stick, env=env)
    truth = mc.solve(env, stick).mean_return
    assert_within_error(expected.mean_return, truth, expected.mean_return_stderr)
    named = data.assign(action=data.action.map({0: "Stick", 1: "hit", -1: -1}))
    for saved in through_csv(data), through_csv(data, chunksize=999), through_csv(named):
        assert_same(mc.evaluate_recorded(saved, stick, env=env), expected)
    assert_same(mc.evaluate_recorded(data, stick, env=env, behavior="uniform"), expected)
    as_text = mc.evaluate_recorded(through_csv(data))
    rows = [as_text.env.index(str((*hand[:2], int(hand[2])))) for hand in env.states]
    assert_same(as_text, mc.evaluate_recorded(data, env=env), rows)


def test_split_hands_keep_their_returns():
    env, options = mc.Casino(), {"episodes": 500, "gamma": 0.5, "seed": 1}
    found = mc.evaluate_recorded(mc.play(env, "uniform", **options), env=env, gamma=0.5)
    assert found.n[:, 3].any()
    np.testing.assert_allclose(found.q, mc.evaluate(env, "uniform", **options).q, atol=1e-12)
    with pytest.raises(ValueError, match=r"arranged for gamma=0\.5"):
        mc.evaluate_recorded(mc.play(env, "uniform", **options))
    with pytest.raises(ValueError, match="one chain of rewards"):
        mc.evaluate_recorded(mc.play(env, "uniform"), "uniform", env=env, weighting="per-decision")


def test_cut_episodes_are_counted():
    data = mc.play(mc.Loop(0.5).with_max_steps(2), "uniform", episodes=2000, seed=0)
    found = mc.evaluate_recorded(data)
    assert_rate(found.truncated, 2000, 0.25)
    on_the_limit = frame([(0, 0, 1)]).assign(terminated=True, truncated=True)
    assert mc.evaluate_recorded(on_the_limit).truncated == 0


def test_recordings_merge_but_only_once(steps):
    first, second = (
        mc.evaluate_recorded(part, env=TASK) for _, part in steps.groupby(steps.episode < 20)
    )
    assert_same(first.merge(second), mc.evaluate_recorded(steps))
    with pytest.raises(ValueError, match="count twice"):
        first.merge(first)
    with pytest.raises(ValueError, match="cannot be extended"):
        first.extend(10)


@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        *((name, None, f"the {name} is missing") for name in [*COLUMNS, "done"]),
        ("reward", "1,5", "the reward '1,5' is not a finite number"),
        ("reward", np.inf, "the reward inf is not"),
        ("probability", 0, "the probability 0 is not above 0"),
        ("probability", 1, "the behavior takes only action 0 here"),
        ("action", 0.5, "the action 0.5 is neither"),
        ("action", "jump", "the action 'jump' is neither"),
        ("action", 2, "there is no action 2"),
        ("action", -1, "action -1 must be its episode's only row"),
        ("state", 9, "there is no state 9"),
        ("state", "{}", "there is no state '{}'"),
        ("done", "maybe", "done is 'maybe', not true or false"),
        ("done", False, "episode 1 stops here, unfinished"),
    ],
)
def test_a_bad_row_is_named(column, value, message, size):
    data = frame(*[[(0, 0, 1), (0, 0, 1)]] * 3).assign(done=[False, True] * 3).astype(object)
    data.loc[3, column] = value
    with pytest.raises(ValueError, match=f"^row 3: {message}"):
        mc.evaluate_recorded(chunks(data, size), TARGET, env=TASK)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda data: data[:0], {}, "no recorded steps"),
        (lambda data: "steps.csv", {}, "must be a DataFrame"),
        (lambda data: data.drop(columns="reward"), {}, "needs one column 'reward'"),
        (lambda data: dict(data) | {"reward": [1]}, {}, "differ in length"),
        (lambda data: pd.concat([data, data]), {}, "episode 0 has ended, but goes on"),
        (lambda data: [data, data], {}, "episode 0 appeared in an earlier chunk"),
        (lambda data: data[COLUMNS[:4]], {"policy": TARGET}, "needs either a probability"),
        (pd.DataFrame, {"weighting": "ordinary"}, "no meaning without a target"),
        (pd.DataFrame, {"policy": "uniform"}, "needs env"),
        (pd.DataFrame, {"policy": {0: 1}}, "pass its method get"),
        (pd.DataFrame, {"policy": lambda state: np.inf}, "takes action inf"),
        (pd.DataFrame, {"policy": TARGET, "behavior": [0] * 4}, "never takes action 1 in state 0"),
        (pd.DataFrame, {"policy": TARGET, "behavior": BEHAVIOR[::-1]}, "is not the behavior's"),
    ],
)
def test_bad_data_is_refused(steps, change, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mc.evaluate_recorded(change(steps), **options)
