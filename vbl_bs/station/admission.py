"""The one place where a user's frame is checked. Everything behind it trusts what comes out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.estimators.registry import DEFAULT
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array, as_real, hermitian
from vbl_bs.signal.frame import Frame
from vbl_bs.station.settings import Settings

Names = str | Sequence[str] | None
_AHEAD_COPIES = 4  # of a prediction, on its way from the node to the caller


def axes_of(frame: Frame) -> tuple[ax.Axes, Names]:
    """The axes of R and Q in one frame of a stream."""
    if not isinstance(frame, Frame):
        raise InputError(f"a frame is a {type(frame).__name__}: give vbl_bs.Frame(R, Q, ...)")
    R, Q = ax.as_array("R", frame.R), ax.as_array("Q", frame.Q)
    if R.ndim not in (3, 4):
        raise InputError(f"a frame's R has shape {R.shape}: give (K, M, T) or (K, S, M, T)")
    axes = ax.OBSERVATION_AXES[1:] if R.ndim == 4 else ("user", "rx", "pilot")
    return axes, ax.PILOT_AXES[1:] if Q.ndim == 4 else None


def admit(given: Frame, axes: ax.Axes, pilot_axes: Names, settings: Settings) -> list[Frame]:
    """The frames in ``given``, in double precision and finite but for NaN in R's gaps.

    R (K, S, M, T), Q (K or 1, S or 1, N, T), covariances (K or 1, N, N), uplink (K, S', M', N),
    and (K,) for noise_var, groups and users.
    """
    R, Q = ax.as_array("R", given.R), ax.as_array("Q", given.Q)
    shape = count, users, subbands, rx, slots = ax.arrange(R, axes, ax.OBSERVATION_AXES).shape
    pilot_axes = ax.pilot_axes(Q.shape, shape, pilot_axes)
    antennas = Q.shape[pilot_axes.index("tx")]
    limits.check_frame(users, subbands, rx, antennas, slots)
    _check_results(count, 16 * users * subbands * rx * antennas, len(settings.horizons))
    if settings.calibration is not None and len(settings.calibration.phase) != antennas:
        raise InputError(
            f"calibration is of {len(settings.calibration.phase)} ports, but Q has {antennas} "
            "antennas: give this array's"
        )
    R = ax.arrange(_samples(R, given.R, settings), axes, ax.OBSERVATION_AXES)
    Q = ax.arrange(_signal("Q", Q), pilot_axes, ax.PILOT_AXES)

    def each(name: str, check: Callable[[Any], Any]) -> Any:
        """A field's value in each frame. Some may be given as settings, for all frames."""
        value = getattr(given, name)
        value = getattr(settings, name, None) if value is None else value
        return [None] * count if value is None else check(value)

    fields: dict[str, Callable[[Any], Any]] = {
        "noise_var": lambda v: ax.per_user("noise_var", ax.noise_variances(v), count, users).copy(),
        "groups": lambda v: _groups(v, count, users),
        "users": lambda v: _names(v, count, users),
        "time": lambda v: _times(v, count),
        "covariances": lambda v: [_covariances("covariances", v, users, antennas)] * count,
        "subband_covariances": lambda v: (
            [_covariances("subband_covariances", v, users, subbands)] * count
        ),
        "uplink": lambda v: [_uplink(v, users, antennas)] * count,
    }
    columns = {name: each(name, check) for name, check in fields.items()}
    return [
        Frame(R[f], Q[f % len(Q)], **{name: column[f] for name, column in columns.items()})
        for f in range(count)
    ]


def _check_results(frames: int, size: int, horizons: int) -> None:
    """Refuse results that would not fit in memory. One frame's H_hat has ``size`` bytes."""
    limits.check_memory(_AHEAD_COPIES * horizons * size, "H_ahead", "predict fewer horizons")
    names = "H_hat with H_ahead" if horizons else "H_hat"
    remedy = "use stream(), which holds a few frames at a time"
    limits.check_memory(2 * frames * (1 + horizons) * size, names, remedy)


def _samples(R: Array, given: Any, settings: Settings) -> Array:
    """R with NaN in its gaps, also in those that the masks of the ``given`` arrays mark."""
    missing = np.isnan(R) & ~np.isinf(R)  # a complex number can be both
    if type(given) is not np.ndarray:  # spares most callers the import of numpy.ma
        missing |= np.ma.getmaskarray(np.ma.asarray(given))
    if not missing.any():
        return _signal("R", R)
    if not settings.node.handles_gaps:
        raise InputError(
            f"R{np.argwhere(missing)[0].tolist()} is NaN or masked, which means not received, and "
            f"{settings.algorithm} cannot handle gaps: use {DEFAULT}, or give every sample"
        )
    return np.where(missing, np.nan, _signal("R", np.where(missing, 0, R)))


def _signal(name: str, value: ArrayLike) -> Array:
    """A finite array whose power double precision can hold."""
    array = ax.as_array(name, value)
    array = array.astype(np.result_type(array, float), copy=False)
    peak = np.abs(as_real(array)).max()
    if peak and not 1e-100 < peak < 1e100:
        ax.numeric(name, array)  # which names a value that is not finite
        size = "large" if peak > 1 else "small"
        raise InputError(f"{name} peaks at {peak:.0e}, too {size} to square: rescale it")
    return array


def _groups(value: ArrayLike, frames: int, users: int) -> Array:
    groups = ax.labels(value)
    if groups.size == 1 < users:
        raise InputError(
            f"groups is one value, but there are {users} users: give a label for each, "
            "or leave it out and set clusters to the number to form"
        )
    return ax.per_user("groups", groups, frames, users).copy()


def _names(value: ArrayLike, frames: int, users: int) -> list[list[Any]]:
    names: list[list[Any]] = ax.per_user("users", ax.labels(value, "users"), frames, users).tolist()
    if any(len(set(row)) < users for row in names):
        raise InputError(f"users repeats a name: give {users} different numbers or strings")
    return names


def _times(value: ArrayLike, frames: int) -> Array:
    """(F,) in the precision in which they were given, which tracking must know."""
    times = ax.as_array("time", value, "iuf")
    ax.numeric("time", times)
    if times.size != frames:
        raise InputError(f"time has {times.size} values: give {frames}, the seconds of each frame")
    return times.ravel()


def _covariances(name: str, value: ArrayLike, users: int, size: int) -> Array:
    C, square = ax.numeric(name, value), (size, size)
    if C.shape not in (square, (1, *square), (users, *square)):
        raise InputError(
            f"{name} has shape {C.shape}: give {square} for all users, or {(users, *square)}"
        )
    C = C.reshape(-1, *square)
    C = C[:1] if (C[:1] == C).all() else C
    if any(abs(c - hermitian(c)).max() > 1e-3 * c.diagonal().real.max() for c in C):
        raise InputError(f"{name} is not Hermitian: give the mean of h^H h over rows h of H")
    return C


def _uplink(value: ArrayLike, users: int, antennas: int) -> Array:
    H = _signal("uplink", value)
    if not 2 <= H.ndim <= 4 or (len(H), H.shape[-1]) != (users, antennas):
        raise InputError(
            f"uplink has shape {H.shape}: give a channel like H, ({users}, M, {antennas}) or "
            f"({users}, S, M, {antennas})"
        )
    return H if H.ndim == 4 else H.reshape(users, 1, -1, antennas)
