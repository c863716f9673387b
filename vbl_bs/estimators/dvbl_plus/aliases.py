"""Sharing power among the delays that the sounded subbands cannot tell apart, as with a comb.

The samples cannot help here, so the shape of real channels decides: power rises steeply at the
first path and then decays. The timing of that shape and the sign of delay are averaged over.
"""

import numpy as np
from scipy import fft
from scipy.special import softmax

from vbl_bs.signal.algebra import Array, abs2

_DECAY = 16.0  # e-folds of power over the whole range of delays
_PATHS = 8.0  # independent paths that a delay profile counts for


def dealias(g: Array, sounded: Array) -> Array:
    """Spectra g (B, owners, 1, G, columns, rows), for the ``sounded`` subbands (J, width)."""
    G = g.shape[3]
    aliases = abs2(fft.fft(sounded, G)).sum(axis=0)
    aliases = fft.fft(aliases > aliases.max() * (1 - 1 / _DECAY))
    turns = np.subtract.outer(np.arange(G), np.arange(G)) / G
    shapes = np.exp(-_DECAY * (np.concatenate([-turns, turns]) % 1))  # (2 signs x G timings, G)
    shapes += np.roll(shapes, 2, axis=1) + np.roll(shapes, -2, axis=1)  # a path leaks by a bin
    folded = fft.ifft(fft.fft(shapes) * aliases).real
    g = fft.ifft(fft.fft(g, axis=3) * aliases[:, None, None], axis=3).real
    power = g.sum(axis=(1, 2, 4, 5))
    fit = power @ np.log(folded).T / power.sum(axis=1, keepdims=True)
    # Likelier are a decay near zero delay, no timing offset at all, and the physical sign.
    near = shapes @ np.cos(2 * np.pi * turns[:, 0]) / shapes.sum(axis=1)
    prior = _PATHS * (near + np.tile(turns[:, 0] == 0, 2) / 2) - np.repeat([0, 1], G)
    shares = softmax(_PATHS * fit + prior, axis=1) @ (shapes / folded)
    return np.asarray(g * shares.reshape(-1, 1, 1, G, 1, 1), np.float32)
