"""What files of rays, channels and observations share: labels, priors and the array."""

from math import isclose

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.framed import Framed
from vbl_bs.files.layouts import CHANNEL_AXES, as_channel, find_layout
from vbl_bs.files.sources.source import Source, listed
from vbl_bs.files.sources.time_stamps import read_time_stamps, time_of
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis

_JITTER = 0.1  # of a horizon


class FileSource(Source):
    """Frames from a file, which may also say something about its users."""

    data: Framed | None = None  # the channels or the observations, which could be misread
    _H: Framed | None = None
    _stamps: Array | None = None

    def __init__(self, archive: Archive, config: Config) -> None:
        super().__init__(config)
        self.label, self.archive = archive.label, archive
        self.inputs += archive.paths
        groups = archive.load("groups")
        self._groups = None if groups is None else ax.labels(groups)
        self._labelled = None if groups is None else groups.size
        if "array" not in config.scenario | config.estimator and not self.files.dictionary:
            self.keywords["array"] = archive.text("array") or "ula"
            self._use_dictionary(archive.load("dictionary"))
        layout = find_layout(self.files.layout)
        self.port_names = self.files.ports or (layout.ports if layout else archive.text("ports"))
        if sorted(ax.split_names(self.port_names or ax.PANEL)) != sorted(ax.PANEL):
            raise InputError(f"bad ports {self.port_names!r}: give pol, col and row, slowest first")
        self.domains = listed("domain", self.files.domain, "angle", "delay")
        self.offset = _complex(self.files.offset or 0)

    @property
    def signals(self) -> dict[str, Variable]:
        """The variables that are read as R, Q and H."""
        read = {"R": None if self.sounding else self.data, "Q": self.pilots, "H": self._H}
        return {role: framed.variable for role, framed in read.items() if framed is not None}

    def ahead(self, seed: int, index: int, frames: float) -> Array | None:
        if self._H is None or frames % 1:
            return None
        sequence = self.scene_frames if self.scene_frames > 1 else len(self._H)
        inside = 0 <= index % sequence + frames < sequence
        if inside and frames and self._stamps is not None:  # it must come when it is predicted for
            before, now, then = (float(self._time(index + n) or 0) for n in (-1, 0, int(frames)))
            inside = isclose(then - now, frames * (now - before), rel_tol=_JITTER)
        return self._channel(index + int(frames)) if inside else None

    def _time(self, index: int) -> float | None:
        return None if self._stamps is None else time_of(self._stamps, index)

    def _channel(self, index: int) -> Array:
        assert self._H is not None
        return self._restored(self._H[index])

    def _uplink(self, index: int) -> Array | None:
        if self.uplink is None:
            return None
        drop, step = divmod(index % len(self._users), len(self._users.kept["time"]))
        steps = len(self.uplink.kept["time"])
        stored = self.uplink[drop * steps + step % steps]
        return self._as_meant("uplink", self._restored(stored))

    def _restored(self, H: Array) -> Array:
        """H (K, S, M, N) over subbands and this package's ports, however the file keeps it."""
        H = H.take(self.ports, axis=-1)
        H = H - self.offset if self.offset else H
        if "angle" in self.domains:
            H = Basis.parse(self.array, H.shape[-1]).synthesise(H)
        return np.fft.fft(H, axis=1, norm="ortho") if "delay" in self.domains else H

    def _read_users(self, data: Framed) -> None:
        """Settle the order of the ports, and what the file says about the users of ``data``."""
        antennas = self.shape[3]
        self._order_ports(antennas)
        self._users, self.drops = data, len(data.kept["frame"])
        self._stamps = read_time_stamps(self.archive, data) if data is self.data else None
        wanted, groups = self.keywords.get("clusters"), self._of_users("groups", self._groups, 0)
        if wanted and groups is not None and wanted != len(np.unique(groups)):
            self.keywords.setdefault("grouping", "learned")  # the file's labels are set aside
        self._covariances = None if self.files.train else self._read_covariances(data, antennas)

    def _read_uplink(self, data: Framed) -> None:
        """By default it has the axes of ``data``. What is selected there is selected here."""
        home = self._open(self.files.uplink) if self.files.uplink else self.archive
        if self.files.uplink or self.files.uplink_axes:
            variable: Variable | None = home.require("uplink", alone=home is not self.archive)
        else:
            variable = home.find_apart("uplink", data.variable)
        if not variable:
            return
        axes = self.files.uplink_axes or as_channel(
            variable, self._H.text if self._H else data.text
        )
        lengths = {"tx": self.shape[3]} | data.lengths
        fitting = {axis: {lengths[axis], 1} for axis in ("bs", "frame", "time")}
        fitting |= {axis: {lengths[axis]} for axis in ("user", "tx")}
        with home.explained():
            self.uplink = self._read(
                variable,
                axes,
                CHANNEL_AXES,
                self.files.select,
                option="uplink_axes",
                beside=lengths,
            )
            self.uplink.check_lengths("the downlink", "mend that, or see --uplink-axes", **fitting)

    def _read_covariances(self, data: Framed, antennas: int) -> Array | None:
        if (C := self.archive.load("covariances")) is None:
            return None
        shape = data.lengths["user"], antennas, antennas
        if C.shape not in (shape, shape[1:]):
            raise self.archive.error(
                f"covariances has shape {C.shape}: give {shape} or {shape[1:]}"
            )
        C = ax.numeric("covariances", C)[..., self.ports[:, None], self.ports]
        return C.take(data.kept["user"], axis=0) if C.ndim == 3 else C

    def _of_users(self, name: str, table: Array | None, index: int) -> Array | None:
        """A frame's row of a variable that has a value for each user."""
        if table is None or table.size == 1:
            return table
        data = self._users
        table = ax.per_user(name, table, data.lengths["frame"], data.lengths["user"])
        row: Array = table[data.origin(index), data.kept["user"]]
        return row


def _complex(value: float | str) -> complex:
    try:
        number = complex(str(value).replace(" ", "").replace("i", "j"))
    except ValueError:
        number = complex("nan")
    if not np.isfinite(number):
        raise InputError(f"bad offset {value!r}: give a number, as in 0.5+0.5j")
    return number
