"""The posterior of clusters whose users share their row variances."""

from typing import Any

import numpy as np
from scipy.linalg import eigh

from vbl_bs.estimators.posterior import SINGLE_CONDITION, Posterior, evidence
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sbl import Sbl
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, hermitian


class PooledSbl(Sbl):
    """With the same pilots too, users' C differ only by their noise, and share eigenvectors."""

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.live_users = problem.cluster_sum(self.live)  # (B,)
        enough = 8 if problem.sensing.pilots < 100 else 4  # users, to repay an eigendecomposition
        self.large = (problem.sizes >= enough) & (len(problem.sensing.Phi) == 1)  # (B,)

    def cluster_mean(self, x: Array) -> Array:
        """Over each cluster's live users: (K, N) -> (B, N). Zero if it has none."""
        total = self.problem.cluster_sum(x * self.live[:, None])
        mean: Array = total / np.maximum(self.live_users, 1)[:, None]
        return mean

    def evidence(self, gamma: Array) -> tuple[Array, Array]:
        """s (K, P, N) and q (K, S, M, N) for each cluster's variances ``gamma`` (B, N)."""
        problem, sensing = self.problem, self.problem.sensing
        g, noise, Y = problem.to_users(gamma), problem.total_noise, problem.Y
        if not self.large.any():
            return evidence(sensing, g, noise, Y)
        s = np.empty((len(Y), *sensing.column_energy.shape[1:]))
        q = np.empty((*Y.shape[:-1], sensing.rows), Y.dtype)
        if (few := problem.to_users(~self.large)).any():
            s[few], q[few] = evidence(sensing, g[few], noise[few], Y[few])
        for b in np.flatnonzero(self.large):
            users = problem.members[b]
            s[users], q[users] = shared_evidence(sensing, gamma[b], noise[users], Y[users])
        return s, q

    def posterior(self) -> Posterior:
        s, q = self.evidence(self.cluster_mean(self.g))
        g = self.g[:, None]
        return Posterior(g[:, None] * q, g * np.maximum(1 - g * s, 1e-12))


def shared_evidence(sensing: Sensing, g: Array, noise: Array, Y: Array) -> tuple[Array, Array]:
    """``posterior.evidence`` for users with the same pilots and the same g (N,)."""
    trace = (sensing.column_energy @ g).max()
    real = np.float32 if trace < SINGLE_CONDITION * noise.min() else np.float64
    Phi = sensing.derived(_in_precision, real)
    A = Phi * np.sqrt(g).astype(real)
    spectra = [eigh(block @ hermitian(block), driver="evd", check_finite=False) for block in A]
    values, V = map(np.stack, zip(*spectra, strict=True))  # (P, T) and (P, T, T)
    W = hermitian(V) @ Phi
    inverse = 1 / (np.maximum(values, 0)[:, None] + noise.astype(real)[:, None])  # (P, K, T)
    # Subbands go first, so that each product is one GEMM over all the users.
    K, S, M, T = Y.shape
    Z = Y.swapaxes(0, 1).astype(_precision(Y, real)).reshape(S, K * M, T)
    q = (Z @ V.conj() * inverse.repeat(M, axis=1)) @ W.conj()
    return (inverse @ abs2(W)).swapaxes(0, 1), q.reshape(S, K, M, -1).swapaxes(0, 1)


def _precision(x: Array, real: type) -> np.dtype:
    return np.result_type(real, np.complex64 if x.dtype.kind == "c" else real)


def _in_precision(sensing: Sensing, real: type) -> Array:
    Phi: Array = sensing.Phi[0].astype(_precision(sensing.Phi, real))
    return Phi
