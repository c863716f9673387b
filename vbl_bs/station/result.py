"""What a driver returns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vbl_bs.rounds.ledger import Tally
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.calibration import Calibration
from vbl_bs.station.memory import Memory
from vbl_bs.wire.messages import Usage

BYTE_COUNTS = tuple(name for name in Tally.__struct_fields__ if name.endswith("_bytes"))
_PER_USER = ("H_hat", "error_var", "noise_var", "groups", "estimated", "support", "spectrum")


@dataclass
class Estimate:
    """The estimate of a frame. For several frames, what is per user gains a frame axis."""

    H_hat: Array  # R's axes, with the pilot axis replaced by N antennas
    error_var: Array | None  # (K,) the predicted mean |H_hat - H|^2, if the algorithm has one
    noise_var: Array  # (K,) as given, or as learned
    groups: Array  # (K,) as given, or as formed
    estimated: Array  # (K,) False, and H_hat zero, after a failure or with nothing to go on
    support: Array | None  # (K, N) the angular rows found active, if the algorithm decides that
    rounds: Any  # int
    converged: Any  # bool: False if the round limit ended it
    algorithm: str
    bits: int | None = None  # of a real sample; None if unquantized. The most, for several frames
    H_ahead: Array | None = None  # as H_hat, ``predict`` frames later; several horizons lead
    ahead_var: Array | None = None  # as error_var, for that
    spectrum: Array | None = None  # (K, delay, column, row) each user's power, if asked for
    calibration: Calibration | None = None  # the station's ports, of the last frame
    message_bytes: int = 0  # round messages, PUs to CCU
    broadcast_bytes: int = 0  # round messages, CCU to PUs
    observation_bytes: int = 0  # quantized observations, CCU to PUs
    pilot_bytes: int = 0  # pilots, CCU to PUs: only when they change, and never in process
    prior_bytes: int = 0  # covariances and uplink channels, CCU to PUs
    memory_bytes: int = 0  # tracked state, PUs to CCU, and back to a PU that lacks it
    events: list[dict[str, Any]] = field(default_factory=list)
    pus: list[Usage] = field(default_factory=list)  # empty in process
    trace: dict[str, Array] = field(default_factory=dict)  # (rounds, L, ...), of the last frame
    memory: Memory | None = field(default=None, repr=False)  # for track=


def stack(frames: Sequence[Estimate]) -> Estimate:
    """One ``Estimate`` for several frames."""
    last = frames[-1]
    fields: dict[str, Any] = {
        name: _stack([getattr(f, name) for f in frames]) for name in _PER_USER
    }
    if last.H_ahead is not None:
        axis = last.H_ahead.ndim - last.H_hat.ndim  # after that of the horizons, if there is one
        for name in ("H_ahead", "ahead_var"):
            fields[name] = _stack([getattr(f, name) for f in frames], axis)
    fields |= {name: sum(getattr(f, name) for f in frames) for name in BYTE_COUNTS}
    return Estimate(
        **fields,
        rounds=np.array([frame.rounds for frame in frames]),
        converged=np.array([frame.converged for frame in frames]),
        algorithm=last.algorithm,
        bits=max((frame.bits for frame in frames), key=lambda bits: bits or np.inf),
        events=[event for frame in frames for event in frame.events],
        pus=total_usage(usage for frame in frames for usage in frame.pus),
        trace=last.trace,
        calibration=last.calibration,
        memory=last.memory,
    )


def in_axes(estimate: Estimate, axes: ax.Axes) -> Estimate:
    """Give the channels, ([F,] K, S, M, N), the ``axes`` that the user's R had."""
    order = ax.OBSERVATION_AXES["frame" not in axes :]
    estimate.H_hat = ax.restore(estimate.H_hat, order, axes)
    if estimate.H_ahead is not None:
        leading = ("horizon",) * (estimate.H_ahead.ndim - len(order))
        estimate.H_ahead = ax.restore(estimate.H_ahead, leading + order, leading + axes)
    return estimate


def total_usage(usages: Iterable[Usage]) -> list[Usage]:
    """One entry for each PU process, in the order of their numbers."""
    totals: dict[tuple[int, int], Usage] = {}
    for usage in usages:
        total = totals.setdefault((usage.pu, usage.pid), Usage(usage.pu, usage.pid, []))
        total.clusters = sorted({*total.clusters, *usage.clusters})
        total.seconds += usage.seconds
        total.bytes_sent += usage.bytes_sent
        total.bytes_received += usage.bytes_received
    return sorted(totals.values(), key=lambda total: total.pu)


def _stack(arrays: list[Array | None], axis: int = 0) -> Array | None:
    """A frame that failed has no array, and gets NaN or False."""
    model = next((array for array in arrays if array is not None), None)
    if model is None:
        return None
    blank = np.full_like(model, np.nan if model.dtype.kind == "f" else 0)
    return np.stack([blank if array is None else array for array in arrays], axis)
