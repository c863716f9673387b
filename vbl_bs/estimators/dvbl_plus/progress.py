"""The tree's estimate, and whether it has stopped moving."""

import numpy as np

from vbl_bs.estimators.dvbl_plus.cavity import Cavity
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, user_power

_EXACT_TOLERANCE = 0.1  # of the tolerance: hard cases cross plateaus
_SLOW = 0.6  # message passing that works halves its steps, at least
_SG = 10


class Progress:
    """``x`` (K, P, C, N), with its ``variance`` (K, P, N) and their mean ``error_var`` (K,).

    A step is measured against the estimate's own error, so one tolerance serves every SNR.
    """

    def __init__(self, problem: Problem, cavity: Cavity, tolerance: float) -> None:
        self.problem, self.cavity, self.tolerance = problem, cavity, tolerance
        self.x = self._last_x = np.zeros_like(cavity.r)
        self.error_var = self._last_error = np.ones(len(self.x), np.float32)
        self.moving = np.ones(len(self.x), bool)  # (K,) whose cavity is out of date
        self.steady = self.slow = np.zeros(len(problem.sizes), bool)  # (B,)
        self._pace: Array = np.full(len(problem.sizes), np.inf)

    def record(self, updated: Array, gain: Array, slope: Array, may_stop: bool) -> None:
        """Take E2's posterior. Each user is compared with itself before its last ``updated`` E1."""
        problem, cavity = self.problem, self.cavity
        if updated.all():
            self._last_x, self._last_error = self.x, self.error_var
        else:
            self._last_x = np.where(updated[:, None, None, None], self.x, self._last_x)
            self._last_error = np.where(updated, self.error_var, self._last_error)
        self.x = gain[:, :, None] * cavity.r
        self.variance = slope * cavity.tau
        self.error_var = self.variance.sum(axis=(1, 2)) * (1 / self.variance[0].size)

        # A poor estimate must also be still against a tenth of the channel's power.
        step = user_power(self.x - self._last_x) * (1 / self.error_var + _SG / cavity.samples.power)
        step += np.log(self.error_var / self._last_error) ** 2
        step[cavity.exact] /= _EXACT_TOLERANCE
        pace = problem.cluster_sum(step) / problem.sizes
        self.slow, self._pace = pace > _SLOW * self._pace, pace
        self.steady = (pace < self.tolerance) & may_stop
        self.moving = ~cavity.exact | (step >= self.tolerance) & ~problem.to_users(self.steady)
        self.moving |= not may_stop
