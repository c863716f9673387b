"""A variable with named axes, served one frame at a time."""

import re
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from vbl_bs import limits
from vbl_bs.errors import InputError, unknown
from vbl_bs.files.config import Choice
from vbl_bs.files.formats.variable import BLOCK_BYTES, Variable
from vbl_bs.files.reading import AmbiguousError
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.axes import (
    OBSERVATION_AXES,
    PANEL,
    Axes,
    arrange,
    as_array,
    panel_sides,
    parse_groups,
    split_groups,
    split_names,
)

_LARGEST = np.float64(1e100)  # whose sums of squares are still finite
# "time" counts frames within a "frame", "bs" is the transmitter, and "part" is (real, imaginary).
_OUTER_AXES = ("part", "bs", "frame", "time")


class Framed:
    """``self[f]`` is frame f, in double precision and with the ``inner`` axes.

    Args:
        axes: the variable's own, as the user gave them with ``option``.
        select: the part to keep of some of them.
        array: the panel, if the user has named one.
        ports: the order in which the axes of a panel become tx. By default it is that which a
            reshape gives in the program that wrote the file.
        beside: the lengths of the data for which ``select`` was meant, if this is another
            variable. It then applies to the axes that are as long.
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
        beside: Mapping[str, int] = {},
    ) -> None:
        self.variable = variable
        self._has_gaps = inner == OBSERVATION_AXES[1:]  # NaN in R was not received
        self.text = axes.lower() if isinstance(axes, str) else ",".join(axes)
        allowed = (_OUTER_AXES if inner[-1] == "tx" else ("part", "frame")) + inner
        shape, known = variable.padded_shape(len(split_groups(self.text))), panel_sides(array)
        self._groups = parse_groups(
            self.text, allowed, variable.name, shape, option, known | {"part": 2}
        )
        named = {name: length for group in self._groups for name, length in group.items()}
        self.axes = tuple(named)
        self.panel = tuple(name for name in named if name in PANEL and "tx" in inner)
        in_file = self.panel[::-1] if variable.matlab else self.panel
        self.ports = split_names(ports or [*(n for n in PANEL if n not in in_file), *in_file])
        parts = {axis: self.ports if axis == "tx" and self.panel else (axis,) for axis in inner}
        self._order = sum(parts.values(), _OUTER_AXES)
        self.lengths = dict.fromkeys(self._order, 1) | named
        self.kept: dict[str, Sequence[int]] = {a: range(n) for a, n in self.lengths.items()}
        for axis, choice in select.items():
            if axis not in named and not beside:
                raise unknown("axis to select", axis, named)
            if axis in named and beside.get(axis, named[axis]) == named[axis]:
                self.kept[axis] = _choose(axis, named[axis], choice)
        self.shape = tuple(prod(len(self.kept[part]) for part in parts[axis]) for axis in inner)
        self.lengths |= {axis: prod(self.lengths[part] for part in parts[axis]) for axis in inner}
        if (count := len(self.kept["bs"])) > 1 and not beside:
            problem = f"{variable.name} has {count} base stations: choose one with --select bs=0"
            raise AmbiguousError(problem, {"select.bs": 0})
        if "part" in named and len(self.kept["part"]) != 2:
            raise InputError(f"the part axis of {variable.name} is not a (real, imaginary) pair")
        self._along = "frame" if len(self.kept["frame"]) > 1 else "time"
        self._per_entry = len(self) // len(self.kept[self._along])
        entry_bytes = 16 * prod(map(len, self._covers(self.kept | {self._along: range(1)})))
        limits.check_memory(3 * entry_bytes, f"a frame of {variable.name}", "use a smaller part")
        regular = isinstance(self.kept[self._along], range)
        self._entries = max(1, BLOCK_BYTES // entry_bytes * regular)
        self._number, self._block = -1, np.empty(0)

    def check_lengths(self, other: str, remedy: str, **lengths: set[int]) -> None:
        """Refuse an axis that has none of the ``lengths`` that ``other`` allows it."""
        for axis, allowed in lengths.items():
            if self.lengths[axis] not in allowed:
                raise InputError(
                    f"{self.variable.name} has {self.lengths[axis]} along its {axis} axis, and "
                    f"{other} has {max(allowed)}: {remedy}"
                )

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
