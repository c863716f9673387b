"""The users' channels at another carrier, read beside their downlink data."""

from vbl_bs.errors import InputError
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Files
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.framed import OUTER_AXES, Framed
from vbl_bs.files.layouts import CHANNEL_AXES
from vbl_bs.signal import axes as ax


def find_uplink(archive: Archive, data: Framed, files: Files) -> Variable | None:
    """A variable that only has the name may be a flag, or the very channel that is scored."""
    named, variable = "uplink" in map(str.lower, files.variables), archive.variables.get("uplink")
    taken = "uplink" in (data.variable.name, *files.variables.values())
    return (
        archive.find("uplink") if named or (variable and variable.is_array and not taken) else None
    )


def read_uplink(variable: Variable, data: Framed, antennas: int, files: Files) -> Framed:
    """By default it has the axes of ``data``. What is selected there is selected here."""
    names = ["tx" if axis == "pilot" else axis for axis in data.axes]
    names = [axis for axis in names if axis != "part" or variable.kind == "real"]
    names = list(ax.split_names(files.uplink_axes or names))
    shape = variable.padded_shape(len(names))
    axes = ax.parse_axes(names, OUTER_AXES + CHANNEL_AXES, variable.name, shape, "uplink_axes")
    lengths = dict(zip(axes, shape, strict=True))
    fitting = {"user": {data.lengths["user"]}, "tx": {data.lengths.get("tx", antennas)}}
    fitting |= {axis: {1, data.lengths[axis]} for axis in ("bs", "frame", "time")}
    for axis, allowed in fitting.items():
        if (length := lengths.get(axis, 1)) not in allowed:
            raise InputError(
                f"{variable.name} has {length} along its {axis} axis, and the downlink has "
                f"{max(allowed)}: make them agree, or name its axes with --uplink-axes"
            )
    alike = {axis for axis in axes if lengths[axis] == data.lengths.get(axis)}
    select = {axis: part for axis, part in files.select.items() if axis in alike}
    return Framed(variable, axes, CHANNEL_AXES, select)


def uplink_frame(uplink: Framed, data: Framed, index: int) -> int:
    """The frame of ``uplink`` that goes with frame ``index`` of ``data``."""
    drop, step = divmod(index % len(data), len(data.kept["time"]))
    steps = len(uplink.kept["time"])
    return drop * steps + step % steps
