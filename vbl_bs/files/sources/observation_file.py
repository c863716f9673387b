"""Frames from the user's observations."""

import numpy as np
from msgspec import to_builtins

from vbl_bs import limits
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.framed import Framed, padded_shape
from vbl_bs.files.readers import Variable
from vbl_bs.files.sources.source import ANY_SOURCE, refuse_idle
from vbl_bs.files.sources.stored import Stored
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame


class ObservationFile(Stored):
    """R and Q as the user measured or simulated them, and the true H if it is there."""

    def __init__(self, name: str, config: Config) -> None:
        reason = f"{name} is already observed"
        refuse_idle(config.scenario, ("array", "clusters", "noise_var"), reason)
        refuse_idle(to_builtins(config.files), (*ANY_SOURCE, "axes", "ports"), reason)
        refuse_idle(to_builtins(config).keys() & {"frames"}, (), reason)
        archive = Archive(name, config.files.variables)
        super().__init__(archive, config)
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

    def frame(self, seed: int, index: int, Q: Array | None = None) -> Frame:
        Q = self._own_pilots(index)
        assert Q is not None
        noise_var = self._of_users("noise_var", self._noise_var, self._R, index)
        groups = self._of_users("groups", self._groups, self._R, index)
        H = None if self._H is None else self._H[index].take(self.ports, axis=-1)
        return Frame(self._R[index], Q, noise_var, groups, self._covariances, H)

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


def _observation_axes(R: Variable, Q: Variable, named: str | None) -> ax.Axes:
    """A result file calls the last axis tx, after H_hat."""
    names = tuple("pilot" if name == "tx" else name for name in ax.split_names(named or ""))
    one_pilot = Q.shape[1:] == (1,)  # then MATLAB has dropped R's last axis
    count = len(names) or len(R.shape) + one_pilot
    return ax.observation_axes(padded_shape(R, count), names)
