"""NumPy's .npy and .npz files. Nothing in them is ever unpickled."""

import shutil
import zipfile
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from vbl_bs.files.formats.variable import BLOCK_BYTES, Index, Variable, kind_of, scratch
from vbl_bs.signal.algebra import Array


def read_npy(path: Path) -> Iterator[Variable]:
    def read(index: Index) -> Array:
        return np.array(np.load(path, mmap_mode="r")[index])  # mapped afresh, to free the pages

    with path.open("rb") as file:
        yield _variable(path.stem, file, read)


def read_npz(path: Path) -> Iterator[Variable]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.filename.endswith(".npy"):
                with archive.open(entry) as file:
                    yield _variable(entry.filename[:-4], file, _Member(path, entry).read)


def _variable(name: str, file: IO[bytes], read: Callable[[Index], Array]) -> Variable:
    shape, _, dtype = _header(file)
    if dtype.hasobject:
        remedy = "those are never unpickled, so save an array of numbers"
        return Variable.unreadable(name, shape, "Python object", remedy)
    return Variable(name, shape, kind_of(dtype), read)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is in Fortran order, and the type."""
    npy = np.lib.format
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


class _Member:
    """An array in a zip file. That cannot be read in parts, so a large one is unpacked to disk."""

    def __init__(self, path: Path, entry: zipfile.ZipInfo) -> None:
        self.path, self.entry = path, entry

    def read(self, index: Index) -> Array:
        return np.array(self._open()[index])

    @cached_property
    def _open(self) -> Callable[[], Array]:
        with zipfile.ZipFile(self.path) as archive, archive.open(self.entry) as source:
            if self.entry.file_size <= BLOCK_BYTES:
                return np.lib.format.read_array(source).view
            shape, fortran, dtype = _header(source)
            copy = scratch(self, self.entry.file_size)
            shutil.copyfileobj(source, copy, BLOCK_BYTES)
            copy.flush()
        return lambda: np.memmap(copy, dtype, "r", 0, shape, "F" if fortran else "C")
