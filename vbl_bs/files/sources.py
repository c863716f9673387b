"""Where frames come from: a simulated cell, the user's channels, or the user's observations."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import to_builtins
from msgspec.structs import replace

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.framed import Framed, padded_shape
from vbl_bs.files.layouts import CHANNEL_AXES, channel_axes, find_layout, port_order
from vbl_bs.files.readers import Variable
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.scenario import Scenario
from vbl_bs.signal.sounding import Sounding

_ANY_SOURCE = ("pilot_file", "pilot_axes", "dictionary", "variables")


class Source(ABC):
    """Frames by number, and the estimator's keywords that go with them."""

    label: str
    shape: tuple[int, ...]  # K, S, M, N, T
    ports: Array  # (N,) the user's own index of each antenna
    port_names: str | None = None  # the order that gives those indices, if not this package's
    length: int | None = None  # the frames in a file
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
    def frame(self, seed: int, trial: int) -> Frame:
        """Frame ``trial`` of the run with this ``seed``. After a file's last comes its first."""

    def frames(self, count: int, seed: int) -> Iterator[Frame]:
        return (self.frame(seed, trial) for trial in range(count))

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
        return self.sounding is not None and self.sounding.fresh_pilots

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

    def _own_pilots(self, trial: int) -> Array | None:
        """Q (N, T), or (U, P, N, T) if users or subbands differ in it."""
        if self._pilots is None:
            return None
        Q = self._pilots[trial].take(self.ports, axis=-2)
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


class Simulation(Source):
    """The config's scenario."""

    def __init__(self, config: Config) -> None:
        _refuse_idle(to_builtins(config.files), _ANY_SOURCE, "no file of channels is given")
        super().__init__(config)
        s = Scenario(**config.scenario)
        shape = s.users, s.subbands, s.user_antennas, s.antennas
        self.scenario: Scenario = self._sound_with(s, shape, config)
        self.label, self.ports = f"{s.channel} channel", np.arange(s.antennas)
        hints = {"sparsity": s.sparsity, "common_sparsity": s.common_rows} if s.sparsity else {}
        self.keywords |= {"array": s.array, "clusters": s.clusters} | hints | config.estimator

    def frame(self, seed: int, trial: int) -> Frame:
        return self.scenario.frame(seed, trial, self._own_pilots(trial))


class _File(Source):
    """Frames from a file, which may also say something about its users."""

    def __init__(self, name: str, config: Config) -> None:
        super().__init__(config)
        self.label, self._archive = name, self._open(name)
        groups = self._archive.load("groups")
        self._groups = None if groups is None else ax.labels(groups)
        if "array" not in config.scenario | config.estimator and not self.files.dictionary:
            self.keywords["array"] = self._archive.text("array") or "ula"
            self.keywords["dictionary"] = self._archive.load("dictionary")

    def _check_labels(self, data: Framed) -> None:
        """The file's labels are set aside if the user wants another number of clusters."""
        wanted, groups = (
            self.keywords.get("clusters"),
            self._of_users("groups", self._groups, data, 0),
        )
        if wanted and groups is not None and wanted != len(np.unique(groups)):
            self.keywords.setdefault("grouping", "learned")

    def _of_users(self, name: str, table: Array | None, data: Framed, trial: int) -> Array | None:
        """A frame's row of a variable that has a value for each user."""
        if table is None or table.size == 1:
            return table
        table = ax.per_user(name, table, data.lengths["frame"], data.lengths["user"])
        row: Array = table[data.origin(trial), data.kept["user"]]
        return row

    def _read_covariances(self, data: Framed) -> Array | None:
        if (C := self._archive.load("covariances")) is None:
            return None
        shape = data.lengths["user"], len(self.ports), len(self.ports)
        if C.shape != shape:
            raise self._archive.error(f"covariances has shape {C.shape}: give {shape}")
        users = np.array(data.kept["user"])
        kept: Array = ax.numeric("covariances", C)[np.ix_(users, self.ports, self.ports)]
        return kept


