"""The axes and port orders of users' arrays, as they name them or as their tools have them."""

from typing import NamedTuple

import numpy as np

from vbl_bs.errors import InputError, unknown
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.framed import OUTER_AXES
from vbl_bs.files.inspection.orders import Orders
from vbl_bs.files.reading import AmbiguousError
from vbl_bs.limits import LIMITS
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.axes import Axes, split_names

CHANNEL_AXES = ("user", "subband", "rx", "tx")
OWN_PORTS = ("pol", "col", "row")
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


def channel_axes(H: Variable, named: str | None, layout: Layout | None, users: int | None) -> Axes:
    """The names of H's axes. ``users`` is their number, if the file's labels tell it."""
    names = split_names(named or (_layout_axes(H, layout) if layout else _default_axes(H, users)))
    shape = H.padded_shape(len(names))
    axes = ax.parse_axes(names, OUTER_AXES + CHANNEL_AXES, H.name, shape, "axes")
    length = dict(zip(axes, shape, strict=True))
    if not named and length.get("rx", 1) > length["tx"]:
        order = ",".join(from_the_other_end(axes))
        raise AmbiguousError(
            f"{H.name} looks like an uplink, with {length['tx']} transmit and {length['rx']} "
            f"receive antennas: add --axes {order} to read its transpose as the downlink, or "
            f"--axes {','.join(axes)} to read it as it is",
            {"axes": order},
        )
    return axes


def from_the_other_end(axes: Axes) -> Axes:
    """The axes of an uplink, whose receiver is the base station."""
    swapped = ("rx", "tx", "user", "bs") if "bs" in axes else ("rx", "tx")
    return tuple(_OTHER_END[axis] if axis in swapped else axis for axis in axes)


def _layout_axes(H: Variable, layout: Layout) -> str:
    if layout is LAYOUTS["quadriga"] and (H.stacked or H.matlab):
        return layout.axes[5] if H.stacked else "rx,tx,subband,time,user"  # cells, or cat(5, ...)
    if axes := layout.axes.get(len(H.padded_shape(min(layout.axes)))):
        return axes
    raise InputError(
        f"{H.name} has shape {H.shape}, but that layout is {' or '.join(layout.axes.values())}: "
        "name the axes with --axes"
    )


def _default_axes(H: Variable, users: int | None) -> str:
    """This package's own order, unless the lengths or the data leave it in doubt."""
    orders = Orders(H, users)
    if axes := _DEFAULT_AXES.get(len(H.shape)):
        length = dict(zip(split_names(axes), H.shape, strict=True))
        labelled = length["user"] == users and length["rx"] < length["tx"]
        if labelled or length["user"] > LIMITS["users"]:  # nothing else is that long
            return axes
        # Published .mat sets are often antennas x users x drops.
        usual = H.stacked or not (H.matlab and len(H.shape) == 3)
        reversible = length["tx"] < length["user"] <= LIMITS["antennas"]
        plausible = usual and not reversible and length["rx"] <= 4 and length["tx"] >= 8
        likeliest = not H.stacked or orders.ranked(1) == [split_names(axes)]
        if plausible and likeliest and not orders.better_than(split_names(axes)):
            return axes
    raise _ambiguous(H, orders, f", or give --layout {'|'.join(LAYOUTS)}")


def observation_axes(R: Variable, Q: Variable, named: str | None, users: int | None) -> Axes:
    """The names of R's axes. A result file calls the last one tx, after H_hat."""
    allowed = ("part", *ax.OBSERVATION_AXES)
    if names := tuple("pilot" if name == "tx" else name for name in split_names(named or "")):
        return ax.parse_axes(names, allowed, R.name, R.padded_shape(len(names)), "axes")
    shape = R.padded_shape(len(R.shape) + (Q.shape[1:] == (1,)))  # MATLAB drops a single pilot
    in_parts = R.kind == Q.kind == "real" and Q.shape[2:] == (2,)
    lengths = Q.shape[:2] if in_parts else Q.shape
    orders = Orders(R, users, "pilot", lengths)
    if len(shape) in (3, 4):
        axes = ("frame", "user", "rx", "pilot")[-len(shape) :]
        fitting = shape[-1] in lengths or not orders.ranked(1)
        if fitting and (shape[-3] == users or not orders.better_than(axes)):
            return axes
    raise _ambiguous(R, orders, "")


def refuse_unnamed_parts(Q: Variable, pilots: int) -> None:
    """Beside an R that has its real and imaginary parts along an axis, Q may have them too."""
    if Q.kind == "real" and len(Q.shape) == 3 and 2 in Q.shape:
        place = Q.shape.index(2)
        names = ["tx", "pilot"] if np.delete(Q.shape, place)[1] == pilots else ["pilot", "tx"]
        axes = ",".join([*names[:place], "part", *names[place:]])
        raise AmbiguousError(
            f"the axes of {Q.name} {Q.shape} are ambiguous: --pilot-axes {axes} fits best",
            {"pilot_axes": axes},
        )


def _ambiguous(variable: Variable, orders: Orders, otherwise: str) -> AmbiguousError:
    ranked = [",".join(order) for order in orders.ranked()]
    offer = f"--axes {ranked[0]} fits best" if ranked else "name them with --axes"
    offer += f", then {' or '.join(ranked[1:])}" * (len(ranked) > 1)
    return AmbiguousError(
        f"the axes of {variable.name} {variable.shape} are ambiguous: {offer}{otherwise}",
        {"axes": ranked[0]} if ranked else None,
    )


def port_order(ports: str | None, array: str, antennas: int) -> Array:
    """(N,) the user's index of each of this package's ports, for a panel numbered as ``ports``."""
    names = split_names(ports or OWN_PORTS)
    if sorted(names) != sorted(OWN_PORTS):
        raise InputError(f"bad ports {ports!r}: give pol, col and row, slowest first")
    grid = Basis.parse(array, antennas).grid or (1, antennas, 1)
    theirs = np.arange(antennas).reshape([grid[OWN_PORTS.index(name)] for name in names])
    return theirs.transpose([names.index(name) for name in OWN_PORTS]).ravel()
