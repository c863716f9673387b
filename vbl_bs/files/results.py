"""The result file of a run. docs/cli.md lists its variables."""

import json
import re
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from math import prod
from pathlib import Path
from shutil import disk_usage
from typing import Any

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.files.formats.writers import Spool, writer_for
from vbl_bs.files.paths import atomic
from vbl_bs.files.sources import Source
from vbl_bs.limits import in_units
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.axes import OBSERVATION_AXES, PILOT_AXES, Axes, restore
from vbl_bs.signal.frame import Frame
from vbl_bs.station.result import Estimate

FORMAT_VERSION = 1


class ResultFile(ExitStack):
    """Collects frames on disk. Nothing appears at ``path`` before ``save``."""

    def __init__(self, path: Path, source: Source, frames: int, mat73: bool = False) -> None:
        super().__init__()
        self._path, self._source, self._write = path, source, writer_for(path, mat73)
        self._folder = path.resolve().parent
        self._users_order = np.argsort(source.ports)
        self._spools: dict[str, Spool] = {}
        self._fixed: dict[str, Array] = {}
        self._horizons = source.keywords.get("predict") or []
        *users, antennas, pilots = source.shape
        numbers = antennas if source.sounding is None else 2 * antennas + pilots  # with H and R
        numbers += antennas * np.size(self._horizons)
        size = 2 * 16 * frames * prod(users) * numbers  # spooled, and then written
        if size > (free := disk_usage(self._folder).free):
            raise InputError(
                f"writing {path} needs about {in_units(size)}, and its disk has {in_units(free)} "
                "free: use fewer frames, or another folder"
            )

    def add(self, frame: Frame, estimate: Estimate) -> None:
        """Record a frame, in the user's own axes and port order."""
        dtype = np.result_type(estimate.H_hat, frame.R, frame.Q)
        outputs = [("H_hat", "error_var", ()), ("H_ahead", "ahead_var", np.shape(self._horizons))]
        for channel, variance, several in outputs[: 1 + bool(self._horizons)]:
            # A frame that failed has real zeros and no variances, whatever the others have.
            H, var = getattr(estimate, channel), getattr(estimate, variance)
            H = np.zeros(several + estimate.H_hat.shape) if H is None else H
            var = np.full((*several, len(frame.R)), np.nan) if var is None else var
            lead = ("horizon",) * len(several)
            self._add_signal(channel, H.astype(dtype).take(self._users_order, axis=-1), lead)
            self._add_values(variance, var.astype(float), lead)
        if frame.time is not None:
            self._add_values("time", np.array(frame.time, float))
        labels = estimate.groups
        if labels.dtype.kind in "US":
            labels = np.unique(labels, return_inverse=True)[1]
        self._add_values("noise_var", estimate.noise_var.astype(float))
        self._add_values("groups", labels.astype(float if labels.dtype.kind == "f" else np.int64))
        self._add_values("estimated", estimate.estimated)
        self._add_values("rounds", np.array(estimate.rounds, np.int64))
        self._add_values("converged", np.array(estimate.converged, bool))
        latest = {f"trace_{name}": value for name, value in estimate.trace.items()}
        if estimate.spectrum is not None:
            latest["spectrum"] = estimate.spectrum
        if estimate.calibration is not None:
            latest["calibration"] = estimate.calibration.table[:, self._users_order]
        for name, value in latest.items():  # a plug-in's name must suit MATLAB
            widened = value if value.dtype == bool else value.astype(np.result_type(value, float))
            self._fixed[re.sub(r"\W", "_", name, flags=re.ASCII)] = widened
        if self._source.sounding is not None:
            self._add_simulation(frame)

    def _add_simulation(self, frame: Frame) -> None:
        """With R, Q and H beside it, the result is also a file of observations."""
        assert frame.H is not None
        self._add_signal("R", frame.R)
        self._add_signal("H", frame.H.take(self._users_order, axis=-1))
        if "Q" in self._fixed:
            return
        Q = np.array(frame.Q, ndmin=4).take(self._users_order, axis=-2)
        if self._source.designed:  # the first frame's may be the same on every subband
            Q = np.broadcast_to(Q.astype(complex), (1, self._source.shape[1], *Q.shape[2:]))
        kept = self._source.pilots_vary, Q.shape[0] > 1, Q.shape[1] > 1, True, True
        axes = tuple(axis for axis, keep in zip(PILOT_AXES, kept, strict=True) if keep)
        self._fixed["pilot_axes"] = np.array(",".join(axes))
        if "frame" in axes:
            self._add("Q", Q, PILOT_AXES, axes)
        else:
            self._fixed["Q"] = restore(Q[None], PILOT_AXES, axes)

    def _add_values(self, name: str, value: Array, lead: Axes = ()) -> None:
        """One for the frame, or one for each user, after the axes that ``lead``."""
        inner = ("user",)[: value.ndim]
        outer = ("frame",) * ("frame" in self._source.axes)
        self._add(name, value, ("frame", *lead, *inner), lead + outer + inner)

    def _add_signal(self, name: str, value: Array, lead: Axes = ()) -> None:
        bands = value.reshape(*value.shape[: len(lead) + 1], -1, *value.shape[-2:])
        self._add(name, bands, ("frame", *lead, *OBSERVATION_AXES[1:]), lead + self._source.axes)

    def _add(self, name: str, value: Array, order: Axes, axes: Axes) -> None:
        if name not in self._spools:
            file = self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            self._spools[name] = Spool(file, value, order, axes)
        self._spools[name].append(value)

    def save(self, seed: int, settings: Mapping[str, Any], summary: Mapping[str, Any]) -> None:
        """Write the frames so far, all at once or not at all."""
        notes = {
            "format_version": FORMAT_VERSION,
            "axes": ",".join(self._source.axes).replace("pilot", "tx"),
            "array": self._source.array,
            "ports": self._source.port_names or "pol,col,row",
            "seed": seed,
            "settings": json.dumps(settings),
            "summary": json.dumps(summary),
        }
        scalars = {name: np.array(note) for name, note in notes.items()}
        if self._source.dictionary is not None:
            self._fixed["dictionary"] = self._source.dictionary
        with atomic(self._path) as draft:
            self._write(draft, {**self._spools, **self._fixed, **scalars})
