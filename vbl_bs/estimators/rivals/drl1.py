"""DRL-1: decentralized reweighted l1 minimization.

Ling, Wen and Yin, "Decentralized Jointly Sparse Optimization by Reweighted lq Minimization". A
node is a cluster, whose users share their rows' norms.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.node import Inbox, Node, Options, Outcome, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals.group_lasso import GroupLasso
from vbl_bs.estimators.rivals.messages import decode_reals, encode_reals
from vbl_bs.estimators.rivals.network import planned_links
from vbl_bs.signal.algebra import Array

_EPSILON = 0.1  # of the log penalty, as a share of the strongest row


class Drl1Options(Options, frozen=True, kw_only=True):
    max_rounds: Rounds = 100_000  # it stops by itself, after its iterations
    iterations: Annotated[int, Meta(ge=1, description="lasso solutions, at most")] = 10
    passes: Annotated[int, Meta(ge=1, description="rounds of ADMM between them")] = 5


class Drl1(Node):
    """A lasso at each node, reweighted by the network's mean row norms, which ADMM tracks."""

    Options = Drl1Options

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.lasso = GroupLasso(problem, problem.sizes)
        degrees = planned_links(problem.job).sum(axis=1, keepdims=True)
        self.r = 1 / max(degrees.max(), 1)
        self.degree = degrees[problem.clusters]
        shape = len(problem.sizes), problem.sensing.rows
        self.u, self.dual, self.neighbours_u = np.zeros((3, *shape))
        self.rounds = 0

    def step(self) -> Step:
        iteration, phase = divmod(self.rounds, self.options.passes)
        self.rounds += 1
        settled = np.zeros(len(self.u), bool)
        if phase == 0:
            before = self.lasso.X
            self.lasso.solve(self.weights())
            self.norms = self.lasso.row_norms()
            settled = self.settled(self.lasso.X, before) | (
                iteration + 1 >= self.options.iterations
            )
        pull = self.r * (self.degree * self.u + self.neighbours_u)
        self.u = (self.norms - self.dual + pull) / (1 + 2 * self.r * self.degree)
        return Step(settled, encode_reals(self.u))

    def absorb(self, inbox: Inbox) -> None:
        sent = decode_reals(inbox.messages, self.u.shape[1])
        self.u = inbox.own @ sent  # as the others see it
        self.neighbours_u = inbox.hears @ sent
        self.degree = inbox.hears.sum(axis=1, keepdims=True)
        self.dual += self.r * (self.degree * self.u - self.neighbours_u)

    def weights(self) -> Array:
        """The slope of the log penalty, scaled to (0, 1]: (B, N)."""
        mean = np.maximum(self.u, 0)
        epsilon = np.maximum(_EPSILON * mean.max(axis=1, keepdims=True), 1e-100)
        weights: Array = epsilon / (mean + epsilon)
        return weights

    def support(self) -> Array:
        """(B, N) bool: the rows whose mean norm is above epsilon."""
        return self.weights() < 0.5

    def result(self) -> Outcome:
        support = self.problem.to_users(self.support()) & self.problem.live[:, None]
        return Outcome(self.lasso.estimate(), support=support)

    def trace(self) -> dict[str, Array]:
        return {"common_support": self.support()}
