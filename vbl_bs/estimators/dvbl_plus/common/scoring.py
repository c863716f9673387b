"""The step by which the tree's levels and the field's factors both climb the evidence."""

import numpy as np

from vbl_bs.signal.algebra import Array


def scoring_step(ratio: Array, speed: Array) -> Array:
    """MacKay's ``ratio`` at the ``speed`` of Fisher scoring, in a form that stays above zero."""
    rise = np.maximum(ratio - 1, 0)
    fall = np.maximum(1 / ratio - 1, 0)
    return np.asarray((1 + speed * rise) / (1 + speed * fall))
