"""M1 of the field: the spectrum as a product of factors, each at its own scale.

A factor belongs to a cluster, a user or one of its antennas. Its coefficients have an inverse-gamma
prior, whose centre and stiffness are learned, so a factor that explains nothing stays flat. Arrays
are (B, owners, V, G, columns, rows), and the owners of each of the B share that prior.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vbl_bs.estimators.dvbl_plus.lattice import Lattice, along
from vbl_bs.estimators.problem import NOISE_FLOOR
from vbl_bs.signal.algebra import Array

POINTS, _ALL = (2, 3, 4, 5), (1, 2, 3, 4, 5)
_KNOTS = {"~": 5.0, "=": 0.75}  # times the root of a side's bins: long sides have wider lumps
_BUMP = 1.4  # a bump's width, in knots
_SOFTEST = 0.03  # a stiffness, so that a coefficient without evidence stays near its centre
_RANGE = 1e6  # of a coefficient either way, which single precision holds through a product


class Sums(NamedTuple):
    """What a pass found at each point. At the optimum, explained equals determined."""

    explained: Array  # |x|^2 / g, summed over an owner's columns
    determined: Array  # g a^H C^-1 a likewise: the degrees of freedom
    curvature: Array  # Fisher's information on ln g, if the whole bin moves with the point
    information: Array  # and if the point moves alone


class Factor:
    """A positive function of the points, with a letter of its ``kind`` for each side.

    "-" is flat, "=" a mix of wide bumps, "~" of narrow ones, and "*" free at each point.
    ``stiffness``, the shape of the prior, is only a start.
    """

    def __init__(self, lattice: Lattice, kind: str, stiffness: float) -> None:
        bumps = [_bumps(*side) for side in zip(kind, lattice.shape, lattice.bins, strict=True)]
        self.knots = tuple(
            n if b is None else len(b) for n, b in zip(lattice.shape, bumps, strict=True)
        )
        self._totals = [None if b is None or len(b) > 1 else b.T for b in bumps]
        self._bumps = [None if b is None or len(b) == 1 else b for b in bumps]
        self._back = [b if b is None else b.T for b in self._bumps]
        self._smooth = any(b is not None for b in self._bumps)
        self._c = self._value = self._centre = np.ones((1,) * 6, np.float32)
        self._start, self._stiffness = stiffness, stiffness * self._c

    def update(self, sums: Sums, room: float, stride: Array) -> tuple[Array, Array]:
        """A step of Fisher scoring. Returns the factor's change, and that of the samples' variance.

        ``room`` is the most degrees of freedom that an owner's pilots can determine.
        """
        c, k, old = self._c, self._stiffness, self._value
        explained, determined, curvature = map(self._gather, sums[:3])
        load = np.minimum(determined * np.float32(self.knots[0] * self.knots[1] / room), 1)
        curvature = np.maximum(curvature, determined * load)  # the angles compete for the pilots
        ratio = (k * self._centre / c + explained) / (k + determined)
        step = scoring_step(ratio, stride * (k + determined) / (k + curvature))
        self._c = c = np.clip(c * step, 1 / _RANGE, _RANGE)
        self._centre = 1 / np.mean(1 / c, _ALL, keepdims=True)  # a fixed one would hold gaps up
        self._value = along(c, self._bumps)
        share = np.minimum(curvature / determined, 1)
        return self._value / old, along(1 - share + share * step, self._bumps)

    def review(self, information: Array) -> Array:
        """Learn the stiffness. Returns (B,) the cost in log-evidence, by Laplace's method."""
        c, k, information = self._c, self._stiffness, along(information, self._totals)
        if self._smooth:
            squares = [b if b is None else b**2 for b in self._back]
            information = c**2 * along(information / self._value**2, squares)
        narrowing = 1 + information / k
        terms = np.log(c / self._centre), 1 - 1 / narrowing, np.log(narrowing)
        deviance, known, narrowed = (term.sum(_ALL, keepdims=True) for term in terms)
        self._stiffness = np.maximum((known + 1) / (2 * abs(deviance) + 1 / self._start), _SOFTEST)
        return np.ravel(k * deviance + narrowed / 2)

    def _gather(self, x: Array) -> Array:
        x = along(x, self._totals)
        return self._c * along(x / self._value, self._back) if self._smooth else x


def factors_for(lattice: Lattice, kinds: dict[str, float]) -> list[Factor]:
    """One for each kind, with its stiffness, that differs from the others on this lattice."""
    factors = {f.knots: f for f in (Factor(lattice, *kind) for kind in kinds.items())}
    return [factor for knots, factor in factors.items() if max(knots) > 1]


def learn(
    factors: Sequence[Factor], sums: Sums, room: float, stride: Array
) -> tuple[Array, Array, Array]:
    """Update the factors in turn, each on what those before it have left unexplained.

    Returns the change of g, that of the samples' variance, and each factor's cost (F, B).
    """
    grown = taken = np.ones(1, np.float32)
    costs = np.zeros((len(factors), len(sums.explained)))
    for factor, cost in zip(factors, costs, strict=True):
        # The overall scale takes MacKay's plain step, as no point can move it alone.
        explained, determined = (x.sum(POINTS, keepdims=True) + 1 for x in sums[:2])
        scale = explained / determined
        sums = sums._replace(explained=sums.explained / scale)
        change, variance = factor.update(sums, room, stride)
        grown, taken = grown * (scale * change), taken * (scale * variance)
        cost += factor.review(sums.information)
        if factor is not factors[-1]:
            share = change / variance
            moved = sums.explained * (share / variance), sums.determined * share
            sums = Sums(*moved, sums.curvature * share**2, sums.information)
    return grown, taken, costs


def sums_of(explained: Array, each: Array, columns: float, repeats: int, bins: Array) -> Sums:
    """From ``each`` column's g a^H C^-1 a, summed over ``repeats`` polarisations and pieces.

    ``bins`` is the width of each point, in bins.
    """
    each = each + np.float32(NOISE_FLOOR)
    determined = each * np.float32(columns)
    share = np.minimum(each / (bins * repeats), 1)  # of the samples' variance there (Whittle)
    return Sums(explained, determined, determined * share, determined * each / repeats)


def scoring_step(ratio: Array, speed: Array) -> Array:
    """MacKay's ``ratio`` at the ``speed`` of Fisher scoring, in a form that stays above zero."""
    rise, fall = np.maximum(ratio - 1, 0), np.maximum(1 / ratio - 1, 0)
    return np.asarray((1 + speed * rise) / (1 + speed * fall))


@lru_cache(64)
def _bumps(letter: str, points: int, bins: int) -> Array | None:
    """(knots, points): Gaussian bumps that sum to 1, or None to leave each point free."""
    if letter == "*" or points == 1:
        return None
    knots = min(max(round(_KNOTS.get(letter, 0) * bins**0.5), 1), bins)
    offset = np.arange(points) * knots / points - np.arange(knots)[:, None]
    heights = np.exp(
        -((((offset + knots / 2) % knots - knots / 2) / _BUMP) ** 2)
    )  # sides wrap round
    return np.asarray(heights * (heights > 1 / _RANGE) / heights.sum(axis=0), np.float32)
