"""The priors that have nothing to learn, and so cannot overfit.

They are one variance for all rows, given covariances, and no channel at all.
"""

from dataclasses import replace

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate
from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY, Likelihood, pilot_power
from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, hermitian, user_power

_FLOOR = 1e-3  # of a covariance's mean eigenvalue, so that it rules no direction out
_UPDATES = 4  # of a user's power, which starts close


def flat(problem: Problem, likelihood: Likelihood) -> Candidate:
    """LMMSE with one variance for all rows."""
    X = _flat_mean(likelihood, likelihood.power)
    error = flat_error(likelihood, likelihood.noise, likelihood.power)
    return _candidate(problem, X, error, likelihood.thermal, flat_evidence(likelihood))


def flat_error(likelihood: Likelihood, noise: Array, power: Array) -> Array:
    """(K,) the error of that estimate, under a true ``noise`` and ``power`` (..., K)."""
    rows, assumed = likelihood.sensing.rows, likelihood.power
    gain = assumed[:, None, None, None] / _variances(likelihood, assumed)
    seen = gain * likelihood.sensing.derived(pilot_power)
    missed = rows - seen.shape[3] + np.sum((1 - seen) ** 2, axis=3).mean(axis=(1, 2))
    passed = np.sum(gain * seen, axis=3).mean(axis=(1, 2))
    return np.asarray(abs(power * missed + noise * passed) / rows)


def flat_evidence(likelihood: Likelihood, power: Array | None = None) -> Array:
    """(K,) ln p(Y), for the channel's own ``power`` (K,) unless another is given."""
    total = _variances(likelihood, likelihood.power if power is None else power)
    fit = np.sum(abs2(likelihood.Y) / total + np.log(total), axis=(1, 2, 3), dtype=float)
    return np.asarray(likelihood.log_rest() - likelihood.weight * fit)


def ceiling(likelihood: Likelihood) -> Array:
    """(K,) the most ln p(Y) of any prior with independent columns: that of their own covariance.

    Where the columns are too few to show a covariance, it is the flat prior's.
    """
    _, sets, columns, pilots = likelihood.Y.shape
    if sets > 1 or columns <= pilots:
        return flat_evidence(likelihood)
    powers = np.linalg.svd(likelihood.Y[:, 0], compute_uv=False) ** 2 / columns
    total = np.maximum(powers, likelihood.noise[:, None])
    fit = columns * np.sum(powers / total + np.log(total), axis=1, dtype=float)
    return np.asarray(likelihood.log_rest() - likelihood.weight * fit)


def no_channel(likelihood: Likelihood, like: Candidate) -> Candidate:
    """The samples are all noise. The error is the power that could hide in it unnoticed."""
    hidden = np.minimum(likelihood.power, likelihood.noise / likelihood.count**0.5)
    evidence = flat_evidence(likelihood, np.zeros_like(hidden))
    return Candidate(np.zeros_like(like.X), hidden[:, None], likelihood.thermal, evidence)


def given_covariances(problem: Problem) -> Candidate | None:
    """LMMSE with the given covariances C, at each user's own power: the flat prior of C^-1/2 x."""
    if problem.covariances is None:
        return None
    powers, directions = np.linalg.eigh(problem.covariances)
    powers = np.maximum(powers, 0) / (powers.mean(axis=1, keepdims=True) + TINY) + _FLOOR
    root = (directions * np.sqrt(powers)[:, None])[:, None]
    root = root.real if problem.job.is_real else root
    Phi = problem.sensing.Phi @ root
    gain = np.sqrt(user_power(Phi) / user_power(problem.sensing.Phi))[:, None, None, None]
    root = root / gain
    likelihood = Likelihood(replace(problem, sensing=Sensing(Phi / gain)))
    sensing, power = likelihood.sensing, _fitted_power(likelihood)

    seen = abs2(sensing.Phi @ hermitian(root)).sum(axis=3)
    seen = seen * power[:, None, None] / _variances(likelihood, power)[:, :, 0]
    unseen_share = abs2(root).sum(axis=(1, 2, 3)) - seen.sum(axis=2).mean(axis=1)
    X = _flat_mean(likelihood, power) @ root.mT
    error = power * abs(unseen_share) / sensing.rows
    return _candidate(problem, X, error, likelihood.thermal, flat_evidence(likelihood, power))


def unseen(likelihood: Likelihood, X: Array) -> Array:
    """(K,) the power that the estimate X (K, S, M, N) has surely missed.

    A row is missed as far as it would stay under the noise even with all of the channel's power.
    It is taken to be like its neighbours that were heard, or else like the mean row.
    """
    sensing, snr = likelihood.sensing, likelihood.power / likelihood.noise
    heard = sensing.rows * snr[:, None] * sensing.column_energy.sum(axis=1) * likelihood.Y.shape[2]
    if (missed := np.exp(-heard)).max() < NOISE_FLOOR:
        return np.zeros(len(X))
    energy = abs2(X).mean(axis=(1, 2))
    known = (1 - missed) * energy + missed * likelihood.power[:, None]
    step = neighbour(sensing)
    expected = (np.roll(known, step, axis=1) + np.roll(known, -step, axis=1)) / 2
    return np.asarray(np.mean(missed * np.maximum(expected - energy, 0), axis=1))


def neighbour(sensing: Sensing) -> int:
    """How many rows apart two neighbouring angles are, along the array's longer side."""
    _, columns, rows = sensing.grid or (1, sensing.rows, 1)
    return rows if columns >= rows else 1


def _fitted_power(likelihood: Likelihood) -> Array:
    """(K,) by MacKay's updates, with the received power as one more sample.

    A covariance with few strong directions fades deeply, and the received power fades with it.
    """
    energy = abs2(likelihood.Y).mean(axis=2, keepdims=True)
    weight = likelihood.weight * likelihood.Y.shape[2]
    power = likelihood.power
    for _ in range(_UPDATES):
        total = _variances(likelihood, power)
        share = 1 - likelihood.noise[:, None, None, None] / total
        freedom = weight * np.sum(share, axis=(1, 2, 3))
        explained = weight * np.sum(share * energy / total, axis=(1, 2, 3))
        power = (power * explained + likelihood.power) / (freedom + 1)
    return power


def _flat_mean(likelihood: Likelihood, power: Array) -> Array:
    gain = power[:, None, None, None] / _variances(likelihood, power)
    return likelihood.sensing.adjoint(gain * likelihood.Y)


def _variances(likelihood: Likelihood, power: Array) -> Array:
    """Of the samples, (K, P, 1, R)."""
    heard = power[:, None, None, None] * likelihood.sensing.derived(pilot_power)
    return np.asarray(heard + likelihood.noise[:, None, None, None])


def _candidate(
    problem: Problem, X: Array, error: Array, noise: Array, evidence: Array
) -> Candidate:
    X = X.reshape(len(X), 1, *problem.Y.shape[1:3], -1)
    return Candidate(X, error[:, None], noise, evidence)
