"""Whole commands with a warm cache, against a Python that only imports Numba."""

import subprocess
import sys
from pathlib import Path

import pytest

PLAN = Path(__file__).parents[1] / "examples" / "plan.toml"
COMMANDS = [
    "--help",
    *(f"{verb} --episodes {n}" for verb in ("evaluate", "control") for n in ("1e4", "1e6", "1e9")),
    "evaluate --episodes 1e15 --sampler aggregate",
    "control --method ucb",
    "control Taxi-v4",
    "control casino",
    "solve",
    "certify",
    "pi",
    "study PLAN --runs 2 --episodes 1e5",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_mcfast(ratio, command, tmp_path):
    def python(*words):
        subprocess.run([sys.executable, *words], check=True, capture_output=True, cwd=tmp_path)
        return 1

    words = [PLAN if word == "PLAN" else word for word in command.split()]
    ratio(
        lambda: python("-m", "mcfast", *words),
        unit="calls",
        baseline=lambda: python("-c", "import numba"),
        against="importing Numba",
        rounds=2,
    )
