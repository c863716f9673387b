"""The axes and port orders of users' arrays, as they name them or as their tools have them."""

import re
from typing import NamedTuple

import numpy as np

from vbl_bs.errors import InputError, unknown
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.reading import AmbiguousError
from vbl_bs.limits import LIMITS
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.axes import PANEL, split_names

CHANNEL_AXES = ("user", "subband", "rx", "tx")
_SYMBOLS, _BLOCK = 14, 12  # the OFDM symbols of a slot, and the subcarriers of a resource block
_DEFAULT_AXES = {3: "user,rx,tx", 4: "frame,user,rx,tx", 5: "frame,user,subband,rx,tx"}
_OTHER_END = {"user": "bs", "bs": "user", "rx": "tx", "tx": "rx"}


class Layout(NamedTuple):
    axes: dict[int, str]  # by their number
    ports: str  # slowest first


LAYOUTS = {
    "sionna": Layout({7: "frame,user,rx,bs,tx,time,subband"}, "pol,col,row"),
    "sionna-rt": Layout(
        {6: "user,rx,bs,tx,time,subband", 7: "part,user,rx,bs,tx,time,subband"}, "pol,col,row"
    ),
    "deepmimo": Layout({4: "user,rx,tx,subband", 5: "user,rx,tx,subband,time"}, "pol,row,col"),
    "quadriga": Layout({4: "rx,tx,subband,time", 5: "user,rx,tx,subband,time"}, "col,row,pol"),
}


def find_layout(name: str | None) -> Layout | None:
    if name is None:
        return None
    if (layout := LAYOUTS.get(name.strip().lower().replace("_", "-"))) is None:
        raise unknown("layout", name, LAYOUTS)
    return layout


def channel_axes(H: Variable, named: str | None, layout: Layout | None, users: int | None) -> str:
    """The names of H's axes. ``users`` is their number, if the file's labels tell it."""
    if named:
        return named
    axes = _layout_axes(H, layout) if layout else _default_axes(H, users)
    length = dict(zip(split_names(axes), H.padded_shape(axes.count(",") + 1), strict=True))
    if length["rx"] > length["tx"]:
        swapped = "user|bs|rx|tx" if "bs" in length else "rx|tx"
        turned = re.sub(swapped, lambda name: _OTHER_END[name[0]], axes)
        raise AmbiguousError(
            f"{H.name} looks like an uplink, with {length['tx']} transmit and {length['rx']} "
            f"receive antennas: add --axes {turned} to read its transpose as the downlink, or "
            f"--axes {axes} to read it as it is",
            {"axes": turned},
        )
    return axes


def _layout_axes(H: Variable, layout: Layout) -> str:
    if layout is LAYOUTS["quadriga"] and (H.stacked or H.matlab):
        return layout.axes[5] if H.stacked else "rx,tx,subband,time,user"  # cells, or cat(5, ...)
    if axes := layout.axes.get(len(H.padded_shape(min(layout.axes)))):
        return axes
    raise InputError(
        f"{H.name} has shape {H.shape}, but that layout is {' or '.join(layout.axes.values())}: "
        "name the axes with --axes"
    )


def _default_axes(H: Variable, labelled: int | None) -> str:
    """This package's own order, unless the lengths leave it in doubt."""
    if (axes := _DEFAULT_AXES.get(len(H.shape))) is None:
        raise _ambiguous(H, "tx")
    length = dict(zip(split_names(axes), H.shape, strict=True))
    users, rx, tx = length["user"], length["rx"], length["tx"]
    if users == labelled and rx <= tx:
        return axes
    if grid := _resource_grid(H, axes):
        raise AmbiguousError(
            f"{H.name} {H.shape} looks like one user's resource grid: add --axes {grid} if it is "
            f"one, or else --axes {axes}",
            {"axes": grid},
        )
    # MATLAB's users put the antennas first, and a station seldom has fewer than 32.
    antennas_first = H.matlab and len(H.shape) == 3 and not H.stacked
    swappable = _is_array_size(users) and users > max(tx, 8) and (H.matlab or tx < 32)
    fitting_tx = _is_array_size(tx) or (tx >= max(users, 8) and not antennas_first)
    fitting_rx = rx <= 4 or (rx <= 16 and users > 4 and _is_array_size(tx) and not antennas_first)
    if rx <= tx and fitting_tx and fitting_rx and not swappable:
        return axes
    raise _ambiguous(H, "tx")


