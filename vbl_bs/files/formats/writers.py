"""Arrays to .npz, .mat and HDF5 files. A long run's frames wait on disk, not in memory."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.files.formats.variable import BLOCK_BYTES, Index
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.axes import Axes, restore

MAT5_BYTES = 2**28  # version 5 is written from memory, so a larger result goes to version 7.3
_MAT73_HEADER = b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\x00\x02IM"


class Spool:
    """An array that grows in ``file`` by frames with the axes ``order[1:]``.

    It is written out with ``axes``.
    """

    def __init__(self, file: IO[bytes], model: Array, order: Axes, axes: Axes) -> None:
        self._file, self._order, self.axes = file, order, axes
        self._frame_shape, self._frame_bytes, self.dtype = model.shape, model.nbytes, model.dtype
        self._count = 0

    def append(self, frame: Array) -> None:
        if frame.shape != self._frame_shape:
            raise ValueError(f"a frame of shape {frame.shape} among those of {self._frame_shape}")
        self._file.write(frame.astype(self.dtype, casting="same_kind", copy=False).tobytes())
        self._count += 1

    @property
    def shape(self) -> tuple[int, ...]:
        lengths = dict(zip(self._order, (self._count, *self._frame_shape), strict=True))
        return tuple(lengths[axis] for axis in self.axes)

    def blocks(self) -> Iterator[tuple[Index, Array]]:
        """Some frames at a time, each lot with its place in the whole."""
        step = max(1, BLOCK_BYTES // self._frame_bytes)
        self._file.seek(0)
        for start in range(0, self._count, step):
            block = np.frombuffer(self._file.read(step * self._frame_bytes), self.dtype)
            block = block.reshape(-1, *self._frame_shape)
            span = slice(start, start + len(block))
            index = tuple(span if axis == "frame" else slice(None) for axis in self.axes)
            yield index, restore(block, self._order, self.axes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self._file.flush()
        whole = np.memmap(self._file, self.dtype, "r", shape=(self._count, *self._frame_shape))
        return restore(np.asarray(whole), self._order, self.axes)


Variables = Mapping[str, Array | Spool]


def write_npz(path: Path, variables: Variables) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in variables.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                if isinstance(value, Spool) and value.axes[:1] == ("frame",):
                    header = {"descr": value.dtype.str, "fortran_order": False}
                    np.lib.format.write_array_header_1_0(file, header | {"shape": value.shape})
                    file.writelines(block.tobytes() for _, block in value.blocks())
                else:
                    np.lib.format.write_array(file, np.asarray(value), allow_pickle=False)


def write_hdf5(path: Path, variables: Variables) -> None:
    import h5py

    # Through Python's file, as HDF5's own driver crashes when a write fails.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        for name, value in variables.items():
            if value.dtype.kind == "U":
                file[name] = str(value)
                continue
            chunks = _frame_chunks(value) or None
            dataset = file.create_dataset(name, value.shape, value.dtype, chunks=chunks)
            for index, block in _blocks(value):
                dataset[index] = block


def write_mat(path: Path, variables: Variables) -> None:
    if sum(prod(v.shape) * v.dtype.itemsize for v in variables.values()) > MAT5_BYTES:
        write_mat73(path, variables)
        return
    from scipy.io import savemat

    savemat(path, {name: np.asarray(value) for name, value in variables.items()}, appendmat=False)


def write_mat73(path: Path, variables: Variables) -> None:
    """HDF5 behind MATLAB's header, with the axes reversed and at least two of them."""
    import h5py

    with path.open("w+b") as raw, h5py.File(raw, "w", userblock_size=512) as file:
        for name, value in variables.items():
            kind, dtype, decode = _MATLAB_TYPES[value.dtype.kind]
            if kind == "char":
                value = np.frombuffer(str(value).encode("utf-16-le"), dtype)
            shape = (1, 1, *value.shape)[-max(2, len(value.shape)) :]
            chunks = _frame_chunks(value)[::-1] or None
            dataset = file.create_dataset(name, shape[::-1], dtype, chunks=chunks)
            _set_class(dataset, kind)
            if decode:
                dataset.attrs["MATLAB_int_decode"] = np.int32(decode)
            for index, block in _blocks(value):
                turned = np.ascontiguousarray(np.atleast_2d(block).T)
                dataset[index[::-1]] = turned.view(dtype) if turned.dtype.kind == "c" else turned
    with path.open("r+b") as raw:
        raw.write(_MAT73_HEADER)


def _set_class(dataset: Any, kind: str) -> None:
    """As a null-terminated string, which libmatio requires and h5py's attrs cannot write."""
    from h5py import h5a, h5s, h5t

    text = h5t.C_S1.copy()
    text.set_size(len(kind))
    attribute = h5a.create(dataset.id, b"MATLAB_class", text, h5s.create(h5s.SCALAR))
    attribute.write(np.array(kind, "S"), text)


_MATLAB_TYPES: dict[str, tuple[str, Any, int]] = {
    "b": ("logical", np.uint8, 1),
    "U": ("char", np.uint16, 2),
    "i": ("int64", np.int64, 0),
    "f": ("double", np.float64, 0),
    "c": ("double", np.dtype([("real", float), ("imag", float)]), 0),
}


def _blocks(value: Array | Spool) -> Iterator[tuple[Index, Array]]:
    return value.blocks() if isinstance(value, Spool) else iter([((), value)])


def _frame_chunks(value: Array | Spool) -> tuple[int, ...]:
    """A chunk for each lot of frames, so that writing one does not stride through the file."""
    if not isinstance(value, Spool) or len(value.shape) < 3:
        return ()
    _, first = next(value.blocks())
    return first.shape if first.nbytes <= 4 * BLOCK_BYTES else ()


_WRITERS = {".npz": write_npz, ".mat": write_mat, ".h5": write_hdf5, ".hdf5": write_hdf5}


def writer_for(path: Path, mat73: bool = False) -> Callable[[Path, Variables], None]:
    """The writer of the format that the suffix names."""
    if (writer := _WRITERS.get(path.suffix.lower())) is None:
        raise InputError(f"cannot write {path}: give a name that ends in {', '.join(_WRITERS)}")
    if mat73 and writer is not write_mat:
        raise InputError(f"--mat73 is for .mat files: rename {path}, or leave it out")
    return write_mat73 if mat73 else writer
