"""Exact values from a task's table: the truth that samples are measured against."""

from mcfast.exact.judge import Judge
from mcfast.exact.solver import solve

__all__ = ["Judge", "solve"]
