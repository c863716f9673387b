"""Which of a frame's samples were received. NaN marks one that was not, and so may exact zeros."""

import numpy as np

from vbl_bs.signal.algebra import Array


def find_received(R: Array, sounded: Array, noise_var: Array | None) -> Array | None:
    """(K, S, M, T) bool, or None if nothing is missing.

    A noisy sample is never exactly zero, so zeros are gaps where a whole report consists of them.
    If the noise is known to be there, so are a whole subband's and a whole antenna's. A subband
    that is not ``sounded`` (1 or K, 1 or S, 1, 1) lacks nothing, unless the whole report is lost.
    """
    missing = np.isnan(R)
    blank = missing | (R == 0)
    if not (blank & sounded).any():
        return None
    blank |= ~sounded
    lost = blank.all(axis=(1, 2, 3))
    if noise_var is not None:
        whole = blank.all(axis=(2, 3), keepdims=True) | blank.all(axis=(1, 3), keepdims=True)
        missing |= whole & (noise_var > 0)[:, None, None, None]
        lost &= noise_var > 0
    lost |= (missing | ~sounded).all(axis=(1, 2, 3))
    received: Array = ~(missing & sounded)
    received[lost] = False
    return None if received.all() else received
