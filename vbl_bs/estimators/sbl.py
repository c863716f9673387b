"""Sparse Bayesian learning by EM, each user alone. The other Bayesian rivals build on it.

Wipf and Rao, "An Empirical Bayesian Strategy for Solving the Simultaneous Sparse Approximation
Problem".
"""

from typing import Any

import numpy as np

from vbl_bs.estimators.node import Node, Outcome, Step
from vbl_bs.estimators.posterior import Posterior, posterior, row_energy
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, user_power

ACTIVE_SNR = 4.0  # a row counts as active if it arrives this far above the noise
_ROW_TOLERANCE = 30  # times the tolerance, on the rms over rows of each one's relative change


class Sbl(Node):
    """Sparse Bayesian learning for each user, with no messages."""

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.g = np.ones((len(problem.Y), problem.sensing.rows))  # the received power, spread flat
        self.live = problem.live  # (K,) a user that received nothing has no say
        self.columns = problem.Y.shape[1] * problem.Y.shape[2]  # M: subbands share a support
        sensing = problem.sensing
        # The variance of a typical row that arrives as strong as the noise, (K, 1).
        self.noise_level = problem.total_noise[:, None] * sensing.rows / sensing.pilots

    def step(self) -> Step:
        return Step(self.move_to(self.energy()))

    def posterior(self) -> Posterior:
        problem = self.problem
        return posterior(problem.sensing, self.g, problem.total_noise, problem.Y)

    def energy(self) -> Array:
        """The E step: each row's mean posterior energy, (K, N)."""
        return row_energy(*self.posterior())

    def move_to(self, g: Array) -> Array:
        """Take g (K, N) as the live users' row variances. Returns the settled bits (B,)."""
        previous, self.g = self.g, np.where(self.live[:, None], g, 1.0)
        # At high SNR the active rows settle while the idle ones are still far above the noise.
        drift = user_power((self.g - previous) / (previous + self.noise_level))
        sinking = self.problem.cluster_sum(drift > (_ROW_TOLERANCE * self.options.tolerance) ** 2)
        settled: Array = self.settled(self.g, previous) & (sinking == 0)
        return settled

    def support(self) -> Array:
        """(K, N) bool."""
        received = self.g * self.problem.sensing.column_energy.mean(axis=1)
        active: Array = received > ACTIVE_SNR * self.problem.total_noise[:, None]
        return active

    def result(self) -> Outcome:
        mean, variance = self.posterior()
        support = self.support() & self.live[:, None]
        return Outcome(mean, variance.mean(axis=(1, 2)), support=support)
