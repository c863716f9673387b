"""The two linear estimators of the textbooks. Each subband is estimated alone.

Kay, "Fundamentals of Statistical Signal Processing: Estimation Theory", chapters 8 and 12.
"""

import numpy as np

from vbl_bs.estimators.node import Node, Outcome, Step
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2

_DEPENDENT = 1e-10  # of the largest singular value: directions below it were not sounded


class Ls(Node):
    """Least squares, of least norm where there are fewer pilots than antennas."""

    def step(self) -> Step:
        return Step(np.ones(len(self.problem.sizes), bool))

    def weights(self, values: Array, power: Array, noise: Array) -> Array:
        """What each sounded direction of the samples is multiplied by: (K or U, P, r)."""
        inverse: Array = 1 / np.where(values > 0, values, np.inf)
        return inverse

    def result(self) -> Outcome:
        problem, rows = self.problem, self.problem.sensing.rows
        left, values, right = problem.sensing.derived(_decomposition)
        noise = problem.total_noise[:, None, None]
        power = np.maximum(1 - noise, 0)  # of an entry of X, as Y and each pilot have unit power
        weights = self.weights(values, power, noise)
        X = (problem.Y @ left.conj() * weights[:, :, None]) @ right.conj()
        sounded = power * abs2(1 - weights * values) + noise * abs2(weights)
        unsounded = power[:, 0, 0] * (rows - values.shape[-1])
        return Outcome(X, (sounded.sum(axis=-1).mean(axis=-1) + unsounded) / rows)


class Lmmse(Ls):
    """The linear estimate of least mean square error, for a flat prior."""

    def weights(self, values: Array, power: Array, noise: Array) -> Array:
        weights: Array = power * values / (power * values**2 + noise)
        return weights


def _decomposition(sensing: Sensing) -> tuple[Array, Array, Array]:
    """The SVD of each Phi: (U, P, T, r), (U, P, r) and (U, P, r, N)."""
    left, values, right = np.linalg.svd(sensing.Phi, full_matrices=False)
    return left, values * (values > _DEPENDENT * values[..., :1]), right
