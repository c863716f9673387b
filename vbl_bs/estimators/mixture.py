"""The steps that C-VBL and D-VBL share: those that Table II of the paper calls local.

Rajoriya, Budhiraja and Hanzo, "Centralized and Decentralized Channel Estimation in FDD
Multi-User Massive MIMO Systems". Equation numbers are theirs.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.node import Node, Options, Outcome
from vbl_bs.estimators.posterior import posterior, row_energy
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, as_real
from vbl_bs.signal.quantizer import truncated_mean

INITIAL_PRECISION = 100.0


class MixtureOptions(Options, frozen=True, kw_only=True):
    threshold: Annotated[float, Meta(gt=0, description="c of eq. 28")] = 8.0


class MixtureNode(Node):
    """Each row's precision mixes the user's, the cluster's and the common one (eq. 10)."""

    Options = MixtureOptions

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        users, subbands, antennas, _ = problem.Y.shape
        clusters, rows = len(problem.sizes), problem.sensing.rows
        self.columns: int = subbands * antennas  # M: subbands share a support, as antennas do
        self.z = np.full((3, clusters, rows), 1 / 3)  # user, cluster, common
        self.mu = np.zeros((users, subbands, antennas, rows), problem.Y.dtype)
        # The paper's start is for mean |h|^2 = 1, and noise takes a share of the received power.
        channel_power = np.maximum(1 - problem.noise, 0.05)
        start = channel_power[:, None, None] / INITIAL_PRECISION
        self.sigma = np.tile(start, (problem.sensing.Phi.shape[1], rows))
        self.update_local_precisions()
        self.alpha_common = self.alpha_cluster
        self.rounds = 0

    def prior_variance(self) -> Array:
        """1 / Lambda of eq. 19: (K, N)."""
        z_user, z_cluster, z_common = self.z
        shared = z_cluster * self.alpha_cluster + z_common * self.alpha_common
        to_users = self.problem.to_users
        variance: Array = 1 / (to_users(z_user) * self.alpha_user + to_users(shared))
        return variance

    def user_support(self) -> Array:
        """Eq. 28: (K, N) bool."""
        threshold: Array = self.options.threshold * self.problem.noise
        return self.prior_variance() > threshold[:, None]

    def update_posterior(self) -> Array:
        """Eqs. 14-18: <Y>, then mu and the diagonal of Sigma. Returns the settled bits (B,)."""
        problem, previous = self.problem, self.mu.copy()
        users = slice(None) if self.active.all() else problem.to_users(self.active)
        self.mu[users], self.sigma[users] = posterior(
            problem.sensing.of_users(users),
            self.prior_variance()[users],
            problem.noise[users],
            self.expected_samples(users),
        )
        self.rounds += 1
        return self.settled(self.mu, previous)

    def expected_samples(self, users: slice | Array) -> Array:
        """Eqs. 14-16. The first round has only the quantizer's output levels to go on."""
        problem = self.problem
        if not self.rounds or not problem.cells:
            return problem.Y[users]
        deviation = np.sqrt(problem.noise[users] / (1 if problem.job.is_real else 2))
        mu = self.mu[users].astype(np.float32 if problem.job.is_real else np.complex64)
        fitted = as_real(problem.sensing.of_users(users).forward(mu))  # finer than any cell
        lower, upper = (edges[users] for edges in problem.cells)
        Y = truncated_mean(fitted, deviation[:, None, None, None], lower, upper)
        Y[~problem.live[users]] = 0  # a user that received nothing has no cells
        return Y.view(problem.Y.dtype)

    def update_weights(self, eta: Array) -> None:
        """Eqs. 20-22, which are a softmax over the first axis of eta (3, B, N)."""
        weights = np.exp(np.maximum(eta - eta.max(axis=0), -200))  # no slow subnormal numbers
        self.z = weights / weights.sum(axis=0)

    def update_local_precisions(self) -> None:
        """Eq. 25."""
        energy = row_energy(self.mu, self.sigma)
        self.alpha_user = 1 / energy
        self.alpha_cluster = self.problem.sizes[:, None] / self.problem.cluster_sum(energy)

    def result(self) -> Outcome:
        return Outcome(self.mu, self.sigma.mean(axis=(1, 2)), support=self.user_support())
