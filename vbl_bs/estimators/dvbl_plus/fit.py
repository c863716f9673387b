"""One cluster's estimate with its evidence, and the plain models that the others must beat."""

from typing import NamedTuple

import numpy as np

from vbl_bs.estimators.dvbl_plus.cavity import UNSEEN, squared
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.posterior import evidence, marginal
from vbl_bs.signal.algebra import Array, abs2, user_power

_SBL_ROUNDS = 100


class Fit(NamedTuple):
    X: Array  # (users, P, C, N)
    error_var: Array  # (users,)
    noise: Array  # (users,)
    log_evidence: float


def mix(own: Fit, rival: Fit, share: float) -> Fit:
    """``share`` of the rival, and the rest of ``own``."""
    return Fit(
        share * rival.X + (1 - share) * own.X,
        share * rival.error_var + (1 - share) * own.error_var,
        share * rival.noise + (1 - share) * own.noise,
        max(own.log_evidence, rival.log_evidence),
    )


def flat_fit(samples: Samples, users: slice) -> Fit:
    """LMMSE with one variance for all rows, which has nothing to learn."""
    sensing, Y = samples.sensing.of_users(users), samples.Y[users]
    power = samples.power[users, None, None, None]
    noise = samples.noise[users, None, None, None]
    total = power * sensing.derived(squared)[1] + noise
    left = sensing.rows - sensing.pilots + np.sum(noise / total, axis=-1).mean(axis=(1, 2))
    misfit = np.sum(abs2(Y) / total + np.log(total), dtype=float)
    return Fit(
        power * sensing.adjoint(Y / total),
        power.ravel() * left / sensing.rows,
        samples.thermal[users].copy(),
        samples.log_rest(users).sum() - samples.weight * misfit,
    )


def sbl_fit(samples: Samples, users: slice, pooled: bool) -> Fit:
    """SBL by MacKay's update, for each user or ``pooled``. Naming one of N rows costs ln N."""
    sensing, Y, noise = samples.sensing.of_users(users), samples.Y[users], samples.noise[users]
    g = samples.power[users, None] * np.ones(sensing.rows)
    for _ in range(_SBL_ROUNDS):
        s, q = evidence(sensing, g, noise, Y)
        explained, determined = g * abs2(q).mean(axis=(1, 2)), g * (s.mean(axis=1) + UNSEEN)
        if pooled:
            explained, determined = explained.mean(axis=0), determined.mean(axis=0)
        g = np.maximum(g * explained / determined, 1e-20)
    cost = np.minimum(1.5 * determined, 1).sum() * np.log(sensing.rows)
    fit, _ = gaussian_fit(samples, users, g)
    return fit._replace(log_evidence=fit.log_evidence - cost)


def common_fit(samples: Samples, users: slice, common: Array) -> Fit:
    """LMMSE on the rows that the other clusters hold ``common`` (N,), and on no others."""
    share = np.maximum(common, 1e-6)
    return gaussian_fit(samples, users, samples.power[users, None] * share / share.mean())[0]


def gaussian_fit(samples: Samples, users: slice, g: Array) -> tuple[Fit, Array]:
    """LMMSE with row variances g (users, N), and each user's log-evidence."""
    sensing, Y, noise = samples.sensing.of_users(users), samples.Y[users], samples.noise[users]
    s, q, log_det = marginal(sensing, g, noise, Y)
    X = g[:, None, None] * q
    determined = np.minimum(g * s.mean(axis=1), 1)
    variance = np.maximum(g * (1 - determined), np.minimum(g, noise[:, None] * determined))
    misfit = user_power(Y - sensing.forward(X)) * Y[0].size / noise
    misfit += np.vecdot(q, X).real.sum(axis=(1, 2)) + Y.shape[2] * log_det.sum(axis=1)
    each = samples.log_rest(users) - samples.weight * misfit
    return Fit(X, variance.mean(axis=1), samples.thermal[users].copy(), each.sum()), each
