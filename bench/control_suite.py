"""Tasks on which to compare control methods by regret, each with its discount and episodes."""

import collections
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import mcfast as mc


class Case(NamedTuple):
    task: Callable[[], mc.TabularMDP]
    gamma: float
    episodes: float


def lock(states, actions=4, slip=0.0, restarts=False):
    """One action leads on, and only the end pays. The others end the episode, or restart it."""
    key, rows = np.random.default_rng(0).integers(actions, size=states), []
    for s in range(states):
        last = s == states - 1
        onward = [(1 - slip, s + 1 - last, 1.0 * last, last), (slip, s, 0.0, False)]
        rows.append(
            [onward if a == key[s] else [(1, 0, 0.0, not restarts)] for a in range(actions)]
        )
    return mc.TabularMDP(rows, np.arange(states) == 0)


def river(states):
    """A small sure reward downstream, and a large one up against the current. It never ends."""
    rows = []
    for s in range(states):
        down, up = max(s - 1, 0), min(s + 1, states - 1)
        swim = [(0.35, up, 1.0 * (s == up), False), (0.6, s, 0.0, False), (0.05, down, 0.0, False)]
        rows.append([[(1, down, 0.005 * (s == 0), False)], swim])
    return mc.TabularMDP(rows, np.arange(states) == 0)


def long_shots(states):
    """Bandits whose best arm seldom pays, beside one that always pays a little less."""
    arms = [[(1, 0, 0.5, True)], [(0.01, 0, 100.0, True), (0.99, 0, 0.0, True)], [(1, 0, 0, True)]]
    return mc.TabularMDP([arms] * states, np.full(states, 1 / states))


