"""The cells of Doppler, delay and angle over which a spectrum is spread.

A spectrum g is (B teams, owners, V Dopplers, G delays, columns, rows): the power in each cell, of
even density within it. Each team has its own cells, which are drawn to where its power is.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from einops import rearrange
from scipy import fft

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.field.aperture import Aperture
from vbl_bs.estimators.dvbl_plus.field.band import Band
from vbl_bs.signal.algebra import Array

DOPPLER, DELAY, COLUMN, ROW = range(4)
_DRAWN = 3 / 4  # of the cells go where the power is. The rest keep watch over the whole side


class Lattice:
    """``edges`` (B or 1, cells + 1) bound the cells of each of the four sides.

    They are in cycles for each unit of time, subband, column and row. The delays span one period
    of the band's comb. ``bins`` are the steps that the samples resolve along each side.
    """

    def __init__(
        self, edges: Sequence[Array], aperture: Aperture, band: Band, frames: int = 1
    ) -> None:
        self.edges, self.aperture, self.band = list(edges), aperture, band
        self.bins = frames, band.width, *aperture.sides
        self.shape = tuple(edge.shape[1] - 1 for edge in edges)

    @classmethod
    def even(cls, aperture: Aperture, band: Band) -> Lattice:
        """For one frame, with two cells for each bin."""
        delays = 2 * band.width if band.width > 1 else 1
        edges = [(np.arange(n + 1)[None] - 1 / 2) / n for n in (1, delays, *aperture.cells)]
        edges[DELAY] /= band.comb.step
        return cls(edges, aperture, band)

    def with_edges(self, edges: Sequence[Array]) -> Lattice:
        return Lattice(edges, self.aperture, self.band, self.bins[DOPPLER])

    def of(self, teams: Array) -> Lattice:
        if all(len(edge) == 1 for edge in self.edges):
            return self
        part = self.with_edges([edge[teams] if len(edge) > 1 else edge for edge in self.edges])
        for name in vars(self).keys() & {"_delays", "_even_delays", "_even_angles"}:
            known = vars(self)[name]
            vars(part)[name] = known[teams] if len(known) > 1 else known
        return part

    @cached_property
    def widths(self) -> Array:
        """(B or 1, 1, *shape) each cell's share of the whole. It is also the white spectrum."""
        return widths(self.edges)[:, None]

    def dopplers(self, lags: Array) -> Array:
        """(B or 1, ..., V) each Doppler cell's correlation over these ``lags`` (...) in time."""
        flat = _correlation(self.edges[DOPPLER], lags.ravel())
        return flat.reshape(len(flat), *lags.shape, -1)

    def correlation(self, weights: Array) -> Array:
        """(B, owners, V, lags, A): at each lag in teeth, the weight of each even angle.

        The ``weights`` are a spectrum ``on_even_angles``. The lags run from 1 - width to width - 1.
        """
        later = self._delays[:, None, None, self.band.width - 1 :]
        shape = *weights.shape[:3], self._delays.shape[1], weights.shape[4]
        lagged = np.empty(shape, np.result_type(weights, 1j))
        positive = lagged[..., self.band.width - 1 :, :]
        positive.real = later.real.astype(weights.dtype) @ weights
        positive.imag = later.imag.astype(weights.dtype) @ weights
        np.conjugate(positive[..., :0:-1, :], out=lagged[..., : self.band.width - 1, :])
        return lagged

    def on_even_angles(self, g: Array) -> Array:
        """(B, owners, *shape) -> (B, owners, V, G, A)."""
        rows = rearrange(g, "team owner v g column row -> team (owner v g) (column row)")
        if self.aperture.steerable:
            rows = rows @ self._even_angles.astype(g.dtype)
        return np.reshape(rows, (*g.shape[:4], -1))

    def even_delays(self, shift: int) -> Array:
        """(B or 1, D, G) the weights of D even delays that stand in for each cell.

        They give its correlation between each tooth and the subbands ``shift`` beyond the teeth.
        """
        if not shift:
            return self._even_delays
        lagged = _correlation(self.edges[DELAY], self._lags + shift, self._dense(DELAY))
        return np.asarray(fft.fft(fft.ifftshift(lagged, axes=1), axis=1, norm="forward"))

    def in_cells(self, energy: Array) -> Array:
        """(B, owners, V, D, A) on the even delays and angles -> each cell's mean of it."""
        means = self._even_delays.mT.astype(energy.dtype)[:, None, None] @ energy
        rows = rearrange(means, "team owner v g angle -> team (owner v g) angle")
        if self.aperture.steerable:
            rows = rows @ self._even_angles.mT.astype(energy.dtype)
        cells = np.maximum(rows, 0, dtype=np.float32)  # the weights are signed, and so may round
        return np.reshape(cells, (*energy.shape[:2], *self.shape))

    def focused(self, g: Array, cells: Sequence[int], slack: float = 0) -> tuple[Lattice, Array]:
        """A lattice with so many ``cells`` on each side, and g on it.

        Most of the cells are spread by the amplitude of each team's spectrum.
        Moving them blurs g, so a side stays unless a cell deserves over ``slack`` cells.
        """
        edges = list(self.edges)
        for side in range(4 if self.aperture.steerable else 2):
            if cells[side] > 1:
                claims = _claims(marginal(g, side), edges[side]) * cells[side]
                if claims.max() > slack or cells[side] != self.shape[side]:
                    edges[side] = _redrawn(claims, edges[side], cells[side])
        return self.with_edges(edges), moved(g, self.edges, edges)

    def _dense(self, side: int) -> float:
        """Half a bin."""
        return float(np.ptp(self.edges[side][0]) / self.bins[side] / 2)

    @cached_property
    def _lags(self) -> Array:
        return self.band.comb.step * np.arange(1 - self.band.width, self.band.width)

    @cached_property
    def _delays(self) -> Array:
        later = _correlation(
            self.edges[DELAY], self._lags[self.band.width - 1 :], self._dense(DELAY)
        )
        return np.concatenate([later[:, :0:-1].conj(), later], axis=1)

    @cached_property
    def _even_delays(self) -> Array:
        return _even_weights(self._delays[:, self.band.width - 1 :])

    @cached_property
    def _even_angles(self) -> Array:
        """(B or 1, cells of angle, A)."""
        columns, rows = (
            _even_weights(
                _correlation(self.edges[side], np.arange(self.bins[side]), self._dense(side))
            ).mT
            for side in (COLUMN, ROW)
        )
        both = columns[:, :, None, :, None] * rows[:, None, :, None, :]
        return np.asarray(rearrange(both, "team c r even_c even_r -> team (c r) (even_c even_r)"))


