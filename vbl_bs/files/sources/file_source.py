"""What files of rays, channels and observations share: labels, priors and the array."""

from typing import Self

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.framed import Framed
from vbl_bs.files.inspection.orders import Orders
from vbl_bs.files.reading import Reading
from vbl_bs.files.sources.source import Source, listed
from vbl_bs.files.sources.uplink import find_uplink, read_uplink, uplink_frame
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis


class FileSource(Source):
    """Frames from a file, which may also say something about its users."""

    data: Framed | None = None  # the channels or the observations, which could be misread
    named_axes = False  # whether their axes were taken on trust
    _H: Framed | None = None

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
        self.domains = listed("domain", self.files.domain, "angle", "delay")
        self.offset = _complex(self.files.offset or 0)

    @property
    def signals(self) -> dict[str, Variable]:
        """The variables that are read as R, Q and H."""
        read = {"R": None if self.sounding else self.data, "Q": self.pilots, "H": self._H}
        return {role: framed.variable for role, framed in read.items() if framed is not None}

    def reread(self, reading: Reading) -> Self:
        """The same file, read in another way."""
        return type(self)(self.archive, self.config.override(reading))

    def orders(self) -> Orders:
        """The other ways to name the axes of ``data``."""
        assert self.data is not None
        if self.sounding or not self.pilots:
            return Orders(self.data.variable, self._labelled)
        return Orders(self.data.variable, self._labelled, "pilot", [self.data.lengths["pilot"]])

    def ahead(self, seed: int, index: int, frames: float) -> Array | None:
        if self._H is None or frames % 1:
            return None
        sequence = self.scene_frames if self.scene_frames > 1 else len(self._H)
        inside = 0 <= index % sequence + frames < sequence
        return self._channel(index + int(frames)) if inside else None

    def _channel(self, index: int) -> Array:
        assert self._H is not None
        return self._restored(self._H[index])

    def _uplink(self, index: int) -> Array | None:
        if self.uplink is None:
            return None
        stored = self.uplink[uplink_frame(self.uplink, self._users, index)]
        return self._as_meant("uplink", self._restored(stored))

    def _restored(self, H: Array) -> Array:
        """H (K, S, M, N) over subbands and this package's ports, however the file keeps it."""
        H = H.take(self.ports, axis=-1)
        H = H - self.offset if self.offset else H
        if "angle" in self.domains:
            H = Basis.parse(self.array, H.shape[-1]).synthesise(H)
        return np.fft.fft(H, axis=1, norm="ortho") if "delay" in self.domains else H

    def _read_users(self, data: Framed, ports: str | None = None) -> None:
        """Settle the order of the ports, and what the file says about the users of ``data``."""
        antennas = self.shape[3]
        self._order_ports(antennas, self.files.ports or ports or self.archive.text("ports"))
        self._users = data
        wanted, groups = self.keywords.get("clusters"), self._of_users("groups", self._groups, 0)
        if wanted and groups is not None and wanted != len(np.unique(groups)):
            self.keywords.setdefault("grouping", "learned")  # the file's labels are set aside
        self._covariances = None if self.files.train else self._read_covariances(data, antennas)

    def _read_uplink(self, data: Framed) -> None:
        home = self._open(self.files.uplink) if self.files.uplink else self.archive
        if self.files.uplink or self.files.uplink_axes:
            variable: Variable | None = home.require("uplink", alone=home is not self.archive)
        else:
            variable = find_uplink(home, data, self.files)
        if variable:
            with home.explained():
                self.uplink = read_uplink(variable, data, self.shape[3], self.files)
            self._framed.append(self.uplink)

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
