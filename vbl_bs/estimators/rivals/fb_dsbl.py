"""FB-DSBL: fusion-based decentralized sparse Bayesian learning.

Khanna, "A communication efficient scheme for decentralized estimation of jointly sparse signals"
(slides). Step numbers are theirs. A node is a cluster, whose users share one set of variances.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from scipy.special import bdtrc

from vbl_bs.estimators.node import Inbox, Options, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals.detection import noise_threshold
from vbl_bs.estimators.rivals.messages import SparseCode
from vbl_bs.estimators.rivals.pooled import PooledSbl
from vbl_bs.signal.algebra import Array, abs2

_DECADES = 8  # of variance that a message's values span, down from ten times the whole channel's


class FbDsblOptions(Options, frozen=True, kw_only=True):
    false_alarm: Annotated[
        float, Meta(ge=1e-100, lt=1, description="alpha, of the test of each row")
    ] = 1e-4
    value_bits: Annotated[int, Meta(ge=1, le=32, description="of each variance sent")] = 6


def shrink_factor(neighbours: Array, columns: Array, alpha: float, is_real: bool) -> Array:
    """eta: how far the threshold rises if a row needs its own vote and the neighbours' too."""
    outvoted = bdtrc((neighbours + 1) // 2 - 1, neighbours, alpha)
    both = np.maximum(alpha * outvoted, 1e-300)
    eta: Array = noise_threshold(columns, both, is_real) / noise_threshold(columns, alpha, is_real)
    return eta


class FbDsbl(PooledSbl):
    """Local SBL, with rows kept or shrunk by the neighbours' vote."""

    Options = FbDsblOptions

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        clusters, rows = len(problem.sizes), problem.sensing.rows
        self.node_columns = self.columns * self.live_users
        self.tau = noise_threshold(self.node_columns, options.false_alarm, problem.job.is_real)
        self.code = SparseCode(rows, options.value_bits)
        self.top_level = 2**options.value_bits - 1
        self.lowest = np.log10(10 * rows) - _DECADES  # a user's variances add up to about N
        self.at_rest = np.zeros(clusters, bool)
        self.b = self.b_ext = np.zeros((clusters, rows), bool)

    def step(self) -> Step:
        self.gamma = self.cluster_mean(self.energy())  # step 1
        statistic, self.left_out = self.test_rows(self.gamma)
        self.b = statistic >= self.tau[:, None]  # step 2
        messages = self.code.encode(self.b, self.to_levels(self.gamma))  # step 3
        said = [m if users else b"" for m, users in zip(messages, self.live_users, strict=True)]
        return Step(self.at_rest, said)

    def test_rows(self, gamma: Array) -> tuple[Array, Array]:
        """The statistic T_ji, and phi^H C^-1 phi, each with its row left out of C: (B, N)."""
        problem = self.problem
        s, q = self.evidence(gamma)
        share = np.maximum(1 - problem.to_users(gamma)[:, None] * s, 1e-12)
        terms = abs2(q).sum(axis=2) / np.maximum(s * share, 1e-100)
        return problem.cluster_sum(terms.sum(axis=1)), self.cluster_mean((s / share).mean(axis=1))

    def absorb(self, inbox: Inbox) -> None:
        """Step 4. The majority is of the neighbours heard, so silent ones do not vote against."""
        heard = (inbox.hears & [bool(message) for message in inbox.messages]).astype(float)
        neighbours = heard.sum(axis=1).astype(int)
        sent, levels = self.code.decode(inbox.messages)
        votes = heard @ sent
        majority = 2 * votes >= neighbours[:, None]  # every row, for a node that hears nobody
        self.b_ext = np.where(neighbours[:, None] > 0, majority, self.b)

        alpha, is_real = self.options.false_alarm, self.problem.job.is_real
        eta = shrink_factor(neighbours, self.node_columns, alpha, is_real)[:, None]
        averaged = (self.gamma + heard @ (sent * self.from_levels(levels))) / (1 + votes)
        shrunk = self.gamma / (eta + (eta - 1) * self.gamma * self.left_out)
        self.at_rest = self.move_to(self.problem.to_users(np.where(majority, averaged, shrunk)))

    def to_levels(self, gamma: Array) -> Array:
        position = (np.log10(np.maximum(gamma, 1e-30)) - self.lowest) / _DECADES
        levels: Array = np.rint(position.clip(0, 1) * self.top_level).astype(int)
        return levels

    def from_levels(self, levels: Array) -> Array:
        gamma: Array = 10 ** (self.lowest + levels * (_DECADES / self.top_level))
        return gamma

    def support(self) -> Array:
        return self.problem.to_users(self.b_ext)

    def trace(self) -> dict[str, Array]:
        bits = np.where(self.live_users, self.code.bits(self.b.sum(axis=1)), 0)
        return {"cluster_support": self.b, "common_support": self.b_ext, "message_bits": bits}
