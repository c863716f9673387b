"""Frames from the user's observations."""

import numpy as np
from msgspec import to_builtins

from vbl_bs import limits
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.framed import Framed
from vbl_bs.files.layouts import CHANNEL_AXES, observation_axes, refuse_unnamed_parts
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.files.sources.source import pilot_axes, refuse_idle
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame


class ObservationFile(FileSource):
    """R and Q as the user measured or simulated them, and the true H if it is there."""

    def __init__(self, archive: Archive, config: Config) -> None:
        reason = f"{archive.label} is already observed"
        refuse_idle(config.scenario, ("array", "clusters", "noise_var"), reason)
        given = to_builtins(config).keys() | to_builtins(config.files).keys()
        refuse_idle(given & {"frames", "channels", "layout"}, (), reason)
        super().__init__(archive, config)
        R = archive.require("R", alone=bool(self.files.pilot_file))
        home = self._open(self.files.pilot_file) if self.files.pilot_file else archive
        Q = home.require("Q", alone=home is not archive)
        named = self.files.axes or archive.text("axes")
        with archive.explained():
            axes = observation_axes(R, Q, named, self._labelled)
            self._R = self.data = self._read(R, axes, ax.OBSERVATION_AXES[1:], self.files.select)
        self.named_axes = bool(named)
        names = ax.split_names(self.files.pilot_axes or home.text("pilot_axes") or "")
        with home.explained():
            if "part" in axes and not names:
                refuse_unnamed_parts(Q, self._R.lengths["pilot"])
            whole = tuple(self._R.lengths[axis] for axis in ax.OBSERVATION_AXES)
            self.pilots = self._beside_R(Q, pilot_axes(Q, whole, names), ax.PILOT_AXES[1:])
        self.length, self.shape = len(self._R), (*self._R.shape[:3], *self.pilots.shape[2:])
        limits.check_frame(*self.shape)
        self._read_uplink(self._R)
        self._read_users(self._R)
        self._H = self._read_truth()
        noise_var = config.scenario.get("noise_var")
        noise_var = archive.load("noise_var") if noise_var is None else np.asarray(noise_var)
        self._of_users("noise_var", noise_var, 0)  # its shape, before its values
        self._noise_var = None if noise_var is None else ax.noise_variances(noise_var)

    @property
    def axes(self) -> ax.Axes:
        return tuple(axis for axis in self._R.axes if axis != "part")

    def frame(self, seed: int, index: int, Q: Array | None = None) -> Frame:
        R, Q = self._as_meant("R", self._R[index]), self._own_pilots(index)
        assert Q is not None
        noise_var = self._of_users("noise_var", self._noise_var, index)
        groups = self._of_users("groups", self._groups, index)
        H = None if self._H is None else self._channel(index)
        return Frame(R, Q, noise_var, groups, self._covariances, H, uplink=self._uplink(index))

    def _beside_R(self, variable: Variable, axes: ax.Axes, inner: ax.Axes) -> Framed:
        """A variable of which the same part is taken as of R."""
        long = {axis for axis, length in zip(axes, variable.shape, strict=False) if length > 1}
        select = {axis: part for axis, part in self.files.select.items() if axis in long}
        return self._read(variable, axes, inner, select)

    def _read_truth(self) -> Framed | None:
        if (H := self.archive.find("H")) is None:
            return None
        own = self._R.axes if H.kind == "real" else self.axes
        axes = tuple("tx" if axis == "pilot" else axis for axis in own)
        lengths = self._R.lengths | {"tx": self.shape[3]}
        if H.padded_shape(len(axes)) != (shape := tuple(lengths[axis] for axis in axes)):
            raise self.archive.error(
                f"{H.name} does not match R and Q, which make it {shape}: check --axes, "
                "or leave it unscored with --var H="
            )
        return self._beside_R(H, axes, CHANNEL_AXES)
