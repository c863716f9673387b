"""Which axis of an array is which.

Each order of the axes gets points, which act as log-odds: for how the data behave along each
axis, for lengths that suit their roles, and for following a convention.
"""

from collections.abc import Collection
from functools import cached_property
from itertools import permutations
from math import prod
from typing import NamedTuple

import numpy as np

from vbl_bs.files.formats.variable import Variable
from vbl_bs.files.inspection.concentration import gains, plane_waves, some
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.axes import Axes, split_names

_SAMPLE = 2**15  # values that are looked at
_CLEAR = 3.0  # points of evidence that overturn a reading: about 20 to 1
_CONVENTIONS = [
    split_names(order)
    for order in (
        "frame,time,user,subband,rx,tx",  # this package
        "frame,user,rx,bs,tx,time,subband",  # Sionna
        "user,rx,tx,subband,time",  # DeepMIMO
        "rx,tx,subband,time,user,frame",  # QuaDRiGa
        "user,subband,time,rx,tx,frame",  # MATLAB's 5G Toolbox
        "subband,time,rx,tx,user,frame",
        "tx,rx,subband,user,frame",  # published sets
    )
]


class Trait(NamedTuple):
    """How the data behave along an axis, each from 0 to 1."""

    waves: float = 0  # they are a few plane waves
    smooth: float = 0  # neighbours are nearly equal
    peaked: float = 0  # a few entries hold the power: beams, taps, or users near the station
    alike: float = 0  # all entries show the same directions, as the drops of one link do


class Orders:
    """The orders of a variable's axes. ``last`` is "tx", or "pilot" with the lengths it may have.

    ``users`` is their number, if the file's labels tell it.
    """

    def __init__(
        self, variable: Variable, users: int | None, last: str = "tx", lengths: Collection[int] = ()
    ) -> None:
        self._variable, self._users, self._last, self._lengths = variable, users, last, lengths
        self._roles = [last, "user", "rx", "frame", "subband"]
        self._roles += ["time", "bs"] * (last == "tx") + ["part"] * (variable.kind == "real")
        self._long = [place for place, length in enumerate(variable.shape) if length > 1]

    @cached_property
    def _traits(self) -> list[Trait]:
        return _traits(self._variable)

    def ranked(self, count: int = 3) -> list[Axes]:
        """The likeliest orders."""
        shape, spare = self._variable.shape, ("rx", "frame", "user", "bs", "time", "subband")
        if len(shape) > len(self._roles):
            return []
        table = [{role: self._points(place, role) for role in self._roles} for place in self._long]
        fits = [
            (sum(row[role] for row, role in zip(table, roles, strict=True)), roles)
            for roles in permutations(self._roles, len(self._long))
            if self._last in roles
        ]
        orders = []
        for _, roles in sorted(fits, reverse=True)[:200]:
            given, rest = iter(roles), (r for r in spare if r in self._roles and r not in roles)
            orders.append(tuple(next(given if length > 1 else rest, "") for length in shape))
        orders = [order for order in orders if all(order) and self._total(order) > -np.inf]
        return sorted(orders, key=self._total, reverse=True)[:count]

    def better_than(self, axes: Axes) -> Axes | None:
        """An order for which the data themselves speak clearly, if there is one."""
        evidence = self._evidence(axes)
        if (
            sum(max(self._data(p, role) for role in self._roles) for p in self._long)
            < evidence + _CLEAR
        ):
            return None
        for best in self.ranked(1):
            margins = self._evidence(best) - evidence, self._total(best) - self._total(axes)
            if min(margins) >= _CLEAR:
                return best
        return None

    def _evidence(self, axes: Axes) -> float:
        """Frames may follow each other in time without being named so."""
        roles = [(p, (axes[p], "time") if axes[p] == "frame" else (axes[p],)) for p in self._long]
        return sum(max(self._data(place, role) for role in either) for place, either in roles)

    def _total(self, axes: Axes) -> float:
        roles = [axes[place] for place in self._long]
        named = ["tx" if role == "pilot" else role for role in roles if role != "part"]
        usual = any([role for role in order if role in named] == named for order in _CONVENTIONS)
        return 2 * usual + sum(self._points(place, axes[place]) for place in self._long)

    def _data(self, place: int, role: str) -> float:
        waves, smooth, peaked, alike = self._traits[place]
        return {
            "tx": max(4 * waves, 2 * peaked)
            - 3 * smooth**16,  # only a user at broadside is that smooth
            "rx": 2 * waves + 1.25 * alike,
            "subband": 2 * max(waves, peaked),
            "time": 2 * waves * smooth,
            # Users in a row see the same waves too, but are not as close as subcarriers.
            "user": 1.5 * peaked - 0.4 * (waves + alike) - 4 * smooth**2,
            "frame": -waves,
        }.get(role, 0)

    def _points(self, place: int, role: str) -> float:
        """The data's points, and those for the length."""
        n, never = self._variable.shape[place], -np.inf
        listed = self._variable.stacked and place == 0  # cells and files are not antennas
        return (
            self._data(place, role)
            - 4 * (listed and role in ("tx", "rx"))
            + {
                "tx": -4 if n < 8 else -2 if n % 8 else -0.5 if n < 32 else 0 if n <= 256 else -2,
                "pilot": 0 if n in self._lengths else never,
                "rx": 1 if n in (2, 4) else -1.5 if n in (3, 8, 16) else -4,
                "subband": -1 if n % 12 == 0 or n % 13 == 0 or n > 256 else -2,
                "time": -0.5 if n == 14 else -2.3,
                "user": 0 if self._users is None else 4 if n == self._users else -4,
                "frame": -0.3,
                "bs": -3,
                "part": 2 if n == 2 else never,
            }[role]
        )