def _is_array_size(antennas: int) -> bool:
    """Arrays are built with a power of two of ports, or three times that."""
    return (antennas // 3 if antennas % 3 == 0 else antennas).bit_count() == 1


def _resource_grid(H: Variable, axes: str) -> str | None:
    """The axes of H if it has the lengths of a grid of one user, and varies as smoothly."""
    names = split_names(axes)
    place = names.index("user")
    users = H.shape[place]
    grid = ("subband,rx,tx", "time,subband,rx,tx", "frame,subband,time,rx,tx")[len(names) - 3]
    if len(names) == 4 and users == _SYMBOLS and H.shape[0] % _BLOCK == 0:
        place, grid = 0, "subband,time,rx,tx"
    elif (users % _BLOCK and users <= H.shape[-1]) or users > LIMITS["subbands"]:
        return None
    part = tuple(slice(64 if axis in (place, len(names) - 1) else 1) for axis in range(len(names)))
    return grid if H.is_array and varies_smoothly(np.moveaxis(H.read(part), place, 0)) else None


def varies_smoothly(x: Array) -> bool:
    """Whether neighbours along the first axis are far closer than its entries in general are.

    The ratio is 2 for users, however much they resemble each other.
    """
    with np.errstate(all="ignore"):  # values that are not finite are refused later
        rows = x.reshape(len(x), -1).astype(complex)
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        steps, spread = np.diff(rows, axis=0), rows - rows.mean(axis=0)
        return len(x) >= _BLOCK and bool(abs2(steps).mean() <= abs2(spread).mean() / 4)


def observation_axes(R: Variable, Q: Variable, named: str | None) -> str:
    """The names of R's axes. They may be given as H's, which has the ports in place of pilot."""
    if named:
        ports = r"\b(tx|col|row|pol)\b(\s*=\s*\d+)?"
        return re.sub(ports, "", re.sub(ports, "pilot", named.lower(), count=1))
    shape = R.padded_shape(len(R.shape) + (Q.shape[1:] == (1,)))  # MATLAB drops a single pilot
    in_parts = R.kind == Q.kind == "real" and Q.shape[2:] == (2,)
    elsewhere = set(shape[:-1]) & set(Q.shape) and shape[-1] not in Q.shape
    users_last = shape[-2:] == Q.shape[::-1] and shape[-1] != shape[-2] > 4
    if len(shape) in _DEFAULT_AXES and not (in_parts or elsewhere or users_last):
        return _DEFAULT_AXES[len(shape)].replace("tx", "pilot")
    sizes = shape[:-1] if in_parts else shape
    names = ["pilot" if n in Q.shape[:2] else "rx" if n <= 4 else "user" for n in sizes]
    if sorted(names) != ["pilot", "rx", "user"]:
        raise _ambiguous(R, "pilot")
    axes = ",".join(names + ["part"] * in_parts)
    problem = f"the axes of {R.name} {R.shape} are ambiguous: their lengths suit --axes {axes}"
    raise AmbiguousError(problem, {"axes": axes})


def as_channel(variable: Variable, axes: str, ports: str = "tx") -> str:
    """The ``axes`` of R or of a channel, for another channel that is stored beside it."""
    axes = re.sub(r"\bpilot\b(\s*=\s*\d+)?", ports, axes.lower())
    return axes if variable.kind == "real" else re.sub(r"\bpart\b", "", axes)


def _ambiguous(variable: Variable, last: str) -> InputError:
    tool = f", or give --layout {'|'.join(LAYOUTS)}" * (last == "tx" and len(variable.shape) > 3)
    return InputError(
        f"the axes of {variable.name} {variable.shape} are ambiguous, and their lengths cannot "
        f"tell which is which: list them after --axes, with names such as frame, user, subband, rx "
        f"and {last}{tool}"
    )


def port_order(ports: str | None, array: str, antennas: int) -> Array:
    """(N,) the user's index of each of this package's ports, for a panel numbered as ``ports``."""
    names = split_names(ports or PANEL)
    grid = Basis.parse(array, antennas).grid or (1, antennas, 1)
    theirs = np.arange(antennas).reshape([grid[PANEL.index(name)] for name in names])
    return theirs.transpose([names.index(name) for name in PANEL]).ravel()
