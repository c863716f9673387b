"""An array in a file, and the ways in which several make one."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import IO, Any

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.limits import in_units
from vbl_bs.signal.algebra import Array

BLOCK_BYTES = 2**24  # how much of a large array is in memory at a time

Index = tuple[slice, ...]


@dataclass(frozen=True)
class Variable:
    """An array with the shape that the program which wrote it would show."""

    name: str
    shape: tuple[int, ...]
    kind: str  # "complex", "real", "text", or what else it is
    read: Callable[[Index], Array]  # a slice for each axis
    matlab: bool = False  # trailing axes of length 1 may have been dropped
    stacked: bool = False  # the first axis counts separate arrays

    @property
    def is_array(self) -> bool:
        """Whether it holds several numbers."""
        return self.kind in ("complex", "real") and prod(self.shape) > 1

    def padded_shape(self, axes: int) -> tuple[int, ...]:
        """The shape, with the trailing ones that MATLAB may have dropped."""
        return self.shape + (1,) * (axes - len(self.shape)) * self.matlab

    @classmethod
    def of(cls, name: str, array: Array, matlab: bool = False) -> Variable:
        return cls(name, array.shape, kind_of(array.dtype), array.__getitem__, matlab)

    @classmethod
    def unreadable(cls, name: str, shape: tuple[int, ...], kind: str, remedy: str) -> Variable:
        """It is listed, and refused only if it is needed."""

        def read(index: Index) -> Array:
            raise InputError(f"{name} is a {kind}: {remedy}")

        return cls(name, shape, kind, read)

    @classmethod
    def matlab_object(cls, name: str, kind: str) -> Variable:
        remedy = "save it in 'single quotes'" if kind == "string" else "save a plain array"
        return cls.unreadable(name, (), f"MATLAB {kind}", f"only MATLAB reads those, so {remedy}")

    @classmethod
    def stack(cls, name: str, parts: Sequence[Variable]) -> Variable:
        """Arrays of one shape, along a new first axis."""
        first = _first_alike(name, parts)

        def read(index: Index) -> Array:
            return np.stack([part.read(index[1:]) for part in parts[index[0]]])

        kind = "complex" if any(part.kind == "complex" for part in parts) else first.kind
        return cls(name, (len(parts), *first.shape), kind, read, first.matlab, stacked=True)

    @classmethod
    def pair(cls, real: Variable, imaginary: Variable) -> Variable:
        name = f"{real.name},{imaginary.name}"
        if {real.kind, imaginary.kind} != {"real"}:
            raise InputError(f"{name} must be a real and an imaginary part: name two real arrays")

        def read(index: Index) -> Array:
            return np.asarray(real.read(index) + 1j * imaginary.read(index))

        return replace(_first_alike(name, [real, imaginary]), name=name, kind="complex", read=read)


def _first_alike(name: str, parts: Sequence[Variable]) -> Variable:
    if len(shapes := sorted({part.shape for part in parts})) > 1:
        raise InputError(
            f"{name} holds arrays of shapes {shapes[0]} and {shapes[-1]}: give them one"
        )
    return parts[0]


def gather(
    name: str, elements: Array, open_: Callable[[Any], Iterator[Variable]]
) -> Iterator[Variable]:
    """The variables in MATLAB's cells or array of structs. ``open_`` lists those of an element.

    What all elements hold alike is one array, as ue.h is for ue(k).h. The rest is listed apart.
    """
    elements = np.atleast_1d(elements.squeeze())

    def inside(element: Any) -> Mapping[str, Variable]:
        found = gather("", element, open_) if elements.ndim > 1 else open_(element)
        return {variable.name: variable for variable in found}

    held = [inside(element) for element in elements]
    for field in dict.fromkeys(field for element in held for field in element):
        parts = {k: element[field] for k, element in enumerate(held, 1) if field in element}
        if len(parts) == len(held) and len({part.shape for part in parts.values()}) == 1:
            yield Variable.stack(name + field, list(parts.values()))
        else:
            yield from (replace(part, name=f"{name}{{{k}}}{field}") for k, part in parts.items())


def kind_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "c" or set(dtype.names or ()) == {"real", "imag"}:
        return "complex"
    return "real" if dtype.kind in "biuf" else "text" if dtype.kind in "US" else dtype.name


def scratch(owner: object, size: int) -> IO[bytes]:
    """A nameless file with room for ``size`` bytes, which lasts as long as its ``owner``."""
    if size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise InputError(
            f"the data need {in_units(size)} to unpack: set TMPDIR to a folder with room, "
            "or save them as .npy or uncompressed HDF5"
        )
    file = tempfile.TemporaryFile()  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file
