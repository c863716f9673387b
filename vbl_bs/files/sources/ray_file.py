"""Frames from a file of rays, for the array, the band and the speed that the config gives."""

import re
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from msgspec import to_builtins

from vbl_bs.errors import InputError, unknown
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.framed import Framed
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.files.sources.source import ANY_SOURCE, refuse_idle
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.rays import Rays
from vbl_bs.signal.scenario import Sampling

_AXES = ("frame", "user", "ray", "rx", "pol")  # a drop is read as a frame is
_BLOCK_MHZ = 0.36  # a resource block at 30 kHz
# Anything larger is in degrees, or in micro- or nanoseconds.
_UNITS = {"azimuth": (7, "radians"), "zenith": (3.5, "radians"), "delay": (0.01, "seconds")}


def holds_rays(archive: Archive) -> bool:
    return not archive.find("H") and bool(archive.find("gain") and archive.find("azimuth"))


class RayFile(FileSource):
    """Each drop is a scene: one frame, or as many as the users move through it."""

    def __init__(self, archive: Archive, config: Config) -> None:
        keys, reason = Sampling.__struct_fields__, f"the rays come from {archive.label}"
        refuse_idle(config.scenario, (*keys, "clusters"), reason)
        refuse_idle(to_builtins(config.files), (*ANY_SOURCE, "channels", "select", "ports"), reason)
        super().__init__(archive, config)
        self._parts = self._read_rays()
        gain = self._parts["gain"]
        users, _, rx, polarisations = gain.shape

        given = {key: value for key, value in config.scenario.items() if key in keys}
        array = str(given.get("array", self.array))
        panel = prod(map(int, re.findall(r"\d+", array))) if ":" in array else 64
        defaults: dict[str, Any] = {"array": array, "antennas": panel, "subband_mhz": _BLOCK_MHZ}
        antennas = Sampling(**defaults | given).antennas
        carrier_hz = archive.load("carrier_hz")
        if carrier_hz is None and "carrier_ghz" in given:
            raise archive.error("carrier_ghz rescales the Doppler shifts: save their carrier_hz")
        carrier_ghz = 1.0 if carrier_hz is None else float(carrier_hz.flat[0]) / 1e9
        defaults |= {"pilots": max(1, antennas // 4), "carrier_ghz": carrier_ghz}
        s = Sampling(**defaults | given)
        self.sounding: Sampling = self._sound_with(s, (users, s.subbands, rx, s.antennas))
        self._doppler_scale = s.carrier_ghz / carrier_ghz
        if s.grid[0] > polarisations:
            raise archive.error(f"{array} has more polarisations than gain: use upa:COLSxROWS")
        if s.speed_kmh and "doppler" not in self._parts:
            raise archive.error("there is no doppler: add it, or leave out speed_kmh")

        self.scene_frames, self.subband_mhz = s.scene_frames, s.subband_mhz
        self.length = len(gain) if s.scene_frames == 1 else None
        self._read_users(gain)

    def frame(self, seed: int, index: int, Q: Array | None = None) -> Frame:
        drop, step = divmod(index, self.scene_frames)
        rays = self._rays(drop)
        H = self.sounding.sample(rays, step)
        power = abs2(rays.gain).sum(axis=1).mean(axis=(1, 2))  # so the noise does not fade with H
        frame = self.sounding.observe(H, seed, index, self._own_pilots(index, Q), power)
        groups = self._of_users("groups", self._groups, drop)
        return replace(frame, groups=groups, covariances=self._covariances)

    def ahead(self, seed: int, index: int, frames: float) -> Array | None:
        drop, step = divmod(index, self.scene_frames)
        H = self.sounding.sample(self._rays(drop), step + frames)
        return self.sounding.as_seen(H, seed, index)

    def scan(self, count: int) -> None:
        super().scan(count)
        for drop in range(min(len(self._parts["gain"]), (count - 1) // self.scene_frames + 1)):
            self._rays(drop)

    def _read_rays(self) -> dict[str, Framed]:
        archive = self.archive
        select = {"frame" if axis == "drop" else axis: v for axis, v in self.files.select.items()}
        for axis in select.keys() - set(_AXES):
            raise unknown("axis to select", axis, ("drop", *_AXES[1:]))
        shape = archive.require("azimuth").shape
        axes = _AXES[len(shape) < 3 :]  # a single drop needs no axis
        parts = {}
        for name in Rays._fields:
            if variable := archive.find(name) if name == "doppler" else archive.require(name):
                own = axes if name == "gain" else axes[:-2]
                found = variable.padded_shape(len(own))
                if len(found) != len(own) or found[: len(shape)] != shape:
                    raise archive.error(
                        f"{name} has shape {variable.shape}: give gain as (drop, user, ray, rx, "
                        "pol), and azimuth, zenith, delay and doppler as (drop, user, ray)"
                    )
                chosen = {axis: part for axis, part in select.items() if axis in own}
                parts[name] = Framed(variable, own, own[own.index("user") :], chosen)
        return parts

    def _rays(self, drop: int) -> Rays:
        rays = {name: part[drop] for name, part in self._parts.items()}
        gain = rays.pop("gain")[..., : self.sounding.grid[0]]
        used = gain.any(axis=(2, 3))
        for name, (largest, unit) in _UNITS.items():
            if (peak := abs(rays[name][used]).max(initial=0)) > largest:
                raise InputError(f"{name} reaches {peak:g} in {self.label}: give it in {unit}")
        rays["doppler"] = self._doppler_scale * rays.get("doppler", np.zeros(used.shape))
        return Rays(gain, **rays)
