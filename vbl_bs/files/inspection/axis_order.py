"""Which axis of an array is which, by elimination."""

from math import prod

import numpy as np

from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.inspection.concentration import concentration, some
from vbl_bs.files.layouts import BLOCK, SYMBOLS, is_array_size

_SAMPLE = 2**17  # values that are looked at
_ALIKE = 0.85  # the correlation of neighbours, above which they are no antennas of many users
_RX = 2, 4, 8, 16  # lengths that could be a user's antennas
_OF_LENGTH_1 = "rx", "user", "frame", "subband", "bs", "time"


def find_axes(variable: Variable, users: int | None, Q: Variable | None) -> str | None:
    """The axes of H, or with ``Q`` of R, if each has only one role that suits it.

    ``users`` is their number, if the file's labels tell it.
    """
    shape = variable.shape
    waves, alike = _behaviour(variable)
    roles: dict[int, str] = {}

    def assign(role: str, places: list[int]) -> bool:
        if len(free := [place for place in places if place not in roles]) == 1:
            roles[free[0]] = role
        return len(free) == 1

    def of_length(*lengths: int | None) -> list[int]:
        return [place for place, length in enumerate(shape) if length in lengths]

    if Q:
        found = assign("pilot", of_length(*(length for length in Q.shape if length > 2)))
    else:
        found = assign("tx", [p for p in waves if is_array_size(shape[p]) and p not in alike])
    if variable.kind == "real":
        assign("part", [place for place in of_length(2) if place == len(shape) - 1] or of_length(2))
    assign("user", of_length(users))
    assign("rx", [place for place in of_length(2, 4) if place or not variable.stacked])
    assign("frame" if Q else "time", [place for place in alike if shape[place] == SYMBOLS])
    banded = [p for p in waves if shape[p] % BLOCK == 0 or shape[p] % 13 == 0 or p in alike]
    assign("subband", banded)
    rest = [place for place, length in enumerate(shape) if length > 1 and place not in roles]
    spare = [role for role in ("user", "frame") if role not in roles.values()]
    if not found or len(rest) > len(spare) or set(rest) & {*waves, *of_length(*_RX)}:
        return None
    roles |= dict(zip(rest, spare, strict=False))
    unused = (role for role in _OF_LENGTH_1 if role not in roles.values())
    names = [roles.get(place) or next(unused, "") for place in range(len(shape))]
    return ",".join(names) if all(names) else None


def _behaviour(variable: Variable) -> tuple[list[int], list[int]]:
    """The axes along which the data are a few plane waves, and those whose neighbours are alike."""
    sides = [min(side, 256) for side in variable.shape]
    while prod(sides) > _SAMPLE:
        sides[int(np.argmax(sides))] //= 2
    block = variable.read(tuple(slice(side) for side in sides))
    waves, alike = [], []
    usable = variable.is_array and block.any() and not np.isinf(block).any()
    for place in (place for place, side in enumerate(sides) if side >= 8 and usable):
        vectors = some(np.moveaxis(np.nan_to_num(block).astype(complex), place, -1))
        chance = 6 / np.sqrt(sides[place])  # in dB: the vectors may all be copies of one
        if concentration(vectors, sides[place]).mean() > chance:
            waves.append(place)
        if abs(np.mean(vectors[:, 1:] * vectors[:, :-1].conj())) > _ALIKE:
            alike.append(place)
    return waves, alike
