"""MAT files before version 7.3, which can only be read whole."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

from vbl_bs import limits
from vbl_bs.files.formats.variable import Variable, gather, kind_of


def read_mat5(path: Path) -> Iterator[Variable]:
    from scipy.io import matlab

    # SciPy calls every MATLAB object "None" and cannot size it, so variables are taken singly.
    with path.open("rb") as file:
        version, _ = matlab.matfile_version(file)
        parts = matlab.varmats_from_mat(file) if version else [("", path)]
    size = 0
    for _, part in parts:
        with suppress(TypeError):
            size += sum(prod(shape) for _, shape, kind in matlab.whosmat(part) if kind != "sparse")
        limits.check_memory(2 * 16 * size, str(path), "save it with -v7.3, which is read in parts")
        for name, value in matlab.loadmat(part).items():
            if not name.startswith("__"):
                yield from _variables(_text(value[0][0]) if name == "None" else name, value)


def _variables(name: str, value: Any) -> Iterator[Variable]:
    from scipy.io import matlab

    if isinstance(value, matlab.MatlabOpaque):
        yield Variable.matlab_object(name, _text(value[0][-2]))
    elif isinstance(value, matlab.MatlabFunction | matlab.MatlabObject):
        yield Variable.matlab_object(name, "object")
    elif hasattr(value, "toarray"):
        kind = kind_of(value.dtype)
        yield Variable(name, value.shape, kind, lambda index: value.toarray()[index], matlab=True)
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _variables(f"{name}.{field}", value.flat[0][field])
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from gather(f"{name}.{field}", value[field], partial(_variables, ""))
    elif value.dtype == object and value.size and value.flat[0] is not None:
        yield from gather(name, value, partial(_variables, ""))
    else:
        yield Variable.of(name, value, matlab=True)


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
