"""The rule for stopping a prior and the rule for dropping it. Both read its log-evidence."""

from __future__ import annotations

from copy import copy

import numpy as np

from vbl_bs.signal.algebra import Array

WARM_UP = 3  # rounds, in which a prior sees mostly interference and is not judged
DAMPING = 0.8  # of an exact EP update, and again whenever a round loses evidence
CLEAR = 3.0  # margins of lead, at which the other prior's weight is 5%
HOPELESS = 3 * CLEAR  # and at which it is so small that the other is not even computed
_LATE_START = 200.0  # nats over the rounds so far, that a prior on a plateau may still find


def margin(samples: Array) -> Array:
    """The nats by which a learned prior's approximate log-evidence may be off."""
    return np.asarray((np.sqrt(samples) + 1) / 2)


class Progress:
    """How a prior fares on each of B sets of users, which have ``samples`` (B,).

    ``moving`` marks those that need another round, and ``stride`` damps their steps.
    """

    def __init__(self, samples: Array) -> None:
        self._samples = samples
        self._fit = np.full(len(samples), -np.inf)
        self._gain = np.zeros(len(samples))
        self.moving = np.ones(len(samples), bool)
        self.rounds = np.zeros(len(samples), int)
        self.stride = np.ones(len(samples), np.float32)

    def of(self, sets: Array) -> Progress:
        part = copy(self)
        vars(part).update({name: value[sets] for name, value in vars(self).items()})
        return part

    def record(self, sets: Array | slice, fit: Array, least_gain: Array) -> None:
        """A round's ``fit`` is its log-evidence before the cost of what was learned."""
        gain = fit - self._fit[sets]
        self._fit[sets] = fit
        self.rounds[sets] += 1
        warm = self.rounds[sets] > WARM_UP
        moving = ~warm | (abs(gain) > least_gain)
        self.moving[sets] = moving
        self._gain[sets] = np.where(moving, abs(gain), 0)
        self.stride[sets] *= np.where(warm & moving & (gain < 0), DAMPING, 1)

    def go_on(self, sets: Array) -> None:
        self.moving |= sets

    def warm_up_again(self) -> None:
        """After a change of the model, whose first rounds say little."""
        self.rounds[:] = 1

    def hope(self) -> Array:
        """(B,) the most log-evidence that the prior could still make up on a rival."""
        late = np.minimum(_LATE_START, self._samples) / np.maximum(self.rounds, 1)
        hope = CLEAR * margin(self._samples) + self._gain + late
        return np.where(self.rounds >= WARM_UP, hope, np.inf)
