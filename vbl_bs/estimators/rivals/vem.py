"""VEM: each row is either common to all users or each user's own.

Cheng, Sun and Li, "Channel Estimation for FDD Multiuser Massive MIMO: A Variational Bayesian
Inference-Based Approach". Here it is eqs. 17-26 of the D-VBL paper without the cluster component.
"""

import numpy as np
from scipy.special import expit

from vbl_bs.estimators.node import Step
from vbl_bs.estimators.sbl import Sbl


class Vem(Sbl):
    """Variational EM with a mixture of a common and a user's own precision."""

    centralized = True

    def step(self) -> Step:
        own = self.energy()
        voters = own[self.live] if self.live.any() else own
        common = voters.mean(axis=0)
        z = expit(self.columns * np.log(voters / common).sum(axis=0))  # that the row is common
        return Step(self.move_to(1 / (z / common + (1 - z) / own)))