def widths(edges: Sequence[Array]) -> Array:
    """(B or 1, *cells) each cell's share of the whole."""
    shares = [np.diff(edge) / (edge[:, -1:] - edge[:, :1]) for edge in edges]
    whole = np.ones((1, 1), np.float32)
    for share in reversed(shares):  # the longest product then runs along the rows of memory
        whole = share.astype(np.float32)[:, :, None] * whole[:, None]
        whole = whole.reshape(len(whole), -1)
    return whole.reshape(len(whole), *(share.shape[1] for share in shares))


def marginal(g: Array, side: int) -> Array:
    """(B, cells) each team's power along one side."""
    teams, owners, *shape = g.shape
    rows = rearrange(g, "team owner v g column row -> team (owner v g) (column row)")
    # A product with ones is several times quicker than a sum.
    if side < COLUMN:
        plane = (rows @ np.ones(rows.shape[2], g.dtype)).reshape(teams, owners, *shape[:2]).sum(1)
    else:
        plane = (np.ones(rows.shape[1], g.dtype) @ rows).reshape(teams, *shape[2:])
    return np.asarray(plane.sum(axis=2 - side % 2), float)


def moved(g: Array, old: Sequence[Array], new: Sequence[Array]) -> Array:
    """A spectrum between the edges ``old``, shared out among those ``new`` by their overlap.

    Power beyond the new edges is spread evenly.
    """
    for side, (before, after) in enumerate(zip(old, new, strict=True)):
        if before is after or (before.shape == after.shape and np.allclose(before, after, 1e-6, 0)):
            continue
        below = (after[:, :, None] - before[:, None, :-1]) / np.diff(before)[:, None]
        shares = np.diff(np.clip(below, 0, 1), axis=1)  # (B, new, old)
        beyond = np.maximum(1 - shares.sum(axis=1, keepdims=True), 0)
        shares = (shares + beyond * widths([after])[:, :, None]).astype(g.dtype)
        earlier, later = g.shape[: 2 + side], g.shape[3 + side :]
        stacked = g.reshape(len(g), -1, shares.shape[2], int(np.prod(later)))
        last = stacked.shape[3] == 1  # then one product serves each team
        g = stacked[..., 0] @ shares.mT if last else shares[:, None] @ stacked
        g = g.reshape(*earlier, -1, *later)
    return g


def _claims(power: Array, edges: Array) -> Array:
    """(B, cells) the share of new cells that each cell deserves, by its ``power`` (B, cells)."""
    even = widths([edges]).astype(float)
    amplitude = np.sqrt(power * even) + TINY
    return np.asarray(
        (1 - _DRAWN) * even + _DRAWN * amplitude / amplitude.sum(axis=1, keepdims=True)
    )


def _redrawn(claims: Array, edges: Array, cells: int) -> Array:
    """(B, cells + 1) new edges, with ``claims`` (B, old cells) new cells between each two old."""
    edges = np.broadcast_to(edges, (len(claims), edges.shape[1]))
    below = np.pad(np.cumsum(claims, axis=1), ((0, 0), (1, 0)))
    wanted = np.linspace(0, below[:, -1], cells + 1).T
    return np.stack(list(map(np.interp, wanted, below, edges)))


def _correlation(edges: Array, lags: Array, dense: float = 0.0) -> Array:
    """(B, lags, cells): the mean of exp(2 pi j f lag) over the frequencies f of each cell.

    Lines that are ``dense`` apart or less can stand in for any spectrum, and are sharper than
    cells. So a cell is a line, widened by as much as it exceeds that distance.
    """
    centres = (edges[:, None, 1:] + edges[:, None, :-1]) / 2
    spans = np.sqrt(np.maximum(np.diff(edges)[:, None] ** 2 - dense**2, 0))
    return np.asarray(np.exp(2j * np.pi * centres * lags[:, None]) * np.sinc(spans * lags[:, None]))


def _even_weights(correlation: Array) -> Array:
    """(B, n lags from 0, cells) -> (B, 2n - 1, cells): even frequencies with that correlation."""
    return np.asarray(fft.irfft(correlation.conj(), 2 * correlation.shape[1] - 1, axis=1))
