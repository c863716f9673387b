"""Frames from a file of rays, for the array, the band and the speed that the config gives."""

import math
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike

import numpy as np
from msgspec import to_builtins

from vbl_bs.errors import unknown
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Choice, Config
from vbl_bs.files.framed import Framed
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.files.sources.source import ANY_SOURCE, refuse_idle
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.ray_scenario import SHAPES, Drops, RayScenario
from vbl_bs.signal.rays import Rays
from vbl_bs.signal.sampling import Sampling

_AXES = ("frame", "user", "ray", "rx", "pol")  # a drop is read as a frame is


def holds_rays(archive: Archive) -> bool:
    return not archive.find("H") and bool(archive.find("gain") and archive.find("azimuth"))


def read_rays(name: str | PathLike[str]) -> dict[str, Array]:
    """The variables of a ray file, or of "sample:NAME", for ``Scenario.from_rays``."""
    archive = Archive(str(name), {})
    rays = {
        key: np.stack([part[drop] for drop in range(len(part))])
        for key, part in _parts(archive, {}).items()
    }
    optional = {key: archive.load(key) for key in ("groups", "carrier_hz")}
    return rays | {key: value for key, value in optional.items() if value is not None}


class RayFile(FileSource):
    """The user's rays, sounded here."""

    def __init__(self, archive: Archive, config: Config) -> None:
        keys, reason = Sampling.__struct_fields__, f"the rays come from {archive.label}"
        refuse_idle(config.scenario, (*keys, "clusters"), reason)
        refuse_idle(to_builtins(config.files), (*ANY_SOURCE, "channels", "select", "ports"), reason)
        super().__init__(archive, config)
        parts = _parts(archive, self.files.select)
        gain, carrier = parts["gain"], archive.load("carrier_hz")
        carrier_hz = None if carrier is None else float(carrier.flat[0])
        readers = {name: part.__getitem__ for name, part in parts.items()}
        self._drops = Drops(self.label, len(gain), gain.shape, readers, carrier_hz)

        given = {key: value for key, value in config.scenario.items() if key in keys}
        scenario = RayScenario.of(self._drops, **{"array": self.array} | given)
        sampling = scenario.sampling
        users, _, rx, _ = gain.shape
        shape = users, sampling.subbands, rx, sampling.antennas
        self.sounding: Sampling = self._sound_with(sampling, shape)
        self.scene_frames, self.subband_mhz = sampling.scene_frames, sampling.subband_mhz
        self.length = len(gain) if sampling.scene_frames == 1 else None
        self._read_users(gain)
        hints = {"max_doppler": sampling.max_doppler, "drifts": sampling.drifts}
        self.keywords = hints | self.keywords
        if not math.isclose(scenario.doppler_scale, 1):
            self.notes.append(
                "carrier_ghz changes only the Doppler shifts: the rays' gains, angles and delays "
                f"remain those of {sampling.carrier_ghz / scenario.doppler_scale:g} GHz"
            )

    def frame(self, seed: int, index: int, Q: Array | None = None) -> Frame:
        frame = self._scenario.frame(seed, index, self._own_pilots(index, Q))
        groups = self._of_users("groups", self._groups, index // self.scene_frames)
        covariances = frame.covariances if self.sounding.known_covariances else self._covariances
        return replace(frame, groups=groups, covariances=covariances)

    def ahead(self, seed: int, index: int, frames: float) -> Array | None:
        return self._scenario.ahead(seed, index, frames)

    def scan(self, count: int) -> None:
        super().scan(count)
        for drop in range(min(self._drops.count, (count - 1) // self.scene_frames + 1)):
            self._drops.rays(drop)

    @property
    def _scenario(self) -> RayScenario:
        return RayScenario(self._drops, self.sounding)


def _parts(archive: Archive, chosen: Mapping[str, Choice]) -> dict[str, Framed]:
    """The fields of ``Rays`` that the file has, each served one drop at a time."""
    select = {"frame" if axis == "drop" else axis: part for axis, part in chosen.items()}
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
                raise archive.error(f"{name} has shape {variable.shape}: {SHAPES}")
            kept = {axis: part for axis, part in select.items() if axis in own}
            parts[name] = Framed(variable, own, own[own.index("user") :], kept)
    return parts
