"""mcfast beside the field, on one core, with every answer checked against the exact one."""

import os

import numpy as np
import pytest
from scipy import stats

if hasattr(os, "sched_setaffinity"):  # JAX and EnvPool start threads of their own
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

import mcfast as mc
import others
import tuned_jax
from gym_game import NATURAL, SHAPE
from plain import plain_loop

ALPHA = 1e-4
ENV = mc.from_gymnasium("Blackjack-v1")
STICK_ON_20 = [int(observation[0] < 20) for observation in ENV.observations]


def mcfast_blackjack():
    estimate = mc.evaluate(ENV, STICK_ON_20, episodes=1e8, threads=1, seed=0)
    return estimate.episodes, *by_observation(estimate.state_n, estimate.return_sums.sum(axis=1))


def by_observation(*columns):
    tables = np.zeros((len(columns), *SHAPE))
    for observation, values in zip(ENV.observations, np.transpose(columns), strict=True):
        tables[:, *observation] += values
    return tables


def plain_blackjack():
    """The book's game, which has only the states from 12 up, and no row for a natural."""
    tables = np.zeros((2, *SHAPE))
    tables[:, 12:, 1:, :2] = np.reshape(plain_loop(2_000_000), (2, 10, 10, 2, 2)).sum(axis=-1)
    tables[:, 21, :, 1] = 0
    return 2_000_000, *tables


def verdict(values, exact, errors):
    z = np.abs(values - exact) / errors
    wrong = np.count_nonzero(z > stats.norm.isf(ALPHA / 2 / len(z)))
    return f"WRONG in {wrong} of {len(z)} values" if wrong else f"right in {len(z)} values"


def blackjack_verdict(counts, sums):
    """Naturals are pooled with other soft 21s, as Gymnasium's observations pool them."""
    counts, sums = (np.reshape(table, SHAPE).astype(float) for table in (counts, sums))
    for table in counts, sums:
        table[..., 1] += table[..., NATURAL]
        table[..., NATURAL] = 0
    seen = mc.evaluate(ENV, STICK_ON_20, episodes=1e15, sampler="aggregate", seed=0)
    n, squares = seen.state_n, np.nan_to_num(seen.v_stderr**2 * seen.state_n**2.0)
    n, total, squares = by_observation(n, n * mc.solve(ENV, STICK_ON_20).v, squares)
    kept = (counts > 200) & (n > 0)
    errors = np.sqrt(squares[kept] / n[kept] / counts[kept])
    return verdict(sums[kept] / counts[kept], total[kept] / n[kept], errors)


PEERS = {
    "Gymnasium's loop": lambda: others.gymnasium_loop(30_000),
    "Gymnasium's JAX Blackjack": lambda: others.gymnasium_jax(1024),
    "EnvPool": lambda: others.envpool_batches(2048),
    "vectorised NumPy": lambda: others.vectorised_numpy(100),
    "plain loop": plain_blackjack,
    "tuned JAX": lambda: tuned_jax.blackjack(40),
}


@pytest.mark.parametrize("peer", PEERS)
def test_blackjack(ratio, peer):
    assert blackjack_verdict(*mcfast_blackjack()[1:]).startswith("right")
    ratio(
        lambda: mcfast_blackjack()[0],
        baseline=lambda: PEERS[peer]()[0],
        against=f"{peer}, {blackjack_verdict(*PEERS[peer]()[1:])}",
        floor=2,
    )


CYCLIC = {
    "FrozenLake 8x8": (lambda: mc.from_gymnasium("FrozenLake8x8-v1", max_steps=None), 1e6),
    "Taxi": (lambda: mc.from_gymnasium("Taxi-v4", max_steps=None), 1e4),
    "random MDP": (lambda: mc.RandomMDP(100), 1e6),
}


@pytest.mark.parametrize("task", CYCLIC)
def test_first_visit(ratio, task):
    env, episodes = CYCLIC[task][0](), CYCLIC[task][1]
    peer, truth = tuned_jax.first_visit(env, 0.99), mc.solve(env, "uniform", gamma=0.99)
    # Short lanes are fastest, but dropping their last episodes biases them. Check on long ones.
    n, total, squares = tuned_jax.first_visit(env, 0.99, lanes=128, steps=2**16)(2)[1].T
    kept = (total != 0) & (total * total > 200 * squares)
    n, mean = n[kept], total[kept] / n[kept]
    errors = np.sqrt(np.maximum(squares[kept] / n - mean * mean, 1e-9) / n)
    ratio(
        lambda: mc.evaluate(env, "uniform", gamma=0.99, episodes=episodes, threads=1).steps,
        unit="steps",
        baseline=lambda: peer(4)[0],
        against=f"tuned JAX, {verdict(mean, np.append(truth.q, truth.v)[kept], errors)}",
        floor=1,
    )
