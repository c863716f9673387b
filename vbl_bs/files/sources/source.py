"""What every source of frames has: a shape, pilots and the estimator's keywords."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from math import ceil
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from msgspec.structs import replace

from vbl_bs import limits
from vbl_bs.errors import InputError, unknown
from vbl_bs.files.archive import Archive, whole
from vbl_bs.files.config import Config
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.framed import Framed
from vbl_bs.files.layouts import port_order
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.calibration import Calibration
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.pilots import DESIGNED
from vbl_bs.signal.sounding import Sounding

ANY_SOURCE: tuple[str, ...] = ("pilot_file", "pilot_axes", "dictionary", "variables", "conjugate")
ANY_SOURCE += ("train", "train_axes", "calibration")
S = TypeVar("S", bound=Sounding)


class Source(ABC):
    """Frames by number, and the estimator's keywords that go with them."""

    label: str
    shape: tuple[int, ...]  # K, S, M, N, T
    ports: Array  # (N,) the user's own index of each antenna
    port_names: str | None = None  # the order that gives those indices, if not this package's
    length: int | None = None  # the frames in a file
    drops: int | None = None  # the scenes in a file
    scene_frames = 1  # frames in a row that show one scene
    subband_mhz: float | None = None  # if the channel is made of rays
    sounding: Sounding | None = None  # None if the frames were sounded elsewhere
    trained_on_itself = False
    pilots: Framed | None = None  # if they are the user's
    uplink: Framed | None = None

    def __init__(self, config: Config) -> None:
        self.config, self.files = config, config.files
        self.inputs: list[Path] = []
        self.notes: list[str] = []  # what a setting does that its user may not expect
        self._framed: list[Framed] = []
        self.keywords: dict[str, Any] = {"array": "ula", "seed": config.seed}
        self.keywords |= {k: v for k, v in config.scenario.items() if k in ("array", "clusters")}
        self.keywords |= config.estimator
        self._named_array = str((config.scenario | config.estimator).get("array", "")).lower()
        roles = "R", "Q", "dictionary", "uplink"
        self.conjugated = listed("conjugate", self.files.conjugate, *roles)
        if self.files.dictionary:
            home = self._open(self.files.dictionary)
            self._use_dictionary(whole(home.require("dictionary", alone=True)))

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
        """The indices of ``count`` frames that start a scene. Trials share all drops or none."""
        scenes = ceil(count / self.scene_frames)
        lap, place = divmod(number, self.distinct_trials(count) or 1)
        first = (lap * max(self.drops or 0, scenes) + place * scenes) * self.scene_frames
        return range(first, first + count)

    def distinct_trials(self, count: int) -> int | None:
        """How many trials of ``count`` frames a file has before its drops come again."""
        return self.drops and max(self.drops // ceil(count / self.scene_frames), 1)

    def of_trial(self, number: int) -> Self:
        """With ports of its own, or an interval would hold for one station alone."""
        trial = copy(self)
        if self.sounding and not self.sounding.calibrated:
            trial.sounding = replace(self.sounding, port_draw=self.sounding.port_draw + number)
        return trial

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

    def _read(self, variable: Variable, axes: str, *how: Any, **more: Any) -> Framed:
        """Takes ``Framed``'s arguments. A panel's axes also give the array and its port order."""
        named = self._named_array
        more |= {"array": named, "ports": self.port_names}
        framed = Framed(variable, axes, *how, **more)
        self._framed.append(framed)
        if framed.panel:
            self.port_names = ",".join(framed.ports)
            array = "upa:{}x{}x{}".format(*(len(framed.kept[a]) for a in ("col", "row", "pol")))
            if ax.panel_sides(named) not in ({}, ax.panel_sides(array)):
                raise InputError(f"the axes make the array {array}, not {named}: leave out --array")
            self.keywords["array"] = self._named_array = named or array.removesuffix("x1")
        return framed

    def _read_pilots(self, Q: Variable, axes: str, data: Mapping[str, int], **more: Any) -> Framed:
        """Beside ``data`` with these lengths. One Q may serve all frames, users or subbands."""
        self.pilots = self._read(Q, axes, ax.PILOT_AXES[1:], option="pilot_axes", **more)
        fitting = {axis: {n, 1 if axis in ax.PILOT_AXES[:3] else n} for axis, n in data.items()}
        if not {"tx", *ax.PANEL} & set(self.pilots.axes):
            raise InputError("Q needs an axis of antennas: put tx in pilot_axes (--pilot-axes)")
        other = f"the channel of {data['tx']} antennas" if "tx" in data else "R"
        self.pilots.check_lengths(other, "mend that, or see --axes and --pilot-axes", **fitting)
        return self.pilots

    def _as_meant(self, role: str, array: Array) -> Array:
        return array.conj() if role in self.conjugated else array

    def _use_dictionary(self, dictionary: Array | None) -> None:
        if dictionary is not None:
            dictionary = ax.numeric("dictionary", dictionary)
            self.keywords["dictionary"] = self._as_meant("dictionary", dictionary)

    def _order_ports(self, antennas: int) -> None:
        """A dictionary is in the user's own order, so then nothing moves."""
        array = self.array if self.dictionary is None else "ula"
        self.ports = port_order(self.port_names, array, antennas)
        Basis.parse(self.array, antennas, self.dictionary)  # it refuses one that does not fit
        if self.files.calibration:
            home = self._open(self.files.calibration)
            table = whole(home.require("calibration", alone=True))
            if table.shape != (6, antennas):
                raise home.error(f"give a calibration of {antennas} ports, (6, {antennas})")
            self.keywords["calibration"] = Calibration.from_table(table[:, self.ports])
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
        Q, (users, subbands, _, antennas) = archive.require("Q", alone=True), shape
        usual = "tx,pilot" if Q.shape[-2:-1] == (antennas,) else "pilot,tx"
        usual = "subband," * (len(Q.shape) == 3) + usual
        axes = self.files.pilot_axes or archive.text("pilot_axes") or usual
        with archive.explained():
            lengths = {"tx": antennas, "user": users, "subband": subbands}
            return self._read_pilots(Q, axes, lengths).shape[-1]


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