def gambler(goal, heads):
    """Sutton & Barto's Example 4.3: stake part of the capital, and be paid only at the goal."""

    def stake(capital, amount):
        up, down = capital + amount, capital - amount
        win = heads, min(up, goal - 1) - 1, 1.0 * (up == goal), up == goal
        return [win, (1 - heads, max(down, 1) - 1, 0.0, down == 0)] * (up <= goal and down >= 0)

    rows = [[stake(c, a) for a in range(1, goal // 2 + 1)] for c in range(1, goal)]
    return mc.TabularMDP(rows, np.full(goal - 1, 1 / (goal - 1)))


def stock_room(room):
    """Order up to 4 items, at a fixed cost and one for each, and sell 0 to 3. It never ends."""

    def order(stock, amount):
        held, cost = stock + amount, 2 * (amount > 0) + amount + 0.1 * stock
        sales = [min(demand, held) for demand in range(4)]
        return [(0.25, held - sold, 3 * sold - cost, False) for sold in sales] * (held <= room)

    rows = [[order(stock, amount) for amount in range(5)] for stock in range(room + 1)]
    return mc.TabularMDP(rows, np.arange(room + 1) == 0)


def gym(name, **options):
    return functools.partial(mc.from_gymnasium, name, **options)


# The default method was designed on these.
DESIGN = {
    "Blackjack": Case(mc.Blackjack, 1, 1e6),
    "Blackjack, short": Case(mc.Blackjack, 1, 3e4),
    "lock of 100": Case(lambda: lock(100), 1, 1e6),
    "lock of 100, short": Case(lambda: lock(100), 1, 1e5),
    "windy cliff, 0.9": Case(mc.WindyCliff, 0.9, 1e5),
    "windy cliff": Case(mc.WindyCliff, 1, 1e5),
    "racetrack": Case(mc.Racetrack, 1, 1e6),
    "100 random states": Case(lambda: mc.RandomMDP(100), 0.99, 3e5),
    "Taxi": Case(gym("Taxi-v4"), 1, 1e5),
    "FrozenLake": Case(gym("FrozenLake-v1"), 1, 1e5),
    "FrozenLake 8x8, no limit": Case(gym("FrozenLake8x8-v1", max_steps=None), 1, 1e5),
    "CliffWalking": Case(gym("CliffWalking-v1"), 1, 1e4),
    "river of 6": Case(lambda: river(6), 0.9, 1e4),
    "long shots": Case(lambda: long_shots(50), 1, 1e5),
    "Gymnasium's Blackjack": Case(gym("Blackjack-v1"), 1, 3e5),
    "slippery lock of 40": Case(lambda: lock(40, 3, 0.3, restarts=True), 0.98, 3e4),
    "lock of 300": Case(lambda: lock(300, 2), 1, 3e5),
    "small windy cliff": Case(lambda: mc.WindyCliff(6, 8), 0.99, 3e4),
    "small racetrack": Case(lambda: mc.Racetrack("small"), 1, 1e5),
    "chicane": Case(lambda: mc.Racetrack("chicane"), 0.99, 1e6),
    "1,000 random states": Case(lambda: mc.RandomMDP(1_000), 0.9, 3e5),
    "30 actions": Case(lambda: mc.RandomMDP(30, 30), 1, 1e5),
    "random, cut at 20": Case(lambda: mc.RandomMDP(50, max_steps=20), 1, 1e5),
    "rainy Taxi": Case(gym("Taxi-v4", is_rainy=True), 0.99, 3e5),
    "FrozenLake 8x8": Case(gym("FrozenLake8x8-v1"), 0.99, 3e5),
    "slippery CliffWalking": Case(gym("CliffWalking-v1", is_slippery=True), 1, 1e5),
    "river of 12": Case(lambda: river(12), 0.95, 1e4),
    "cliff, cut at 40": Case(lambda: mc.WindyCliff(4, 9, max_steps=40), 1, 1e5),
}
# These were first run once the design was fixed.
HELD_OUT = {
    "Blackjack-v1, natural": Case(gym("Blackjack-v1", natural=True, sab=False), 1, 1e5),
    "gambler": Case(lambda: gambler(40, 0.4), 1, 3e5),
    "stock room": Case(lambda: stock_room(12), 0.95, 3e4),
    "slippery lock of 25": Case(lambda: lock(25, 6, 0.2), 0.95, 1e5),
    "river of 9": Case(lambda: river(9), 0.97, 1e4),
    "gusty cliff": Case(lambda: mc.WindyCliff(5, 10, wind=0.25), 1, 1e5),
    "lock of 8, cut at 30": Case(lambda: lock(8, 3, 0.1, True).with_max_steps(30), 1, 3e4),
    "chicane, cut at 60": Case(lambda: mc.Racetrack("chicane", max_steps=60), 1, 3e5),
    "small racetrack, any direction": Case(
        lambda: mc.Racetrack("small", any_direction=True), 0.95, 3e5
    ),
    "300 random states": Case(lambda: mc.RandomMDP(300, 3, successors=6, seed=7), 0.95, 3e5),
    "long random episodes": Case(lambda: mc.RandomMDP(40, end=0.01, seed=8), 1, 1e5),
    "Taxi, 0.9": Case(gym("Taxi-v4"), 0.9, 2e5),
    "FrozenLake, 0.95": Case(gym("FrozenLake-v1", max_steps=None), 0.95, 1e5),
}
TUNED = [
    mc.ExploringStarts(max_steps=200),
    mc.ExploringStarts(max_steps=200, step_size=mc.Decay(power=0.8)),
]
TUNED_WITHOUT_STARTS = [
    mc.EpsilonGreedy(max_steps=200),
    mc.EpsilonGreedy(max_steps=200, step_size=mc.Decay(power=0.8)),
]


def median_regret(case, method, seeds, chosen_starts=True):
    env, size = case.task(), {"gamma": case.gamma, "episodes": case.episodes, "threads": 1}
    env.can_start_anywhere = chosen_starts  # as a simulator tells the default
    return np.median([mc.control(env, method, seed=seed, **size).regret for seed in range(seeds)])


def honesty(case, seeds):
    """Counts over the default's runs. Under a step limit no action counts as wrong."""
    env, counts = case.task(), collections.Counter()
    for seed in range(seeds):
        run = mc.control(env, gamma=case.gamma, episodes=case.episodes, seed=seed, threads=1)
        error = np.abs(run.q - mc.solve(env, run.policy, gamma=case.gamma).q)
        counts["pairs"] += int(env.legal.sum())
        counts["intervals"] += int(np.isfinite(run.q_stderr).sum())
        counts["held"] += int((error <= 1.96 * run.q_stderr + 1e-9).sum())
        if run.wrong is not None:
            counts["wrong"] += int(run.wrong.sum())
            counts["unmarked"] += int((run.wrong & ~run.doubtful).sum())
    return counts
