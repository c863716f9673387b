"""The Wiener filter of a channel whose covariance is a product over ports, subbands and time.

Hoeher, Kaiser and Robertson, "Two-Dimensional Pilot-Symbol-Aided Channel Estimation by Wiener
Filtering", with the ports as a third dimension. Time follows Clarke's model.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, get_lapack_funcs, solve_triangular
from scipy.special import j0, ndtr

from vbl_bs import limits
from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.signal import quantizer
from vbl_bs.signal.algebra import Array, abs2, hermitian


class Prior(NamedTuple):
    """One user's covariances, at any scale."""

    ports: Array  # (N, N)
    subbands: Array  # (S, S)
    max_doppler: float = 0.0

    @classmethod
    def of(cls, problem: Problem, user: int, max_doppler: float = 0.0) -> Prior:
        """It is flat wherever the problem has no covariance."""

        def own(covariances: Array | None, size: int) -> Array:
            if covariances is None:
                return np.eye(size)
            # Rounding leaves a covariance of low rank with eigenvalues below zero.
            values, vectors = np.linalg.eigh(covariances[user % len(covariances)])
            return np.asarray(vectors * np.maximum(values, 0) @ hermitian(vectors))

        ports = own(problem.covariances, problem.sensing.rows)
        return cls(ports, own(problem.subband_covariances, problem.Y.shape[1]), max_doppler)

    def in_time(self, lags: Array) -> Array:
        return np.asarray(j0(2 * np.pi * self.max_doppler * lags))


class Samples(NamedTuple):
    """The n samples that some of a user's antennas all received: y = Phi x + noise."""

    Phi: Array  # (n, N)
    subband: Array  # (n,)
    age: Array  # (n,)
    y: Array  # (n, antennas)
    noise: Array  # (n,)

    @classmethod
    def of(cls, frame: Problem, user: int, latest: Problem, antennas: Array) -> Samples:
        """Those of one ``frame``, in the units of the ``latest``."""
        _, subbands, _, slots = frame.Y.shape
        sensing = frame.sensing.of_users([user])
        Phi = np.broadcast_to(sensing.Phi[0], (subbands, slots, sensing.rows))
        heard = Phi.any(axis=-1) & frame.live[user]
        if frame.received is not None:
            heard &= frame.received[user, :, antennas[0]]
        subband, slot = np.nonzero(heard)
        gain, distortion = _bussgang(frame, user)
        scale = frame.scale[user] / latest.scale[user]
        return cls(
            Phi[subband, slot] * sensing.gain[0] / latest.sensing.of_users([user]).gain[0],
            subband,
            np.full(len(subband), frame.age),
            frame.Y[user][subband[:, None], antennas, slot[:, None]] * scale / gain,
            np.full(len(subband), (frame.noise[user] + distortion / gain**2) * scale**2),
        )

    @classmethod
    def joined(cls, parts: Sequence[Samples]) -> Samples:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Wiener:
    """For one user's samples. The prior is scaled to the power that they hold above the noise."""

    def __init__(self, prior: Prior, samples: Samples) -> None:
        count = len(samples.y)
        limits.check_memory(96 * count**2, "the Wiener filter", "use fewer pilots or subbands")
        self.prior, self.samples = prior, samples
        self._pairs = np.ix_(samples.subband, samples.subband)
        self._seen = samples.Phi @ prior.ports
        C = self._seen @ hermitian(samples.Phi) * prior.subbands[self._pairs]
        ages, frame = np.unique(samples.age, return_inverse=True)
        C = C * prior.in_time(ages[:, None] - ages)[np.ix_(frame, frame)]
        expected = C.diagonal().real.mean()
        power = max(abs2(samples.y).mean() - samples.noise.mean(), 0)
        self._scale = power / expected if expected > 0 else 0.0
        noise = np.maximum(samples.noise, NOISE_FLOOR * power)
        self.factor = cholesky(self._scale * C + np.diag(noise), lower=True)

    def whiten(self, y: Array) -> Array:
        """The innovations of y (n, antennas): what each sample adds to those before it."""
        return np.asarray(solve_triangular(self.factor, y, lower=True))

    def estimate(self, innovations: Array, ahead: float = 0.0) -> tuple[Array, float]:
        """X (S, antennas, N) at the time ``ahead``, and its error variance."""
        prior, samples = self.prior, self.samples
        in_time = prior.in_time(ahead + samples.age)
        weights = solve_triangular(self.factor, innovations, lower=True, trans="C")
        over_band = prior.subbands[:, samples.subband] * in_time
        X = (over_band[:, None, :] * weights.T) @ (self._scale * self._seen.conj())
        power = self._scale * np.trace(prior.ports).real * np.trace(prior.subbands).real
        explained = (in_time @ self._explained @ in_time).real
        return X, max(power - explained, 0) / (len(prior.ports) * len(prior.subbands))

    @cached_property
    def _explained(self) -> Array:
        """(n, n): each pair of samples' share of the estimate's energy, if no time passed."""
        triangle, _ = get_lapack_funcs("potri", [self.factor])(self.factor, lower=True)
        precision = triangle + hermitian(np.tril(triangle, -1))
        band = self.prior.subbands
        overlaps = self._seen @ hermitian(self._seen) * (band @ band)[self._pairs]
        return np.asarray(self._scale**2 * precision.conj() * overlaps)


def _bussgang(frame: Problem, user: int) -> tuple[float, float]:
    """The quantizer's gain on a Gaussian of unit power, and the power of its distortion."""
    bits, step = frame.job.bits, frame.step[user]
    if not (bits and step and frame.job.clips):
        return 1.0, frame.total_noise[user] - frame.noise[user]
    step = step if frame.job.is_real else step * np.sqrt(2)  # in deviations of a real part
    codes = np.arange(2**bits)
    lower, upper = quantizer.cell_edges(codes, step, bits)
    gain = step * np.exp(-(lower**2) / 2).sum() / np.sqrt(2 * np.pi)
    return gain, quantizer.levels(codes, step, bits) ** 2 @ (ndtr(upper) - ndtr(lower)) - gain**2
