"""The frames that are fitted together, rebuilt from their quantized samples."""

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.likelihood import Likelihood
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, abs2, hermitian

SAMPLES = 576  # that a window aims at. A fifth more gain 0.3 dB, and cost a fifth in time
_SHORTEST, _LONGEST = 4, 16  # frames


def length(problem: Problem) -> int:
    """The frames of a full window."""
    slots = problem.Y.shape[1]
    if len(problem.sensing.Phi) == 1:  # users' own pilots would tie it to who shares the node
        slots = round(slots * problem.sensing.column_energy.any(axis=2).mean())
    pilots = min(problem.sensing.pilots, problem.sensing.rows)
    return int(np.clip(SAMPLES // (slots * pilots), _SHORTEST, _LONGEST))


class Window:
    """``Y`` (K, W, S, M, T) in the users' own units, with the present frame last.

    ``valid`` marks the samples that were sent and received. ``times`` (W,) end at 0, and
    ``interval`` is their usual distance. ``thermal`` and ``rounding`` (K, W) make up the noise.
    """

    def __init__(self, problem: Problem) -> None:
        frames = [*problem.history[1 - length(problem) :], problem]
        self.likelihoods = [Likelihood(frame, diagonal=False) for frame in frames]
        self.times = -np.array([frame.age for frame in frames])
        gaps = np.sort(np.diff(self.times))
        self.interval = float(gaps[: max(len(gaps) - 1, 3)].mean())  # one pause does not count

        users, subbands, antennas, _ = problem.Y.shape
        pilots = max(each.sensing.pilots for each in self.likelihoods)
        self.Y = np.zeros((users, len(frames), subbands, antennas, pilots), complex)
        self.valid = np.zeros(self.Y.shape, bool)
        self.thermal, self.rounding = np.empty((2, users, len(frames)))
        for place, (frame, each) in enumerate(zip(frames, self.likelihoods, strict=True)):
            shape = users, subbands, antennas, each.sensing.pilots
            own = np.s_[:, place, :, :, : each.sensing.pilots]
            self.Y[own] = each.Y.reshape(shape) * frame.unit[:, None, None, None]
            self.valid[own] = each.valid.reshape(shape) & frame.live[:, None, None, None]
            self.thermal[:, place] = each.thermal * frame.unit**2
            self.rounding[:, place] = (each.noise - each.thermal) * frame.unit**2
        self.pilot_gains = np.stack(
            [np.broadcast_to(f.sensing.gain, users) for f in frames], axis=1
        )

    def repeated(self, users: Array) -> Array:
        """(K or 1,) how alike the last two frames' pilots are: 1 if they sound the same space."""
        last, now = (each.sensing.of_users(users).Phi for each in self.likelihoods[-2:])

        def overlap(a: Array, b: Array) -> Array:
            return np.asarray(abs2(a @ hermitian(b)).sum(axis=(2, 3), dtype=float).mean(axis=1))

        return np.asarray(overlap(last, now) / np.sqrt(overlap(last, last) * overlap(now, now)))
