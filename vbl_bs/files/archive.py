"""A user's file of arrays: which variable is which, and what to say when that is unclear."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from vbl_bs import limits
from vbl_bs.errors import InputError, unknown
from vbl_bs.files.paths import find_data
from vbl_bs.files.readers import READERS, Index, Variable
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.rays import Rays

ROLES = ("R", "Q", "H", "noise_var", "groups", "covariances", "dictionary", *Rays._fields)
MAX_VALUES = 10**11  # in one variable
_LISTED = 20


class Archive:
    """``names`` gives the file's own name for some of the ``ROLES``."""

    def __init__(self, name: str, names: Mapping[str, str]) -> None:
        self.label, self.path = name, find_data(name)
        roles = {role.lower(): role for role in ROLES}
        for role in names:
            if role.lower() not in roles:
                raise unknown("variable to name", role, ROLES)
        self._names = {roles[role.lower()]: own for role, own in names.items()}
        if (reader := READERS.get(self.path.suffix.lower())) is None:
            raise InputError(f"cannot read {name}: give a file that ends in {', '.join(READERS)}")
        with self._reading():
            self._variables = {variable.name: variable for variable in reader(self.path)}

    def find(self, role: str) -> Variable | None:
        """An optional variable. If the user named it, it must be there; "" ignores it."""
        if role in self._names:
            return self.require(role) if self._names[role] else None
        variable = self._variables.get(role)
        return self._guarded(variable) if variable and prod(variable.shape) else None

    def require(self, role: str, alone: bool = False) -> Variable:
        """With ``alone``, a file's only array will do, whatever its name."""
        name = self._names.get(role, role)
        if alone and role not in self._names and len(self._variables) == 1:
            (name,) = self._variables
        spellings = name, name.replace(".", "/").lstrip("/")  # a struct's field, or a group's
        found = [self._variables[key] for key in spellings if key in self._variables]
        if variable := found[0] if found else self._numbered(name):
            return self._guarded(variable)
        elsewhere = ", or give --pilots FILE" if role == "Q" and not alone else ""
        series = ", where * stands for a number in a series of arrays" if role == "H" else ""
        raise self.error(f"there is no {name}: name it with --var {role}=NAME{series}{elsewhere}")

    def load(self, role: str, required: bool = False) -> Array | None:
        """The whole of a variable."""
        if (variable := self.require(role, alone=True) if required else self.find(role)) is None:
            return None
        limits.check_memory(2 * 16 * prod(variable.shape), variable.name, "give a smaller one")
        return variable.read((slice(None),) * len(variable.shape))

    def text(self, name: str) -> str | None:
        """A note that the file carries, such as its axes."""
        note = self.load(name)
        return ",".join(note.flat) if note is not None and note.dtype.kind == "U" else None

    def error(self, problem: str) -> InputError:
        """The ``problem``, with a list of what the file holds."""
        held = [f"{v.name} {v.shape}" for v in self._variables.values()]
        more = f" and {len(held) - _LISTED} more" if len(held) > _LISTED else ""
        listing = ", ".join(held[:_LISTED]) or "no arrays"
        return InputError(f"{problem}. {self.label} holds {listing}{more}")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Add the list of what the file holds to any refusal."""
        try:
            yield
        except InputError as error:
            raise self.error(str(error)) from None

    def _numbered(self, pattern: str) -> Variable | None:
        """Arrays such as user_1, user_2 and user_10, stacked in the order of their numbers."""
        before, star, after = pattern.partition("*")
        form = re.compile(rf"{re.escape(before)}(\d+){re.escape(after)}")
        matches = [match for name in self._variables if star and (match := form.fullmatch(name))]
        parts = [self._variables[m[0]] for m in sorted(matches, key=lambda m: int(m[1]))]
        return Variable.stack(pattern, parts) if parts else None

    def _guarded(self, variable: Variable) -> Variable:
        if not 0 < prod(variable.shape) <= MAX_VALUES:
            raise self.error(f"{variable.name} must hold 1 to {MAX_VALUES:,} values: resize it")

        def read(index: Index) -> Array:
            with self._reading():
                return variable.read(index)

        return replace(variable, read=read)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each library has many ways to say that a file is broken
            raise InputError(
                f"cannot read {self.label} ({error}): if it is truncated, or is not really "
                f"a {self.path.suffix} file, copy or save it again"
            ) from None
