"""The aggregate sampler plays no episodes, so it is timed by the call."""

import numpy as np
import pytest

import mcfast as mc
from conftest import plain_episodes

BLACKJACK = mc.Blackjack()
STICK_ON_20 = np.array([total < 20 for total, _, _ in BLACKJACK.states], int)
CALLS = 100
ALLOWANCE = 20_000  # episodes of the plain loop, for each call


def allowances():
    return plain_episodes() / ALLOWANCE


@pytest.mark.parametrize("episodes", ["1e1", "1e4", "1e6", "1e9", "1e15"])
def test_aggregate_evaluate(ratio, episodes):
    def calls():
        for seed in range(CALLS):
            mc.evaluate(
                BLACKJACK, STICK_ON_20, episodes=float(episodes), sampler="aggregate", seed=seed
            )
        return CALLS

    ratio(calls, floor=1, unit="calls", baseline=allowances, against="20,000 plain episodes")
