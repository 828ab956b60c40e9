"""Studies: what measuring and scheduling cost, beside the engine and the plain loop."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import mcfast as mc
import own_loop
from mcfast.support.threads import available_cores

ENV = mc.Blackjack()
STICK_ON_20 = [int(total < 20) for total, _, _ in ENV.states]


def played(method, runs, episodes, **options):
    mc.study(ENV, method, runs=runs, episodes=episodes, **options)
    return runs * episodes


@pytest.mark.parametrize(("runs", "episodes"), [(10, 1e8), (1, 1e9)])
def test_prediction_study_on_all_cores(ratio, runs, episodes):
    ratio(
        lambda: played(mc.Prediction(STICK_ON_20), runs, episodes),
        baseline=lambda: mc.evaluate(ENV, STICK_ON_20, episodes=runs * episodes).episodes,
        against="one evaluate",
        floor=0.85,
        rounds=3,
    )


def test_control_study_on_all_cores(ratio):
    method, runs, episodes = mc.ExploringStarts(), 2 * available_cores(), 2e8

    def bare(_):
        return mc.control(ENV, method, episodes=episodes, threads=1).episodes

    def side_by_side():
        with ThreadPoolExecutor(available_cores()) as pool:
            return sum(pool.map(bare, range(runs)))

    ratio(
        lambda: played(method, runs, episodes),
        baseline=side_by_side,
        against="control on each core",
        floor=0.85,
        rounds=2,
    )


def epsilon_greedy(q, n, state, episode, rng):
    if rng.random() < 0.1:
        return rng.integers(q.shape[1])
    return q[state].argmax()


# Each method, and its floors at 1e3, 1e4 and 1e6 episodes a run.
METHODS = {
    "exploring starts, batch=1": (mc.ExploringStarts(batch=1), (1, 3, 5)),
    "epsilon-greedy, batch=1": (mc.EpsilonGreedy(batch=1), (1, 3, 5)),
    "step size": (mc.EpsilonGreedy(step_size=0.01), (1, 3, 5)),
    "auto": (mc.EpsilonGreedy(), (1, 3, 5)),
    "off-policy": (mc.OffPolicy(), (1, 2.5, 4)),
    "UCB": (mc.UCB(), (0.8, 2.3, 3.5)),
    "softmax": (mc.Softmax(0.3, batch=1), (None, None, None)),
    "Sarsa": (mc.Sarsa(), (1, 3, 5)),
    "Q-learning": (mc.QLearning(), (1, 3, 5)),
    "prediction": (mc.Prediction(STICK_ON_20), (1, 5, 25)),
    "prediction, step size": (mc.Prediction(STICK_ON_20, step_size=0.01), (1, 3, 5)),
    "TD": (mc.TD(STICK_ON_20), (1, 3, 5)),
}
SIZES = {"1e3": (128, 15), "1e4": (128, 7), "1e6": (128, 1)}  # runs, and rounds of timing


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", METHODS)
def test_study(ratio, name, size):
    (method, floors), (runs, rounds) = METHODS[name], SIZES[size]
    floor = floors[list(SIZES).index(size)]
    ratio(lambda: played(method, runs, float(size), threads=1), floor=floor, rounds=rounds)


def test_automatic_batches_at_1e7(ratio):
    ratio(lambda: played(mc.EpsilonGreedy(), 32, 1e7, threads=1), floor=20, rounds=2)


@pytest.mark.parametrize("episodes", [1e3, 1e4, 1e5])
def test_against_a_researchers_own_loop(ratio, episodes):
    tables, method = own_loop.blackjack_tables(), mc.EpsilonGreedy(step_size=own_loop.ALPHA)
    result = mc.study(ENV, method, runs=128, episodes=episodes)
    if episodes > 1e3:  # by then no state is unvisited, where the two report ties differently
        own_loop.assert_same_study(own_loop.own_study(tables, 128, result.checkpoints), result)
    ratio(
        lambda: played(method, 128, episodes, threads=1),
        baseline=lambda: len(own_loop.own_study(tables, 128, result.checkpoints)) * episodes,
        against="an own Numba loop",
    )


def test_a_users_rule_against_the_built_in_one(ratio):
    ratio(
        lambda: played(mc.Custom(epsilon_greedy), 128, 1e5, threads=1),
        baseline=lambda: played(mc.EpsilonGreedy(batch=1), 128, 1e5, threads=1),
        against="EpsilonGreedy(batch=1)",
        floor=0.6,
        rounds=9,
    )


@pytest.mark.parametrize(
    ("name", "episodes", "floor"),
    [("epsilon-greedy, batch=1", 1e3, 0.5), ("epsilon-greedy, batch=1", 1e5, 3), ("UCB", 1e5, 1.5)],
)
def test_100_states(ratio, name, episodes, floor):
    env, size = mc.RandomMDP(100), {"runs": 128, "episodes": episodes, "gamma": 0.99, "threads": 1}

    def work():
        return int(mc.study(env, METHODS[name][0], **size).data.steps[..., -1].sum())

    ratio(work, unit="steps", floor=floor, rounds=5 if episodes < 1e4 else 1)


OTHER_TASKS = {
    "1,000 random states": (lambda: mc.RandomMDP(1_000), 0.95),
    "Taxi": (lambda: mc.from_gymnasium("Taxi-v4"), 0.99),
    "FrozenLake 8x8": (lambda: mc.from_gymnasium("FrozenLake8x8-v1"), 0.99),
    "racetrack": (mc.Racetrack, 1),
}


@pytest.mark.parametrize("episodes", [1e3, 1e4])
@pytest.mark.parametrize("method", [mc.EpsilonGreedy(batch=1), mc.Adaptive()], ids=repr)
@pytest.mark.parametrize("name", OTHER_TASKS)
def test_other_tasks(ratio, name, method, episodes):
    task, gamma = OTHER_TASKS[name]
    env, size = task(), {"runs": 32, "episodes": episodes, "gamma": gamma, "threads": 1}

    def work():
        return int(mc.study(env, method, **size).data.steps[..., -1].sum())

    ratio(work, unit="steps", rounds=1)


def test_the_random_walk_in_the_time_of_3e6_plain_episodes(ratio):
    env, method = mc.RandomWalk(), mc.Prediction("uniform", step_size=0.1, initial_value=0.5)

    def work():
        mc.study(env, method, runs=1_000, episodes=100, checkpoints=range(1, 101), threads=1)
        return 3e6

    ratio(work, floor=1, unit="allowance")


@pytest.mark.parametrize(("runs", "episodes"), [(8192, 1e3), (1024, 1e4), (128, 1e6)])
def test_two_threads(ratio, runs, episodes):
    ratio(
        lambda: played(mc.EpsilonGreedy(), runs, episodes, threads=2),
        baseline=lambda: played(mc.EpsilonGreedy(), runs, episodes, threads=1),
        against="one thread",
        floor=1.7,
        rounds=3,
    )


@pytest.mark.parametrize("episodes", [1e3, 1e4, 1e5])
def test_200_tasks_against_200_runs_and_solving_the_tasks(ratio, episodes):
    tasks = {seed: mc.RandomMDP(20, seed=seed) for seed in range(200)}
    size = {"episodes": episodes, "gamma": 0.9, "threads": 1}

    def one_task():
        for env in tasks.values():
            mc.solve(env, gamma=0.9)
        return mc.study(tasks[0], mc.ExploringStarts(), runs=200, **size).runs

    ratio(
        lambda: len(mc.study(tasks, mc.ExploringStarts(), runs=1, **size).tasks),
        baseline=one_task,
        against="one task",
        unit="runs",
        rounds=2,
    )


def test_aggregate_study_in_the_time_of_1e9_plain_episodes(ratio):
    def work():
        played(mc.Prediction(STICK_ON_20, sampler="aggregate"), 1_000, 1e15)
        return 1e9  # the allowance, not the episodes drawn

    ratio(work, floor=1, unit="allowance", rounds=1)
