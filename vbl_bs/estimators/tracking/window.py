"""The frames that a tracker fits together, rebuilt from their quantized samples."""

import numpy as np

from vbl_bs.estimators.dvbl_plus.likelihood import Likelihood
from vbl_bs.estimators.dvbl_plus.linear import Linear
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, abs2, hermitian

SAMPLES = 896  # in a window, at which its factorisation costs as much as the rest of a pass
_SHORTEST, LONGEST = 4, 16  # frames


def length(problem: Problem) -> int:
    """The frames of a full window."""
    slot = problem.Y.shape[1] * problem.sensing.pilots
    return min(max(SAMPLES // slot, _SHORTEST), LONGEST)


class Window:
    """``Y`` (K, S, frames, M, T), with the present frame last and silent pilots where T differs.

    ``units``, ``received``, ``noise`` and ``rounding`` are (K, frames): a problem's unit and
    scale, and a sample's whole noise and the quantizer's part of it.
    """

    def __init__(self, problem: Problem, now: Likelihood) -> None:
        frames = [*problem.history[1 - length(problem) :], problem]
        self._likelihoods = likelihoods = [*map(Likelihood, frames[:-1]), now]
        self.ages = np.array([frame.age for frame in frames])
        gaps = -np.diff(self.ages)
        self.interval = float(np.median(gaps[gaps > 0])) if gaps.any() else problem.ahead or 1.0
        K, S, M, _ = problem.Y.shape
        pilots = max(each.sensing.pilots for each in likelihoods)
        self.Y = np.zeros((K, S, len(frames), M, pilots), now.Y.dtype)
        for place, each in enumerate(likelihoods):
            self.Y[:, :, place, :, : each.sensing.pilots] = each.Y.reshape(K, S, M, -1)
        self.units = np.transpose([frame.unit for frame in frames])
        self.received = np.transpose([np.where(frame.live, frame.scale, 1) for frame in frames])
        self.noise = np.transpose([each.noise for each in likelihoods])
        self.rounding = self.noise - np.transpose([each.thermal for each in likelihoods])
        self._shared: dict[type, Linear] = {}

    def repeated(self, users: Array) -> Array:
        """(K or 1,) how alike the last two frames' pilots are: 1 if they sound the same space."""
        frames = self._likelihoods[-2:]
        last, now = (frames[end].sensing.of_users(users).Phi for end in (0, -1))
        both, *each = (
            abs2(a @ hermitian(b)).sum(axis=(2, 3), dtype=float).mean(axis=1)
            for a, b in ((last, now), (last, last), (now, now))
        )
        return np.asarray(both / np.sqrt(each[0] * each[1]))

    def linear(self, users: Array, dtype: type) -> Linear:
        """The solves for some ``users``, which all share if they share their pilots."""
        if dtype in self._shared:
            return self._shared[dtype]
        frames = [each.sensing.of_users(users) for each in self._likelihoods]
        linear = Linear(frames, -self.ages / self.interval, self.Y.shape[1], dtype)
        if all(len(each.sensing.Phi) == 1 for each in self._likelihoods):
            self._shared[dtype] = linear
        return linear
