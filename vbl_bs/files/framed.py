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
from vbl_bs.signal.axes import Axes, arrange, as_array

# "time" counts frames within a "frame", "bs" is the transmitter, and "part" is (real, imaginary).
OUTER_AXES = ("part", "bs", "frame", "time")
_LARGEST = np.float64(1e100)  # whose sums of squares are still finite


class Framed:
    """``self[f]`` is frame f: finite, in double precision, and with the ``inner`` axes.

    ``axes`` name the variable's own, and ``select`` keeps a part of some of them.
    """

    def __init__(
        self, variable: Variable, axes: Axes, inner: Axes, select: Mapping[str, Choice] = {}
    ) -> None:
        self.variable, self.axes, self._order = variable, axes, OUTER_AXES + inner
        self.lengths = dict.fromkeys(self._order, 1) | dict(zip(axes, variable.shape, strict=False))
        self.kept: dict[str, Sequence[int]] = {
            axis: range(length) for axis, length in self.lengths.items()
        }
        for axis, choice in select.items():
            if axis not in axes:
                raise unknown("axis to select", axis, axes)
            self.kept[axis] = _choose(axis, self.lengths[axis], choice)
        self.shape = tuple(len(self.kept[axis]) for axis in inner)
        self._check()
        self._along = "frame" if len(self.kept["frame"]) > 1 else "time"
        self._per_entry = len(self) // len(self.kept[self._along])
        entry_bytes = 16 * prod(len(_cover(v)) for k, v in self.kept.items() if k != self._along)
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

    def _read(self, start: int) -> Array:
        kept = self.kept | {self._along: self.kept[self._along][start : start + self._entries]}
        spans = [kept[axis] for axis in self.axes][: len(self.variable.shape)]
        covers = [_cover(span) for span in spans]
        block = self.variable.read(tuple(slice(c.start, c.stop, c.step) for c in covers))
        for axis, (span, cover) in enumerate(zip(spans, covers, strict=True)):
            if span is not cover:
                block = block.take(np.subtract(span, cover.start), axis)
        block = as_array(self.variable.name, block)
        if not (finite := abs(block) < _LARGEST).all():
            first = np.unravel_index(finite.argmin(), block.shape)
            index = [span[int(i)] for span, i in zip(spans, first, strict=True)]
            place = tuple(i + 1 for i in index) if self.variable.matlab else index
            raise InputError(
                f"{self.variable.name}{place} is {block[first]}: replace or remove such values"
            )
        block = arrange(block, self.axes[: block.ndim], self._order)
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


def _cover(kept: Sequence[int]) -> range:
    """What has to be read, since files are read by slices."""
    return kept if isinstance(kept, range) else range(min(kept), max(kept) + 1)
