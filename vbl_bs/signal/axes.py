"""Users' arrays, checked and brought into one order of named axes."""

import re
from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from vbl_bs.errors import InputError, unknown
from vbl_bs.signal.algebra import Array

OBSERVATION_AXES = ("frame", "user", "subband", "rx", "pilot")
PILOT_AXES = ("frame", "user", "subband", "tx", "pilot")
PANEL = ("pol", "col", "row")  # the parts of tx, in this package's order, slowest first

Axes = tuple[str, ...]
Group = dict[str, int]  # what one axis of an array holds, slowest first, with the lengths


def as_array(name: str, value: ArrayLike, kinds: str = "biufc") -> Array:
    """``value`` as an array that is not empty, with a dtype of one of the ``kinds``."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} is ragged: give an array with rows of one length") from None
    if array.dtype.kind not in kinds:
        raise InputError(f"{name} holds {array.dtype.name} values: give an array of numbers")
    if array.size == 0:
        raise InputError(f"{name} is empty, with shape {array.shape}: give at least one value")
    return array


def numeric(name: str, value: ArrayLike) -> Array:
    """``value`` as finite float64 or complex128."""
    array = as_array(name, value)
    if not (finite := np.isfinite(array)).all():
        index = np.argwhere(~finite)[0].tolist()
        place = f"{name}{index}" if index else name
        raise InputError(f"{place} is {array[tuple(index)]}: replace or remove such values")
    return array.astype(np.result_type(array, float), copy=False)


def noise_variances(value: ArrayLike) -> Array:
    """``noise_var``, of any shape, as real numbers that are not negative."""
    array = numeric("noise_var", value)
    if (wrong := (array.real < 0) | (array.imag != 0)).any():
        raise InputError(
            f"noise_var is {array[wrong][0]:g}: give the variance of one complex sample, "
            "which is real and not negative, and not in dB"
        )
    return array.real


def labels(value: ArrayLike, name: str = "groups") -> Array:
    """Labels, of any shape, as finite numbers or text."""
    array = as_array(name, value, "biufUSO")
    array = as_array(name, array.tolist(), "biufUS") if array.dtype == object else array
    return numeric(name, array) if array.dtype.kind == "f" else array


def split_names(text: str | Sequence[str]) -> Axes:
    """Names separated by commas or spaces, in lower case."""
    words = text.replace(",", " ").split() if isinstance(text, str) else text
    return tuple(str(word).lower() for word in words)


def parse_axes(
    text: str | Sequence[str], allowed: Axes, name: str, shape: tuple[int, ...], option: str
) -> Axes:
    """The axis names in ``text``, which the user gave as ``option`` for the array ``name``."""
    axes = split_names(text)
    _check_names(axes, len(axes), allowed, name, shape, option)
    return axes


def split_groups(text: str) -> list[Axes]:
    """The names on each axis. Brackets hold those that share one, as in "user,rx,(part tx)"."""
    entries = re.findall(r"\([^()]*\)|\[[^][]*]|[^,\s]+", re.sub(r"\s*=\s*", "=", text))
    return [words for entry in entries if (words := split_names(entry.strip("()[]")))]


def parse_groups(
    text: str, allowed: Axes, name: str, shape: tuple[int, ...], option: str, known: Group
) -> list[Group]:
    """As ``parse_axes``, where a panel's axes may stand for tx, and an axis may hold several.

    In such a group, all lengths but one are ``known``, or are written as in "rx=2".
    """
    groups = split_groups(text)
    names = tuple(word.partition("=")[0] for group in groups for word in group)
    if "tx" in allowed:
        names += ("tx",) * bool(set(names) & set(PANEL))
        allowed = PANEL + allowed
    _check_names(names, len(groups), allowed, name, shape, option)
    return [_measured(group, length, known) for group, length in zip(groups, shape, strict=True)]


def panel_sides(array: str) -> Group:
    """Of "upa:COLSxROWSxPOL". Any other array has none."""
    sides = [int(side) for side in re.findall(r"\d+", array)]
    return dict(zip(("col", "row", "pol"), [*sides, 1], strict=False)) if sides else {}


def _check_names(
    names: Axes, count: int, allowed: Axes, name: str, shape: tuple[int, ...], option: str
) -> None:
    for axis in names:
        if axis not in allowed:
            raise unknown("axis", axis, allowed)
    if count != len(shape) or len(set(names)) < len(names) or allowed[-1] not in names:
        panel = " (pol, col and row go in place of tx)" * ("col" in allowed)
        raise InputError(
            f"{name} has shape {shape}, which does not fit the axes {','.join(names)}: set "
            f"{option} (--{option.replace('_', '-')}) to {len(shape)} different names from "
            f"{','.join(allowed)}, with {allowed[-1]} among them{panel}"
        )


def _measured(words: Axes, length: int, known: Group) -> Group:
    group = {}
    for name, _, given in (word.partition("=") for word in words):
        usual = known.get(name, 0) if len(words) > 1 else 0
        group[name] = int(given) if given.isdecimal() else usual
    for name in [name for name in group if not group[name]][:1]:
        group[name] = length // prod(filter(None, group.values()))
    if prod(group.values()) != length:
        raise InputError(
            f"an axis of {length} cannot be split as ({' '.join(words)}): give lengths that divide "
            "it for all names but one, as in (user rx=2)"
        )
    return group


def observation_axes(shape: tuple[int, ...], axes: str | Sequence[str] | None) -> Axes:
    """The names of R's axes: the given ones, or the default for its shape."""
    default = "frame,user,rx,pilot" if len(shape) == 4 else "user,rx,pilot"
    return parse_axes(axes or default, OBSERVATION_AXES, "R", shape, "axes")


