"""The arrays in .npy, .npz, .mat and HDF5 files, read in parts where the format allows it."""

from __future__ import annotations

import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.limits import in_units
from vbl_bs.signal.algebra import Array

BLOCK_BYTES = 2**24  # how much of a large array is in memory at a time

Index = tuple[slice, ...]


@dataclass(frozen=True)
class Variable:
    """An array in a file, with the shape that the program which wrote it would show."""

    name: str
    shape: tuple[int, ...]
    read: Callable[[Index], Array]  # a slice for each axis
    matlab: bool = False  # trailing axes of length 1 may have been dropped
    stacked: bool = False  # the first axis counts separate arrays

    @classmethod
    def of(cls, name: str, array: Array, matlab: bool = False) -> Variable:
        return cls(name, array.shape, array.__getitem__, matlab)

    @classmethod
    def stack(cls, name: str, parts: Sequence[Variable]) -> Variable:
        """Arrays of one shape, along a new first axis."""

        def read(index: Index) -> Array:
            if len(shapes := sorted({part.shape for part in parts})) > 1:
                raise InputError(
                    f"{name} holds arrays of shapes {shapes[0]} and {shapes[-1]}: give them one"
                )
            return np.stack([part.read(index[1:]) for part in parts[index[0]]])

        return cls(name, (len(parts), *parts[0].shape), read, parts[0].matlab, stacked=True)


def read_npy(path: Path) -> Iterator[Variable]:
    with path.open("rb") as file:
        shape, _, dtype = _npy_header(file)

    def read(index: Index) -> Array:
        _refuse_objects(path.name, dtype)
        return np.array(np.load(path, mmap_mode="r")[index])  # mapped afresh, to free the pages

    yield Variable(path.stem, shape, read)


def read_npz(path: Path) -> Iterator[Variable]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.filename.endswith(".npy"):
                with archive.open(entry) as file:
                    shape, _, dtype = _npy_header(file)
                yield Variable(entry.filename[:-4], shape, _Member(path, entry, dtype).read)


def _npy_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is in Fortran order, and the type."""
    npy = np.lib.format
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def _refuse_objects(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{name} holds Python objects, which are never unpickled: save an array of numbers"
        )


def _scratch(owner: object, size: int) -> IO[bytes]:
    """A nameless file with room for ``size`` bytes, which lasts as long as its ``owner``."""
    if size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise InputError(
            f"the data need {in_units(size)} to unpack: set TMPDIR to a folder with room, "
            "or save them as .npy or uncompressed HDF5"
        )
    file = tempfile.TemporaryFile()  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


class _Member:
    """An array in a zip file. That cannot be read in parts, so a large one is unpacked to disk."""

    def __init__(self, path: Path, entry: zipfile.ZipInfo, dtype: np.dtype[Any]) -> None:
        self.path, self.entry, self.dtype = path, entry, dtype

    def read(self, index: Index) -> Array:
        _refuse_objects(self.entry.filename[:-4], self.dtype)
        return np.array(self._open()[index])

    @cached_property
    def _open(self) -> Callable[[], Array]:
        with zipfile.ZipFile(self.path) as archive, archive.open(self.entry) as source:
            if self.entry.file_size <= BLOCK_BYTES:
                return np.lib.format.read_array(source).view
            shape, fortran, dtype = _npy_header(source)
            copy = _scratch(self, self.entry.file_size)
            shutil.copyfileobj(source, copy, BLOCK_BYTES)
            copy.flush()
        return lambda: np.memmap(copy, dtype, "r", 0, shape, "F" if fortran else "C")


class _Compressed:
    """An HDF5 dataset whose chunks may cut across frames, so that each read inflates them all.

    It is unpacked to disk once that waste has cost as much as unpacking does.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._wasted = dataset, 0

    def __getitem__(self, index: Index) -> Any:
        dataset = self._dataset
        spans = [range(length)[part] for length, part in zip(dataset.shape, index, strict=True)]
        inflated = prod(max(len(s), chunk) for s, chunk in zip(spans, dataset.chunks, strict=True))
        self._wasted += inflated - prod(map(len, spans))
        return dataset[index] if self._wasted < dataset.size else np.array(self._open()[index])

    @cached_property
    def _open(self) -> Callable[[], Array]:
        dataset = self._dataset
        copy = _scratch(self, dataset.nbytes)
        copy.truncate(dataset.nbytes)

        def mapped() -> Array:
            return np.memmap(copy, dataset.dtype, "r+", 0, dataset.shape)

        for chunk in dataset.iter_chunks():
            mapped()[chunk] = dataset[chunk]
        return mapped


