"""A simulated cell, and the frames that it produces."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.frame import Frame, sound
from vbl_bs.signal.pilots import draw_pilots
from vbl_bs.signal.sparse_channel import draw_gains, draw_support

Count = Annotated[int, Meta(ge=0)]


class Scenario(Struct, frozen=True, kw_only=True):
    """The defaults are Section VI of the paper."""

    antennas: int = 256  # N
    users: int = 20  # K
    user_antennas: int = 2  # M
    pilots: int = 52  # T
    clusters: int = 4  # L
    snr_db: Annotated[float, Meta(ge=-100, le=300)] = 20.0
    common_rows: Count = 14
    cluster_rows: Count = 6
    user_rows: Count = 4
    leakage: Annotated[float, Meta(ge=0, le=1)] = 0.01
    array: str = "ula"
    pilot_kind: str = "rademacher"
    fresh_pilots: bool = False  # draw new pilots for each frame, not once for all

    def __post_init__(self) -> None:
        limits.check_frame(self.users, 1, self.user_antennas, self.antennas, self.pilots)
        if not 1 <= self.clusters <= self.users:
            raise InputError(f"{self.clusters} clusters of {self.users} users: use 1 to users")
        rows = self.common_rows + self.cluster_rows + self.user_rows
        if not 1 <= rows <= self.antennas:
            raise InputError(
                f"common_rows + cluster_rows + user_rows is {rows}: "
                f"make it 1 to the {self.antennas} antennas"
            )

    def frames(self, count: int, seed: int = 0) -> Iterator[Frame]:
        """``count`` frames. A longer run with the same seed begins with the same ones."""
        rng = np.random.default_rng(seed)
        basis = Basis.parse(self.array, self.antennas)
        groups = np.arange(self.users) * self.clusters // self.users
        rows = self.common_rows, self.cluster_rows, self.user_rows
        for index in range(count):
            if index == 0 or self.fresh_pilots:
                Q = draw_pilots(rng, self.pilot_kind, self.antennas, self.pilots, basis)
            support = draw_support(rng, groups, self.antennas, *rows)
            X, variances = draw_gains(rng, support, (self.user_antennas,), self.leakage)
            H = basis.to_channel(X)
            R, noise_var = sound(rng, H, Q, self.snr_db, power=1)
            yield Frame(R, Q, noise_var, groups, H=H, support=support, variances=variances)
