"""D-VBL: Algorithm 1 of the paper (eqs. 28-39), as printed."""

from typing import Any

import numpy as np

from vbl_bs.estimators.mixture import MixtureNode
from vbl_bs.estimators.node import Inbox, Step
from vbl_bs.estimators.payloads import pack_censored, unpack_censored
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array


class Dvbl(MixtureNode):
    """Decentralized variational Bayesian learning, as printed.

    L and K count the clusters and users that a cluster hears, itself included. That is all of
    them, unless links or PUs have failed.
    """

    batch = 4

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.all_sizes = np.array([len(users) for users in problem.job.clusters])
        self.cluster_support = np.zeros(self.alpha_cluster.shape, bool)
        self.common_support = np.zeros(self.alpha_cluster.shape, bool)
        self.clusters_heard = 1 + problem.job.hears(0).sum(axis=1)[problem.clusters, None]  # L
        self.common_eta = np.zeros(self.z.shape)

    def step(self) -> Step:
        settled = self.update_posterior()  # E1
        self.update_weights(self.eta())  # E2
        self.update_local_precisions()  # M1
        return Step(settled, self.censor())  # C

    def eta(self) -> Array:
        """Eqs. 35-37 on the common rows, and eqs. 38-39 on the others: (3, B, N)."""
        user = self.problem.cluster_sum(np.log(self.alpha_user))
        cluster = self.problem.sizes[:, None] * np.log(self.alpha_cluster)
        local_eta = self.clusters_heard * np.stack([user, cluster, cluster])
        return self.columns * np.where(self.common_support, self.common_eta, local_eta)

    def censor(self) -> list[bytes]:
        """Eqs. 28-30: each cluster's alphas, on the rows that half of its users support."""
        problem = self.problem
        self.cluster_support = (
            2 * problem.cluster_sum(self.user_support()) >= problem.sizes[:, None]
        )
        alphas = self.alpha_user.astype(np.float32)
        return [
            pack_censored(support, alphas[users].T)
            for support, users in zip(self.cluster_support, problem.members, strict=True)
        ]

    def absorb(self, inbox: Inbox) -> None:
        """The common support (eqs. 32-33) and M2 (eq. 34). It also sums what E2 will need."""
        heard = (inbox.hears | inbox.own).astype(float)
        sizes = self.all_sizes[inbox.senders]
        sums = heard @ _row_sums(inbox.messages, sizes, self.problem.sensing.rows)
        votes, users, variance, user_logs, cluster_logs = sums

        self.clusters_heard = heard.sum(axis=1, keepdims=True)
        self.common_support = self.cluster_support & (votes > self.clusters_heard // 2)
        users = np.maximum(users, 1)  # K_1
        self.alpha_common = np.divide(
            users, variance, out=self.alpha_cluster.copy(), where=self.common_support
        )
        logs = np.stack([user_logs, cluster_logs, users * np.log(self.alpha_common)])
        self.common_eta = (heard @ sizes)[:, None] / users * logs

    def trace(self) -> dict[str, Array]:
        return {"cluster_support": self.cluster_support, "common_support": self.common_support}


def _row_sums(messages: list[bytes], sizes: Array, rows: int) -> Array:
    """Each sender's terms in eqs. 32-37, and zero on its censored rows: (5, J, N).

    They are 1, |C|, sum 1 / alpha, sum ln alpha, and |C| ln alpha_cluster.
    """
    support, sent = unpack_censored(messages, rows, np.float32)
    alphas = sent.astype(float)
    users = sizes.repeat(support.sum(axis=1))
    starts = np.cumsum(users) - users
    variance = np.add.reduceat(1 / alphas, starts)
    logs = np.add.reduceat(np.log(alphas), starts)
    terms = np.zeros((5, *support.shape))
    terms[:, support] = np.ones(len(users)), users, variance, logs, users * np.log(users / variance)
    return terms
