"""How much more concentrated some vectors are in a basis than noise would be.

The measure is the coding gain: the mean power of a vector's coefficients over their geometric
mean, in dB. It compares across unitary bases, since those keep the mean.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from vbl_bs.signal.algebra import Array, abs2, complex_normal

_FLOOR = 0.003  # of the mean power: deeper nulls are below most data's noise
_SHIFTS = 8  # of a DFT's grid within a bin, so that a wave between two bins finds one that fits
_ATOMS = 12
TAPER = 3.0  # Kaiser's beta

Basis = Callable[[Array], Array]  # (V, N) vectors to their (V, G) coefficients


def gains(vectors: Array, basis: Basis, noise: Array | None = None) -> Array:
    """(V,) the gain of each of the vectors (V, N), beyond that of white noise or of ``noise``."""
    noise = like_noise(vectors, len(vectors)) if noise is None else noise
    return np.asarray(coding_gain(vectors, basis) - coding_gain(noise, basis).mean())


def coding_gain(vectors: Array, basis: Basis) -> Array:
    return -_level(_unit(basis(_unit(vectors).astype(np.complex64))), axis=1)


def pursuit_gain(vectors: Array, atoms: Array) -> Array:
    """(V,) the dB by which a few of the unit ``atoms`` (N, G) lower each vector's power.

    Atoms that overlap have no coding gain to speak of, so this is matching pursuit.
    """
    rest = _unit(vectors).astype(complex)
    for _ in range(min(_ATOMS, len(atoms) // 4)):
        match = rest @ atoms.conj()
        best = abs(match).argmax(axis=1)
        rest -= match[np.arange(len(rest)), best, None] * atoms.T[best]
    return np.asarray(-10 * np.log10(abs2(rest).mean(axis=1) + _FLOOR))


def like_noise(vectors: Array, count: int) -> Array:
    """So many vectors of white noise, real if ``vectors`` are. They are always the same."""
    noise = complex_normal(np.random.default_rng(0), (count, vectors.shape[1]))
    return noise if vectors.imag.any() else noise.real


def plane_waves(*sides: int, tapers: tuple[float, ...] = (0, TAPER)) -> Basis:
    """The DFT over a grid of these ``sides``, slowest first. Without any, the identity.

    Each vector takes the taper that suits it: none for rows on the grid, and one for real rays,
    whose leakage would fill the empty directions.
    """

    def basis(vectors: Array) -> Array:
        each = np.array([_unit(_shifted_dft(sides, vectors * _window(sides, t))) for t in tapers])
        return np.asarray(each[_level(each, axis=2).argmin(axis=0), np.arange(len(vectors))])

    return basis if sides else np.asarray


_kaiser = cache(np.kaiser)


def _window(sides: tuple[int, ...], taper: float) -> Array:
    """A short side has little leakage to remove, and no samples to spare."""
    window: Array = np.ones(1)
    for side in sides:
        window = np.outer(window, _kaiser(side, taper * min(1, (side - 2) / 6))).ravel()
    return window.astype(np.float32)


def _shifted_dft(sides: tuple[int, ...], vectors: Array) -> Array:
    count, x = len(vectors), vectors.reshape(len(vectors), *(sides or [-1]))
    for axis in sorted(range(len(sides)), key=lambda axis: -sides[axis]):
        side, along = sides[axis], np.moveaxis(x, axis + 1, -1)
        rows = along.reshape(count, 1, -1, side)
        grids = np.fft.fft(rows * _shifts(side), norm="ortho")
        if side == 2:  # polarisations may differ in power, and not only in phase
            grids = np.concatenate([grids, rows], axis=1)
        grids = grids.reshape(count, grids.shape[1], -1)
        best = grids[np.arange(count), _level(grids, axis=2).argmin(axis=1)]
        x = np.moveaxis(best.reshape(along.shape), -1, axis + 1)
    return x.reshape(count, -1)


@cache
def _shifts(side: int) -> Array:
    turns = np.arange(_SHIFTS)[:, None, None] * np.arange(side) / (_SHIFTS * side)
    return np.asarray(np.exp(-2j * np.pi * turns), np.complex64)


def _level(x: Array, axis: int) -> Array:
    return np.asarray(10 * np.log10(abs2(x) + _FLOOR).mean(axis=axis))


def _unit(x: Array) -> Array:
    x = x / np.maximum(abs(x).max(axis=1, keepdims=True), np.finfo(x.real.dtype).tiny)
    return np.asarray(x / np.sqrt(np.maximum(abs2(x).mean(axis=1, keepdims=True), 1e-30)))


def some(vectors: Array, count: int) -> Array:
    """Up to ``count`` of the vectors (..., N) that are not zero, always the same ones."""
    rows = vectors.reshape(-1, vectors.shape[-1])
    alive = np.flatnonzero(rows.any(axis=1))
    return np.asarray(rows[np.random.default_rng(0).permutation(alive)[:count]])
