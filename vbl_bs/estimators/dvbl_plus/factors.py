"""The prior of channels off the grid: each variance is a product of factors.

A factor belongs to a cluster, a user or a column, and is either smooth over the angles or free at
each one. Its coefficients have an inverse-gamma prior, whose centre and stiffness each cluster
learns. So the data choose between one flat variance, a cluster's spectrum and a user's paths.

Arrays are (B clusters, users, columns, polarisations, D angles).
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.angles import bumps
from vbl_bs.estimators.dvbl_plus.batch import Batch
from vbl_bs.signal.algebra import Array

_SOFTEST = 0.03
_PRIOR_COUNT = 1.5  # coefficients that the starting stiffness is worth
_LARGEST = 1e5  # of a coefficient
_NEW_POWER = 0.1  # the share of a user's power that its past is not asked to explain


class Factor(Batch):
    """A function of the angle for each owner: a positive mix of the rows of ``basis``.

    ``basis`` holds a matrix (1 or owners, knots, D), or one for each side of a panel, or none to
    leave every angle free. ``stiffness``, the shape of the coefficients' prior, is only a start.
    """

    def __init__(self, basis: list[Array], stiffness: float) -> None:
        self.basis, self.start = basis, stiffness
        self._back = [np.ascontiguousarray(side.mT) for side in basis]
        self._squares = [side**2 for side in self._back]
        self.stiffness = np.full((1, 1, 1, 1, 1), stiffness, np.float32)
        self.coefficients = self.value = np.ones_like(self.stiffness)

    def update(self, sums: Array) -> Array:
        """MacKay's update, from the owners' sums of |mu|^2 / g and of g s. Returns new over old."""
        old, c = self.value, self.coefficients
        if self.basis:
            sums = c * _times(sums / old, self._back)
        explained, determined = sums
        c = (self.stiffness * self._centre() + c * explained) / (self.stiffness + determined)
        self.coefficients = c = np.minimum(c, _LARGEST)
        self.value = _times(c, self.basis) if self.basis else c
        change: Array = self.value / old
        return change

    def review(self, information: Array) -> Array:
        """Learn the stiffness. Returns (2, B): the cost in log-evidence, by Laplace's method, and
        the number of coefficients that the samples determine.
        """
        c, stiffness = self.coefficients, self.stiffness
        if self.basis:
            information = c**2 * _times(information / self.value**2, self._squares)
        ratio = information / stiffness
        terms = np.stack([np.log(c / self._centre()), ratio / (1 + ratio), np.log1p(ratio)])
        deviance, known, narrowing = terms.sum(axis=(2, 3, 4, 5), keepdims=True)
        learned = (known + _PRIOR_COUNT) / (2 * deviance + _PRIOR_COUNT / self.start)
        self.stiffness = np.maximum(learned, _SOFTEST)
        return np.reshape([stiffness * deviance + narrowing / 2, known], (2, -1))

    def _centre(self) -> Array:
        """The coefficients' harmonic mean. A fixed centre would hold the empty angles up."""
        inverse = 1 / self.coefficients
        centre: Array = inverse[0].size / inverse.sum(axis=(1, 2, 3, 4), keepdims=True)
        return centre


class Factors(Batch):
    """Their product, ``profile``, is the variances of a channel of unit power.

    ``common`` (B, D) is how likely the other clusters make each angle. ``past`` (K, D) is each
    user's profile in the frame before, if there was one.
    """

    def __init__(self, profile: Array, sides: list[int], common: Array, past: Array | None) -> None:
        wide, narrow = bumps(*sides, 32), bumps(*sides, 8)
        heard = [np.stack([common, 1 - common], axis=1)]
        of_cluster = [Factor(heard, 1), Factor(narrow, 0.5), Factor([], 4)]
        of_user = [Factor(narrow, 0.5), Factor([], 5)]
        of_column = [Factor(wide, 2), Factor(narrow, 3)]
        self.profile, self.tiers = profile, [of_cluster, of_user, of_column]
        if past is not None:
            parts = np.stack([(1 - _NEW_POWER) * past, np.full_like(past, _NEW_POWER)], axis=1)
            of_user.insert(0, remembered := Factor([parts], 0.5))
            remembered.value = parts.sum(axis=1).reshape(*profile.shape[:2], 1, 1, -1)
            self.profile *= remembered.value

    def update(self, explained: Array, determined: Array) -> None:
        """One pass over the factors. Each sees what those before it have left unexplained."""
        total = np.ones(1, np.float32)
        stats = np.stack([explained, determined]).reshape(2, *self.profile.shape)
        for factors, sums in zip(self.tiers, _tier_sums(stats), strict=True):
            change = total
            for factor in factors:
                sums[0] /= change
                change = factor.update(sums)
                total = total * change
        self.profile = np.minimum(self.profile * total, 4 * self.profile[0, 0].size)

    def review(self, information: Array) -> Array:
        """``Factor.review`` for all, from each entry's Fisher information on ln g."""
        tiers = zip(self.tiers, _tier_sums(information.reshape(self.profile.shape)), strict=True)
        total: Array = np.sum([f.review(sums) for tier, sums in tiers for f in tier], axis=0)
        return total


def _tier_sums(columns: Array) -> tuple[Array, Array, Array]:
    """For each cluster, each user and each column."""
    users = columns.sum(axis=(-3, -2), keepdims=True)
    return users.sum(axis=-4, keepdims=True), users, columns


def _times(rows: Array, sides: list[Array]) -> Array:
    """Each owner's rows times the Kronecker product of ``sides``, which is never formed."""
    first, last = sides[0], sides[-1]
    shape = (-1,) if len(last) == 1 else (*rows.shape[:-5], len(last), -1)
    product: Array = rows.reshape(*shape, last.shape[1]) @ last
    if len(sides) > 1:
        product = first.mT @ product.reshape(-1, first.shape[1], last.shape[2])
    return product.reshape(*rows.shape[:-1], -1)
