"""The spectrum as a product of factors, each at its own scale, and the update of one factor.

A factor belongs to a team, a user or one of its antennas. Its coefficients have an inverse-gamma
prior, whose centre and stiffness are learned, so a factor that explains nothing stays flat. Arrays
are (B, owners, V, G, columns, rows), and the owners of each of the B share that prior.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from math import inf, prod
from typing import NamedTuple

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.scoring import scoring_step
from vbl_bs.estimators.dvbl_plus.field.lattice import Lattice
from vbl_bs.signal.algebra import Array

# How a factor varies along a side: its bumps over the root of the side's bins, as long sides have
# wider lumps. A free factor has a coefficient for each cell.
FLAT, WIDE, NARROW, FREE = 0.0, 0.75, 5.0, inf
# The stiffness to start from. The fewer samples stand behind a coefficient, the stiffer.
SOFT, STIFF = 0.5, 2.0

CELLS = (2, 3, 4, 5)
_ALL = (1, *CELLS)
_BUMP = 1.4  # a bump's width, in the distances between bumps: their sum is then smooth
_SOFTEST = 0.03  # a stiffness, so that a coefficient without evidence stays near its centre
_RANGE = 1e6  # of a coefficient either way, which single precision holds through a product


class Kind(NamedTuple):
    doppler: float = FLAT
    delay: float = FLAT
    column: float = FLAT
    row: float = FLAT
    stiffness: float = SOFT


class Sums(NamedTuple):
    """What a pass found in each cell. At the evidence's maximum, explained equals freedom."""

    explained: Array  # |x|^2 / g, summed over an owner's columns
    freedom: Array  # g a^H C^-1 a likewise: the degrees of freedom
    curvature: Array  # Fisher's information on ln g, if the whole bin moves with the cell
    information: Array | None  # and if the cell moves alone; None if no cost is wanted


class Factor:
    """A positive function of the cells: a mix of bumps, with a coefficient for each."""

    def __init__(self, lattice: Lattice, kind: Kind) -> None:
        bumps = [_bumps(*side) for side in zip(kind[:4], lattice.shape, lattice.bins, strict=True)]
        sides = list(zip(bumps, lattice.shape, strict=True))
        self.knots = tuple(cells if b is None else len(b) for b, cells in sides)
        self._totals = [None if b is None or len(b) > 1 else b.T for b in bumps]
        self._bumps = [None if b is None or len(b) == 1 else b for b in bumps]
        self._gathers = [None if b is None else b.T for b in self._bumps]
        self._smooth = any(b is not None for b in self._bumps)
        self._first_stiffness = kind.stiffness
        self._coefficients = self._value = self._centre = np.ones((1,) * 6, np.float32)
        self._stiffness = kind.stiffness * self._value

    def of(self, teams: Array) -> Factor:
        part = copy(self)
        for name in "_coefficients", "_value", "_centre", "_stiffness":
            if len(value := getattr(self, name)) > 1:
                setattr(part, name, value[teams])
        return part

    def update(self, sums: Sums, scale: Array, room: Array, stride: Array) -> tuple[Array, Array]:
        """A step of Fisher scoring. Returns the factor's change, and that of the samples' variance.

        The spectrum has grown by ``scale`` since the ``sums`` were taken. ``room`` is the most
        degrees of freedom that an owner's pilots can determine.
        """
        old, stiffness = self._coefficients, self._stiffness
        explained, freedom, curvature = map(self._gather, sums[:3])
        # The angles of one Doppler and delay compete for the same pilots.
        load = np.minimum(freedom * (self.knots[0] * self.knots[1] / room), 1)
        curvature = np.maximum(curvature, freedom * load)
        known = stiffness + freedom
        ratio = (stiffness * self._centre / old + explained / scale) / known
        step = scoring_step(ratio, stride * known / (stiffness + curvature))

        before = self._value
        self._coefficients = np.clip(old * step, 1 / _RANGE, _RANGE)
        # A fixed centre would hold the gaps up.
        self._centre = 1 / np.mean(1 / self._coefficients, _ALL, keepdims=True)
        self._value = along(self._coefficients, self._bumps)
        share = np.minimum(curvature / freedom, 1)
        return self._value / before, along(1 + share * (step - 1), self._bumps)

    def review(self, information: Array) -> Array:
        """Learn the stiffness. Returns (B,) the cost in log-evidence, by Laplace's method."""
        stiffness = self._stiffness
        information = along(information, self._totals)
        if self._smooth:
            squares = [None if b is None else b**2 for b in self._gathers]
            information = self._coefficients**2 * along(information / self._value**2, squares)
        narrowing = 1 + information / stiffness
        deviance = np.log(self._coefficients / self._centre).sum(_ALL, keepdims=True)
        determined = (1 - 1 / narrowing).sum(_ALL, keepdims=True)
        narrowed = np.log(narrowing).sum(_ALL, keepdims=True)
        learned = (determined + 1) / (2 * abs(deviance) + 1 / self._first_stiffness)
        self._stiffness = np.maximum(learned, _SOFTEST)
        return np.ravel(stiffness * deviance + narrowed / 2)

    def _gather(self, x: Array) -> Array:
        """A sum over the cells as one over the coefficients."""
        x = along(x, self._totals)
        if not self._smooth:
            return x
        return np.asarray(self._coefficients * along(x / self._value, self._gathers))


