"""The headline: the book's Blackjack, on one thread unless a test says otherwise."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import mcfast as mc

ENV = mc.Blackjack()
STICK_ON_20 = np.array([int(total < 20) for total, _, _ in ENV.states])


def evaluate(episodes, threads=1, **options):
    return mc.evaluate(ENV, STICK_ON_20, episodes=episodes, threads=threads, **options).episodes


@pytest.mark.parametrize(
    ("episodes", "calls", "floor"), [(1e4, 1, None), (1e4, 100, 1), (1e6, 10, None), (1e9, 1, 35)]
)
def test_evaluate(ratio, episodes, calls, floor):
    """A lone short call also pays to bring the interpreter back into the processor's caches."""
    ratio(lambda: sum(evaluate(episodes) for _ in range(calls)), floor=floor)


def test_two_threads(ratio):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        ratio(
            lambda: evaluate(1e9, threads=2),
            baseline=lambda: sum(pool.map(evaluate, [5e8, 5e8])),
            against="two processes",
            floor=0.9,
        )


OPTIONS = {
    "off-policy": ({"behavior": "uniform"}, 1e8, 8),
    "per-decision": ({"behavior": "uniform", "weighting": "per-decision"}, 1e8, 8),
    "exploring starts": ({"exploring_starts": True}, 1e8, None),
    "discounted": ({"gamma": 0.9}, 3e7, None),
    "discounted off-policy": ({"gamma": 0.9, "behavior": "uniform"}, 2e7, None),
    "step size": ({"step_size": 0.01}, 1e7, None),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_evaluate_with(ratio, name):
    options, episodes, floor = OPTIONS[name]
    ratio(lambda: evaluate(episodes, **options), floor=floor)


# Each method, the most episodes that are practical, and its floor there.
METHODS = {
    "default": (None, 1e9, 30),
    "exploring starts": (mc.ExploringStarts(), 5e8, 12),
    "epsilon-greedy": (mc.EpsilonGreedy(), 5e8, 10),
    "greedy": (mc.Greedy(), 5e8, None),
    "off-policy": (mc.OffPolicy(), 5e8, None),
    "exploring starts, batch=1": (mc.ExploringStarts(batch=1), 3e7, 3),
    "epsilon-greedy, batch=1": (mc.EpsilonGreedy(batch=1), 3e7, None),
    "step size": (mc.ExploringStarts(step_size=0.01), 1e7, None),
    "UCB": (mc.UCB(), 1e7, None),
}
SHORT_FLOORS = {("default", "1e4"): 1, ("default", "1e6"): 4}


@pytest.mark.parametrize("size", ["1e4", "1e6", "long"])
@pytest.mark.parametrize("name", METHODS)
def test_control(ratio, name, size):
    method, episodes, floor = METHODS[name]
    if size != "long":
        episodes, floor = float(size), SHORT_FLOORS.get((name, size))
    ratio(
        lambda: mc.control(ENV, method, episodes=episodes, threads=1).episodes,
        floor=floor,
        rounds=3 if size == "long" else 15,
    )


def test_control_on_two_threads(ratio):
    def control(threads):
        return mc.control(ENV, mc.ExploringStarts(), episodes=1e9, threads=threads).episodes

    ratio(lambda: control(2), baseline=lambda: control(1), against="one thread", floor=1.7)


def test_certify(ratio):
    ratio(lambda: mc.certify(ENV, seed=0, threads=1).episodes)


def test_pi(ratio):
    ratio(lambda: mc.estimate_pi(1e9, threads=1).samples, unit="points")
