"""M-SBL: EM for row variances that several users share.

Wipf and Rao, "An Empirical Bayesian Strategy for Solving the Simultaneous Sparse Approximation
Problem".
"""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.node import Inbox, Options, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals.messages import decode_reals, encode_reals
from vbl_bs.estimators.rivals.pooled import PooledSbl


class MsblOptions(Options, frozen=True, kw_only=True):
    pool: Annotated[
        Literal["cluster", "all"], Meta(description="who shares variances; all is centralized")
    ] = "cluster"


class Msbl(PooledSbl):
    """Sparse Bayesian learning with one support for each cluster, or one for all."""

    Options = MsblOptions

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.at_rest = np.zeros(len(problem.sizes), bool)

    def step(self) -> Step:
        energy = self.cluster_mean(self.energy())
        if self.options.pool == "cluster":
            return Step(self.move_to(self.problem.to_users(energy)))
        return Step(self.at_rest, encode_reals(np.column_stack([self.live_users, energy])))

    def absorb(self, inbox: Inbox) -> None:
        """The mean energy of all the users heard: on a complete graph, the centralized M step."""
        sent = decode_reals(inbox.messages, 1 + self.problem.sensing.rows)
        weights = (inbox.hears | inbox.own) * sent[:, 0]
        mean = weights @ sent[:, 1:] / np.maximum(weights.sum(axis=1, keepdims=True), 1)
        self.at_rest = self.move_to(self.problem.to_users(mean))
