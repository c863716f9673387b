"""The two linear estimators of the textbooks.

Kay, "Fundamentals of Statistical Signal Processing: Estimation Theory", chapters 8 and 12.
"""

from abc import abstractmethod
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.node import Node, Options, Outcome, Step
from vbl_bs.estimators.rivals.separable import Prior, Samples, Wiener
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, hermitian

_DEPENDENT = 1e-10  # of the largest singular value: directions below it were not sounded


class _Linear(Node):
    """On each subband alone, it weighs the directions that the pilots sounded."""

    def step(self) -> Step:
        return Step(np.ones(len(self.problem.sizes), bool))

    @abstractmethod
    def weights(self, values: Array, power: Array, noise: Array) -> Array:
        """What each sounded direction of the samples is multiplied by: (K or U, P, r)."""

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


class LsOptions(Options, frozen=True, kw_only=True):
    interpolation: Annotated[
        Literal["linear", "none"], Meta(description="over the subbands that have no pilots")
    ] = "linear"


class Ls(_Linear):
    """Least squares, of least norm, and interpolated between the subbands that were sounded."""

    Options = LsOptions

    def weights(self, values: Array, power: Array, noise: Array) -> Array:
        inverse: Array = 1 / np.where(values > 0, values, np.inf)
        return inverse

    def result(self) -> Outcome:
        outcome = super().result()
        sounded = self.problem.sensing.Phi.any(axis=(2, 3))
        if sounded.all() or self.options.interpolation == "none":
            return outcome
        sounded = np.broadcast_to(sounded, outcome.X.shape[:2])
        # What lies between the subbands is not modelled, so neither is the error.
        return Outcome(np.stack(list(map(_interpolate, outcome.X, sounded))))


class Lmmse(_Linear):
    """The linear estimate of least mean square error, for given covariances or a flat prior."""

    uses = ("covariances", "subband_covariances")

    def weights(self, values: Array, power: Array, noise: Array) -> Array:
        weights: Array = power * values / (power * values**2 + noise)
        return weights

    def result(self) -> Outcome:
        problem, covariances = self.problem, self.problem.covariances
        if problem.subband_covariances is not None:
            return self._over_the_band()
        if covariances is None:
            return super().result()
        X = np.zeros((*problem.Y.shape[:-1], problem.sensing.rows), complex)
        error_var = np.zeros(len(X))
        for k in np.flatnonzero(problem.live).tolist():
            C = covariances[k % len(covariances)]
            Phi = problem.sensing.of_users([k]).Phi[0]
            X[k], error_var[k] = _with_covariance(Phi, problem.Y[k], C, problem.total_noise[k])
        return Outcome(X.real if problem.job.is_real else X, error_var)

    def _over_the_band(self) -> Outcome:
        problem = self.problem
        X = np.zeros((*problem.Y.shape[:-1], problem.sensing.rows), complex)
        error_var = np.zeros(len(X))
        for k in np.flatnonzero(problem.live).tolist():
            samples = Samples.of(problem, k, problem, np.arange(X.shape[2]))
            wiener = Wiener(Prior.of(problem, k), samples)
            X[k], error_var[k] = wiener.estimate(wiener.whiten(samples.y))
        return Outcome(X.real if problem.job.is_real else X, error_var)


def _interpolate(X: Array, sounded: Array) -> Array:
    """One user's X (S, M, N), filled in along straight lines once its mean delay is taken out.

    Beyond the outermost of the ``sounded`` (S,) subbands, their values are kept.
    """
    from scipy.interpolate import make_interp_spline  # slow to import

    places, subbands = np.flatnonzero(sounded), np.arange(len(X))
    if len(places) < 2:
        return X[places].repeat(len(X), axis=0) if len(places) else X
    turn = np.ones((len(X), 1, 1))
    if X.dtype.kind == "c":
        gaps = np.diff(places)
        pairs = places[:-1][gaps == gaps.min()]
        step = np.angle(np.vdot(X[pairs], X[pairs + gaps.min()])) / gaps.min()
        turn = np.exp(1j * step * subbands)[:, None, None]
    line = make_interp_spline(places, (X / turn)[places], k=1)
    return np.asarray(turn * line(subbands.clip(places[0], places[-1])))


def _with_covariance(Phi: Array, Y: Array, C: Array, noise: float) -> tuple[Array, float]:
    """One user's X (S, M, N) and its error variance, from Phi (P, T, N) and Y (S, M, T).

    C is scaled to the power that was received above the noise, so its units do not matter.
    """
    seen = Phi @ C
    expected = np.vecdot(Phi, seen).real[Phi.any(axis=-1)].mean()
    scale = max(1 - noise, 0) / expected if expected > 0 else 0  # Y has unit power
    C, seen = scale * C, scale * seen
    W = np.linalg.solve(seen @ hermitian(Phi) + noise * np.eye(Phi.shape[1]), seen)
    explained = np.vecdot(W, seen).real.sum(axis=-1).mean()
    return Y @ W.conj(), max(np.trace(C).real - explained, 0) / len(C)


def _decomposition(sensing: Sensing) -> tuple[Array, Array, Array]:
    """The SVD of each Phi: (U, P, T, r), (U, P, r) and (U, P, r, N)."""
    left, values, right = np.linalg.svd(sensing.Phi, full_matrices=False)
    return left, values * (values > _DEPENDENT * values[..., :1]), right
