"""From the user's Q to the sensing matrix (eq. 4)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, filled, sounded_power, user_power
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.axes import numeric
from vbl_bs.station.settings import Settings


@dataclass(frozen=True)
class Pilots:
    """A frame's pilots, prepared once and kept while they stay the same."""

    Q: Array  # (U, P, N, T): a copy, as the caller may reuse the array
    array: str
    dictionary: Array | None
    basis: Basis
    sensing: Sensing
    is_real: bool  # Q and the basis both
    sounded: Array  # (U, P, 1, 1) whether a subband carries any pilot

    @classmethod
    def prepare(cls, Q: Array, settings: Settings) -> Pilots:
        dictionary = settings.dictionary
        if dictionary is not None:
            dictionary = numeric("dictionary", dictionary).copy()
            limits.check_count("dictionary columns", np.atleast_1d(dictionary).shape[-1])
        basis = Basis.parse(settings.array, Q.shape[-2], dictionary)
        limits.check_memory(16 * 12 * Q.size, "Q", "use fewer sets of pilots")
        Phi = basis.sensing_matrix(_without_repeats(Q))
        is_real = Phi.dtype.kind != "c"
        gain = np.sqrt(sounded_power(Phi) * Phi.shape[-1])
        if not gain.all():
            raise InputError("Q is all zeros, so R says nothing about H: give the pilots sent")
        # The paper's Phi is real but for rounding, and real arithmetic is twice as quick.
        if not is_real and (user_power(Phi.imag) * Phi.shape[-1] < 1e-13 * gain**2).all():
            Phi = Phi.real
        Phi = np.ascontiguousarray(Phi * (1 / gain)[:, None, None, None])
        sensing = Sensing(Phi, basis.grid, basis.dictionary, gain)
        sounded = filled(Phi)[:, :, None, None]
        return cls(Q.copy(), settings.array, dictionary, basis, sensing, is_real, sounded)

    def serve(self, Q: Array, settings: Settings) -> bool:
        """Whether these are the pilots that ``prepare`` would give."""
        return (
            self.array == settings.array
            and (self.Q.shape, self.Q.dtype, self.Q.flat[0]) == (Q.shape, Q.dtype, Q.flat[0])
            and np.array_equal(self.Q, Q)
            and np.array_equal(np.asarray(self.dictionary), np.asarray(settings.dictionary))
        )


def _without_repeats(Q: Array) -> Array:
    """Pilots that all users or all subbands share, written once however they were given."""
    Q = Q[:1] if (Q[:1] == Q).all() else Q
    return Q[:, :1] if (Q[:, :1] == Q).all() else Q
