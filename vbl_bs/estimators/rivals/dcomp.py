"""DCOMP: distributed and collaborative orthogonal matching pursuit.

Wimalajeewa and Varshney, "Cooperative Sparsity Pattern Recovery in Distributed Networks via
Distributed-OMP". A node is a cluster, whose users share one support.
"""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.node import Inbox, Node, Outcome, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals import greedy
from vbl_bs.estimators.rivals.messages import SparseCode, decode_reals, encode_reals
from vbl_bs.estimators.rivals.network import diameter
from vbl_bs.signal.algebra import Array


class DcompOptions(greedy.SparsityOptions, frozen=True, kw_only=True):
    max_rounds: Rounds = 100_000  # it stops by itself, when the supports are full
    variant: Annotated[
        Literal[1, 2], Meta(description="1 shares proposals; 2 shares correlations as well")
    ] = 2


class Dcomp(Node):
    """Matching pursuit in which the nodes vote on each next row.

    An iteration of variant 1 is one round of proposals. Variant 2 has a round of correlations
    first, and relays the proposals until the whole network has them.
    """

    Options = DcompOptions

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.sparsity = greedy.fittable(problem, options.sparsity)
        self.pursuit = greedy.Pursuit(problem, self.sparsity)
        self.live = problem.cluster_sum(problem.live) > 0
        self.hops = diameter(problem.job) if options.variant == 2 else 1
        self.first_hop = 0 if options.variant == 2 else 1  # hop 0 carries the correlations
        self.hop = self.first_hop
        # A proposal is a pair: the node that made it, and its row.
        self.code = SparseCode(len(problem.job.clusters), (problem.sensing.rows - 1).bit_length())

    @property
    def support(self) -> Array:
        """(B, N) bool."""
        support: Array = self.pursuit.support[self.problem.starts]
        return support

    @property
    def room(self) -> Array:
        """(B,) rows still to choose."""
        room: Array = (self.sparsity - self.pursuit.sizes[self.problem.starts]) * self.live
        return room

    def step(self) -> Step:
        problem, room = self.problem, self.room
        if self.hop == self.first_hop:
            correlation = greedy.correlation(problem.sensing, self.pursuit.residual)
            self.scores = problem.cluster_sum(correlation)
        if self.hop == 0:
            return Step(room == 0, encode_reals(self.scores, room > 0))
        if self.hop == 1:
            self.proposal = np.where(self.support, -1, self.scores).argmax(axis=1)
            self.news = (problem.clusters[:, None] == np.arange(self.code.n)) & (room[:, None] > 0)
            self.known = np.where(self.news, self.proposal[:, None], -1)  # (B, L)
        full = room <= (self.hop == self.hops)  # the last hop always adds a row
        return Step(full, self.code.encode(self.news, self.known))

    def absorb(self, inbox: Inbox) -> None:
        if self.hop == 0:
            sent = decode_reals(inbox.messages, self.problem.sensing.rows)
            self.scores = (inbox.hears | inbox.own) @ sent
        else:
            told, rows = self.code.decode(inbox.messages)
            copies = inbox.hears @ told.astype(float)  # all copies of a proposal name one row
            self.news = (copies > 0) & (self.known < 0)
            totals = inbox.hears @ rows.astype(float)
            self.known[self.news] = totals[self.news] / copies[self.news]
        if self.hop == self.hops:
            self.add_rows()
        self.hop = self.hop + 1 if self.hop < self.hops else self.first_hop

    def add_rows(self) -> None:
        """Each new row with two votes or more, most votes first. If none has, the node's own."""
        clusters, to_users = np.arange(len(self.known)), self.problem.to_users
        votes = np.zeros(self.scores.shape, int)
        np.add.at(votes, (np.nonzero(self.known >= 0)[0], self.known[self.known >= 0]), 1)
        votes[self.support | (votes < 2)] = 0
        votes[clusters, self.proposal] += ~votes.any(axis=1)
        while (adding := votes.any(axis=1) & (self.room > 0)).any():
            best = np.asarray(votes.argmax(axis=1))
            self.pursuit.add(to_users(best), to_users(adding))
            votes[clusters, best] = 0

    def result(self) -> Outcome:
        support = self.pursuit.support & self.problem.live[:, None]
        return Outcome(greedy.least_squares(self.problem, support)[0], support=support)

    def trace(self) -> dict[str, Array]:
        return {"common_support": self.support}
