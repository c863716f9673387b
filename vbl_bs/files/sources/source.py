"""What every source of frames has: a shape, pilots and the estimator's keywords."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from math import ceil
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from vbl_bs import limits
from vbl_bs.errors import InputError, unknown
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Choice, Config
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.framed import Framed
from vbl_bs.files.layouts import port_order
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.pilots import DESIGNED
from vbl_bs.signal.sounding import Sounding

ANY_SOURCE = (
    "pilot_file",
    "pilot_axes",
    "dictionary",
    "variables",
    "conjugate",
    "train",
    "train_axes",
)
S = TypeVar("S", bound=Sounding)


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
    trained_on_itself = False
    pilots: Framed | None = None  # if they are the user's
    uplink: Framed | None = None

    def __init__(self, config: Config) -> None:
        self.config, self.files = config, config.files
        self.inputs: list[Path] = []
        self._framed: list[Framed] = []
        self.keywords: dict[str, Any] = {"array": "ula", "seed": config.seed}
        self.keywords |= {k: v for k, v in config.scenario.items() if k in ("array", "clusters")}
        self.keywords |= config.estimator
        roles = "R", "Q", "dictionary", "uplink"
        self.conjugated = listed("conjugate", self.files.conjugate, *roles)
        if self.files.dictionary:
            self._use_dictionary(self._open(self.files.dictionary).load("dictionary", True))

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
        for frame in range(min(count, len(self.pilots))) if self.pilots else ():
            if not np.any(self._own_pilots(frame)):
                raise InputError(f"Q is all zeros in frame {frame}: give the pilots sent")

    @property
    def array(self) -> str:
        return str(self.keywords["array"])

    @property
    def dictionary(self) -> Array | None:
        return self.keywords.get("dictionary")

    @property
    def axes(self) -> ax.Axes:
        """The axes of R, and so of H_hat, in a result."""
        return tuple(a for a in ax.OBSERVATION_AXES if a != "subband" or self.shape[1] > 1)

    @property
    def pilots_vary(self) -> bool:
        """Whether frames differ in Q."""
        if self.pilots is not None:
            return len(self.pilots) > 1
        return self.sounding is not None and (self.sounding.fresh_pilots or self.designed)

    @property
    def designed(self) -> bool:
        """Whether each frame's pilots come from the last estimate."""
        return self.sounding is not None and self.sounding.pilot_kind in DESIGNED

    def _open(self, name: str) -> Archive:
        archive = Archive(name, self.files.variables)
        self.inputs += archive.paths
        return archive

    def _read(
        self, variable: Variable, axes: ax.Axes, inner: ax.Axes, select: Mapping[str, Choice] = {}
    ) -> Framed:
        self._framed.append(Framed(variable, axes, inner, select))
        return self._framed[-1]

    def _as_meant(self, role: str, array: Array) -> Array:
        return array.conj() if role in self.conjugated else array

    def _use_dictionary(self, dictionary: Array | None) -> None:
        if dictionary is not None:
            dictionary = ax.numeric("dictionary", dictionary)
            self.keywords["dictionary"] = self._as_meant("dictionary", dictionary)

    def _order_ports(self, antennas: int, ports: str | None) -> None:
        """A dictionary is in the user's own order, so then nothing moves."""
        self.port_names = ports
        self.ports = port_order(ports, self.array if self.dictionary is None else "ula", antennas)
        Basis.parse(self.array, antennas, self.dictionary)  # it refuses one that does not fit
        there = {
            "R": not self.sounding,
            "Q": self.pilots,
            "dictionary": self.dictionary is not None,
            "uplink": self.uplink,
        }
        for role in sorted(role for role in self.conjugated if not there[role]):
            raise InputError(f"no {role} is read from a file, so it cannot be conjugated")

    def _own_pilots(self, index: int, Q: Array | None = None) -> Array | None:
        """``Q``, or else the user's: (N, T), or (U, P, N, T) if users or subbands differ in it."""
        if Q is not None or self.pilots is None:
            return Q
        Q = self._as_meant("Q", self.pilots[index].take(self.ports, axis=-2))
        return Q[0, 0] if Q.shape[:2] == (1, 1) else Q

    def _sound_with(self, sounding: S, shape: tuple[int, ...]) -> S:
        """Settle on the pilots for channels of ``shape`` (K, S, M, N)."""
        if self.files.pilot_file:
            slots = self._read_pilot_file(self._open(self.files.pilot_file), shape)
            if self.config.scenario.get("pilots", slots) != slots:
                raise InputError(
                    f"pilots is {sounding.pilots}, but {self.files.pilot_file} has {slots}: "
                    "remove the setting"
                )
            if sounding.pilot_kind in DESIGNED:
                raise InputError("the pilots cannot be both designed and from a file: choose one")
            sounding = replace(sounding, pilots=slots)
        self.sounding, self.shape = sounding, (*shape, sounding.pilots)
        limits.check_frame(*self.shape)
        if self.designed and not self.keywords.setdefault("track", True):
            raise InputError("designed pilots come from a tracked estimate: leave track on")
        return sounding

    def _read_pilot_file(self, archive: Archive, shape: tuple[int, ...]) -> int:
        Q, antennas = archive.require("Q", alone=True), shape[-1]
        named = self.files.pilot_axes or archive.text("pilot_axes")
        turned = Q.shape[-2:-1] != (antennas,)
        names = ax.split_names(named or ("pilot,tx" if turned else "tx,pilot"))
        names = ("subband", *names) if not named and len(Q.shape) == 3 else names
        lengths = dict(zip(names, Q.padded_shape(len(names)), strict=False))
        R_shape = lengths.get("frame", 1), *shape[:3], lengths.get("pilot", 1)
        with archive.explained():
            names = pilot_axes(Q, R_shape, names)
            if lengths["tx"] != antennas:
                raise InputError(f"the channels have {antennas} antennas: give Q as many rows")
        self.pilots = self._read(Q, names, ax.PILOT_AXES[1:])
        return lengths["pilot"]


def pilot_axes(Q: Variable, R_shape: tuple[int, ...], names: ax.Axes) -> ax.Axes:
    """The axes of Q for an R of shape (F, K, S, M, T). ``names`` may include "part"."""
    shape = Q.padded_shape(len(names))
    if "part" not in names or len(names) != len(shape):
        return ax.pilot_axes(shape, R_shape, names or None)
    others = {name: length for name, length in zip(names, shape, strict=True) if name != "part"}
    ax.pilot_axes(tuple(others.values()), R_shape, tuple(others))
    return names


def listed(key: str, text: str | None, *choices: str) -> set[str]:
    """The ``choices`` that a setting names, with commas between them."""
    known = {choice.lower(): choice for choice in choices}
    names = set(ax.split_names(text or "")) - {"none"}
    for name in names - known.keys():
        raise unknown(f"value of {key}", name, choices)
    return {known[name] for name in names}


def refuse_idle(given: Collection[str], allowed: Collection[str], reason: str) -> None:
    if idle := sorted(set(given) - set(allowed)):
        raise InputError(f"{reason}, so {', '.join(idle)} would have no effect: leave that out")