def arrange(array: Array, axes: Axes, order: Axes) -> Array:
    """A view with its axes in ``order``. Those that it lacks get length 1."""
    present = [axes.index(axis) for axis in order if axis in axes]
    return array.transpose(present)[tuple(slice(None) if axis in axes else None for axis in order)]


def restore(array: Array, order: Axes, axes: Axes) -> Array:
    """The inverse of ``arrange``."""
    kept = [axis for axis in order if axis in axes]
    array = array.squeeze(tuple(place for place, axis in enumerate(order) if axis not in axes))
    return array.transpose([kept.index(axis) for axis in axes])


def pilot_axes(
    shape: tuple[int, ...], R_shape: tuple[int, ...], axes: str | Sequence[str] | None
) -> Axes:
    """The names of Q's axes, for an R of shape (F, K, S, M, T).

    Without ``axes``, Q is (N, T), or (T, N) where only that fits. A leading axis is the
    subband or the frame, whichever has its length.
    """
    lengths = dict(zip(OBSERVATION_AXES, R_shape, strict=True))
    if axes is None:
        turned = len(shape) >= 2 and shape[-1] != lengths["pilot"] == shape[-2]
        axes = ["pilot", "tx"] if turned else ["tx", "pilot"]
        if len(shape) == 3:
            fitting = [axis for axis in ("subband", "frame") if shape[0] in (1, lengths[axis])]
            axes = fitting[:1] + axes if len(fitting) == 1 or shape[0] == 1 else axes
    names = parse_axes(axes, PILOT_AXES, "Q", shape, "pilot_axes")
    if "tx" not in names:
        raise InputError("Q needs an axis of antennas: put tx in pilot_axes (--pilot-axes)")
    for axis, length in zip(names, shape, strict=True):
        if axis != "tx" and length != lengths[axis] and (length > 1 or axis == "pilot"):
            raise InputError(
                f"Q has shape {shape}, but R has {lengths[axis]} along its {axis} axis: make them "
                "agree, or name the axes with axes and pilot_axes (--axes, --pilot-axes)"
            )
    return names


def arrange_pilots(Q: Array, R_shape: tuple[int, ...], axes: str | Sequence[str] | None) -> Array:
    """Q as (F, K, S, N, T), for an R of shape (F, K, S, M, T). F, K and S may each be 1."""
    return arrange(Q, pilot_axes(Q.shape, R_shape, axes), PILOT_AXES)


def per_user(name: str, array: Array, frames: int, users: int) -> Array:
    """A scalar, a vector (K,), (1, K) or (K, 1), or a table (F, K), as (F, K)."""
    if array.shape == (frames, users):
        return array
    if array.squeeze().shape in ((), (users,)):
        return np.broadcast_to(array.reshape(-1), (frames, users))
    table = f", or a table of shape {(frames, users)}" if frames > 1 else ""
    raise InputError(
        f"{name} has shape {array.shape}, but there are {users} users: give one for each{table}"
    )
