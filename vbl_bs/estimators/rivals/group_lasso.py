"""The weighted group lasso, for many groups of users at once, by FISTA with restarts."""

import numpy as np

from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals.detection import noise_threshold
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, hermitian

MAX_STEPS = 1000
_TOLERANCE = 0.02  # on the optimality conditions, as a share of lambda
_PATH_TOLERANCE = 0.3  # the same, before lambda is lowered again
_COOLING = 0.7  # by this factor
_REHEATING = 0.03  # the share of the first heat that comes back when a weight changes by one


class GroupLasso:
    """Minimizes |Y - Phi X|^2 / 2 + lambda sum_n w_n |X[n]| for each of G groups.

    Group g is the next ``sizes[g]`` users, side by side, each scaled to unit noise. Noise alone
    passes lambda in about one row of the N.
    """

    def __init__(self, problem: Problem, sizes: Array) -> None:
        self.sensing = sensing = problem.sensing
        self.sizes, self.starts = sizes, np.cumsum(sizes) - sizes
        self.deviation = np.sqrt(problem.total_noise)[:, None, None, None]
        Y = problem.Y / self.deviation
        columns = Y[0, ..., 0].size * self._sum(problem.live.astype(int))
        level = noise_threshold(columns, 1 / max(sensing.rows, 2), problem.job.is_real)
        self.penalty = np.sqrt(level * sensing.pilots / sensing.rows)  # lambda, (G,)
        largest = np.broadcast_to(sensing.derived(_largest_eigenvalue), len(Y))
        self.rate = 1 / np.maximum.reduceat(largest, self.starts)
        self.split = Y.dtype.kind == "c" and sensing.Phi.dtype.kind != "c"  # half the arithmetic
        self.Y = np.concatenate([Y.real, Y.imag], axis=2) if self.split else Y
        self.X = np.zeros((*self.Y.shape[:-1], sensing.rows), self.Y.dtype)
        self.weights = np.ones((len(sizes), sensing.rows))
        # A step moves X by about lambda, which is slow at high SNR. So lambda is multiplied by
        # a heat that falls to one, from the value at which every row is zero.
        self.hottest = self.row_norms(sensing.adjoint(self.Y)).max(axis=1) / self.penalty
        self.heat = np.maximum(_COOLING * self.hottest, 1)

    def estimate(self) -> Array:
        """X (K, S, M, N), in the units of the problem."""
        X: Array = self.X * self.deviation
        if self.split:
            real, imaginary = np.split(X, 2, axis=2)
            X = real + 1j * imaginary
        return X

    def row_norms(self, X: Array | None = None) -> Array:
        """(G, N), in units of the noise: the solution's, unless X is given."""
        parts = (self.X if X is None else X).view(float)
        power = self._sum(np.einsum("ksmn,ksmn->kn", parts, parts))
        norms: Array = np.sqrt(
            power[:, ::2] + power[:, 1::2] if self.Y.dtype.kind == "c" else power
        )
        return norms

    def solve(self, weights: Array | float = 1.0) -> Array:
        """Go on from the last solution, with ``weights`` (G, N). Returns which converged (G,)."""
        X, Z, rate = self.X, self.X, self._spread(self.rate[:, None])
        threshold = self.rate * self.penalty
        shift = np.abs(weights - self.weights).max(axis=1)
        heat = np.maximum(self.heat, _REHEATING * shift * self.hottest)
        age, moving = np.zeros(len(heat)), np.ones(len(heat), bool)
        for _ in range(MAX_STEPS):
            new = self.sensing.adjoint(rate * (self.Y - self.sensing.forward(Z)))
            new += Z
            cut = (heat * threshold)[:, None] * weights / np.maximum(self.row_norms(new), 1e-100)
            new *= self._spread(np.maximum(1 - cut, 0))
            if not moving.all():  # a group's answer must not depend on how long the others take
                np.copyto(new, X, where=self._spread(~moving[:, None]))
            descent, change, X = new - Z, new - X, new
            miss = np.sqrt(self._dot(descent, descent)) / (heat * threshold)
            moving &= (heat > 1) | (miss > _TOLERANCE)
            if not moving.any():
                break
            heat = np.where(miss < _PATH_TOLERANCE, np.maximum(_COOLING * heat, 1), heat)
            age = np.where(self._dot(descent, change) < 0, 0, age + 1)  # restart if overshooting
            change *= self._spread((age / (age + 3))[:, None])
            Z = np.add(change, X, out=change)
        self.X, self.heat, self.weights[:] = X, heat, weights
        return ~moving

    def _dot(self, a: Array, b: Array) -> Array:
        return self._sum(np.vecdot(a.reshape(len(a), -1), b.reshape(len(b), -1)).real)

    def _sum(self, x: Array) -> Array:
        """(K, ...) -> (G, ...)."""
        return x if len(x) == len(self.sizes) else np.add.reduceat(x, self.starts)

    def _spread(self, x: Array) -> Array:
        """(G, n) -> (K, 1, 1, n)."""
        return x.repeat(self.sizes, axis=0)[:, None, None]


def _largest_eigenvalue(sensing: Sensing) -> Array:
    """Of Phi Phi^H, over each user's subbands: (U,)."""
    largest: Array = np.linalg.eigvalsh(sensing.Phi @ hermitian(sensing.Phi)).max(axis=(1, 2))
    return largest
