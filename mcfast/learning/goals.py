"""What a control method's Q converges to. Studies measure its errors against that."""

import abc
import dataclasses

import numpy as np

from mcfast.envs.policies import boltzmann
from mcfast.exact import Judge, solve
from mcfast.exact.boltzmann import boltzmann_fixed_point
from mcfast.exact.solution import Solution
from mcfast.learning.group import Problem
from mcfast.support.checks import Array
from mcfast_kernels.learn.measure import greedy_values


class Goal(abc.ABC):
    """The values of one policy."""

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """For summaries and legends."""

    @abc.abstractmethod
    def solution(self, problem: Problem, judge: Judge) -> Solution:
        """The exact values; a ValueError says why there are none."""

    @abc.abstractmethod
    def state_values(self, q: Array, policy: Array, legal: Array) -> Array:
        """V by run and state, from the runs' Q and greedy actions."""


@dataclasses.dataclass(frozen=True)
class BestPolicy(Goal):
    """The optimum, or with an ε the best ε-soft policy (Sutton & Barto, 5.4)."""

    epsilon: float = 0.0

    @property
    def name(self) -> str:
        return f"the best ε-soft policy (ε = {self.epsilon:g})" if self.epsilon else "the optimum"

    def solution(self, problem: Problem, judge: Judge) -> Solution:
        if not self.epsilon:
            return judge.optimal
        return solve(problem.env, gamma=problem.gamma, epsilon=self.epsilon, start=problem.start)

    def state_values(self, q: Array, policy: Array, legal: Array) -> Array:
        v = np.empty(q.shape[:2])
        greedy_values(q.reshape(len(q), -1), policy, 1.0 * legal.ravel(), float(self.epsilon), v)
        return v


@dataclasses.dataclass(frozen=True)
class BoltzmannPolicy(Goal):
    """The policy π(a|s) ∝ exp(Q(s,a) / τ) whose own values are that Q."""

    temperature: float

    @property
    def name(self) -> str:
        return f"the Boltzmann policy (τ = {self.temperature:g})"

    def solution(self, problem: Problem, judge: Judge) -> Solution:
        return boltzmann_fixed_point(judge.optimal, self.temperature)

    def state_values(self, q: Array, policy: Array, legal: Array) -> Array:
        chances = boltzmann(np.where(legal, q, -np.inf), self.temperature)
        return np.einsum("rsa,rsa->rs", chances, np.where(legal, q, 0))