def read_mat(path: Path) -> Iterator[Variable]:
    """Version 7.3 is HDF5. The earlier ones can only be read whole."""
    import h5py

    if h5py.is_hdf5(path):
        yield from read_hdf5(path)
        return
    from scipy.io import loadmat, whosmat

    size = 2 * 16 * sum(prod(shape) for _, shape, kind in whosmat(path) if kind != "sparse")
    limits.check_memory(size, str(path), "save it with -v7.3, which is read in parts")
    for name, value in loadmat(path).items():
        if not name.startswith("__"):
            yield from _matlab_value(name, value)


def _matlab_value(name: str, value: Any) -> Iterator[Variable]:
    """The fields of a struct are named s/field, and a row or column of cells is stacked."""
    if type(value).__name__.startswith("Matlab"):  # an object, which only MATLAB can read
        yield Variable.of(name, np.empty(0))
    elif hasattr(value, "toarray"):
        yield Variable(name, value.shape, lambda index: value.toarray()[index], matlab=True)
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _matlab_value(f"{name}/{field}", value.flat[0][field])
    elif value.dtype == object and value.size in value.shape and value.size:
        cells = [Variable.of(name, np.asarray(cell), matlab=True) for cell in value.flat]
        yield Variable.stack(name, cells)
    else:
        yield Variable.of(name, value, matlab=True)


def read_hdf5(path: Path) -> Iterator[Variable]:
    import h5py

    file, names = h5py.File(path), list[str]()

    def note(name: str, link: Any) -> None:
        if not isinstance(link, h5py.ExternalLink):  # nothing outside the file is read
            names.append(name)

    file.visititems_links(note)
    for name in names:
        if isinstance(dataset := file.get(name), h5py.Dataset) and not name.startswith("#"):
            yield _dataset(name, dataset)


def _dataset(name: str, dataset: Any) -> Variable:
    """MATLAB stores the axes in reverse, text as UTF-16, and cells as references."""
    kind = dataset.attrs.get("MATLAB_class", b"")
    kind = kind.decode() if isinstance(kind, bytes) else kind
    matlab = bool(kind) or dataset.file.filename.lower().endswith(".mat")
    if getattr(dataset, "shape", None) is None or "MATLAB_empty" in dataset.attrs:
        return Variable.of(name, np.empty(0))
    if kind == "char":
        rows = [row.tobytes().decode("utf-16-le") for row in dataset[()].T]
        return Variable.of(name, np.array(rows), matlab)
    if kind == "cell" and dataset.size in dataset.shape:
        return Variable.stack(name, [_dataset(name, dataset.file[c]) for c in dataset[()].flat])

    large = dataset.compression and dataset.nbytes > BLOCK_BYTES and not dataset.dtype.hasobject
    stored = _Compressed(dataset) if large else dataset

    def read(index: Index) -> Array:
        part = np.asarray(stored[index[::-1]]).T if matlab else np.asarray(stored[index])
        if {"real", "imag"} == set(part.dtype.names or ()):
            return np.asarray(part["real"] + 1j * part["imag"])
        return np.char.decode(part.astype(bytes), "utf-8") if part.dtype.kind in "OS" else part

    return Variable(name, dataset.shape[::-1] if matlab else dataset.shape, read, matlab)


READERS = {
    ".npz": read_npz,
    ".npy": read_npy,
    ".mat": read_mat,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
}
