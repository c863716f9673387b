"""The level that noise alone seldom reaches."""

import numpy as np
from scipy.special import gammainccinv

from vbl_bs.signal.algebra import Array


def noise_threshold(columns: Array, false_alarm: Array | float, is_real: bool) -> Array:
    """What the energy of ``columns`` unit Gaussians exceeds with probability ``false_alarm``."""
    half = 2 if is_real else 1  # a real sample has half the degrees of freedom
    level: Array = half * gammainccinv(np.maximum(columns, 1) / half, false_alarm)
    return level
