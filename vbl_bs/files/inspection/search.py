"""The best reading of a file about which little has been said."""

from math import prod
from typing import Any, NamedTuple

from vbl_bs.errors import InputError
from vbl_bs.files.archive import ROLES, Archive
from vbl_bs.files.config import Config
from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.inspection.alternatives import far_better
from vbl_bs.files.inspection.axis_order import find_axes
from vbl_bs.files.inspection.checks import Sample, check_reading
from vbl_bs.files.reading import Advice, AmbiguousError, Reading
from vbl_bs.files.sources import Source, kind_of

_STEPS = 8  # each mends one misreading


class Finding(NamedTuple):
    source: Source
    reading: Reading
    notes: list[str]


def best_reading(archive: Archive, given: Reading) -> Finding:
    """Follow the advice until there is none that changes anything. What is ``given`` stays."""
    reading, notes = _variables(archive, given) | dict(given), []
    if archive.is_result:
        notes.append("this is a result of vbl-bs, and H_hat holds its estimates")
    for _ in range(_STEPS):
        config = Config.parse(reading)
        archive.rename(config.files.variables)
        Q = _pilots(archive, config) if archive.find("R") else None
        try:
            source = kind_of(archive, bool(Q))(archive, config)
        except AmbiguousError as error:
            advice = _settle(error, archive, Q)
            if advice.reading.keys() & given.keys():
                raise
            notes.append(str(advice))
            reading |= advice.reading
            continue
        found = check_reading(source)
        if source.data and not any(advice.reading for advice in found):
            other = far_better(Sample(source))
            found = [other] if other and other.reading else [*found, *filter(None, [other])]
        notes += map(str, found)
        change = {key: value for advice in found for key, value in advice.reading.items()}
        if reading | change | dict(given) != reading | change or reading | change == reading:
            return Finding(source, reading, notes)
        reading |= change
    raise InputError(f"cannot tell how to read {archive.label}: name its axes and its array")


def _pilots(archive: Archive, config: Config) -> Variable | None:
    if name := config.files.pilot_file:
        return Archive(name, config.files.variables).require("Q", alone=True)
    return archive.find("Q")


def _settle(error: AmbiguousError, archive: Archive, Q: Variable | None) -> Advice:
    if error.unnamed is None:
        return Advice(str(error).partition(": ")[0], error.reading)
    name, labels = error.unnamed.name, archive.find("groups")
    if axes := find_axes(error.unnamed, prod(labels.shape) if labels else None, Q):
        doubt = " (users and drops look alike, so check the sizes)" * (labels is None)
        return Advice(f"one order suits how {name} varies along its axes{doubt}", {"axes": axes})
    raise InputError(f"cannot tell which axis of {name} is which: name them with --axes")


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
    if "pilot_file" in given:
        return {"variables.R": arrays[0].name}
    tensors = [v for v in arrays if len(v.shape) > 2]
    for Q in (v for v in arrays if len(v.shape) == 2 and min(v.shape) > 1):
        pilots, antennas = sorted(Q.shape)
        if R := next((v for v in tensors if pilots in v.shape and antennas not in v.shape), None):
            shape = tuple(antennas if length == pilots else length for length in R.shape)
            names = R.name, Q.name, *(v.name for v in tensors if v.shape == shape)
            return {f"variables.{role}": name for role, name in zip("RQH", names, strict=False)}
    return {"variables.H": arrays[0].name} if len(arrays) > 1 else {}
