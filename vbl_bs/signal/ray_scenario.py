"""A cell whose channels come from given rays, and the frames that it produces."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.rays import Rays
from vbl_bs.signal.sampling import Sampling
from vbl_bs.signal.sounding import CONFIG_DEFAULTS
from vbl_bs.validation import validated

SHAPES = (
    "give gain as (drop, user, ray, rx, pol), and azimuth, zenith, delay and doppler as "
    "(drop, user, ray)"
)
_BLOCK_MHZ = 0.36  # a resource block at 30 kHz
# Anything larger is in degrees, or in micro- or nanoseconds.
_UNITS = {"azimuth": (7, "radians"), "zenith": (3.5, "radians"), "delay": (0.01, "seconds")}


@dataclass(frozen=True, eq=False)
class Drops:
    """Placements of the users, each with its rays. A file's are read as they are needed."""

    label: str
    count: int
    shape: tuple[int, ...]  # of one drop's gain: K, J, M, P
    parts: Mapping[str, Callable[[int], Array]]  # each field of Rays, given a drop's number
    carrier_hz: float | None = None
    groups: Array | None = None  # (drops, K)

    @classmethod
    def of(cls, variables: Mapping[str, Any]) -> Drops:
        """From arrays, named and shaped as a ray file's are."""
        if not isinstance(variables, Mapping):
            raise InputError("the rays are not arrays by name: for a file, give read_rays(FILE)")
        for name in Rays._fields:
            if name not in variables and name != "doppler":
                raise InputError(f"the rays have no {name}: {SHAPES}")
        arrays = {n: ax.numeric(n, variables[n]) for n in Rays._fields if n in variables}
        if arrays["azimuth"].ndim == 2:  # a single drop needs no axis
            arrays = {name: array[None] for name, array in arrays.items()}
        gain = arrays["gain"]
        for name, array in arrays.items():
            if gain.ndim != 5 or (name != "gain" and array.shape != gain.shape[:3]):
                raise InputError(f"gain has shape {gain.shape}, and {name} {array.shape}: {SHAPES}")
        groups = carrier_hz = None
        if "groups" in variables:
            groups = ax.per_user("groups", ax.labels(variables["groups"]), *gain.shape[:2])
        if "carrier_hz" in variables:
            carrier_hz = float(ax.numeric("carrier_hz", variables["carrier_hz"]).flat[0])
        parts = {name: array.__getitem__ for name, array in arrays.items()}
        return cls("the rays", len(gain), gain.shape[1:], parts, carrier_hz, groups)

    def rays(self, drop: int) -> Rays:
        """After the last drop comes the first."""
        parts = {name: part(drop % self.count) for name, part in self.parts.items()}
        used = parts["gain"].any(axis=(2, 3))
        for name, (largest, unit) in _UNITS.items():
            if (peak := abs(parts[name][used]).max(initial=0)) > largest:
                raise InputError(f"{name} reaches {peak:g} in {self.label}: give it in {unit}")
        return Rays(**{"doppler": np.zeros(used.shape)} | parts)


@dataclass(frozen=True)
class RayScenario:
    """Each drop is a scene: one frame, or as many as the users move through it."""

    drops: Drops
    sampling: Sampling

    @classmethod
    def of(cls, drops: Drops, **keys: Any) -> RayScenario:
        """With the defaults that suit rays, for the scenario's ``keys`` that are left out."""
        array = str(keys.get("array", "ula"))
        ports = prod(map(int, re.findall(r"\d+", array))) if ":" in array else 64
        defaults: dict[str, Any] = CONFIG_DEFAULTS | {"antennas": ports, "subband_mhz": _BLOCK_MHZ}
        sampling = validated(defaults | keys, Sampling, "scenario key")
        defaults["pilots"] = max(1, sampling.antennas // 4)
        if drops.carrier_hz:
            defaults["carrier_ghz"] = drops.carrier_hz / 1e9
        elif "carrier_ghz" in keys:
            raise InputError(
                f"carrier_ghz rescales the Doppler shifts: give {drops.label} carrier_hz"
            )
        users, _, rx, polarisations = drops.shape
        if sampling.grid[0] > polarisations:
            raise InputError(
                f"{array} has more polarisations than the gain of {drops.label}: use upa:COLSxROWS"
            )
        if sampling.speed_kmh and "doppler" not in drops.parts:
            raise InputError(
                f"there is no doppler in {drops.label}: add it, or leave out speed_kmh"
            )
        sampling = Sampling(**defaults | keys)
        limits.check_frame(users, sampling.subbands, rx, sampling.antennas, sampling.pilots)
        return cls(drops, sampling)

    @property
    def doppler_scale(self) -> float:
        """The carrier over that of the rays. Their gains, angles and delays do not follow it."""
        own_hz = self.drops.carrier_hz
        return self.sampling.carrier_ghz / (own_hz / 1e9) if own_hz else 1.0

    def frames(self, count: int, seed: int = 0, Q: Array | None = None) -> Iterator[Frame]:
        """``count`` frames. A longer run with the same seed begins with the same ones."""
        return (self.frame(seed, index, Q) for index in range(count))

    def frame(self, seed: int = 0, index: int = 0, Q: Array | None = None) -> Frame:
        """Frame ``index`` of the run with this ``seed``. ``Q`` (N, T) replaces the drawn pilots."""
        drop = index // self.sampling.scene_frames
        rays = self._rays(drop)
        power = abs2(rays.gain).sum(axis=1).mean(axis=(1, 2))  # so the noise does not fade with H
        groups = None if self.drops.groups is None else self.drops.groups[drop % self.drops.count]
        return replace(self.sampling.observe_rays(rays, seed, index, Q, power), groups=groups)

    def ahead(self, seed: int, index: int, frames: float) -> Array:
        """H (K, S, M, N), so many ``frames`` after frame ``index``, as that one's radio sees it."""
        drop, step = divmod(index, self.sampling.scene_frames)
        H = self.sampling.sample(self._rays(drop), step + frames)
        return self.sampling.as_seen(H, seed, index)

    def _rays(self, drop: int) -> Rays:
        rays = self.drops.rays(drop)
        gain = rays.gain[..., : self.sampling.grid[0]]
        doppler = self.doppler_scale * rays.doppler
        return self.sampling.at_ports(rays._replace(gain=gain, doppler=doppler))
