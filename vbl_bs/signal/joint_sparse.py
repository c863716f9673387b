"""The FB-DSBL slides' model: nodes measure vectors of one support, each through its own Phi."""

import numpy as np

from vbl_bs.signal.algebra import Array, complex_normal


def draw_entries(
    rng: np.random.Generator, shape: tuple[int, ...], source: str, real: bool
) -> Array:
    """Entries of unit power. A complex "rademacher" source is QPSK."""
    entries = rng.standard_normal(shape) if real else complex_normal(rng, shape)
    if source == "gaussian":
        return entries
    signs = np.sign(entries.real)
    return signs if real else (signs + 1j * np.sign(entries.imag)) / np.sqrt(2)


def draw_node_pilots(rng: np.random.Generator, shape: tuple[int, ...], real: bool) -> Array:
    """Q (K, S or 1, N, T), such that each Phi = Q^H is Gaussian with unit-norm columns."""
    entries = draw_entries(rng, shape, "gaussian", real)
    Q: Array = entries / np.linalg.norm(entries, axis=-1, keepdims=True)
    return Q
