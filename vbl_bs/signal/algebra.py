"""Small array helpers that every layer uses."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def abs2(x: Array) -> Array:
    """|x|^2, without the square root."""
    power: Array = x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2
    return power


def user_power(x: Array) -> Array:
    """Mean |x|^2 over all axes but the first: (K, ...) -> (K,)."""
    rows = x.reshape(len(x), -1)
    power: Array = np.vecdot(rows, rows).real / rows.shape[1]
    return power


def filled(x: Array) -> Array:
    """(K, S, ...) -> (K, S): whether a subband is not all zeros, as those without pilots are."""
    return np.asarray(x.reshape(*x.shape[:2], -1).any(axis=2))


def sounded_power(x: Array, received: Array | None = None) -> Array:
    """Mean |x|^2 over the subbands that are not all zeros: (K, S, ...) -> (K,).

    Entries that were not ``received``, a mask like x, must be 0 and do not count.
    """
    if received is None and x.shape[1] == 1:  # nothing to leave out
        return user_power(x)
    shares = filled(x)
    if received is not None:
        shares = shares * received.reshape(*shares.shape, -1).mean(axis=2)
    subbands = shares.sum(axis=1)
    power: Array = user_power(x) * (x.shape[1] / np.where(subbands > 0, subbands, 1))
    return power


def hermitian(x: Array) -> Array:
    """The conjugate transpose of the last two axes."""
    return x.conj().swapaxes(-1, -2)


def as_real(x: Array) -> Array:
    """Complex (..., T) as real (..., 2T), real and imaginary parts in turn. Real stays real."""
    return np.ascontiguousarray(x).view(x.real.dtype)


def complex_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Independent CN(0, 1) samples."""
    samples: Array = rng.normal(scale=np.sqrt(0.5), size=(*shape, 2)).view(complex)[..., 0]
    return samples
