"""Two-stage weighted block l1 minimization.

Tseng, Wu and Lee, "Enhanced Compressive Downlink CSI Recovery for FDD Massive MIMO Systems Using
Weighted Block l1-Minimization".
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.node import Node, Outcome, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals import greedy
from vbl_bs.estimators.rivals.group_lasso import GroupLasso
from vbl_bs.signal.algebra import Array


class WeightedL1Options(greedy.CommonSparsityOptions, frozen=True, kw_only=True):
    max_rounds: Rounds = 5
    own_weight: Annotated[
        float, Meta(ge=0, le=1, description="of a user's own rows; common rows get 0, others 1")
    ] = 0.5


class WeightedL1(Node):
    """A block lasso to find the supports, then another that favours them."""

    Options = WeightedL1Options
    centralized = True

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.lasso = GroupLasso(problem, np.ones(len(problem.Y), int))
        self.weights: Array | None = None

    def step(self) -> Step:
        """Both stages. Another round follows only if the second ran out of steps."""
        if self.weights is None:
            self.lasso.solve()
            common, own = self.elect(greedy.row_power(self.lasso.estimate()))
            self.support = (common | own) & self.problem.live[:, None]
            self.weights = np.where(common, 0, np.where(own, self.options.own_weight, 1))
        return Step(self.problem.cluster_sum(~self.lasso.solve(self.weights)) == 0)

    def elect(self, power: Array) -> tuple[Array, Array]:
        """The common rows (1, N) and each user's own (K, N), from the rows' power (K, N)."""
        sparsity, shared = self.options.sparsity, self.options.common_sparsity
        votes = (greedy.top(power, sparsity) & (power > 0)).sum(axis=0, keepdims=True)
        ranking = greedy.with_ties_broken(votes, power.sum(axis=0))
        common = greedy.top(ranking, shared) & (ranking > 0)
        rest = power * ~common
        return common, greedy.top(rest, sparsity - shared) & (rest > 0)

    def result(self) -> Outcome:
        return Outcome(self.lasso.estimate(), support=self.support)
