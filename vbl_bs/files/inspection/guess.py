"""The best reading of a file about which little has been said."""

import re
from collections import Counter
from math import prod
from typing import Any, NamedTuple

from vbl_bs.errors import InputError
from vbl_bs.files.archive import ROLES, Archive
from vbl_bs.files.config import Config
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.inspection.advice import advise
from vbl_bs.files.reading import AmbiguousError, Reading
from vbl_bs.files.sources import Source, kind_of

_STEPS = 8  # each mends one misreading


class Guess(NamedTuple):
    source: Source
    reading: Reading
    reasons: list[str]


def best_reading(archive: Archive, given: Reading) -> Guess:
    """Follow the advice that a run would print, until there is none. What is ``given`` stays."""
    reading, reasons = _variables(archive, given) | dict(given), []
    for _ in range(_STEPS):
        config = Config.parse(reading)
        archive.rename(config.files.variables)
        observed = archive.find("R") and (config.files.pilot_file or archive.find("Q"))
        try:
            source = kind_of(archive, bool(observed))(archive, config)
        except AmbiguousError as error:
            if not error.reading or error.reading.keys() & given.keys():
                raise
            reasons.append(str(error).removesuffix(f". {archive.contents}"))
            reading |= error.reading
            continue
        advice = advise(source)
        reasons += [text for text in map(str, advice) if text not in reasons]
        change = {key: value for one in advice for key, value in one.reading.items()}
        if change.keys() & given.keys() or reading | change == reading:
            return Guess(source, reading, reasons)
        reading |= change
    raise InputError(f"no reading of {archive.label} stands out: name its axes and its array")


def _variables(archive: Archive, given: Reading) -> dict[str, Any]:
    """Which variable is which, where neither their names nor the user say it."""
    named = any(key.startswith("variables.") for key in given)
    if named or archive.variables.keys() & {"H", "gain"} or archive.variables.keys() >= {"R", "Q"}:
        return {}
    arrays = [v for v in archive.variables.values() if v.is_array and len(v.shape) > 1]
    arrays = [v for v in arrays if v.name not in set(ROLES) - {"R", "Q"}]
    if not arrays:
        raise archive.error("no array could be a channel: give a file with H, or with R and Q")
    # Of a real and an imaginary part, the real one comes first.
    arrays.sort(key=lambda v: (v.kind != "complex", -prod(v.shape), "im" in v.name.lower()))
    if "pilot_file" in given:
        return {"variables.R": arrays[0].name}
    series = Counter(_series(v) for v in arrays if v.shape == arrays[0].shape)
    if series[_series(arrays[0])] > 1:
        return {"variables.H": _series(arrays[0])}
    tensors = [v for v in arrays if len(v.shape) > 2]
    for Q in (v for v in arrays if len(v.shape) == 2 and min(v.shape) > 1):
        pilots, antennas = sorted(Q.shape)
        if R := next((v for v in tensors if pilots in v.shape and antennas not in v.shape), None):
            shape = tuple(antennas if length == pilots else length for length in R.shape)
            names = R.name, Q.name, *(v.name for v in tensors if v.shape == shape)
            return {f"variables.{role}": name for role, name in zip("RQH", names, strict=False)}
    return {"variables.H": arrays[0].name} if len(arrays) > 1 else {}


def _series(variable: Variable) -> str:
    """user_* for user_7."""
    return re.sub(r"\d+(?=\D*$)", "*", variable.name)
