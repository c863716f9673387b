"""The angular domain of an antenna array (eqs. 3-4).

The paper writes Y_k = Phi X_k + E_k. Here both are stored transposed, so that a user's antennas
are rows, as they are in R and H:  Y (..., M, T) = X (..., M, G) Phi^T + noise.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array, hermitian

Grid = tuple[int, int, int]  # polarisations, columns, rows: the order of a panel's ports


@cache
def dft(n: int) -> Array:
    """The unitary DFT matrix, A[n, m] = exp(-2j pi n m / N) / sqrt(N). Shared: do not modify."""
    return np.fft.fft(np.eye(n), norm="ortho")


@dataclass(frozen=True, eq=False)
class Basis:
    """A_T (N, G): the DFT of a ``grid``, a ``dictionary`` of unit columns, or the identity."""

    grid: Grid | None = None
    dictionary: Array | None = None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Basis)
            and self.grid == other.grid
            and np.array_equal(np.asarray(self.dictionary), np.asarray(other.dictionary))
        )

    @classmethod
    def parse(cls, array: str, antennas: int, dictionary: Array | None = None) -> Basis:
        """``array`` is "ula", "upa:COLSxROWS", "upa:COLSxROWSxPOL" or "none"."""
        if dictionary is not None:
            return cls(dictionary=_unit_columns(dictionary, antennas))
        name = array.lower().replace(" ", "")
        if name in ("ula", "none"):
            return cls((1, antennas, 1) if name == "ula" else None)
        if not (panel := re.fullmatch(r"upa:(\d+)x(\d+)(?:x(\d+))?", name)):
            raise InputError(
                f"unknown array {array!r}: use ula, upa:COLSxROWS, upa:COLSxROWSxPOL or none"
            )
        columns, rows, polarisations = map(int, panel.groups("1"))
        if (ports := columns * rows * polarisations) != antennas:
            raise InputError(
                f"array {array!r} has {ports} ports, but the data have {antennas} antennas: "
                "make COLS x ROWS x POL equal to that"
            )
        return cls((polarisations, columns, rows))

    def analyse(self, rows: Array) -> Array:
        """``rows @ A_T``: (..., N) -> (..., G)."""
        if self.dictionary is not None:
            return np.asarray(rows @ self.dictionary)
        return self._dft(rows)

    def synthesise(self, rows: Array) -> Array:
        """``rows @ A_T^T``: (..., G) -> (..., N)."""
        if self.dictionary is not None:
            return np.asarray(rows @ self.dictionary.T)
        return self._dft(rows)  # the DFT matrix is symmetric

    def sensing_matrix(self, Q: Array) -> Array:
        """Phi = Q^H A_T: (..., N, T) -> (..., T, G)."""
        return self.analyse(hermitian(Q))

    def to_channel(self, X: Array, rx_dft: bool = True) -> Array:
        """Eq. 3, H = A_R X^H A_T^H: (..., M, G) -> (..., M, N). Without ``rx_dft``, A_R = I."""
        return to_angles(self.synthesise(X), rx_dft)

    def from_channel(self, H: Array, rx_dft: bool = True) -> Array:
        """The inverse of ``to_channel``: the least X that gives H. (..., M, N) -> (..., M, G)."""
        return self._resolve(to_angles(H, rx_dft))

    def pilots(self, Phi: Array) -> Array:
        """The inverse of ``sensing_matrix``, for a basis that is no dictionary."""
        return hermitian(self._resolve(Phi))

    def covariance(self, C: Array) -> Array:
        """E[h^H h] of a row h of H as E[x x^H] of a row x of X: (..., N, N) -> (..., G, G)."""
        return self._resolve(hermitian(self._resolve(C.conj()))).conj()

    def _resolve(self, rows: Array) -> Array:
        """The inverse of ``synthesise``."""
        if self.dictionary is not None:
            return np.asarray(rows @ np.linalg.pinv(self.dictionary, 1e-6).T)
        return self._dft(rows.conj()).conj()

    def _dft(self, rows: Array) -> Array:
        if self.grid is None:
            return rows
        panel = rows.reshape(*rows.shape[:-1], *self.grid)
        for axis in [axis for axis in (-1, -2) if self.grid[axis] > 1] or [-1]:
            panel = np.fft.fft(panel, axis=axis, norm="ortho")
        return panel.reshape(rows.shape)


def to_angles(R: Array, rx_dft: bool = True) -> Array:
    """Eq. 4, Y = A_R conj(R), which is its own inverse: (..., M, T) -> (..., M, T).

    A_R is the identity without ``rx_dft``, and in a real problem, which has no phases to turn.
    """
    return dft(R.shape[-2]) @ R.conj() if rx_dft and R.dtype.kind == "c" else R.conj()


def _unit_columns(dictionary: Array, antennas: int) -> Array:
    if dictionary.ndim != 2 or len(dictionary) != antennas:
        raise InputError(
            f"dictionary has shape {dictionary.shape}: give it {antennas} rows, one for each "
            "antenna, and a column for each direction"
        )
    norms = np.linalg.norm(dictionary, axis=0)
    if not norms.all():
        raise InputError(f"dictionary column {norms.argmin()} is all zeros: remove it")
    unit: Array = dictionary / norms
    return unit