def _traits(variable: Variable) -> list[Trait]:
    sides = list(variable.shape)
    while prod(sides) > _SAMPLE or max(sides, default=0) > 256:
        sides[int(np.argmax(sides))] //= 2
    block = variable.read(tuple(slice(side) for side in sides))
    if variable.kind not in ("complex", "real") or not np.isfinite(block).all():
        return [Trait()] * len(sides)  # it will be refused for that
    block = block.astype(np.result_type(block, float))
    block = block / (abs(block).max() or 1)
    if abs(block.mean()) > block.std():  # an offset would make every axis smooth
        block = block - block.mean()
    traits = [_trait(some(np.moveaxis(block, axis, -1), 32)) for axis in range(block.ndim)]
    if not any(trait.waves for trait in traits):
        return traits
    angles = max(range(block.ndim), key=lambda axis: (traits[axis].waves, sides[axis]))
    power = abs2(np.fft.fft(block, axis=angles))
    return [
        trait._replace(alike=_alike(power, axis, angles)) if axis != angles else trait
        for axis, trait in enumerate(traits)
    ]


def _trait(vectors: Array) -> Trait:
    count, length = vectors.shape
    if length < 4 or not count:
        return Trait()
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    chance = 6 / np.sqrt(length)  # in dB: the vectors may all be copies of one
    waves = gains(vectors, plane_waves(length)).mean() - chance
    smooth = np.vecdot(vectors[:, 1:], vectors[:, :-1]).real.mean() * length / (length - 1)
    peaked = gains(vectors, plane_waves()).mean() - chance - 2
    return Trait(*np.clip([waves, smooth, peaked], 0, 1))


def _alike(power: Array, axis: int, angles: int) -> float:
    """Whether the entries along ``axis`` have one spectrum along ``angles``."""
    spectra = np.moveaxis(power, (axis, angles), (0, 1))
    spectra = np.sqrt(spectra.reshape(*spectra.shape[:2], -1).sum(axis=2))
    spectra = spectra / np.maximum(np.linalg.norm(spectra, axis=1, keepdims=True), 1e-300)
    return float(len(spectra) > 3 and np.linalg.norm(spectra.mean(axis=0)) > 0.95)
