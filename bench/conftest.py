"""Speeds as ratios, each to a baseline that is timed in turn with it.

    def test_something(ratio):
        ratio(lambda: mc.evaluate(...).episodes, floor=15)

The work returns how much it did. The machine's noise only ever slows a run, so the best time of
each side counts. A ratio under its floor fails.
"""

import time

import pytest

from plain import plain_loop

PLAIN_EPISODES = 2_000_000
STEPS_PER_EPISODE = 1.56
_rows = []


def plain_episodes():
    plain_loop(PLAIN_EPISODES)
    return PLAIN_EPISODES


def plain_steps():
    return plain_episodes() * STEPS_PER_EPISODE


@pytest.fixture
def ratio(benchmark, request):
    def measure(
        work, *, floor=None, unit="episodes", baseline=None, against="plain loop", rounds=5
    ):
        """Time `work` against `baseline`, by default the plain loop's episodes or steps."""
        baseline = baseline or (plain_steps if unit == "steps" else plain_episodes)
        baseline_rates = []

        def time_baseline():
            began = time.perf_counter()
            baseline_rates.append(baseline() / (time.perf_counter() - began))

        amount = benchmark.pedantic(work, setup=time_baseline, rounds=rounds, warmup_rounds=1)
        rate = amount / benchmark.stats.stats.min
        result = float(rate / max(baseline_rates))
        benchmark.extra_info.update(rate=rate, unit=unit, ratio=result, against=against)
        _rows.append((request.node.name.removeprefix("test_"), rate, unit, result, against, floor))
        assert floor is None or result >= floor
        return result

    return measure


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("ratios")
    for name, rate, unit, result, against, floor in _rows:
        verdict = "" if floor is None else f", floor {floor:.3g}" + " MISSED" * (result < floor)
        terminalreporter.line(
            f"{name:<56} {rate:>9.3g} {unit + '/s':<11}{result:>9.3g}x {against}{verdict}"
        )
