"""The sensing matrix Phi, and what is worth computing once for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from hashlib import sha256
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from vbl_bs.estimators.payloads import pack, unpack
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.arrays import Grid

T = TypeVar("T")

# With no more pilots than this, message passing wavers and amplifies rounding. Users are then
# computed one by one, which rounds alike whoever shares a node.
FEW_PILOTS = 16


class Sensing:
    """Phi (U, P, T, N), scaled to unit pilot power.

    U is 1, or K where users have their own pilots. P is 1, or S where subbands do. ``grid`` is
    the array whose DFT the N columns follow, or None for any other basis, such as a user's
    ``dictionary`` (antennas, N) of unit columns. ``gain`` (U,) is what Phi was divided by.
    """

    def __init__(
        self,
        Phi: Array,
        grid: Grid | None = None,
        dictionary: Array | None = None,
        gain: Array | None = None,
    ) -> None:
        self.Phi = Phi
        self.grid = grid
        self.dictionary = dictionary
        self.gain = np.ones(len(Phi)) if gain is None else gain
        self.pilots, self.rows = Phi.shape[-2:]
        self.overcomplete = dictionary is not None and self.rows > len(dictionary)
        self._derived: dict[tuple[Any, ...], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """What was derived stays behind: it may hold LAPACK's handles, which no pickle can."""
        return Sensing, (self.Phi, self.grid, self.dictionary, self.gain)

    def derived(self, make: Callable[..., T], *arguments: Any) -> T:
        """``make(self, *arguments)``, kept for as long as these pilots are in use."""
        key = (make, *arguments)
        if key not in self._derived:
            self._derived[key] = make(self, *arguments)
        value: T = self._derived[key]
        return value

    def of_users(self, users: Array | list[int] | slice) -> Sensing:
        """The pilots of some users alone."""
        if len(self.Phi) == 1:
            return self
        return Sensing(self.Phi[users], self.grid, self.dictionary, self.gain[users])

    @cached_property
    def column_energy(self) -> Array:
        """|phi_n|^2: (U, P, N)."""
        energy: Array = abs2(self.Phi).sum(axis=-2)
        return energy

    def forward(self, X: Array) -> Array:
        """Phi X: (K, S, M, N) -> (K, S, M, T), in X's precision."""
        return _apply(X, self.derived(_cast, X.dtype, False).swapaxes(-1, -2))

    def adjoint(self, Y: Array) -> Array:
        """Phi^H Y: (K, S, M, T) -> (K, S, M, N), in Y's precision."""
        return _apply(Y, self.derived(_cast, Y.dtype, True))

    @cached_property
    def payload(self) -> bytes:
        """The form in which the pilots travel."""
        dictionary = [] if self.dictionary is None else [self.dictionary]
        return pack(self.Phi, np.array(self.grid or (), np.int32), self.gain, *dictionary)

    @cached_property
    def digest(self) -> bytes:
        """The name under which the pilots are cached."""
        return sha256(self.payload).digest()

    @classmethod
    def from_payload(cls, payload: bytes) -> Sensing:
        Phi, grid, gain, *dictionary = unpack(payload)
        return cls(Phi, tuple(grid.tolist()) or None, next(iter(dictionary), None), gain)


def _cast(sensing: Sensing, dtype: DTypeLike, conjugate: bool) -> Array:
    return np.ascontiguousarray(sensing.Phi.conj() if conjugate else sensing.Phi, dtype)


def _apply(rows: Array, matrices: Array) -> Array:
    if matrices.shape[:2] != (1, 1) or min(matrices.shape[2:]) <= FEW_PILOTS:
        return np.asarray(rows @ matrices)
    product: Array = rows.reshape(-1, rows.shape[-1]) @ matrices[0, 0]  # one GEMM for all users
    return product.reshape(*rows.shape[:-1], -1)
