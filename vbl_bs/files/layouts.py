"""The axes and port orders of other tools' channel arrays."""

from typing import NamedTuple

import numpy as np

from vbl_bs.errors import InputError, unknown
from vbl_bs.files.framed import OUTER_AXES, padded_shape
from vbl_bs.files.readers import Variable
from vbl_bs.limits import LIMITS
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.axes import Axes, parse_axes, split_names

CHANNEL_AXES = ("user", "subband", "rx", "tx")
_OWN_PORTS = ("pol", "col", "row")
_DEFAULT_AXES = {3: "user,rx,tx", 4: "frame,user,rx,tx", 5: "frame,user,subband,rx,tx"}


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


def channel_axes(H: Variable, axes: str | None, layout: Layout | None, users: int | None) -> Axes:
    """The names of H's axes. ``users`` is their number, if the file's labels tell it."""
    axes = axes or (_layout_axes(H, layout) if layout else _default_axes(H, users))
    names = split_names(axes)
    return parse_axes(names, OUTER_AXES + CHANNEL_AXES, H.name, padded_shape(H, len(names)), "axes")


def _layout_axes(H: Variable, layout: Layout) -> str:
    if layout is LAYOUTS["quadriga"] and (H.stacked or H.matlab):
        return layout.axes[5] if H.stacked else "rx,tx,subband,time,user"  # cells, or cat(5, ...)
    if axes := layout.axes.get(len(padded_shape(H, min(layout.axes)))):
        return axes
    raise InputError(
        f"{H.name} has shape {H.shape}, but that layout is {' or '.join(layout.axes.values())}: "
        "name the axes with --axes"
    )


def _default_axes(H: Variable, users: int | None) -> str:
    """This package's own order, unless something else is about as likely."""
    if axes := _DEFAULT_AXES.get(len(H.shape)):
        length = dict(zip(split_names(axes), H.shape, strict=True))
        # Published .mat sets are often antennas x users x drops.
        usual = not H.stacked and not (H.matlab and len(H.shape) == 3)
        reversible = length["tx"] < length["user"] <= LIMITS["antennas"]
        plausible = usual and not reversible and length["rx"] <= 4 and length["tx"] >= 8
        if plausible or (length["user"] == users and length["rx"] < length["tx"]):
            return axes
    raise InputError(
        f"the axes of {H.name} {H.shape} are ambiguous: name them with --axes, as in "
        f"{axes or 'user,tx'} or tx,user{',frame' * bool(axes)}, or give --layout "
        f"{'|'.join(LAYOUTS)}"
    )


def port_order(ports: str | None, array: str, antennas: int) -> Array:
    """(N,) the user's index of each of this package's ports, for a panel numbered as ``ports``."""
    names = split_names(ports or _OWN_PORTS)
    if sorted(names) != sorted(_OWN_PORTS):
        raise InputError(f"bad ports {ports!r}: give pol, col and row, slowest first")
    grid = Basis.parse(array, antennas).grid or (1, antennas, 1)
    theirs = np.arange(antennas).reshape([grid[_OWN_PORTS.index(name)] for name in names])
    return theirs.transpose([names.index(name) for name in _OWN_PORTS]).ravel()
