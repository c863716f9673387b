"""The names that users give to an array's axes, as in "user,rx,col,row" or "user,rx,(part tx)"."""

import re
from math import prod

from vbl_bs.errors import InputError, unknown
from vbl_bs.files.formats.variable import Variable
from vbl_bs.signal.axes import Axes, split_names

PANEL = ("pol", "col", "row")  # together they stand for tx. This package's order, slowest first

Group = dict[str, int]  # what one axis of the file holds, slowest first, with the lengths


def parse_groups(
    variable: Variable, text: str, allowed: Axes, option: str, array: str = ""
) -> list[Group]:
    """A group for each axis of ``variable``. The last of the ``allowed`` names must be there.

    In a group, one length may be left to follow from the others. That of part is known, those of
    a panel are the ``array``'s, and any other is written as in "rx=2".
    """
    entries = re.findall(r"\([^()]*\)|\[[^][]*]|[^,\s]+", re.sub(r"\s*=\s*", "=", text))
    words = [split for entry in entries if (split := split_names(entry.strip("()[]")))]
    names = [word.partition("=")[0] for group in words for word in group]
    choices = allowed + PANEL * ("tx" in allowed)
    for name in names:
        if name not in choices:
            raise unknown("axis", name, choices)
    if "tx" in allowed and set(names) & set(PANEL):
        names.append("tx")
    shape = variable.padded_shape(len(words))
    if len(words) != len(shape) or len(set(names)) < len(names) or allowed[-1] not in names:
        panel = " (or col, row and pol in place of tx)" * ("tx" in allowed)
        raise InputError(
            f"{variable.name} has shape {variable.shape}, which does not fit the axes {text}: set "
            f"{option} (--{option.replace('_', '-')}) to {len(variable.shape)} different names "
            f"from {','.join(allowed)}{panel}, with {allowed[-1]} among them"
        )
    known = {"part": 2} | dict(zip(("col", "row", "pol"), panel_sides(array), strict=False))
    return [_measured(group, length, known) for group, length in zip(words, shape, strict=True)]


def panel_sides(array: str) -> list[int]:
    """The columns, rows and polarisations of a panel. Any other array has none."""
    sides = [int(side) for side in re.findall(r"\d+", array)]
    return [*sides, 1][:3] if sides else []


def _measured(words: Axes, length: int, known: Group) -> Group:
    group = {}
    for name, _, given in (word.partition("=") for word in words):
        usual = known.get(name, 0) if len(words) > 1 else 0
        group[name] = int(given) if given.isdecimal() else usual
    for name in [name for name in group if not group[name]][:1]:
        group[name] = length // prod(filter(None, group.values()))
    if prod(group.values()) != length:
        raise InputError(
            f"an axis of {length} cannot be split as ({' '.join(words)}): give lengths that divide "
            "it for all names but one, as in (user rx=2)"
        )
    return group
