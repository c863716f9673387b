"""The linear model y = A x: the products of the pilots with the even delays and angles.

A slot is one subband of one frame, with its T pilots. The n samples of a piece of the band run
over its W frames, the oldest first, then over its teeth, and then over the pilots.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np
from einops import rearrange

from vbl_bs.estimators.dvbl_plus.field.aperture import Aperture
from vbl_bs.estimators.dvbl_plus.field.band import Band
from vbl_bs.estimators.posterior import covariances
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, as_real, hermitian

_TABLED = 16  # pilots, up to which a table of their products beats many small matrix products
_KEPT = 2**24  # entries of those tables that are kept from pass to pass
_CACHE = 2**16  # numbers that stay in a core's cache


class Linear:
    """For ``pilots`` (P, J, W, teeth, T, N) at the ports, in frames at ``times`` (W,).

    Each of the P sets serves an equal run of owners. J and the teeth are 1 if all are alike.
    """

    def __init__(self, pilots: Array, times: Array, aperture: Aperture, band: Band) -> None:
        self.pilots, self.times, self.aperture, self.band = pilots, times, aperture, band
        self.dtype = pilots.dtype
        self.repeats = aperture.polarisations * band.pieces  # the waves that share a cell
        self.responses = aperture.responses(pilots)  # (P, J, W, teeth, T, polarisations, A)
        self._conjugates = self.responses.conj()
        self._tables: dict[tuple[int, ...], Array] = {}

    @classmethod
    def of(
        cls,
        frames: Sequence[Sensing],
        times: Array,
        band: Band,
        dtype: type,
        gains: Array | None = None,
    ) -> Linear:
        """From each frame's sensing matrix, and the ports' ``gains`` (P, S, N) unless all are 1.

        Frames with fewer pilots than the others get silent ones.
        """
        aperture = frames[-1].derived(Aperture)
        sets, subbands, most, ports = np.max([frame.Phi.shape for frame in frames], axis=0)
        pilots: Array = np.zeros((sets, len(frames), subbands, most, ports), dtype)
        for place, frame in enumerate(frames):
            pilots[:, place, :, : frame.pilots] = aperture.turn(frame.Phi.astype(dtype))
        if gains is not None:
            gains = gains.astype(dtype).repeat(max(sets // len(gains), 1), axis=0)
            pilots = pilots * gains[:, None, :, None]
        if pilots.shape[2] == 1:
            return cls(pilots[:, None], times, aperture, band)
        pieces = band.split(rearrange(pilots, "set frame s pilot port -> set frame s (pilot port)"))
        return cls(pieces.reshape(*pieces.shape[:4], most, ports), times, aperture, band)

    @cached_property
    def room(self) -> Array:
        """(P,) the most degrees of freedom that a column's pilots can determine over all slots."""
        rows = rearrange(
            self.pilots[:, :, -1], "own j tooth pilot port -> own (j tooth pilot) port"
        )
        gram = rows @ hermitian(rows) if rows.shape[1] < rows.shape[2] else hermitian(rows) @ rows
        power = abs2(rows).sum(axis=(1, 2))
        directions = power**2 / np.where(power > 0, abs2(gram).sum(axis=(1, 2)), 1)
        return np.asarray(np.maximum(directions, 1) * self.band.places.size * len(self.times))

    def runs(self, owners: int) -> Iterator[tuple[int, slice]]:
        """Each set of pilots, with the run of the ``owners`` that it serves."""
        each = owners // len(self.pilots)
        return ((own, slice(own * each, (own + 1) * each)) for own in range(len(self.pilots)))

    def covariance(self, lagged: Array, dopplers: Array, pieces: int) -> Array:
        """A diag(g) A^H, (O, pieces, n, n), of which only the lower half is set.

        ``lagged`` (O, V, lags, A) is the lattice's correlation, and ``dopplers`` (O, W, W, V) is
        that of each Doppler cell between two frames.
        """
        slots = len(self.times), self.band.width, self.pilots.shape[4]
        C = np.empty((len(lagged), pieces, *slots, *slots), self.dtype)
        for own, owners in self.runs(len(lagged)):
            if slots[:2] == (1, 1) and pieces == 1 and not self.aperture.steerable:
                self._fill_one_slot(C[owners, 0, 0, 0, :, 0, 0], own, lagged[owners, 0, 0].real)
                continue
            for frame in range(slots[0]):
                correlation = over_time(dopplers[owners, frame, : frame + 1], lagged[owners])
                for piece in range(pieces):
                    self._fill_rows(C[owners, piece, frame], own, piece, correlation)
        pattern = "owner piece w s t w2 s2 t2 -> owner piece (w s t) (w2 s2 t2)"
        return np.asarray(rearrange(C, pattern))

    def adjoints(self, z: Array, most: int) -> Iterator[tuple[slice, Array]]:
        """A^H z on the even delays and angles, for at ``most`` so many owners at a time.

        z is (O, columns, J, W, teeth, T). Each result is (J, W, D, owners, columns, pol x A), with
        the phases counted from the middle tooth.
        """
        if self.band.width > 1:  # on this fold, the delays' waves act as real ones
            z = np.concatenate([z * (1 - 1j), z[..., ::-1, :] * (1 + 1j)], axis=5) / 2
        size = np.prod(z.shape[1:4]) * self.band.width * self.responses[0, 0, 0, 0, 0].size
        most = int(np.clip(_CACHE // size, 1, most))
        for own, run in self.runs(len(z)):
            for first in range(run.start, run.stop, most):
                owners = slice(first, min(first + most, run.stop))
                rows = rearrange(z[owners], "o column j w tooth t -> j w tooth (o column) t")
                h = rearrange(
                    rows @ self._back[own], "j w tooth row angle -> j w tooth (row angle)"
                )
                if self.band.width > 1:
                    h = (_real_delays(self.band.width, self.dtype) @ as_real(h)).view(self.dtype)
                yield owners, h.reshape(*h.shape[:3], owners.stop - first, z.shape[1], -1)

    def at_teeth(self, x: Array) -> Array:
        """The channel (..., teeth, entries) of waves (..., D, entries) like the ``adjoints``."""
        if self.band.width == 1:
            return x
        folded = (_real_delays(self.band.width, self.dtype).T @ as_real(x)).view(self.dtype)
        return np.asarray(folded * (0.5 + 0.5j) + folded[..., ::-1, :] * (0.5 - 0.5j))

    @cached_property
    def _back(self) -> Array:
        """(P, J, W, teeth, T or 2T, pol x A): what takes a slot's samples to the even angles."""
        back = rearrange(self._conjugates, "p j w tooth t pol angle -> p j w tooth t (pol angle)")
        if self.band.width == 1:
            return np.asarray(back)
        return np.concatenate([back, back[:, :, :, ::-1]], axis=4)

    def _fill_rows(self, rows: Array, own: int, piece: int, correlation: Array) -> None:
        """One frame's ``rows`` of C, from its ``correlation`` (O, frames so far, lags, A)."""
        width, frame = self.band.width, correlation.shape[1] - 1
        whole = rows.view(f"V{rows.strides[-2]}")[..., 0]  # a block's rows then move in one piece
        for lag in range(1 - width if frame else 0, width):
            frames = frame + (lag >= 0)  # the rest lies above the diagonal
            later = slice(max(lag, 0), width + min(lag, 0))
            earlier = slice(max(-lag, 0), width - max(lag, 0))
            diagonal = np.einsum("ostws->wost", whole[:, later, :, :frames, earlier])
            weights = correlation[:, :frames, width - 1 + lag].swapaxes(0, 1)
            place = own, piece % self.pilots.shape[1], frame, lag
            diagonal[:] = self._blocks(place, later, earlier, weights).view(whole.dtype)[..., 0]

    def _blocks(
        self, place: tuple[int, ...], later: slice, earlier: slice, weights: Array
    ) -> Array:
        """(frames, O, teeth, T, T) for the ``weights`` (frames, O, A) of one lag."""
        own, piece, frame, _ = place
        frames, owners, angles = weights.shape
        pilots = self.pilots.shape[4]
        if (table := self._tables.get(place)) is None:
            if self.pilots.shape[3] == 1:
                later = earlier = slice(None)
            left = self.responses[own, piece, frame, later]
            right = self._conjugates[own, piece, :frames, earlier]
            if pilots > _TABLED:
                return _products(left, right, weights)
            table = left[:, :, None, 0] * right[:, :, None, :, 0]
            for pol in range(1, left.shape[2]):
                table += left[:, :, None, pol] * right[:, :, None, :, pol]
            table = table.reshape(frames, -1, angles).mT
            if self._keeps_tables:
                self._tables[place] = table
        return np.reshape(weights @ table, (frames, owners, -1, pilots, pilots))

    @cached_property
    def _keeps_tables(self) -> bool:
        samples = len(self.times) * self.band.width * self.pilots.shape[4]
        return bool(self.responses[:, :, :, :, :, 0].size * samples / 2 < _KEPT)

    def _fill_one_slot(self, C: Array, own: int, weights: Array) -> None:
        """With no lags and no signed ``weights`` (O, A), C is a plain Gram matrix."""
        by_column = np.tile(weights, self.aperture.polarisations)
        for matrix, upper in zip(C, covariances(self._columns[own], by_column), strict=True):
            matrix[:] = upper.T

    @cached_property
    def _columns(self) -> list[Sensing]:
        return [Sensing(back[0]) for back in self._back]


def over_time(dopplers: Array, x: Array) -> Array:
    """Sum x (O, V, ...) over the Doppler cells, with weights (O, times, V): (O, times, ...)."""
    if dopplers.shape[1:] == (1, 1):  # a single frame, which is correlated with itself
        return x
    rows = x.reshape(*x.shape[:2], -1)
    return np.reshape(dopplers @ rows, (len(x), -1, *x.shape[2:]))


def _products(left: Array, right: Array, weights: Array) -> Array:
    """As the table would give, from responses (teeth, T, pol, A) and (frames, teeth, T, pol, A)."""
    right = rearrange(right, "w tooth t pol angle -> w tooth (pol angle) t")
    blocks = []
    for own in weights.swapaxes(0, 1):
        weighted = left * own[:, None, None, None]
        blocks.append(rearrange(weighted, "w tooth t pol angle -> w tooth t (pol angle)") @ right)
    return np.stack(blocks, axis=1)


@lru_cache(16)
def _real_delays(teeth: int, dtype: np.dtype) -> Array:
    """(D, teeth) the cosine plus the sine of each even delay's phase, as in Hartley's transform."""
    delays = 2 * teeth - 1
    phases = 2 * np.pi / delays * np.outer(np.arange(delays), np.arange(teeth) - (teeth - 1) / 2)
    return np.asarray(np.cos(phases) + np.sin(phases), np.finfo(dtype).dtype)
