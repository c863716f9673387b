"""What every source of frames has: a shape, pilots and the estimator's keywords."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.framed import Framed, padded_shape
from vbl_bs.files.layouts import port_order
from vbl_bs.files.readers import Variable
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.pilots import DESIGNED
from vbl_bs.signal.sounding import Sounding

ANY_SOURCE = ("pilot_file", "pilot_axes", "dictionary", "variables")


class Source(ABC):
    """Frames by number, and the estimator's keywords that go with them."""

    label: str
    shape: tuple[int, ...]  # K, S, M, N, T
    ports: Array  # (N,) the user's own index of each antenna
    port_names: str | None = None  # the order that gives those indices, if not this package's
    length: int | None = None  # the frames in a file
    scene_frames = 1  # frames in a row that show one scene
    subband_mhz: float | None = None  # if the channel is made of rays
    sounding: Sounding | None = None  # None if the frames were sounded elsewhere

    def __init__(self, config: Config) -> None:
        self.files = config.files
        self.inputs: list[Path] = []
        self._framed: list[Framed] = []
        self._pilots: Framed | None = None
        self.keywords: dict[str, Any] = {"array": "ula", "seed": config.seed}
        self.keywords |= {k: v for k, v in config.scenario.items() if k in ("array", "clusters")}
        self.keywords |= config.estimator
        if self.files.dictionary:
            dictionary = self._open(self.files.dictionary).load("dictionary", required=True)
            self.keywords["dictionary"] = dictionary

    @abstractmethod
    def frame(self, seed: int, index: int, Q: Array | None = None) -> Frame:
        """Frame ``index`` of the run with this ``seed``. After a file's last comes its first.

        ``Q`` replaces the pilots, if the frames are sounded here.
        """

    @abstractmethod
    def ahead(self, seed: int, index: int, frames: float) -> Array | None:
        """The true H (K, S, M, N), so many ``frames`` after frame ``index``, if it is known."""

    def frames(self, count: int, seed: int) -> Iterator[Frame]:
        return (self.frame(seed, index) for index in range(count))

    def trial(self, number: int, count: int) -> range:
        """The indices of ``count`` frames that start a scene, and share none with other trials."""
        first = number * ceil(count / self.scene_frames) * self.scene_frames
        return range(first, first + count)

    def scan(self, count: int) -> None:
        """Refuse a bad value anywhere in the first ``count`` frames."""
        for framed in self._framed:
            framed.scan(count)
        for frame in range(min(count, len(self._pilots))) if self._pilots else ():
            if not np.any(self._own_pilots(frame)):
                raise InputError(f"Q is all zeros in frame {frame}: give the pilots sent")

    @property
    def axes(self) -> ax.Axes:
        """The axes of R, and so of H_hat, in a result."""
        return tuple(a for a in ax.OBSERVATION_AXES if a != "subband" or self.shape[1] > 1)

    @property
    def pilots_vary(self) -> bool:
        """Whether frames differ in Q."""
        if self._pilots is not None:
            return len(self._pilots) > 1
        sounding = self.sounding
        return sounding is not None and (sounding.fresh_pilots or sounding.pilot_kind in DESIGNED)

    def _open(self, name: str) -> Archive:
        archive = Archive(name, self.files.variables)
        self.inputs.append(archive.path)
        return archive

    def _read(self, variable: Variable, axes: ax.Axes, inner: ax.Axes) -> Framed:
        self._framed.append(
            Framed(variable, axes, inner, self.files.select if "rx" in inner else {})
        )
        return self._framed[-1]

    def _order_ports(self, antennas: int, ports: str | None) -> None:
        """A dictionary is in the user's own order, so then nothing moves."""
        array = (
            "ula" if self.keywords.get("dictionary") is not None else str(self.keywords["array"])
        )
        self.port_names = self.files.ports or ports
        self.ports = port_order(self.port_names, array, antennas)

    def _own_pilots(self, index: int, Q: Array | None = None) -> Array | None:
        """``Q``, or else the user's: (N, T), or (U, P, N, T) if users or subbands differ in it."""
        if Q is not None or self._pilots is None:
            return Q
        Q = self._pilots[index].take(self.ports, axis=-2)
        return Q[0, 0] if Q.shape[:2] == (1, 1) else Q

    def _sound_with(self, sounding: Sounding, shape: tuple[int, ...], config: Config) -> Any:
        """Settle on the pilots for channels of ``shape`` (K, S, M, N). Returns the sounding."""
        if self.files.pilot_file:
            slots = self._read_pilot_file(self._open(self.files.pilot_file), shape)
            if config.scenario.get("pilots", slots) != slots:
                raise InputError(
                    f"pilots is {sounding.pilots}, but {self.files.pilot_file} has {slots}: "
                    "remove the setting"
                )
            sounding = replace(sounding, pilots=slots)
        self.sounding, self.shape = sounding, (*shape, sounding.pilots)
        limits.check_frame(*self.shape)
        return sounding

    def _read_pilot_file(self, archive: Archive, shape: tuple[int, ...]) -> int:
        Q, antennas = archive.require("Q", alone=True), shape[-1]
        named = self.files.pilot_axes or archive.text("pilot_axes")
        turned = Q.shape[-2:-1] != (antennas,)
        names = ax.split_names(named or ("pilot,tx" if turned else "tx,pilot"))
        names = ("subband", *names) if not named and len(Q.shape) == 3 else names
        Q_shape = padded_shape(Q, len(names))
        lengths = dict(zip(names, Q_shape, strict=False))
        R_shape = lengths.get("frame", 1), *shape[:3], lengths.get("pilot", 1)
        with archive.explained():
            names = ax.pilot_axes(Q_shape, R_shape, names)
            if lengths["tx"] != antennas:
                raise InputError(f"the channels have {antennas} antennas: give Q as many rows")
        self._pilots = self._read(Q, names, ax.PILOT_AXES[1:])
        return lengths["pilot"]


def refuse_idle(given: Collection[str], allowed: Collection[str], reason: str) -> None:
    if idle := sorted(set(given) - set(allowed)):
        raise InputError(f"{reason}, so {', '.join(idle)} would have no effect: leave that out")
