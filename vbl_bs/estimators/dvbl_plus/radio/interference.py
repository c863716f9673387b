"""Uneven noise: the subbands of a sounding on which a user hears more than thermal noise.

With z = C^-1 y, a sample's residual against all the others is z / diag(C^-1), and its variance is
1 / diag(C^-1). A subband whose residuals are far above those of the rest gets the difference as
noise of its own.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.signal.algebra import Array

_RARE = 12.0  # nats of odds against a first spoilt subband, so that a wide band raises no alarm


def excess_noise(energy: Array, precision: Array, count: Array, excess: Array) -> Array:
    """(..., S) each subband's noise beyond the thermal, from the ``excess`` that C has assumed.

    ``energy`` and ``precision`` are the means of |z|^2 and diag(C^-1) over a subband's samples,
    of which ``count`` are independent.
    """
    heard = count > 0
    clean = heard & (excess == 0)
    usual = np.sum(precision * clean, -1, keepdims=True) / (clean.sum(-1, keepdims=True) + TINY)
    # The precision comes from random probes, and a dip in it is no interference.
    precision = np.where(clean, np.maximum(precision, usual), precision) + TINY
    residual = energy / precision**2
    ratio = residual * np.where(clean, precision, usual)

    # What the spectrum has yet to learn raises all the ratios alike.
    ranked = np.sort(np.where(heard, ratio, np.inf), axis=-1)
    middle = np.take_along_axis(ranked, heard.sum(-1, keepdims=True) // 2, axis=-1)
    ratio = np.maximum(ratio / (middle + TINY), 1)

    # One subband must refute thermal noise by itself. After it, their rate is the prior.
    rate = np.mean(excess > 0, axis=-1, keepdims=True) + np.exp(-_RARE)
    spoilt = count * (ratio - 1 - np.log(ratio)) + np.log(rate) > 1
    return np.asarray(residual * (1 - 1 / ratio) * spoilt)
