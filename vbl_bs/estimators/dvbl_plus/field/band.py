"""The subbands that a user sounds, and the pieces into which a wide band is cut."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from einops import rearrange

from vbl_bs.signal.algebra import Array


class Comb(NamedTuple):
    """Every ``step``th subband from ``first`` on, which are its teeth. A full band has step 1."""

    first: int
    step: int


def combs(sounded: Array) -> list[Comb]:
    """For each user, the widest comb that holds its ``sounded`` subbands (K, S)."""
    firsts = sounded.argmax(axis=1)
    distances = (np.arange(sounded.shape[1]) - firsts[:, None]) * sounded
    steps = np.maximum(np.gcd.reduce(distances, axis=1), 1)
    return list(map(Comb, (firsts % steps).tolist(), steps.tolist()))


@dataclass(frozen=True)
class Band:
    """The teeth of a ``comb`` on a band of ``subbands``, in J pieces of at most ``widest`` teeth.

    Pieces are solved apart but share one spectrum, so the cost grows as the band and not as its
    cube. They overlap where their ``width`` does not divide the band.
    """

    subbands: int
    comb: Comb
    widest: int

    @cached_property
    def teeth(self) -> int:
        return -(-self.subbands // self.comb.step)

    @cached_property
    def pieces(self) -> int:
        return -(-self.teeth // max(self.widest, 1))

    @cached_property
    def width(self) -> int:
        return -(-self.teeth // self.pieces)

    @cached_property
    def overlap(self) -> float:
        """How often the pieces count a sample, on average."""
        return self.pieces * self.width / self.teeth

    @cached_property
    def places(self) -> Array:
        """(J, width) each tooth's subband. The last may lie beyond the band."""
        return np.asarray(self.comb.first + self.comb.step * self._runs)

    @cached_property
    def _runs(self) -> Array:
        starts = np.linspace(0, self.teeth - self.width, self.pieces).round().astype(int)
        return np.asarray(starts[:, None] + np.arange(self.width))

    def split(self, x: Array) -> Array:
        """(..., W frames, S, T) -> (..., J, W, width, T). It is zero beyond the band."""
        inside = self.places < self.subbands
        pieces = x[..., self.places * inside, :] * inside[..., None]
        return np.ascontiguousarray(pieces.swapaxes(-4, -3))

    def gather(self, x: Array) -> Array:
        """(..., J, width) -> (..., S). It is zero between the teeth."""
        whole = np.zeros((*x.shape[:-2], self.teeth * self.comb.step), x.dtype)
        whole[..., self.places] = x
        return whole[..., : self.subbands]

    def join(self, pieces: Array) -> Array:
        """(..., J, width, step, N) -> (..., S, N), from the ``step`` subbands around each tooth.

        Each subband comes from the piece whose middle is nearest to it.
        """
        teeth = np.arange(self.teeth)
        nearest = abs(teeth[:, None] - self._runs.mean(axis=1)).argmin(axis=1)
        chosen = pieces[..., nearest, teeth - self._runs[nearest, 0], :, :]
        whole = rearrange(chosen, "... tooth step n -> ... (tooth step) n")
        return np.asarray(whole[..., : self.subbands, :])
