"""HDF5 files, among them MAT files of version 7.3."""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.files.formats.variable import BLOCK_BYTES, Index, Variable, gather, kind_of, scratch
from vbl_bs.signal.algebra import Array


def read_hdf5(path: Path) -> Iterator[Variable]:
    import h5py

    return _variables("", h5py.File(path), ())


def _variables(name: str, node: Any, parents: tuple[Any, ...]) -> Iterator[Variable]:
    """MATLAB stores a struct as a group, and cells and arrays of structs as references."""
    import h5py

    if node is None or node in parents:  # a broken link, or a loop
        return
    kind = node.attrs.get("MATLAB_class", "")
    kind = kind.decode() if isinstance(kind, bytes) else str(kind)
    matlab = bool(kind) or node.file.filename.lower().endswith(".mat")
    if "MATLAB_object_decode" in node.attrs:
        yield Variable.matlab_object(name, kind)
    elif "MATLAB_sparse" in node.attrs:
        yield _sparse(name, node)
    elif isinstance(node, h5py.Group):
        prefix = name + ("." if matlab else "/") if parents else ""
        for key in node:  # links to other files are not followed, and #refs# is reached by cells
            if key[0] != "#" and not isinstance(node.get(key, getlink=True), h5py.ExternalLink):
                yield from _variables(prefix + key, node.get(key), (*parents, node))
    elif getattr(node, "shape", None) is None or "MATLAB_empty" in node.attrs:
        yield Variable.of(name, np.empty(0))
    elif kind == "char":
        rows = [row.tobytes().decode("utf-16-le") for row in node[()].T]
        yield Variable.of(name, np.array(rows), matlab)
    elif matlab and h5py.check_ref_dtype(node.dtype):
        yield from gather(
            name, node[()].T, lambda ref: _variables("", node.file[ref], (*parents, node))
        )
    else:
        yield _dataset(name, node, matlab)


def _dataset(name: str, dataset: Any, matlab: bool) -> Variable:
    """MATLAB stores the axes in reverse."""
    large = dataset.compression and dataset.nbytes > BLOCK_BYTES and not dataset.dtype.hasobject
    stored = _Compressed(dataset) if large else dataset

    def read(index: Index) -> Array:
        if dataset.is_virtual:
            _check_parts(name, dataset)
        part = np.asarray(stored[index[::-1]]).T if matlab else np.asarray(stored[index])
        if part.dtype.kind in "OS":
            return np.asarray(np.char.decode(part.astype(bytes), "utf-8"))
        return _numbers(part)

    kind = "text" if dataset.dtype.hasobject else kind_of(dataset.dtype)
    return Variable(name, dataset.shape[::-1] if matlab else dataset.shape, kind, read, matlab)


def _numbers(stored: Array) -> Array:
    if stored.dtype.names and kind_of(stored.dtype) == "complex":
        return np.asarray(stored["real"] + 1j * stored["imag"])
    return stored


def _sparse(name: str, group: Any) -> Variable:
    """Compressed columns. A matrix of zeros has neither data nor rows."""
    shape = int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1
    data, rows, starts = (_numbers(np.asarray(group.get(k, ()))) for k in ("data", "ir", "jc"))

    def read(index: Index) -> Array:
        from scipy.sparse import csc_array

        return np.asarray(csc_array((data, rows, starts), shape)[index].toarray())

    return Variable(name, shape, kind_of(data.dtype), read, matlab=True)


def _check_parts(name: str, dataset: Any) -> None:
    """HDF5 reads a missing part of a virtual data set as zeros, which look like blocked users."""
    import h5py

    here, sources = Path(dataset.file.filename), dataset.virtual_sources()
    for _, file_name, inner, _ in sources:
        places = [here] if file_name == "." else [here.parent / file_name, Path(file_name)]
        path = next((place for place in places if place.is_file()), None)
        if path is None or inner not in h5py.File(path):
            raise InputError(
                f"{name} is a virtual data set, and its part {inner} in {file_name} is missing: "
                f"put that file beside {here.name}"
            )
    if sum(source.vspace.get_select_npoints() for source in sources) < dataset.size:
        raise InputError(f"{name} is a virtual data set with a gap: give each part a source")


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
        copy = scratch(self, dataset.nbytes)
        copy.truncate(dataset.nbytes)

        def mapped() -> Array:
            return np.memmap(copy, dataset.dtype, "r+", 0, dataset.shape)

        for chunk in dataset.iter_chunks():
            mapped()[chunk] = dataset[chunk]
        return mapped
