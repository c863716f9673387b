"""The prior of channels off the grid: each variance is a product of factors.

A factor belongs to a cluster, a user or a column, and is either smooth over the angles or free at
each one. Its coefficients have an inverse-gamma prior about 1, whose stiffness is learned from the
evidence. So the data choose between one flat variance, a cluster's spectrum and a user's paths.

Arrays are (B clusters, users, columns, polarisations, D angles).
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.angles import bumps
from vbl_bs.estimators.dvbl_plus.batch import Batch
from vbl_bs.signal.algebra import Array

_SOFTEST = 0.03
_PRIOR_COUNT = 3.0  # coefficients that the starting stiffness is worth
_LARGEST = 1e5  # of a coefficient
P = dict(fi=2.0, ff=1.25, w0=32, w1=6, w3=8, w4=14, k0=0.5, k1=0.5, k2=1.5, k3=0.5, k4=1.0, k5=5.0, kh=1.0, kt=0.5, tf=0.1, soft=0)


class Factor(Batch):
    """A function of the angle for each owner: a positive mix of the rows of ``basis``.

    ``basis`` is (1 or owners, knots, D), or None to leave every angle free.
    """

    def __init__(self, basis: Array | None, stiffness: float) -> None:
        self.basis, self.start = basis, stiffness
        self.stiffness = np.full((1, 1, 1, 1, 1), stiffness, np.float32)
        self.coefficients = self.value = np.ones_like(self.stiffness)

    def update(self, explained: Array, determined: Array) -> Array:
        """MacKay's update, from the owners' sums of |mu|^2 / g and of g s. Returns new over old."""
        old, c = self.value, self.coefficients
        if self.basis is not None:
            explained = c * _times(explained / old, self.basis.mT)
            determined = c * _times(determined / old, self.basis.mT)
        c = np.minimum((self.stiffness + c * explained) / (self.stiffness + determined), _LARGEST)
        self.coefficients = c
        self.value = c if self.basis is None else _times(c, self.basis)
        change: Array = self.value / old
        return change

    def review(self, information: Array) -> Array:
        """Learn the stiffness. Returns what the factor costs in log-evidence, by Laplace: (B,)."""
        c, stiffness = self.coefficients, self.stiffness
        if self.basis is not None:
            information = P["fi"] * c**2 * _times(information / self.value**2, self.basis.mT**2)
        else: information = information * P["ff"]
        self.info = information
        ratio = information / stiffness
        terms = np.stack([np.log(c) + 1 / c - 1, ratio / (1 + ratio), np.log1p(ratio)])
        deviance, known, narrowing = terms.sum(axis=(2, 3, 4, 5), keepdims=True)
        learned = (known + _PRIOR_COUNT) / (2 * deviance + _PRIOR_COUNT / self.start)
        self.stiffness = np.maximum(learned, _SOFTEST)
        cost: Array = stiffness * deviance + narrowing / 2
        return cost.ravel()


class Factors(Batch):
    """Their product, ``profile``, is the variances of a channel of unit power.

    ``common`` (B, D) is how likely the other clusters make each angle. ``past`` (K, D) is each
    user's profile in the frame before, if there was one.
    """

    def __init__(self, profile: Array, sides: list[int], common: Array, past: Array | None) -> None:
        def smooth(spacing: float, stiffness: float) -> Factor:
            return Factor(bumps(*sides, spacing)[None], stiffness)

        self.profile = profile
        of_cluster = [
            smooth(P["w0"], P["k0"]),
            Factor(np.stack([common, 1 - common], axis=1), P["kh"]),
            smooth(P["w1"], P["k1"]),
            Factor(None, P["k2"]),
        ]
        of_user = [smooth(P["w3"], P["k3"]), Factor(None, P["k5"])]
        if past is not None:
            parts = np.stack([(1 - P["tf"]) * past, np.full_like(past, P["tf"])], axis=1)
            of_user.insert(0, Factor(parts, P["kt"]))
            of_user[0].value = parts.sum(axis=1).reshape(*profile.shape[:2], 1, 1, -1)
            self.profile *= of_user[0].value
        self.tiers = [of_cluster, of_user, [smooth(P["w4"], P["k4"])]]

    def update(self, explained: Array, determined: Array) -> None:
        """One pass over the factors. Each sees what those before it have left unexplained."""
        total = np.ones(1, np.float32)
        sums = zip(self.tiers, self._sums(explained), self._sums(determined), strict=True)
        for factors, tier_explained, tier_determined in sums:
            for factor in factors:
                total = total * factor.update(tier_explained / total, tier_determined)
        self.profile = np.minimum(self.profile * total, 4 * self.profile[0, 0].size)

    def review(self, information: Array) -> Array:
        """``Factor.review`` for all, from each entry's Fisher information on ln g."""
        tiers = zip(self.tiers, self._sums(information), strict=True)
        cost: Array = np.sum([f.review(sums) for factors, sums in tiers for f in factors], axis=0)
        return cost

    def _sums(self, entries: Array) -> tuple[Array, Array, Array]:
        """For each cluster, each user and each column."""
        columns = entries.reshape(self.profile.shape)
        users = columns.sum(axis=(2, 3), keepdims=True)
        return users.sum(axis=1, keepdims=True), users, columns


def _times(rows: Array, matrices: Array) -> Array:
    product: Array = rows.reshape(len(matrices), -1, rows.shape[-1]) @ matrices
    return product.reshape(*rows.shape[:-1], -1)
