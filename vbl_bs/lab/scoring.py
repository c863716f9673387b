"""The errors of one frame's estimate, for the summary of a run and for sweeps alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.metrics import aligned, error_ratios
from vbl_bs.station.result import Estimate


@dataclass(frozen=True)
class Scored:
    """A frame with its true channel, and its estimate. Errors are ratios, one for each user."""

    frame: Frame
    estimate: Estimate
    later: Callable[[float], Array | None]  # the true H so many frames later, if it is known
    horizons: list[float]  # that were predicted
    drifts: bool  # whether each sounding has its own phase, timing and gain

    @property
    def H(self) -> Array:
        assert self.frame.H is not None
        return self.frame.H

    @property
    def present(self) -> Array:
        """The estimate. Without a report it is a prediction, and is scored as ``aged`` has it."""
        H_hat, R = self.estimate.H_hat, self.frame.R
        lost = np.isnan(R).reshape(len(R), -1).all(axis=1)
        if not (self.drifts and lost.any()):
            return H_hat
        present = H_hat.copy()
        present[lost] = aligned(H_hat[lost], self.H[lost])
        return present

    @property
    def errors(self) -> Array:
        return error_ratios(self.present, self.H)

    @property
    def survivors_errors(self) -> Array:
        return np.asarray(self.errors[self.estimate.estimated])

    def aged(self, age: float, held: bool = False) -> tuple[Array, Array] | None:
        """The prediction, or else or if ``held`` the estimate, and the channel ``age`` frames on.

        The next sounding's drift cannot be known, and no precoder needs it, so it is no error.
        """
        csi, ahead = self.estimate.H_hat, self.estimate.H_ahead
        if (H := self.later(age) if age else self.H) is None:
            return None
        if ahead is not None and age in self.horizons and not held:
            csi = ahead.reshape(-1, *csi.shape)[self.horizons.index(age)]
        H = H.reshape(self.H.shape)
        return (aligned(csi, H) if age and self.drifts and csi.shape == H.shape else csi), H

    def aged_errors(self, age: float, held: bool = False) -> Array:
        return error_ratios(*pair) if (pair := self.aged(age, held)) else np.empty(0)
