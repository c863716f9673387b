"""Turn what users type into typed settings, or into an error that names the key."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from vbl_bs.errors import InputError, unknown

S = TypeVar("S", bound=msgspec.Struct)


def validated(values: Mapping[str, Any], kind: type[S], noun: str = "setting") -> S:
    """Build the struct ``kind``. NumPy scalars, ``20`` for ``20.0`` and the reverse all pass."""
    for key in values.keys() - set(kind.__struct_fields__):
        raise unknown(noun, key, kind.__struct_fields__)
    plain = {k: v.item() if getattr(v, "ndim", None) == 0 else v for k, v in values.items()}
    try:
        return msgspec.convert(plain, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        if not path:  # raised by the struct's own checks, and already a whole message
            raise InputError(problem) from None
        key = path.rstrip("`")
        if problem.startswith("Invalid enum") and key in plain:
            choices = ", ".join(get_args(get_type_hints(kind)[key]))
            problem = f"use one of {choices}"
        given = f" = {plain[key]!r}" if isinstance(plain.get(key), str | int | float) else ""
        raise InputError(f"bad {noun} {key}{given}: {problem[0].lower()}{problem[1:]}") from None
