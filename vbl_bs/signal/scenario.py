"""A simulated cell, and the frames that it produces."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from msgspec.structs import force_setattr

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array, abs2, complex_normal
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.draws import Draw
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.joint_sparse import draw_entries, draw_node_pilots
from vbl_bs.signal.multipath import draw_rays
from vbl_bs.signal.radio import Count
from vbl_bs.signal.ray_scenario import Drops, RayScenario
from vbl_bs.signal.rays import Rays
from vbl_bs.signal.sampling import LIGHT, Sampling
from vbl_bs.signal.sparse_channel import draw_gains, draw_support, share

Paths = Annotated[int, Meta(ge=0, le=100)]
Rng = np.random.Generator
Truth = tuple[Array, Array | None, Array | None]  # H, its support and its row variances


class Scenario(Sampling, frozen=True, kw_only=True):
    """The defaults are Section VI of the paper. docs/cli.md describes each field."""

    channel: str = "sparse"  # or "multipath", "iid" or "joint"
    users: int = 20  # K
    user_antennas: int = 2  # M
    clusters: int = 4  # L
    # sparse
    common_rows: Count = 14
    cluster_rows: Count = 6
    user_rows: Count = 4
    leakage: Annotated[float, Meta(ge=0, le=1)] = 0.01
    # multipath
    common_paths: Paths = 2
    cluster_paths: Paths = 3
    user_paths: Paths = 1
    spread_deg: Annotated[float, Meta(ge=0, le=90)] = 1.0
    delay_ns: Annotated[float, Meta(ge=0, le=1e9)] = 300.0
    # joint, which also takes common_rows
    source: str = "gaussian"
    real: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choose("channel", "sparse", "multipath", "iid", "joint")
        self._choose("source", "gaussian", "rademacher")
        limits.check_frame(*self._shape, self.pilots)
        if self.channel == "joint":  # it has no array, and each node stands alone
            force_setattr(self, "array", "none")
            force_setattr(self, "clusters", self.users)
        elif self.real or self.source != "gaussian":
            raise InputError('real and source belong to channel = "joint": set that, or drop them')
        if not 1 <= self.clusters <= self.users:
            raise InputError(
                f"{self.clusters} clusters of {self.users} users: set clusters to 1 to {self.users}"
            )
        Basis.parse(self.array, self.antennas)
        self._check_scatterers()

    @staticmethod
    def from_rays(rays: Mapping[str, Any], **keys: Any) -> RayScenario:
        """The cell of ``rays``, which holds a ray file's variables, with the ``keys`` for one."""
        return RayScenario.of(Drops.of(rays), **keys)

    def _check_scatterers(self) -> None:
        if self.sparsity is not None and not 1 <= self.sparsity <= self.antennas:
            rows = " + cluster_rows + user_rows" if self.channel == "sparse" else ""
            raise InputError(
                f"common_rows{rows} is {self.sparsity}: make it 1 to the {self.antennas} antennas"
            )
        if self.channel == "multipath":
            if not self.common_paths + self.cluster_paths + self.user_paths:
                raise InputError("common_paths + cluster_paths + user_paths is 0: give a path")
            _ = self.grid
        elif self.moving:
            raise InputError('speed_kmh needs rays: set channel = "multipath", or give a ray file')
        elif self.known_covariances:
            raise InputError(
                'known_covariances needs rays: set channel = "multipath", or give a ray file'
            )
        elif (self.column_spacing, self.row_spacing, self.subarray) != (0.5, 0.5, 1):
            raise InputError(
                'spacings and subarrays need rays: set channel = "multipath", or give a ray file'
            )

    @property
    def sparsity(self) -> int | None:
        """Each user's number of active rows, where the model has one."""
        rows = self.common_rows + self.cluster_rows + self.user_rows
        return {"sparse": rows, "joint": self.common_rows}.get(self.channel)

    @property
    def groups(self) -> Array:
        """(K,) cluster labels."""
        return np.arange(self.users) * self.clusters // self.users

    def frames(self, count: int, seed: int = 0, Q: Array | None = None) -> Iterator[Frame]:
        """``count`` frames. A longer run with the same seed begins with the same ones."""
        return (self.frame(seed, index, Q) for index in range(count))

    def frame(self, seed: int = 0, index: int = 0, Q: Array | None = None) -> Frame:
        """Frame ``index`` of the run with this ``seed``. ``Q`` (N, T) replaces the drawn pilots."""
        if self.channel == "multipath":
            rays = self._draw_rays(*self._generators(seed, index))
            return replace(self.observe_rays(rays, seed, index, Q, 1.0), groups=self.groups)
        H, support, variances = self.truth(seed, index)
        power = 1.0
        if self.channel == "joint":
            power = self.common_rows / self.antennas
            Q = self._node_pilots(seed, index) if Q is None else Q
        frame = replace(self.observe(H, seed, index, Q, power), groups=self.groups)
        if not self.calibrated:  # unequal ports spread each row over all the others
            return frame
        if variances is None or self.spoils:  # the genie of rows takes every sample for good
            return replace(frame, support=support)
        return replace(frame, support=support, variances=variances * abs2(frame.drift[:, :1]))

    def truth(self, seed: int, index: int, ahead: float = 0) -> Truth:
        """The channel (K, S, M, N) of frame ``index``, or for moving users ``ahead`` frames on.

        It is what an ideal radio would see.
        """
        scatterers, gains = self._generators(seed, index)
        if self.channel == "multipath":
            step = index % self.scene_frames + ahead
            return self.sample(self._draw_rays(scatterers, gains), step), None, None
        draw = {"sparse": self._draw_sparse, "iid": self._draw_iid, "joint": self._draw_joint}
        return draw[self.channel](scatterers, gains)

    @property
    def _shape(self) -> tuple[int, int, int, int]:
        return self.users, self.subbands, self.user_antennas, self.antennas

    def _generators(self, seed: int, index: int) -> tuple[Rng, Rng]:
        """Of the scatterers and of the gains."""
        scene = index // self.scene_frames
        gains = Draw.GAINS.rng(seed, scene if self.moving else index)
        return Draw.SCATTERERS.rng(seed, scene), gains

    def _draw_sparse(self, scatterers: Rng, gains: Rng) -> Truth:
        rows = self.common_rows, self.cluster_rows, self.user_rows
        support = draw_support(scatterers, self.groups, self.antennas, *rows)
        X, variances = draw_gains(gains, support, self._shape[1:3], self.leakage)
        return Basis.parse(self.array, self.antennas).to_channel(X), support, variances

    def _draw_rays(self, scatterers: Rng, gains: Rng) -> Rays:
        owners = share(self.groups, self.common_paths, self.cluster_paths, self.user_paths)
        antennas = self.user_antennas, self.grid[0]
        delay, wavelength = 1e-9 * self.delay_ns, LIGHT / (1e9 * self.carrier_ghz)
        rays = draw_rays(scatterers, gains, owners, antennas, self.spread_deg, delay, wavelength)
        return self.at_ports(rays)

    def _draw_iid(self, scatterers: Rng, gains: Rng) -> Truth:
        return complex_normal(gains, self._shape), None, np.ones((self.users, self.antennas))

    def _draw_joint(self, scatterers: Rng, gains: Rng) -> Truth:
        support = draw_support(scatterers, self.groups, self.antennas, self.common_rows, 0, 0)
        X = draw_entries(gains, self._shape, self.source, self.real) * support[:, None, None]
        return Basis().to_channel(X), support, support.astype(float)

    def _node_pilots(self, seed: int, index: int) -> Array:
        sets = self.subbands if self.subband_pilots == "different" else 1
        shape = self.users, sets, self.antennas, self.pilots
        limits.check_memory(64 * np.prod(shape, dtype=float), "Q", "use fewer users or pilots")
        rng = Draw.PILOTS.rng(seed, index if self.fresh_pilots else 0)
        return draw_node_pilots(rng, shape, self.real)
