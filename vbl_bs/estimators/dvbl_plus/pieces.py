"""The samples of a piece of the band, and their covariance for a given spectrum.

A slot is a subband of a frame, with its T pilots. A piece's n samples run over its subbands, then
the frames, then the pilots.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from vbl_bs.estimators.dvbl_plus.lattice import Lattice
from vbl_bs.estimators.posterior import covariances
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array

_TABLED = 16  # pilots, up to which a table of their products beats many small matrix products
MEMORY = 2**25  # numbers, of the tables that are kept and of the covariances built at once


class _Lags(NamedTuple):
    """The pairs of slots in the lower triangle, as blocks that differ in their lag or pilots."""

    times: Array  # each distinct lag in time
    zero: int  # where the lag 0 is among them
    groups: list[tuple[int, int, Array, Array]]  # a lag in time and in subbands, and its slots
    places: Array  # (n, n): where each entry lies among all the blocks


class Piece:
    """``bands`` (J, subbands) are the runs of subbands with the ``pilots`` of these slots.

    They are (subbands, frames, T, polarisations, ports), or one subband's if all have the same.
    ``share`` is this piece's share of the memory for tables.
    """

    def __init__(
        self, lattice: Lattice, pilots: Array, times: Array, bands: Array, share: float
    ) -> None:
        self.bands, self._slots = bands, (bands.shape[1], *pilots.shape[1:3])
        self.responses = lattice.responses(
            pilots.reshape(-1, *pilots.shape[2:])
        )  # (slots, T, pol, A)
        self._conjugates = self.responses.conj()
        back = pilots.conj() if lattice.steered else self._conjugates
        self._back = back.reshape(*pilots.shape[:3], -1).swapaxes(0, 1)
        self._alone = (
            Sensing(self._conjugates.reshape(1, 1, *self._back.shape[2:3], -1))
            if prod(self._slots[:2]) == 1 and not lattice.steered
            else None
        )
        self.lags = _lags(tuple(times), bands.shape[1], *self.responses.shape[:2])
        self.entries = sum(len(group[2]) for group in self.lags.groups) * pilots.shape[2] ** 2
        self._keeps = self.entries * self.responses.shape[-1] < share * MEMORY
        self._tables: dict[int, Array] = {}

    def covariances(self, correlations: Array) -> Iterator[Array]:
        """A diag(g) A^H (n, n) from each of O ``correlations``. Only its lower half is set."""
        if self._alone:
            weights = np.tile(correlations.real[:, 0, 0], self.responses.shape[2])
            yield from (upper.T for upper in covariances(self._alone, weights))
            return
        blocks = [
            self._blocks(number, correlations[:, time, subband], rows, columns)
            for number, (time, subband, rows, columns) in enumerate(self.lags.groups)
        ]
        yield from (own.take(self.lags.places) for own in np.concatenate(blocks, axis=1))

    def adjoint(self, z: Array) -> Array:
        """(columns, n) -> (frames, subbands, columns x polarisations, ports or even angles)."""
        h = z.reshape(len(z), *self._slots).transpose(2, 1, 0, 3) @ self._back
        return np.reshape(h, (*h.shape[:2], len(z) * self.responses.shape[2], -1))

    def shared_with(self, before: Array, after: Array, tests: Array) -> Array:
        """(n, tests): the samples' covariance with what the pilots ``tests`` would receive.

        ``before`` and ``after`` (frames, subbands, A) are the correlations at opposite lags.
        """
        subbands, frames, pilots = self._slots
        # Both even and odd subbands are tested, so that a comb of pilots hides no error.
        turn = np.arange(len(tests))
        places = (turn * subbands // len(tests) // 2 * 2 + turn % 2) % subbands
        both = np.concatenate([before[:, :0:-1].conj(), after], axis=1).swapaxes(0, 1)
        lagged = both[np.arange(subbands)[:, None] - places + subbands - 1].swapaxes(1, 2)
        weighted = (lagged[..., None, :] * tests.conj()).reshape(subbands, frames, len(tests), -1)
        shared = self.responses.reshape(-1, frames, pilots, tests[0].size) @ weighted.mT
        return np.reshape(shared, (-1, len(tests)))

    def _blocks(self, number: int, correlation: Array, rows: Array, columns: Array) -> Array:
        """The blocks of one lag, from its correlation (O, A): (O, blocks T T)."""
        b = self.responses
        if b.shape[1] > _TABLED:
            left, right = b[rows], self._conjugates[columns].reshape(len(rows), b.shape[1], -1).mT
            blocks = [(left * own).reshape(*left.shape[:2], -1) @ right for own in correlation]
            return np.reshape(blocks, (len(correlation), -1))
        if (table := self._tables.get(number)) is None:
            left, right = b[rows, :, None], self._conjugates[columns, None]
            table = left[..., 0, :] * right[..., 0, :]
            for polarisation in range(1, b.shape[2]):
                table += left[..., polarisation, :] * right[..., polarisation, :]
            if self._keeps:
                self._tables[number] = table
        return np.asarray(correlation @ table.reshape(-1, b.shape[-1]).T)


def batched(x: Any, most: int) -> Iterator[Any]:
    """x in runs of at most ``most`` along its first axis."""
    return (x[first : first + most] for first in range(0, len(x), most))


@lru_cache(8)
def _lags(times: tuple[float, ...], subbands: int, distinct: int, pilots: int) -> _Lags:
    """For slots of which only the first ``distinct`` have pilots of their own."""
    frames, slots = len(times), len(times) * subbands
    gaps, gap = np.unique(np.subtract.outer(times, times).round(6), return_inverse=True)
    i, j = np.tril_indices(slots)
    lag = gap[i % frames, j % frames] * subbands + i // frames - j // frames
    sizes = len(gaps) * subbands, distinct, distinct
    keys, block = np.unique(
        np.ravel_multi_index((lag, i % distinct, j % distinct), sizes), return_inverse=True
    )
    lag, rows, columns = np.unravel_index(keys, sizes)
    lags, starts = np.unique(lag, return_index=True)
    split = (np.split(slot, starts[1:]) for slot in (rows, columns))
    groups = list(zip(*np.divmod(lags, subbands), *split, strict=True))
    blocks = np.zeros((slots, slots), np.intp)
    blocks[i, j] = block
    places = blocks[:, None, :, None] * pilots**2 + np.arange(pilots**2).reshape(pilots, 1, pilots)
    return _Lags(gaps, len(gaps) // 2, groups, places.reshape(slots * pilots, -1))
