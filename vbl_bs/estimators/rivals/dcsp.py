"""DCSP: decentralized and collaborative subspace pursuit.

Li, Wimalajeewa and Varshney, "Decentralized and Collaborative Subspace Pursuit". A node is a
cluster, whose users share one support.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.node import Inbox, Node, Outcome, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals import greedy
from vbl_bs.estimators.rivals.messages import SparseCode, decode_reals, encode_reals
from vbl_bs.signal.algebra import Array, user_power

_CORRELATE, _FIT, _VOTE = range(3)  # the stages of an iteration


class DcspOptions(greedy.SparsityOptions, frozen=True, kw_only=True):
    max_rounds: Rounds = 90
    generalized: Annotated[bool, Meta(description="share correlations and energies too")] = False


class Dcsp(Node):
    """Subspace pursuit in which the nodes vote on whole supports.

    An iteration is one round of votes. The generalized form has two more before it, which sum
    the correlations and then the fitted energies over each neighbourhood.
    """

    Options = DcspOptions

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        clusters, rows = len(problem.sizes), problem.sensing.rows
        self.sparsity = greedy.fittable(problem, options.sparsity)
        self.code = SparseCode(rows)
        self.support = np.zeros((clusters, rows), bool)
        self.residual = problem.Y.copy()
        self.misfit = np.full(clusters, np.inf)
        self.live = problem.cluster_sum(problem.live) > 0
        self.stopped = ~self.live
        self.stage = _VOTE

    def step(self) -> Step:
        stages = [(self.stage + 1) % 3] if self.options.generalized else [_CORRELATE, _FIT, _VOTE]
        self.stage = stages[-1]
        if _CORRELATE in stages:
            correlation = greedy.correlation(self.problem.sensing, self.residual)
            self.scores = self.problem.cluster_sum(correlation)
        if _FIT in stages:
            self.scores = self.widened_energy()
        if _VOTE not in stages:
            return Step(self.stopped, encode_reals(self.scores))
        choice = greedy.top(self.scores, self.sparsity)
        votes = np.where(self.stopped[:, None], self.support, choice)
        return Step(self.stopped, self.code.encode(votes))

    def widened_energy(self) -> Array:
        """Each row's energy (B, N) in a fit to the support and the best-correlated other rows."""
        problem = self.problem
        extra = np.minimum(self.sparsity, problem.sensing.pilots - self.support.sum(axis=1))
        wide = self.support | greedy.top(np.where(self.support, -1, self.scores), extra)
        X, _ = greedy.least_squares(problem, problem.to_users(wide))
        return problem.cluster_sum(greedy.row_power(X))

    def absorb(self, inbox: Inbox) -> None:
        heard = (inbox.hears | inbox.own).astype(float)
        if self.stage != _VOTE:
            self.scores = heard @ decode_reals(inbox.messages, self.code.n)
        else:
            votes = heard @ self.code.decode(inbox.messages)[0]
            self.try_support(greedy.top(greedy.with_ties_broken(votes, self.scores), self.sparsity))

    def try_support(self, elected: Array) -> None:
        """Take the ``elected`` rows (B, N) if they fit better than the present ones."""
        problem = self.problem
        _, residual = greedy.least_squares(problem, problem.to_users(elected))
        misfit = problem.cluster_sum(user_power(residual))
        self.stopped = ~self.live | (misfit >= self.misfit) | (elected == self.support).all(axis=1)
        better, users = ~self.stopped, problem.to_users(~self.stopped)
        self.support[better], self.misfit[better] = elected[better], misfit[better]
        self.residual[users] = residual[users]

    def result(self) -> Outcome:
        support = self.problem.to_users(self.support) & self.problem.live[:, None]
        return Outcome(greedy.least_squares(self.problem, support)[0], support=support)

    def trace(self) -> dict[str, Array]:
        return {"common_support": self.support}
