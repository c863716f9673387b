"""A variable with named axes, served one frame at a time."""

import re
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from vbl_bs import limits
from vbl_bs.errors import InputError, unknown
from vbl_bs.files.axis_names import PANEL, parse_groups
from vbl_bs.files.config import Choice
from vbl_bs.files.formats.variable import BLOCK_BYTES, Variable
from vbl_bs.files.reading import AmbiguousError
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.axes import OBSERVATION_AXES, Axes, arrange, as_array, split_names

_LARGEST = np.float64(1e100)  # whose sums of squares are still finite
_OUTER_AXES = ("part", "bs", "frame", "time")


def allowed_axes(inner: Axes) -> Axes:
    """The names for a variable whose frames have the ``inner`` axes.

    "part" is (real, imaginary). In a channel, "bs" is the transmitter, and "time" counts frames
    within a "frame".
    """
    return (_OUTER_AXES if inner[-1] == "tx" else ("part", "frame")) + inner


class Framed:
    """``self[f]`` is frame f, in double precision and with the ``inner`` axes.

    Args:
        axes: the variable's own, as the user gave them with ``option``.
        select: the part to keep of some of them.
        array: the panel, if the user has named one.
        ports: the order in which the axes of a panel become tx. By default it is that which a
            reshape gives in the program that wrote the file.
    """

    def __init__(
        self,
        variable: Variable,
        axes: str | Axes,
        inner: Axes,
        select: Mapping[str, Choice] = {},
        option: str = "axes",
        array: str = "",
        ports: str | None = None,
    ) -> None:
        self.variable = variable
        self._has_gaps = inner == OBSERVATION_AXES[1:]  # NaN in R was not received
        self.text = axes.lower() if isinstance(axes, str) else ",".join(axes)
        self._groups = parse_groups(variable, self.text, allowed_axes(inner), option, array)
        named = {name: length for group in self._groups for name, length in group.items()}
        self.axes = tuple(named)
        self.panel = tuple(name for name in named if name in PANEL and "tx" in inner)
        self.ports = _port_names(ports, self.panel[::-1] if variable.matlab else self.panel)
        parts = {axis: self.ports if axis == "tx" and self.panel else (axis,) for axis in inner}
        self._order = sum(parts.values(), _OUTER_AXES)
        self.lengths = dict.fromkeys(self._order, 1) | named
        self.kept: dict[str, Sequence[int]] = {a: range(n) for a, n in self.lengths.items()}
        for axis, choice in select.items():
            if axis not in named:
                raise unknown("axis to select", axis, named)
            self.kept[axis] = _choose(axis, named[axis], choice)
        self.shape = tuple(prod(len(self.kept[part]) for part in parts[axis]) for axis in inner)
        self.lengths |= {axis: prod(self.lengths[part] for part in parts[axis]) for axis in inner}
        self._check()
        self._along = "frame" if len(self.kept["frame"]) > 1 else "time"
        self._per_entry = len(self) // len(self.kept[self._along])
        entry_bytes = 16 * prod(map(len, self._covers(self.kept | {self._along: range(1)})))
        limits.check_memory(3 * entry_bytes, f"a frame of {variable.name}", "use a smaller part")
        regular = isinstance(self.kept[self._along], range)
        self._entries = max(1, BLOCK_BYTES // entry_bytes * regular)
        self._number, self._block = -1, np.empty(0)

    def _check(self) -> None:
        name = self.variable.name
        if (count := len(self.kept["bs"])) > 1:
            raise AmbiguousError(
                f"{name} has {count} base stations: choose one with --select bs=0", {"select.bs": 0}
            )
        if "part" in self.axes and len(self.kept["part"]) != 2:
            raise InputError(f"the part axis of {name} is not a (real, imaginary) pair: see --axes")

    def __len__(self) -> int:
        return len(self.kept["frame"]) * len(self.kept["time"])

    def __getitem__(self, frame: int) -> Array:
        number, place = divmod(frame % len(self), self._entries * self._per_entry)
        if number != self._number:
            self._number, self._block = number, self._read(number * self._entries)
        return np.array(self._block[place], np.result_type(self._block, float), order="C")

    def origin(self, frame: int) -> int:
        """Where frame ``frame`` stands along the file's own frame axis."""
        return self.kept["frame"][frame % len(self) // len(self.kept["time"])]

    def scan(self, count: int) -> None:
        """Read the first ``count`` frames, so that a bad value is refused before work starts."""
        for frame in range(0, min(count, len(self)), self._entries * self._per_entry):
            self[frame]

    def _places(self, kept: Mapping[str, Sequence[int]]) -> list[Sequence[int]]:
        """The indices to keep along each of the file's own axes."""
        places = []
        for group in self._groups[: len(self.variable.shape)]:
            spans = [kept[name] for name in group]
            if len(spans) > 1:
                joint = np.ravel_multi_index(np.ix_(*spans), tuple(group.values()))
                spans = [joint.ravel().tolist()]
            places += spans
        return places

    def _covers(self, kept: Mapping[str, Sequence[int]]) -> list[range]:
        """What has to be read, since files are read by slices."""
        places = self._places(kept)
        return [at if isinstance(at, range) else range(min(at), max(at) + 1) for at in places]

    def _read(self, start: int) -> Array:
        kept = self.kept | {self._along: self.kept[self._along][start : start + self._entries]}
        places, covers = self._places(kept), self._covers(kept)
        block = self.variable.read(tuple(slice(c.start, c.stop, c.step) for c in covers))
        for axis, (indices, cover) in enumerate(zip(places, covers, strict=True)):
            if indices != cover:
                block = block.take(np.subtract(indices, cover.start), axis)
        block = as_array(self.variable.name, block)
        usable = (abs(block) < _LARGEST) | (np.isnan(abs(block)) & self._has_gaps)
        if not usable.all():
            first = np.unravel_index(usable.argmin(), block.shape)
            index = [indices[int(i)] for indices, i in zip(places, first, strict=True)]
            place = tuple(i + 1 for i in index) if self.variable.matlab else index
            raise InputError(
                f"{self.variable.name}{place} is {block[first]}: replace or remove such values"
            )
        block = block.reshape([len(kept[name]) for name in self.axes])
        block = arrange(block, self.axes, self._order)
        block = block[0] + 1j * block[1] if "part" in self.axes else block
        return block.reshape(-1, *self.shape)


def _port_names(ports: str | None, in_file: Axes) -> Axes:
    return split_names(ports or [*(name for name in PANEL if name not in in_file), *in_file])


def _choose(axis: str, length: int, choice: Choice) -> Sequence[int]:
    """Python's forms 3, -1, :20, 10:30 and ::12, or a list of them."""
    text = ",".join(map(str, choice)) if isinstance(choice, list) else str(choice)
    spans = [_span(length, part) for part in text.replace(" ", "").strip("[]").split(",")]
    if not all(spans):
        raise InputError(
            f"cannot select {axis}={text} of {length}: give an index from 0, START:STOP:STEP, "
            "or a list of those"
        )
    return spans[0] if len(spans) == 1 else [index for span in spans for index in span]


def _span(length: int, text: str) -> range:
    if not (match := re.fullmatch(r"(?=.)(-?\d+)?(?:(:)(-?\d+)?(?::([1-9]\d*))?)?", text)):
        return range(0)
    start, stop, step = (int(group) if group else None for group in match.group(1, 3, 4))
    if not match[2] and start is not None:
        stop = start + 1 or None
    return range(length)[start:stop:step]
