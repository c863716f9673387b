"""Frames from the user's observations."""

import numpy as np
from msgspec import to_builtins

from vbl_bs import limits
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.framed import Framed
from vbl_bs.files.layouts import CHANNEL_AXES, as_channel, observation_axes
from vbl_bs.files.reading import AmbiguousError
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.files.sources.source import refuse_idle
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
            axes = observation_axes(R, Q, named)
            self._R = self.data = self._read(R, axes, ax.OBSERVATION_AXES[1:], self.files.select)
        lengths = {axis: self._R.lengths[axis] for axis in ax.OBSERVATION_AXES}
        axes = self.files.pilot_axes or home.text("pilot_axes") or ""
        with home.explained():
            axes = axes or self._pilot_axes(Q, tuple(lengths.values()))
            fitting = {axis: n for axis, n in lengths.items() if axis != "rx"}
            pilots = self._read_pilots(Q, axes, fitting, select=self.files.select, beside=lengths)
        self.length, self.shape = len(self._R), (*self._R.shape[:3], *pilots.shape[2:])
        limits.check_frame(*self.shape)
        self._H = self._read_truth(named or self._R.text, pilots, lengths)
        self._read_uplink(self._R)
        self._read_users(self._R)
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
        time, uplink = self._time(index), self._uplink(index)
        return Frame(R, Q, noise_var, groups, self._covariances, H, time=time, uplink=uplink)

    def _pilot_axes(self, Q: Variable, R_shape: tuple[int, ...]) -> str:
        """Beside an R that has its real and imaginary parts along an axis, Q may have them too."""
        if "part" not in self._R.axes or Q.kind != "real" or len(Q.shape) != 3 or 2 not in Q.shape:
            return ",".join(ax.pilot_axes(Q.shape, R_shape, None))
        place = Q.shape.index(2)
        names = ax.pilot_axes(Q.shape[:place] + Q.shape[place + 1 :], R_shape, None)
        axes = ",".join([*names[:place], "part", *names[place:]])
        problem = f"the axes of {Q.name} {Q.shape} are ambiguous: --pilot-axes {axes} fits best"
        raise AmbiguousError(problem, {"pilot_axes": axes})

    def _read_truth(self, axes: str, Q: Framed, lengths: dict[str, int]) -> Framed | None:
        """In place of the pilots it has the ports: as ``axes`` name them, or as Q has them."""
        if (variable := self.archive.find("H")) is None:
            return None
        has_panel = Q.panel and len(variable.shape) > len(self._R.variable.shape)
        axes = as_channel(variable, axes, ",".join(Q.panel) if has_panel else "tx")
        lengths = lengths | {"tx": Q.lengths["tx"]}
        fitting = {axis: {length} for axis, length in lengths.items() if axis != "pilot"}
        with self.archive.explained():
            H = self._read(variable, axes, CHANNEL_AXES, self.files.select, beside=lengths)
            remedy = "it does not match R and Q, so check --axes, or leave it out with --var H="
            H.check_lengths("the observation", remedy, **fitting)
        return H
