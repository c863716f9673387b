"""The random streams of a simulation."""

from enum import IntEnum

import numpy as np

from vbl_bs.errors import InputError


class Draw(IntEnum):
    """Each has its own generator, so that a change to one setting leaves the other draws alone."""

    PILOTS, SCATTERERS, GAINS, NOISE, PORTS, DRIFT, DISTURBANCE, GAPS = range(8)

    def rng(self, seed: int, index: int) -> np.random.Generator:
        if seed < 0:
            raise InputError(f"seed is {seed}: use 0 or more")
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(self, index)))
