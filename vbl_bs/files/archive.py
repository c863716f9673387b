"""A user's file of arrays: which variable is which, and what to say when that is unclear."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from vbl_bs import limits
from vbl_bs.errors import InputError, unknown
from vbl_bs.files.formats import READERS
from vbl_bs.files.formats.variable import Index, Variable
from vbl_bs.files.paths import find_all
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.rays import Rays

_OF_USERS = ("R", "H", "uplink", *Rays._fields)
ROLES: tuple[str, ...] = (
    *_OF_USERS,
    "Q",
    "noise_var",
    "groups",
    "time",
    "covariances",
    "dictionary",
)
ROLES += ("carrier_hz", "calibration")
MAX_VALUES = 10**11  # in one variable
_LISTED = 20


class Archive:
    """A file, or those that match a pattern with their arrays stacked along a new first axis.

    ``names`` gives the file's own name for some of the ``ROLES``.
    """

    def __init__(self, name: str, names: Mapping[str, str]) -> None:
        self.label, self.paths = name, find_all(name)
        self.rename(names)
        self._files = [self._open(path) for path in self.paths]
        self.variables = self._files[0] if len(self._files) == 1 else self._stack_files()

    def rename(self, names: Mapping[str, str]) -> None:
        roles = {role.lower(): role for role in ROLES}
        for role in names:
            if role.lower() not in roles:
                raise unknown("variable to name", role, ROLES)
        self.names = {roles[role.lower()]: own for role, own in names.items()}

    def find(self, role: str) -> Variable | None:
        """An optional variable. If the user named it, it must be there; "" ignores it."""
        if role in self.names:
            return self.require(role) if self.names[role] else None
        variable = self.variables.get(role)
        return self.require(role) if variable and prod(variable.shape) else None

    def find_apart(self, role: str, data: Variable) -> Variable | None:
        """As ``find``, but one that only has the name may be a flag, or the ``data`` themselves."""
        variable = self.variables.get(role)
        unclaimed = variable and variable.is_array and role not in (data.name, *self.names.values())
        return self.find(role) if role in self.names or unclaimed else None

    def require(self, role: str, alone: bool = False) -> Variable:
        """With ``alone``, a file's only array will do, whatever its name."""
        name = self.names.get(role, role)
        if alone and not self.is_result and role not in self.names and role not in self.variables:
            arrays = [key for key, found in self.variables.items() if found.is_array]
            arrays = [key for key in arrays if key not in ROLES] or list(self.variables)
            name = arrays[0] if len(arrays) == 1 else name
        if (variable := self._lookup(name)) is None and self.is_result and role in ("R", "H"):
            raise self.error(f"this is a result of vbl-bs, with estimates and no true {role}")
        if variable is None:
            elsewhere = ", or give --pilots FILE" if role == "Q" and not alone else ""
            series = ", where * stands for a number in a series of arrays" if role == "H" else ""
            raise self.error(
                f"there is no {name}: name it with --var {role}=NAME{series}{elsewhere}"
            )
        variable = self._guarded(variable)
        return variable if len(self._files) == 1 or role in _OF_USERS else _shared(variable)

    def load(self, role: str) -> Array | None:
        """The whole of an optional variable."""
        return whole(variable) if (variable := self.find(role)) else None

    def text(self, name: str) -> str | None:
        """A note that the file carries in place of the option of that ``name``."""
        try:
            note = self.load(name)
        except InputError as error:
            raise InputError(f"{error}, or give --{name.replace('_', '-')}") from None
        if note is None or note.dtype.kind not in "US":
            return None
        text = ",".join(note.astype(str).flat)
        return f"user,{text}" if len(self._files) > 1 and name == "axes" else text

    def error(self, problem: str) -> InputError:
        """The ``problem``, with a list of what the file holds."""
        return InputError(f"{problem}. {self.contents}")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Add the list of what the file holds to any refusal."""
        try:
            yield
        except InputError as error:
            error.args = (f"{error}. {self.contents}",)
            raise

    @property
    def is_result(self) -> bool:
        return self.variables.keys() >= {"H_hat", "format_version"}

    @property
    def contents(self) -> str:
        held = [f"{v.name} {v.shape}" for v in self.variables.values()]
        more = f" and {len(held) - _LISTED} more" if len(held) > _LISTED else ""
        return f"{self.label} holds {', '.join(held[:_LISTED]) or 'no arrays'}{more}"

    def _open(self, path: Path) -> dict[str, Variable]:
        if (reader := READERS.get(path.suffix.lower())) is None:
            raise InputError(f"cannot read {path}: give a file that ends in {', '.join(READERS)}")
        with _reading(path):
            return {variable.name: variable for variable in reader(path)}

    def _stack_files(self) -> dict[str, Variable]:
        """Arrays of one name are stacked, and so is each file's only array."""
        files = self._files
        if all(len(file) == 1 for file in files) and files[0].keys() != files[1].keys():
            files = [{self.label: variable} for file in files for variable in file.values()]
        for path, file in zip(self.paths, files, strict=True):
            if not file.keys() & files[0].keys():
                raise InputError(f"{path} shares no array with {self.paths[0]}: narrow the pattern")
        stacked = {}
        for name in (name for name in files[0] if all(name in file for file in files)):
            try:
                stacked[name] = Variable.stack(name, [file[name] for file in files])
            except InputError as error:
                stacked[name] = Variable.unreadable(name, (), "ragged array", str(error))
        return stacked

    def _lookup(self, name: str) -> Variable | None:
        """NAME, a field such as ue.h, a series such as user_*, or a pair REAL,IMAGINARY."""
        for spelling in (name, name.replace("/", "."), name.replace(".", "/").lstrip("/")):
            if spelling in self.variables:
                return self.variables[spelling]
        if name.count(",") == 1:
            real, imaginary = (self._lookup(part.strip()) for part in name.split(","))
            return real and imaginary and Variable.pair(real, imaginary)
        before, star, after = name.partition("*")
        form = re.compile(rf"{re.escape(before)}(\d+){re.escape(after)}")
        matches = [match for key in self.variables if star and (match := form.fullmatch(key))]
        parts = [self.variables[m[0]] for m in sorted(matches, key=lambda m: int(m[1]))]
        return Variable.stack(name, parts) if parts else None

    def _guarded(self, variable: Variable) -> Variable:
        if not 0 < prod(variable.shape) <= MAX_VALUES:
            raise self.error(f"{variable.name} must hold 1 to {MAX_VALUES:,} values: resize it")

        def read(index: Index) -> Array:
            with _reading(self.paths[0] if len(self.paths) == 1 else Path(self.label)):
                return variable.read(index)

        if variable.kind not in ("complex", "real", "text"):
            read((slice(1),) * len(variable.shape))  # it says why it cannot be read
        return replace(variable, read=read)


def whole(variable: Variable) -> Array:
    limits.check_memory(2 * 16 * prod(variable.shape), variable.name, "give a smaller one")
    return variable.read((slice(None),) * len(variable.shape))


def _shared(variable: Variable) -> Variable:
    """What every file of a pattern says alike, such as the pilots, is said once."""
    each = whole(variable)
    return (
        Variable.of(variable.name, np.asarray(each[0]), variable.matlab)
        if (each == each[0]).all()
        else variable
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each library has many ways to say that a file is broken
        if path.is_file() and path.stat().st_size < 1024 and b"git-lfs" in path.read_bytes():
            raise InputError(
                f"{path} is a Git LFS pointer, and not the data: fetch those with git lfs pull"
            ) from None
        raise InputError(
            f"cannot read {path} ({error}): if it is truncated, or is not really "
            f"a {path.suffix} file, copy or save it again"
        ) from None
