"""What is known of the station's ports: each has a gain, a phase and a delay of its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array

_DEAD_DB = 20.0  # under the median port


@dataclass(frozen=True, eq=False)
class Calibration:
    """The N ports of an array. A channel H is an ideal array's, times ``gains``."""

    gain_db: Array  # (N,)
    phase: Array  # (N,) in radians, at the band's centre
    delay: Array  # (N,) in cycles per subband: seconds times the subband spacing
    deviation: Array  # (3, N) the standard deviations of those three, in their units

    def __post_init__(self) -> None:
        given = {name: np.asarray(value) for name, value in vars(self).items()}
        shapes, ports = [value.shape for value in given.values()], given["gain_db"].size
        if shapes != [(ports,)] * 3 + [(3, ports)]:
            raise InputError(
                f"a Calibration has shapes {', '.join(map(str, shapes))}: give (N,) for each of "
                "gain_db, phase and delay, and (3, N) for deviation"
            )
        for name, value in given.items():
            if value.dtype.kind not in "iuf" or not np.isfinite(value).all():
                raise InputError(f"a Calibration's {name} must hold finite real numbers")
            object.__setattr__(self, name, value.astype(float))
        if (self.deviation < 0).any():
            raise InputError("a Calibration's deviation is negative: give standard deviations")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and np.array_equal(self.table, other.table)

    def gains(self, subbands: int) -> Array:
        """(S, N) complex: what each port multiplies H by, on each subband."""
        from_centre = np.arange(subbands)[:, None] - (subbands - 1) / 2
        angle = self.phase - 2 * np.pi * self.delay * from_centre
        gains: Array = 10 ** (self.gain_db / 20) * np.exp(1j * angle)
        return gains

    @property
    def dead(self) -> Array:
        """(N,) bool: the ports that are over 20 dB weaker than the median one."""
        dead: Array = self.gain_db < np.median(self.gain_db) - _DEAD_DB
        return dead

    @property
    def table(self) -> Array:
        """(6, N) the gains, phases and delays, and then their deviations."""
        return np.vstack([self.gain_db, self.phase, self.delay, self.deviation])

    @classmethod
    def from_table(cls, table: Array) -> Calibration:
        return cls(table[0], table[1], table[2], table[3:])
