"""Where and when a channel of rays is sampled: over the array, the band and the frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array, hermitian
from vbl_bs.signal.arrays import Basis, Grid
from vbl_bs.signal.radio import Count
from vbl_bs.signal.rays import Panel, Rays, Waves, through_subarray, waves
from vbl_bs.signal.sounding import SoundedFrame, Sounding

FOR_EVER = 2**32  # frames in a scene that never ends
LIGHT = 299_792_458.0  # m/s
Wavelengths = Annotated[float, Meta(gt=0, le=100)]


@dataclass(frozen=True, kw_only=True)
class RayFrame(SoundedFrame):
    """A frame whose channel is made of rays."""

    scene: int  # frames of one scene have the same rays
    waves: Callable[[float], Iterator[Waves]]  # each user's, so many frames later


class Sampling(Sounding, frozen=True, kw_only=True):
    """docs/cli.md describes each field."""

    antennas: int = 256  # N
    subbands: int = 1  # S
    speed_kmh: Annotated[float, Meta(ge=0, le=1e5)] | None = None  # None: frames are independent
    frame_ms: Annotated[float, Meta(gt=0, le=1e6)] = 5.0
    carrier_ghz: Annotated[float, Meta(gt=0, le=1e4)] = 3.5
    support_frames: Count | None = None  # frames for which the scatterers stay; 0 is for ever
    column_spacing: Wavelengths = 0.5  # between elements
    row_spacing: Wavelengths = 0.5
    subarray: Annotated[int, Meta(ge=1, le=64)] = 1  # elements in a column that share a port
    downtilt_deg: Annotated[float, Meta(ge=-90, le=90)] = 0.0  # of their beam
    known_covariances: bool = False  # each frame has its users' true ones, for the estimator

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.downtilt_deg and self.subarray == 1:
            raise InputError("downtilt_deg turns the beam of a subarray: set subarray above 1")

    @property
    def moving(self) -> bool:
        return self.speed_kmh is not None

    @property
    def scene_frames(self) -> int:
        """The frames of a scene: by default one, or all of them if the users move through it."""
        if self.support_frames is None:
            return FOR_EVER if self.moving else 1
        return self.support_frames or FOR_EVER

    @property
    def max_doppler(self) -> float:
        """The largest Doppler shift, in turns a frame. Without a speed, frames are unalike."""
        return self._metres_a_frame * 1e9 * self.carrier_ghz / LIGHT if self.moving else 1e6

    @property
    def _metres_a_frame(self) -> float:
        return (self.speed_kmh or 0) / 3.6 * self.frame_ms / 1e3

    @property
    def grid(self) -> Grid:
        if (grid := Basis.parse(self.array, self.antennas).grid) is None:
            raise InputError("a channel of rays needs an array: use ula or upa:COLSxROWS")
        return grid

    def at_ports(self, rays: Rays) -> Rays:
        """The rays of one element as those of one port."""
        return through_subarray(rays, self.subarray, self.row_spacing, self.downtilt_deg)

    def waves(self, rays: Rays, step: float) -> Iterator[Waves]:
        """Each user's, ``step`` frames into the scene."""
        panel = Panel(self.grid, self.column_spacing, self.row_spacing * self.subarray)
        metres = self._metres_a_frame * step
        return waves(rays, panel, self.subbands, 1e6 * self.subband_mhz, metres)

    def sample(self, rays: Rays, step: float) -> Array:
        """H (K, S, M, N), ``step`` frames into the scene."""
        return np.stack([user.channel() for user in self.waves(rays, step)])

    def observe_rays(
        self, rays: Rays, seed: int, index: int, Q: Array | None, power: Array | float
    ) -> RayFrame:
        """As ``observe``, for the rays of frame ``index``."""
        scene, step = divmod(index, self.scene_frames)
        frame = self.observe(self.sample(rays, step), seed, index, Q, power)
        if self.known_covariances:
            frame = _with_covariances(frame, self.waves(rays, step))
        return RayFrame(
            **vars(frame),
            scene=scene if self.moving else index,
            waves=partial(self._waves_after, rays, step),
        )

    def _waves_after(self, rays: Rays, step: int, frames: float) -> Iterator[Waves]:
        return self.waves(rays, step + frames)


def _with_covariances(frame: SoundedFrame, users: Iterator[Waves]) -> SoundedFrame:
    """Those of each user's rays over the ports and the band, as the frame's radio sees them."""
    of_ports, of_band = zip(*(user.covariances() for user in users), strict=True)
    ports = frame.ports
    band = frame.drift[:, None, :] * ports.T  # (K, N, S)
    return replace(
        frame,
        covariances=np.stack(of_ports) * (hermitian(ports) @ ports / len(ports)),
        subband_covariances=np.stack(of_band) * (hermitian(band) @ band / band.shape[1]),
    )
