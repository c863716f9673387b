"""J-OMP: joint orthogonal matching pursuit.

Rao and Lau, "Distributed Compressive CSIT Estimation and Feedback for FDD Multi-User Massive MIMO
Systems".
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.node import Node, Outcome, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals import greedy
from vbl_bs.signal.algebra import user_power


class JompOptions(greedy.CommonSparsityOptions, frozen=True, kw_only=True):
    eta1: Annotated[
        float, Meta(ge=0, description="the share of a mean row's energy that earns a vote")
    ] = 0.2
    eta2: Annotated[
        float, Meta(ge=0, description="stop at a residual of this many times the noise")
    ] = 2.0


class Jomp(Node):
    """Matching pursuit for the common rows by vote, then for each user's own."""

    Options = JompOptions
    centralized = True

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.sparsity = greedy.fittable(problem, options.sparsity)
        self.pursuit = greedy.Pursuit(problem, self.sparsity)
        self.live = problem.live

    def step(self) -> Step:
        for found in range(min(self.options.common_sparsity, self.sparsity)):
            self.add_common_row(self.sparsity - found)
        self.add_own_rows()
        return Step(np.ones(len(self.problem.sizes), bool))

    def add_common_row(self, missing: int) -> None:
        """Each user votes for its ``missing`` best rows, where they are strong enough."""
        sensing, pursuit = self.problem.sensing, self.pursuit
        taken = pursuit.support.any(axis=0)
        energy = np.where(taken, -1, greedy.correlation(sensing, pursuit.residual, exponent=2))
        # Y has unit power, so a user's columns each have energy N, spread over the active rows.
        mean_row = self.problem.Y[0, ..., 0].size * sensing.rows / self.sparsity
        votes = greedy.top(energy, missing) & (energy >= self.options.eta1 * mean_row)
        scores = greedy.with_ties_broken(votes[self.live].sum(axis=0), energy.clip(0).sum(axis=0))
        pursuit.add(np.full(len(energy), np.where(taken, -1, scores).argmax()), self.live)

    def add_own_rows(self) -> None:
        pursuit, enough = self.pursuit, self.options.eta2 * self.problem.total_noise
        while any(
            adding := (pursuit.sizes < self.sparsity) & (user_power(pursuit.residual) > enough)
        ):
            scores = greedy.correlation(self.problem.sensing, pursuit.residual)
            pursuit.add(np.where(pursuit.support, -1, scores).argmax(axis=1), adding)

    def result(self) -> Outcome:
        support = self.pursuit.support
        return Outcome(greedy.least_squares(self.problem, support)[0], support=support)
