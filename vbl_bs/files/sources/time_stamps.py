"""The times of a file's frames, which tracking follows."""

from typing import cast

import numpy as np

from vbl_bs.files.archive import Archive, whole
from vbl_bs.files.framed import Framed
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.axes import as_array, numeric


def read_time_stamps(archive: Archive, data: Framed) -> Array | None:
    """(drop, step) in seconds, from one stamp for each frame or for each step of a time axis."""
    if (variable := archive.find_apart("time", data.variable)) is None:
        return None
    frames, steps = data.lengths["frame"], data.lengths["time"]
    along = [axis for axis in data.axes if axis in ("frame", "time") and data.lengths[axis] > 1]
    shape = [length for length in variable.shape if length > 1]
    if shape not in ([data.lengths[axis] for axis in along], [steps], [frames * steps]):
        if "time" not in archive.names:  # it is something else of that name
            return None
        raise archive.error(f"{variable.name} does not fit: give the seconds of each frame")
    stamps = as_array(variable.name, whole(variable), "iuf")  # tracking must know its precision
    numeric(variable.name, stamps)
    stamps = stamps.squeeze().T if along == ["time", "frame"] else stamps
    stamps = np.broadcast_to(stamps.reshape(-1, steps), (frames, steps))
    stamps = stamps[np.ix_(data.kept["frame"], data.kept["time"])]
    return None if stamps.size == 1 else stamps.T if stamps.shape[1] == 1 else stamps


def time_of(stamps: Array, frame: int) -> float:
    """With each further drop, and past the file's end, the clock goes on from where it was."""
    drop, step = divmod(frame, stamps.shape[1])
    if drop == 0:
        return cast(float, stamps[0, step])
    elapsed = stamps.astype(float) - stamps[:, :1]
    period = elapsed.max() + np.median(np.diff(elapsed))
    return float(stamps[0, 0]) + float(drop * period + elapsed[drop % len(stamps), step])
