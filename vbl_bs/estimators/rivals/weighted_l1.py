"""Two-stage weighted block l1 minimization.

Tseng, Wu and Lee, "Enhanced Compressive Downlink CSI Recovery for FDD Massive MIMO Systems Using
Weighted Block l1-Minimization".
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.node import Node, Outcome, Step
from vbl_bs.estimators.rivals import greedy
from vbl_bs.estimators.rivals.group_lasso import GroupLasso


class WeightedL1Options(greedy.CommonSparsityOptions, frozen=True, kw_only=True):
    own_weight: Annotated[
        float, Meta(ge=0, le=1, description="of a user's own rows; common rows get 0, others 1")
    ] = 0.5


class WeightedL1(Node):
    """A block lasso to find the supports, then another that favours them."""

    Options = WeightedL1Options
    centralized = True

    def step(self) -> Step:
        problem, options = self.problem, self.options
        self.lasso = GroupLasso(problem, np.ones(len(problem.Y), int))
        self.lasso.solve()
        power = greedy.row_power(self.lasso.estimate())
        votes = (greedy.top(power, options.sparsity) & (power > 0)).sum(axis=0, keepdims=True)
        ranking = greedy.with_ties_broken(votes, power.sum(axis=0))
        common = greedy.top(ranking, options.common_sparsity) & (ranking > 0)
        power *= ~common
        own = greedy.top(power, options.sparsity - options.common_sparsity) & (power > 0)

        self.support = (common | own) & (problem.scale > 0)[:, None]
        self.lasso.solve(np.where(common, 0, np.where(own, options.own_weight, 1)))
        return Step(np.ones(len(problem.sizes), bool))

    def result(self) -> Outcome:
        return Outcome(self.lasso.estimate(), support=self.support)
