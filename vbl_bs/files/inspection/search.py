"""The best reading of a file about which little has been said."""

from math import prod
from typing import Any

from vbl_bs.errors import InputError
from vbl_bs.files.archive import ROLES, Archive
from vbl_bs.files.config import Config
from vbl_bs.files.inspection.alternatives import far_better
from vbl_bs.files.inspection.checks import Sample, check_reading
from vbl_bs.files.reading import AmbiguousError, Reading
from vbl_bs.files.sources import Source, kind_of

_STEPS = 8  # each mends one misreading


def best_reading(archive: Archive, given: Reading, notes: list[str]) -> tuple[Source, Reading]:
    """Follow advice, and add it to the ``notes``, until none is left. What is ``given`` stays."""
    reading = _variables(archive, given) | dict(given)
    for _ in range(_STEPS):
        config = Config.parse(reading)
        archive.rename(config.files.variables)
        observed = archive.find("R") and (config.files.pilot_file or archive.find("Q"))
        try:
            source = kind_of(archive, bool(observed))(archive, config)
        except AmbiguousError as error:
            notes.append(str(error).removesuffix(f". {archive.contents}"))
            reading |= error.reading
            continue
        found = check_reading(source)
        if source.data and not (found and found.reading):
            notes += [str(found)] if found else []
            found = far_better(Sample(source))
        notes += [str(found)] if found else []
        if not found or not found.reading or found.reading.keys() & given.keys():
            return source, reading
        reading |= found.reading
    raise InputError(f"cannot tell how to read {archive.label}: name its axes and its array")


def _variables(archive: Archive, given: Reading) -> dict[str, Any]:
    """Which variable is which, where neither their names nor the user say it."""
    named = any(key.startswith("variables.") for key in given)
    known = archive.variables.keys()
    if named or archive.is_result or known & {"H", "gain"} or known >= {"R", "Q"}:
        return {}
    arrays = [v for v in archive.variables.values() if v.is_array and len(v.shape) > 1]
    arrays = [v for v in arrays if v.name not in set(ROLES) - {"R", "Q"}]
    if not arrays:
        raise archive.error("no array could be a channel: give a file with H, or with R and Q")
    # Of a real and an imaginary part, the real one comes first.
    arrays.sort(key=lambda v: (v.kind != "complex", -prod(v.shape), "im" in v.name.lower()))
    tensors = [v for v in arrays if len(v.shape) > 2]
    for Q in (v for v in arrays if len(v.shape) == 2 and v.kind == "complex"):
        pilots, antennas = sorted(Q.shape)
        if R := next((v for v in tensors if pilots in v.shape and antennas not in v.shape), None):
            shape = tuple(antennas if length == pilots else length for length in R.shape)
            names = R.name, Q.name, *(v.name for v in tensors if v.shape == shape)
            roles = "RQH" if len(names) == 3 else "RQ"  # of two channels, one may be an estimate
            return {f"variables.{role}": name for role, name in zip(roles, names, strict=False)}
    if sum(v.kind == "complex" for v in tensors) > 1:
        raise archive.error("cannot tell which array is the channel: name it with --var H=NAME")
    role = "R" if "pilot_file" in given else "H"
    return {f"variables.{role}": arrays[0].name} if len(archive.variables) > 1 else {}
