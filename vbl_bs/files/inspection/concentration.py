"""How much more concentrated some vectors are in a basis than noise would be.

The measure is the coding gain: the mean power of a vector's coefficients over their geometric
mean, in dB.
"""

import numpy as np

from vbl_bs.signal.algebra import Array, abs2, complex_normal

_FLOOR = 0.001  # of the mean power: deeper nulls are below most data's noise
_TAPER = 2.5  # Kaiser's beta, as the leakage of a ray would fill the empty directions


def concentration(vectors: Array, *sides: int, noise: Array | None = None) -> Array:
    """(V,) the gain of the vectors (V, N), beyond that of white noise or of ``noise``.

    The basis is the DFT over a grid of these ``sides``, slowest first, or without any the identity.
    """
    if noise is None:
        noise = complex_normal(np.random.default_rng(0), (32, vectors.shape[1]))
        noise = noise if vectors.imag.any() else noise.real
    return np.asarray(_coding_gain(vectors, sides) - _coding_gain(noise, sides).mean())


def some(vectors: Array) -> Array:
    """Up to 32 of the vectors (..., N) that are not zero, at unit power, and always the same."""
    rows = vectors.reshape(-1, vectors.shape[-1])
    rows = rows[np.random.default_rng(0).permutation(np.flatnonzero(rows.any(axis=1)))[:32]]
    return np.asarray(rows / np.sqrt(abs2(rows).mean(axis=1, keepdims=True)))


def _coding_gain(vectors: Array, sides: tuple[int, ...]) -> Array:
    panel = vectors.reshape(len(vectors), *(sides or [-1]))
    for axis, side in enumerate(sides, 1):  # a short side has no samples to spare for a taper
        taper = np.kaiser(side, _TAPER * min(1, (side - 2) / 3))
        panel = np.fft.fft(panel.swapaxes(axis, -1) * taper, 2 * side).swapaxes(axis, -1)
    power = abs2(panel).reshape(len(vectors), -1)
    return np.asarray(-10 * np.log10(power / power.mean(axis=1, keepdims=True) + _FLOOR).mean(1))
