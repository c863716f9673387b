"""What a ray file of 3GPP TR 38.901 is drawn for. It is checked before Sionna is loaded."""

from dataclasses import dataclass

import numpy as np

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array

_RAYS = 481  # of a user, at most: CDL-C's 24 clusters of 20, and a line of sight


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One sector, whose users stand in hotspots and move at 1 m/s, each its own way."""

    model: str  # uma, umi, rma, or cdl-a to cdl-e
    drops: int
    users: int
    user_antennas: int
    carrier_ghz: float
    seed: int
    hotspots: int | None = None  # by default one for five users
    delay_spread_ns: float | None = None  # of a CDL

    def __post_init__(self) -> None:
        self._check_model()
        self._check_sizes()

    @property
    def is_cdl(self) -> bool:
        return self.model.startswith("cdl-")

    @property
    def groups(self) -> Array:
        """(K,) each user's hotspot."""
        return np.arange(self.users) * (self.hotspots or -(-self.users // 5)) // self.users

    def _check_model(self) -> None:
        highest = 30 if self.model == "rma" else 100
        if not 0.5 <= self.carrier_ghz <= highest:
            raise InputError(
                f"TR 38.901 has no {self.model} at {self.carrier_ghz:g} GHz: use 0.5 to {highest}"
            )
        if (spread := self.delay_spread_ns) is None:
            return
        if not self.is_cdl:
            raise InputError(f"{self.model} draws its own delay spreads: leave out that option")
        if not 0.1 <= spread <= 1e5:
            raise InputError(f"{spread:g} ns of delay spread is out of range: use 0.1 to 1e5")

    def _check_sizes(self) -> None:
        users = self.users
        limits.check_count("users", users)
        limits.check_count("user antennas", self.user_antennas)
        if self.hotspots and self.hotspots > users:
            raise InputError(f"{self.hotspots} hotspots of {users} users: use at most {users}")
        numbers = users * _RAYS * (4 * self.user_antennas + 4)
        limits.check_memory(12 * self.drops * numbers, "the file", "use fewer drops or users")
        # Spatial consistency correlates every pair of users.
        limits.check_memory(200 * numbers + 1000 * users**2, "one drop", "use fewer users")
