"""The rule for stopping and the rule for dropping a prior. Both read the log-evidence."""

from __future__ import annotations

import numpy as np

from vbl_bs.signal.algebra import Array

WARM_UP = 3  # rounds, in which a prior sees mostly interference and is not judged
DAMPING = 0.8  # of an exact EP update, and again whenever a round loses evidence
_CLEAR = 3.0  # margins of lead, at which a prior's weight is 5%
_LATE_START = 200.0  # nats over the rounds so far, that a prior on a plateau may still find


class Progress:
    """How one prior fares in each of B clusters, which have ``samples`` (B,).

    ``alive`` marks those where it still counts, and ``moving`` those that need another round.
    ``margin`` is the nats by which an approximate log-evidence may be off.
    """

    def __init__(self, samples: Array, tolerance: float) -> None:
        self._tolerance, self.margin = tolerance, (np.sqrt(samples) + 1) / 2
        self._late = np.minimum(_LATE_START, samples)  # few samples hold little evidence
        self.evidence, self._fit, self._gain = np.full((3, len(samples)), -np.inf)
        self.alive, self.moving = np.zeros((2, len(samples)), bool)
        self.rounds = np.zeros(len(samples), int)
        self.stride = np.ones(len(samples), np.float32)

    def start(self, clusters: Array) -> None:
        self.alive[clusters] = self.moving[clusters] = True

    def record(self, clusters: Array, fit: Array, cost: Array | float, freedom: Array) -> None:
        """The evidence is ``fit`` less the ``cost`` of what was learned.

        A prior has settled when a round gains little for each degree of freedom that it uses.
        """
        gain = fit - self._fit[clusters]
        self._fit[clusters], self.evidence[clusters] = fit, fit - cost
        self.rounds[clusters] += 1
        warm = self.rounds[clusters] > WARM_UP
        self.moving[clusters] = moving = ~warm | (abs(gain) > self._tolerance * freedom)
        self._gain[clusters] = np.where(moving, abs(gain), 0)
        self.stride[clusters] *= np.where(warm & moving & (gain < 0), DAMPING, 1)

    def within_reach(self, clusters: Array, evidence: Array) -> Array:
        """Whether a fixed prior with this ``evidence`` would have any weight beside this one."""
        return np.asarray(evidence + 2 * _CLEAR * self.margin[clusters] > self.evidence[clusters])

    def yield_to(self, rival: Progress) -> None:
        """Drop out where the rival's lead is clear, and more than this prior could make up."""
        both = np.flatnonzero(self.alive & rival.alive & (self.rounds >= WARM_UP))
        reach = self.evidence[both] + _CLEAR * self.margin[both] + self._gain[both]
        self.alive[both] = reach + self._late[both] / self.rounds[both] > rival.evidence[both]
        self.moving &= self.alive
