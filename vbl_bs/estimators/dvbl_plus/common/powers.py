"""Powers as they are kept between frames: one byte each, on a logarithmic scale."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from vbl_bs.signal.algebra import Array

STEP = 0.5  # nats, about 2 dB: finer than a frame can tell


class Powers(Struct, frozen=True, array_like=True):
    steps: Array  # below the largest

    @classmethod
    def of(cls, powers: Array) -> Powers:
        positive = np.maximum(powers, np.finfo(np.float32).tiny ** 0.5)
        steps = np.rint(np.log(positive.max() / positive) / STEP)
        return cls(np.minimum(steps, 255).astype(np.uint8))

    def values(self) -> Array:
        """With a mean of 1."""
        powers = np.exp(np.float32(-STEP) * self.steps)
        return np.asarray(powers / powers.mean())
