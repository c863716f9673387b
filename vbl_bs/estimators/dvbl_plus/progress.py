"""The tree's estimate, and whether it has stopped moving."""

import numpy as np

from vbl_bs.estimators.dvbl_plus.cavity import Cavity
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, user_power

FIRST_ROUND = 4  # in which the cavity is clear enough to act on
_RESTING_FROM = 7  # the round; after it a steady cluster only waits for the others
_FAINT = 0.03  # a share of the channel's power
_STRICTER = 10  # in exact rounds: hard cases cross plateaus


class Progress:
    """``x`` (K, P, C, N), with its ``variance`` (K, P, N) and their mean ``error_var`` (K,).

    A step is measured against the estimate's own error, so one tolerance serves every SNR.
    """

    def __init__(self, problem: Problem, cavity: Cavity, tolerance: float) -> None:
        self.problem, self.cavity, self.tolerance = problem, cavity, tolerance
        self.rounds = 0
        self.x = self._last_x = np.zeros_like(cavity.r)
        self.error_var = self._last_error = np.ones(len(self.x), np.float32)
        self.moving = np.ones(len(self.x), bool)  # (K,) who needs another E1
        self.pace: Array = np.full(len(problem.sizes), np.inf)  # (B,) the mean step

    def record(self, updated: Array, gain: Array, slope: Array, sinking: Array) -> None:
        """Take E2's posterior. Each user is compared with itself before its last ``updated`` E1.

        A cluster whose lowest level is ``sinking`` (B,) only pauses, until that nears the noise.
        """
        problem, cavity = self.problem, self.cavity
        self.rounds += 1
        if updated.all():
            self._last_x, self._last_error = self.x, self.error_var
        else:
            self._last_x = np.where(updated[:, None, None, None], self.x, self._last_x)
            self._last_error = np.where(updated, self.error_var, self._last_error)
        self.gain, self.slope = gain, slope
        self.x = gain[:, :, None] * cavity.r
        self.variance = slope * cavity.tau
        self.error_var = self.variance.sum(axis=(1, 2)) * (1 / self.variance[0].size)

        # However poor the estimate, its step must be small beside what it has found so far.
        found = user_power(self.x) + _FAINT * cavity.samples.power
        step = user_power(self.x - self._last_x) * (1 / self.error_var + 10 / found)
        self.fall = np.log(self._last_error / self.error_var)
        step += self.fall**2
        step[cavity.exact] *= _STRICTER
        self.last_pace, self.pace = self.pace, problem.cluster_sum(step) / problem.sizes
        tolerance = self.tolerance if self.rounds >= FIRST_ROUND else -np.inf
        self.steady = (self.pace <= tolerance) & ~sinking
        unsteady = ~problem.to_users(self.steady)
        sweeping = unsteady | (self.rounds < _RESTING_FROM)
        self.moving = np.where(cavity.exact, unsteady & (step > tolerance), sweeping)

    def make_exact(self, users: Array) -> None:
        """Move ``users`` (K,) on to exact rounds. Their clusters are not steady until they have."""
        fresh = users & ~self.cavity.exact
        self.cavity.exact |= fresh
        self.moving |= fresh
        self.steady &= self.problem.cluster_sum(fresh) == 0

    def load(self) -> Array:
        """(K,) the degrees of freedom that the estimate takes, as a share of the pilots."""
        load: Array = self.slope.sum(axis=(1, 2)) / self.cavity.samples.Y[0, :, 0].size
        return load
