"""The textbook models that the others must beat."""

import numpy as np

from vbl_bs.estimators.dvbl_plus.cavity import UNSEEN, squared
from vbl_bs.estimators.dvbl_plus.fit import Fit, pooled
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.posterior import evidence, marginal
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, user_power

# Powers of MacKay's factor, round by round. It converges slowly, and is stable up to 2.
_STRIDES, _WARM_STRIDES = (1, 1) + (1.7,) * 30, (1,) * 8
_LEAST_REACH = 1 / 30
_ROW_COST = 1.3  # times ln N: for naming a row, and for fitting its variance


def flat_fit(samples: Samples) -> Fit:
    """One variance for all rows, which has nothing to learn."""
    sensing, noise = samples.sensing, samples.noise[:, None, None, None]
    X, total = flat_lmmse(samples, samples.Y, samples.power)
    left = sensing.rows - sensing.pilots + np.sum(noise / total, axis=-1).mean(axis=(1, 2))
    misfit = np.sum(abs2(samples.Y) / total + np.log(total), axis=(1, 2, 3), dtype=float)
    log_evidence = samples.log_rest(slice(None)) - samples.weight * misfit
    return Fit(X, samples.power * left / sensing.rows, samples.thermal.copy(), log_evidence)


def flat_lmmse(samples: Samples, Y: Array, power: Array) -> tuple[Array, Array]:
    """The estimate for white channels of ``power`` (K,), and the variance of each sample of Y."""
    power = power[:, None, None, None]
    total = power * samples.sensing.derived(squared)[1] + samples.noise[:, None, None, None]
    return power * samples.sensing.adjoint(Y / total), total


def sbl_fit(samples: Samples, size: int, start: Fit | None = None) -> Fit:
    """SBL by MacKay's update, for each run of ``size`` users."""
    sensing, power = samples.sensing, samples.power[:, None]
    stacked = size if len(sensing.Phi) == 1 else 1  # users with one factorisation, at unit power
    Y = (samples.Y / np.sqrt(power)[..., None, None]).reshape(-1, stacked, *samples.Y.shape[1:])
    Y = Y.swapaxes(1, 2).reshape(len(Y), Y.shape[2], -1, sensing.pilots)
    noise = pooled(samples.noise / samples.power, stacked)[::stacked]
    if start:
        energy = abs2(start.X).mean(axis=(1, 2)) + start.error_var[:, None]
        g = pooled(energy / power, size)[::stacked]
    else:
        g = np.broadcast_to(1 / reach(sensing).mean(axis=1), (len(Y), sensing.rows))
    for stride in _WARM_STRIDES if start else _STRIDES:
        s, q = evidence(sensing, g, noise, Y)
        stats = np.stack([abs2(q).mean(axis=(1, 2)), s.mean(axis=1) + UNSEEN], axis=1)
        explained, determined = pooled(g[:, None] * stats, size // stacked).swapaxes(0, 1)
        g = np.maximum(g * (explained / determined) ** stride, 1e-20)
    rows = np.minimum(1.5 * determined, _ROW_COST).sum(axis=1).repeat(stacked)
    fit = gaussian_fit(samples, slice(None), power * g.repeat(stacked, axis=0))
    return fit._replace(log_evidence=fit.log_evidence - rows * np.log(sensing.rows) / size)


def reach(sensing: Sensing) -> Array:
    """(U, P, N) the pilots' relative power on each row. A weak row needs a larger variance."""
    energy = sensing.column_energy
    relative: Array = np.maximum(energy / energy.mean(axis=-1, keepdims=True), _LEAST_REACH)
    return relative


def gaussian_fit(samples: Samples, users: slice, g: Array) -> Fit:
    """LMMSE with row variances g (users, N)."""
    sensing, Y, noise = samples.sensing.of_users(users), samples.Y[users], samples.noise[users]
    s, q, log_det = marginal(sensing, g, noise, Y)
    X = g[:, None, None] * q
    determined = np.minimum(g * s.mean(axis=1), 1)
    variance = np.maximum(g * (1 - determined), np.minimum(g, noise[:, None] * determined))
    misfit = user_power(Y - sensing.forward(X)) * Y[0].size / noise
    misfit += np.vecdot(q, X).real.sum(axis=(1, 2)) + Y.shape[2] * log_det.sum(axis=1)
    log_evidence = samples.log_rest(users) - samples.weight * misfit
    return Fit(X, variance.mean(axis=1), samples.thermal[users].copy(), log_evidence)
