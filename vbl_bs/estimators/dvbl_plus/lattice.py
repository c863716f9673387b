"""The plane waves over time, frequency and the array, and the products with them.

A spectrum g is (..., V Dopplers, G delays, columns, rows), and sums to the channel's power. Each
side has two points a bin, evenly spread at first and then drawn to where the power is.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np
from scipy import fft

from vbl_bs.signal.algebra import Array, as_real

_LARGE = 256  # even angles. An array with more keeps them, as the FFT then serves them


class Lattice:
    """For ``bins``: the frames, subbands, columns and rows.

    ``edges`` bound each side's points, in cycles a sample. Without an ``array`` the ports are
    taken as they are, and their order is read as a line.
    """

    def __init__(
        self, bins: tuple[int, ...], array: bool, dtype: type, edges: Sequence[Array] = ()
    ) -> None:
        self.bins, self.array, self.dtype, self._real = bins, array, dtype, np.finfo(dtype).dtype
        even = [n * (1 + (n > 1 and (array or side < 2))) for side, n in enumerate(bins)]
        self._even, self.edges = even[2:], edges or [(np.arange(n + 1) - 1 / 2) / n for n in even]
        axes = [axis for axis in (-2, -1) if even[axis] > 1] or [-1]
        self._padded = [even[axis] for axis in axes], axes
        self.points = [(edge[1:] + edge[:-1]) / 2 for edge in self.edges]
        self.shape = tuple(map(len, self.points))
        self.widths = widths(self.edges)
        self.steered = array and prod(even[2:]) < _LARGE * (1 + (min(bins[2:]) > 1) * 2)
        self.movable = self.steered or bins[1] > 1
        self._delays = self._waves(1, np.arange(bins[1]))
        self._real_delays = _hartley(self._waves(1, np.arange(bins[1]) - (bins[1] - 1) / 2))
        self._angles = self._real_angles = self._to_even = None
        if self.steered:
            ports = [-np.arange(n) for n in bins[2:]]
            self._angles = np.kron(self._waves(2, ports[0]), self._waves(3, ports[1]))
            centred = (self._waves(2 + side, n - n.mean()) for side, n in enumerate(ports))
            self._real_angles = _hartley(np.kron(*centred))
            # A side of n ports has 2n - 1 lags, so 2n even angles with signed weights can stand
            # in for any spectrum exactly.
            lags = (
                np.exp(2j * np.pi * np.outer(self.points[2 + s], n)) for s, n in enumerate(ports)
            )
            self._to_even = np.kron(*map(fft.irfft, lags, self._even)).astype(self._real)

    def focus(self, g: Array, guide: Array) -> tuple[Lattice, Array]:
        """A lattice that spends half of its points by the amplitude of ``guide``, and g on it."""
        edges, total = list(self.edges), guide.reshape(-1, *self.shape).sum(axis=0, dtype=float)
        for side, old in enumerate(self.edges[: 4 if self.steered else 2]):
            power = np.moveaxis(total, side, 0).reshape(len(old) - 1, -1).sum(axis=1)
            amplitude = np.sqrt(power * np.diff(old))
            claim = np.cumsum([0, *(np.diff(old) + amplitude / amplitude.sum())])
            edges[side] = np.interp(np.linspace(0, 2, len(old)), claim, old)
        return Lattice(self.bins, self.array, self.dtype, edges), moved(g, self.edges, edges)

    def correlation(self, g: Array, times: Array) -> Array:
        """(O, *shape) -> (O, times, subbands, A): at these lags, the weight of each even angle."""
        weights = along(g.astype(self._real, copy=False).reshape(*g.shape[:3], -1), [self._to_even])
        lagged: Array = np.empty((*weights.shape[:2], self.bins[1], weights.shape[3]), self.dtype)
        lagged.real = self._delays.real.copy() @ weights
        if np.iscomplexobj(lagged):
            lagged.imag = self._delays.imag.copy() @ weights
        if self.shape[0] == 1:
            return np.broadcast_to(lagged, (len(g), len(times), *lagged.shape[2:]))
        return along(lagged, [self._dopplers(times).T, None, None])

    def responses(self, ports: Array) -> Array:
        """What pilots (..., ports) receive from the even angles: (..., A)."""
        if not self.array:  # all the power of a wave is then on one port
            return np.asarray(ports * ports.shape[-1] ** 0.5)
        panel = ports.reshape(*ports.shape[:-1], *self.bins[2:])
        return np.reshape(fft.fftn(panel, *self._padded), (*ports.shape[:-1], -1))

    def energy(self, h: Array, times: Array, owners: int) -> Array:
        """|q|^2 summed over each owner's columns, (owners, V G, angles).

        h is (times, subbands, columns, ports), or over the even angles unless ``steered``. With
        phases counted from a side's middle, its waves act as real ones on a folded h.
        """
        h = along(
            h, [self._dopplers(times).conj() if self.shape[0] > 1 else None, None, None, None]
        )
        if np.iscomplexobj(h):
            for axis in [1] * (self.bins[1] > 1) + [3] * self.steered:
                h = (1 - 1j) / 2 * h + (1 + 1j) / 2 * np.flip(h, axis)
            if not self.movable:  # no real waves follow, so the parts need not be taken apart
                parts = as_real(h).reshape(self.shape[0], owners, -1, 2 * h.shape[-1])
                power = np.einsum("doca,doca->oda", parts, parts)
                return np.asarray(power[..., ::2] + power[..., 1::2])
            h = np.stack([h.real, h.imag], axis=3)
        h = h.reshape(*h.shape[:2], -1, h.shape[-1])
        q = along(h, [self._real_delays if self.bins[1] > 1 else None, None, None])
        q = along(q, [self._real_angles]).reshape(
            self.shape[0] * self.shape[1], owners, -1, prod(self.shape[2:])
        )
        return np.asarray(np.einsum("doca,doca->oda", q, q))

    def channel(self, g: Array, h: Array, times: Array, wanted: Array) -> Array:
        """A diag(g) A^H h at the ``wanted`` times: (wanted, subbands, columns, ports)."""
        moving = self.shape[0] > 1
        waves = [
            self._dopplers(times) if moving else None,
            self._delays if self.bins[1] > 1 else None,
            None,
            self._angles,
        ]
        q = along(h, [side if side is None else side.conj() for side in waves])
        gains = g.reshape(len(g), *q.shape[:2], 1, -1).transpose(1, 2, 0, 3, 4)
        x = (q.reshape(*q.shape[:2], len(g), -1, q.shape[3]) * gains).reshape(q.shape)
        waves[0] = self._dopplers(wanted) if moving else None
        h = along(x, [side if side is None else side.T for side in waves])
        if not self.array:
            return self.responses(h)
        if self.steered:
            return h
        ports = fft.fftn(h.reshape(*h.shape[:3], *self._even), *self._padded)[
            ..., : self.bins[2], : self.bins[3]
        ]
        return np.reshape(ports, (*h.shape[:3], -1))

    def _dopplers(self, times: Array) -> Array:
        return self._waves(0, times)

    def _waves(self, side: int, places: Array) -> Array:
        """(places, points)."""
        waves = np.exp(2j * np.pi * places[:, None] * self.points[side])
        return np.asarray(waves if np.dtype(self.dtype).kind == "c" else waves.real, self.dtype)


def widths(edges: Sequence[Array]) -> Array:
    """The share of the whole that each point stands for."""
    return np.asarray(reduce(np.multiply.outer, map(np.diff, edges)), np.float32)


def moved(g: Array, old: Sequence[Array], new: Sequence[Array]) -> Array:
    """A spectrum between the edges ``old``, shared out to those ``new`` by their overlap."""
    shares = [
        None
        if a is b
        else np.diff(np.clip((b - a[:-1, None]) / np.diff(a)[:, None], 0, 1)).astype(g.dtype)
        for a, b in zip(old, new, strict=True)
    ]
    return along(g, shares)


def along(x: Array, sides: Sequence[Array | None]) -> Array:
    """x times a matrix along each of its last axes. None leaves an axis as it is."""
    matrices = [(axis, m) for axis, m in enumerate(sides, -len(sides)) if m is not None]
    for axis, matrix in sorted(matrices, key=lambda item: item[1].shape[1] / len(item[1])):
        before, after = x.shape[:axis], x.shape[axis:][1:]
        x = x.reshape(-1, len(matrix), prod(after))
        x = x[..., 0] @ matrix if x.shape[2] == 1 else matrix.T @ x
        x = x.reshape(*before, -1, *after)
    return x


def _hartley(waves: Array) -> Array:
    return np.asarray(waves.real + waves.imag)
