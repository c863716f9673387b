"""C-VBL: the centralized algorithm of the D-VBL paper (eqs. 14-26), as printed."""

from typing import Any

import numpy as np

from vbl_bs.estimators.mixture import MixtureNode
from vbl_bs.estimators.node import Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array


class Cvbl(MixtureNode):
    """Centralized variational Bayesian learning, as printed."""

    centralized = True

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.update_common_precision()

    def step(self) -> Step:
        settled = self.update_posterior()
        self.update_weights(self.eta())
        self.update_local_precisions()
        self.update_common_precision()
        return Step(settled)

    def update_common_precision(self) -> None:
        """Eq. 26."""
        self.alpha_common = 1 / np.mean(1 / self.alpha_user, axis=0, keepdims=True)

    def eta(self) -> Array:
        """Eqs. 23-24, the same for every cluster: (3, B, N)."""
        sizes = self.problem.sizes
        user = np.log(self.alpha_user).sum(axis=0)
        cluster = sizes @ np.log(self.alpha_cluster)
        common = sizes.sum() * np.log(self.alpha_common[0])
        eta = self.columns * np.stack([user, cluster, common])
        return np.broadcast_to(eta[:, None], self.z.shape)