def factors_for(lattice: Lattice, kinds: Sequence[Kind]) -> list[Factor]:
    """One for each kind that differs from the others on this lattice, and from a constant."""
    factors = {factor.knots: factor for factor in (Factor(lattice, kind) for kind in kinds)}
    return [factor for knots, factor in factors.items() if max(knots) > 1]


def learn(
    factors: Sequence[Factor], sums: Sums, room: Array, stride: Array
) -> tuple[Array, Array, Array]:
    """Update the factors in turn, each on what those before it have left unexplained.

    Returns the change of g, that of the samples' variance, and (B,) the factors' cost.
    """
    growth = variance = np.ones(1, np.float32)
    cost = np.zeros(len(sums.explained))
    for factor in factors:
        # The overall scale takes MacKay's plain step, as no cell can move it alone.
        scale = (_total(sums.explained) + 1) / (_total(sums.freedom) + 1)
        change, change_of_variance = factor.update(sums, scale, room, stride)
        growth = growth * (scale * change)
        variance = variance * (scale * change_of_variance)
        if sums.information is not None:
            cost += factor.review(sums.information)
        if factor is not factors[-1]:
            share = change / change_of_variance
            explained = sums.explained * (share / change_of_variance / scale)
            sums = Sums(
                explained, sums.freedom * share, sums.curvature * share**2, sums.information
            )
    return growth, variance, cost


def along(x: Array, sides: Sequence[Array | None]) -> Array:
    """x times a matrix along each of its last axes. None leaves an axis as it is."""
    matrices = [(axis, m) for axis, m in enumerate(sides, -len(sides)) if m is not None]
    for axis, matrix in sorted(matrices, key=lambda item: item[1].shape[1] / len(item[1])):
        before, after = x.shape[:axis], x.shape[axis:][1:]
        x = x.reshape(-1, len(matrix), prod(after))
        x = x[..., 0] @ matrix if x.shape[2] == 1 else matrix.T @ x
        x = x.reshape(*before, -1, *after)
    return x


def _total(x: Array) -> Array:
    """The sum over each owner's cells. As a product it is several times quicker than ``sum``."""
    cells = x.reshape(*x.shape[:2], -1)
    return np.reshape(cells @ np.ones(cells.shape[2], x.dtype), (*x.shape[:2], 1, 1, 1, 1))


@lru_cache(64)
def _bumps(density: float, cells: int, bins: int) -> Array | None:
    """(knots, cells): Gaussian bumps that sum to 1, or None to leave each cell free."""
    if density == FREE or cells == 1:
        return None
    knots = min(max(round(density * bins**0.5), 1), bins)
    offset = np.arange(cells) * knots / cells - np.arange(knots)[:, None]
    distance = (offset + knots / 2) % knots - knots / 2  # a side wraps round
    heights = np.exp(-((distance / _BUMP) ** 2))
    return np.asarray(heights * (heights > 1 / _RANGE) / heights.sum(axis=0), np.float32)