class ChannelFile(_File):
    """The user's true channels, sounded here."""

    def __init__(self, name: str, config: Config) -> None:
        keys = Sounding.__struct_fields__
        _refuse_idle(config.scenario, (*keys, "clusters"), f"the channels come from {name}")
        super().__init__(name, config)
        archive, layout = self._archive, find_layout(self.files.layout)
        H = archive.require("H", alone=True)
        named = self.files.axes or (None if layout else archive.text("axes"))
        users = None if self._groups is None else self._groups.size
        with archive.explained():
            self._H = self._read(H, channel_axes(H, named, layout, users), CHANNEL_AXES)
        self.length, antennas = len(self._H), self._H.shape[-1]
        given = {key: value for key, value in config.scenario.items() if key in keys}
        defaults = {"pilots": max(1, antennas // 4), "array": self.keywords["array"]}
        self.sounding: Sounding = self._sound_with(
            Sounding(**defaults | given), self._H.shape, config
        )
        self._order_ports(antennas, layout.ports if layout else archive.text("ports"))
        self._check_labels(self._H)
        self._covariances = self._read_covariances(self._H)

    def frame(self, seed: int, trial: int) -> Frame:
        H = self._H[trial].take(self.ports, axis=-1).astype(complex, copy=False)
        H = H if H.shape[1] > 1 else H[:, 0]
        R, Q, noise_var = self.sounding.observe(H, seed, trial, self._own_pilots(trial))
        groups = self._of_users("groups", self._groups, self._H, trial)
        return Frame(R, Q, noise_var, groups, self._covariances, H)


class ObservationFile(_File):
    """R and Q as the user measured or simulated them, and the true H if it is there."""

    def __init__(self, name: str, config: Config) -> None:
        reason = f"{name} is already observed"
        _refuse_idle(config.scenario, ("array", "clusters", "noise_var"), reason)
        _refuse_idle(to_builtins(config.files), (*_ANY_SOURCE, "axes", "ports"), reason)
        _refuse_idle(to_builtins(config).keys() & {"frames"}, (), reason)
        super().__init__(name, config)
        archive = self._archive
        R = archive.require("R", alone=bool(self.files.pilot_file))
        home = self._open(self.files.pilot_file) if self.files.pilot_file else archive
        Q = home.require("Q", alone=home is not archive)
        named = self.files.axes or archive.text("axes")
        pilots_named = self.files.pilot_axes or home.text("pilot_axes")
        with archive.explained():
            self._R = self._read(R, _observation_axes(R, Q, named), ax.OBSERVATION_AXES[1:])
        with home.explained():
            Q_shape = padded_shape(Q, len(ax.split_names(pilots_named or "")))
            names = ax.pilot_axes(Q_shape, (len(self._R), *self._R.shape), pilots_named)
        self._pilots = self._read(Q, names, ax.PILOT_AXES[1:])
        self.length, self.shape = len(self._R), (*self._R.shape[:3], *self._pilots.shape[2:])
        limits.check_frame(*self.shape)
        self._order_ports(self.shape[3], archive.text("ports"))
        self._check_labels(self._R)
        self._H = self._read_truth()
        self._covariances = self._read_covariances(self._R)
        given = config.scenario.get("noise_var")
        noise_var = archive.load("noise_var") if given is None else given
        self._noise_var = None if noise_var is None else np.asarray(noise_var)
        if self._of_users("noise_var", self._noise_var, self._R, 0) is not None:
            ax.noise_variances(np.asarray(noise_var))  # refuse a late frame's before any work

    @property
    def axes(self) -> ax.Axes:
        return self._R.axes

    def frame(self, seed: int, trial: int) -> Frame:
        Q = self._own_pilots(trial)
        assert Q is not None
        noise_var = self._of_users("noise_var", self._noise_var, self._R, trial)
        groups = self._of_users("groups", self._groups, self._R, trial)
        H = None if self._H is None else self._H[trial].take(self.ports, axis=-1)
        return Frame(self._R[trial], Q, noise_var, groups, self._covariances, H)

    def _read_truth(self) -> Framed | None:
        if (H := self._archive.find("H")) is None:
            return None
        lengths = self._R.lengths | {"pilot": self.shape[3]}
        if padded_shape(H, len(self.axes)) != (shape := tuple(lengths[a] for a in self.axes)):
            raise self._archive.error(
                f"{H.name} does not match R and Q, which make it {shape}: check --axes, "
                "or leave it unscored with --var H="
            )
        return self._read(H, self.axes, ax.OBSERVATION_AXES[1:])


def open_source(config: Config) -> Source:
    """The frames of a run or a sweep."""
    channels = config.files.channels
    return ChannelFile(channels, config) if channels else Simulation(config)


def _observation_axes(R: Variable, Q: Variable, named: str | None) -> ax.Axes:
    """A result file calls the last axis tx, after H_hat."""
    names = tuple("pilot" if name == "tx" else name for name in ax.split_names(named or ""))
    one_pilot = Q.shape[1:] == (1,)  # then MATLAB has dropped R's last axis
    count = len(names) or len(R.shape) + one_pilot
    return ax.observation_axes(padded_shape(R, count), names)


def _refuse_idle(given: Collection[str], allowed: Collection[str], reason: str) -> None:
    if idle := sorted(set(given) - set(allowed)):
        raise InputError(f"{reason}, so {', '.join(idle)} would have no effect: leave that out")
