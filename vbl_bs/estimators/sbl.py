"""Sparse Bayesian learning by EM, each user alone.

Wipf and Rao, "An Empirical Bayesian Strategy for Solving the Simultaneous Sparse Approximation
Problem".
"""

from typing import Any

import numpy as np

from vbl_bs.estimators.node import Node, Outcome, Step
from vbl_bs.estimators.posterior import Posterior, posterior, row_energy
from vbl_bs.estimators.problem import Problem


class Sbl(Node):
    """Sparse Bayesian learning for each user, with no messages."""

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.g = np.ones((len(problem.Y), problem.sensing.rows))  # the received power, spread flat

    def posterior(self) -> Posterior:
        problem = self.problem
        return posterior(problem.sensing, self.g, problem.total_noise, problem.Y)

    def step(self) -> Step:
        previous, self.g = self.g, row_energy(*self.posterior())
        return Step(self.settled(self.g, previous))

    def result(self) -> Outcome:
        mean, variance = self.posterior()
        return Outcome(mean, variance.mean(axis=(1, 2)))
