"""What dvbl-plus makes of given covariances, and of the channel at another carrier."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import fft
from scipy.special import expit

from vbl_bs.estimators.dvbl_plus.field import Field
from vbl_bs.estimators.dvbl_plus.flat import Flat, flat_lmmse
from vbl_bs.estimators.dvbl_plus.likelihood import TINY, Likelihood, pilot_power
from vbl_bs.estimators.dvbl_plus.linear import Linear
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, hermitian, user_power

_FLOOR = 1e-3  # of a covariance's mean eigenvalue, so that it rules no direction out
_UNKNOWN = 0.1  # the share of a field's starting power that a hint leaves as it was
_UPDATES = 4  # of a user's power, which starts close


def covariance_lmmse(problem: Problem) -> Flat | None:
    """LMMSE with the given covariances, at each user's own power: the flat prior of C^-1/2 x."""
    if problem.covariances is None:
        return None
    powers, directions = np.linalg.eigh(problem.covariances)
    powers = np.maximum(powers, 0) / (powers.mean(axis=1, keepdims=True) + TINY) + _FLOOR
    root = (directions * np.sqrt(powers)[:, None])[:, None]
    root = root.real if problem.job.is_real else root
    Phi = problem.sensing.Phi @ root
    gain = np.sqrt(user_power(Phi) / user_power(problem.sensing.Phi))[:, None, None, None]
    likelihood, root = Likelihood(replace(problem, sensing=Sensing(Phi / gain))), root / gain
    _fit_power(likelihood)
    white, sensing = flat_lmmse(likelihood), likelihood.sensing
    power, noise = likelihood.power[:, None, None], likelihood.noise[:, None, None]
    seen = abs2(sensing.Phi @ hermitian(root)).sum(axis=3)
    seen = seen * power / (power * sensing.derived(pilot_power)[:, :, 0] + noise)
    left = abs2(root).sum(axis=(1, 2, 3)) - seen.sum(axis=2).mean(axis=1)
    return Flat(white.X @ root.mT, likelihood.power * abs(left) / sensing.rows, white.log_evidence)


def first_spectra(problem: Problem, field: Field) -> Array:
    """What a new ``field`` starts from: (B, 1, 1, G, columns, rows).

    Each hint counts by the probability, given a cluster's samples, that it is the better start.
    """
    g, axes = field.g, (-3, -2, -1)
    for power in _hints(problem, field.users, field.linear):
        power = power / (power.mean(axis=axes, keepdims=True) + TINY)
        power = power.reshape(len(g), -1, 1, *power.shape[1:]).mean(axis=1, keepdims=True)
        aimed = power * (g if power.shape[3] == 1 else field.g)  # with no delays, it keeps g's
        aimed *= g.sum(axis=axes, keepdims=True) / (aimed.sum(axis=axes, keepdims=True) + TINY)
        change = (1 - _UNKNOWN) * (aimed - g) * aimed.any(axis=axes, keepdims=True)
        trust = expit(_misfit(field, g) - _misfit(field, g + change))
        g = (g + trust.reshape(-1, 1, 1, 1, 1, 1) * change).astype(g.dtype)
    return g


def _fit_power(likelihood: Likelihood) -> None:
    """MacKay's updates of each user's power, with the received power as one more sample.

    A covariance with few strong directions fades deeply, and the received power fades with it.
    """
    heard, received = likelihood.sensing.derived(pilot_power), likelihood.power
    energy = abs2(likelihood.Y).mean(axis=2, keepdims=True)
    weight = likelihood.weight * likelihood.Y.shape[2]
    for _ in range(_UPDATES):
        signal = likelihood.power[:, None, None, None] * heard
        total = signal + likelihood.noise[:, None, None, None]
        used = weight * np.sum(signal / total, axis=(1, 2, 3))
        explained = weight * np.sum(signal * energy / total**2, axis=(1, 2, 3))
        likelihood.power = (likelihood.power * explained + received) / (used + 1)


def _hints(problem: Problem, users: Array, linear: Linear) -> Iterator[Array]:
    """Where each user's power may lie: (K, G or 1, columns or 1, rows or 1).

    An uplink's delays come first and alone. Most channels have early delays, and that would
    otherwise speak for the angles of any uplink.
    """
    delays, *angles = linear.lattice.shape[1:]
    if problem.uplink is not None:
        waves, powers = linear.waves().conj(), []
        for uplink in problem.uplink[users]:
            q = uplink @ waves  # its delays count too, if it has the same subbands
            q = (
                fft.fft(q[linear.bands], delays, axis=1)
                if len(q) == linear.subbands
                else q[:, None]
            )
            powers.append(abs2(q).reshape(*q.shape[:2], -1, *angles).sum(axis=(0, 2)))
        power = np.stack(powers)
        if power.shape[1] > 1:
            yield power.sum(axis=(2, 3), keepdims=True)
        yield power
    if problem.covariances is not None:
        waves, own = linear.waves(), problem.covariances[users % len(problem.covariances)]
        power = np.vecdot(waves.T, (own @ waves).mT).real.reshape(len(own), -1, 1, *angles)
        yield np.maximum(power.sum(axis=1), 0)


def _misfit(field: Field, g: Array) -> Array:
    """(B,) minus the log-evidence for the spectra g, but for a constant."""
    likelihood, linear = field.likelihood, field.linear
    Y = likelihood.Y / np.sqrt(likelihood.power)[:, None, None, None]
    y = linear.split(Y.reshape(len(Y), linear.subbands, 1, -1, Y.shape[3]))
    owners = len(y) if linear.users > 1 else len(g)  # users with their own pilots are solved apart
    noise = (likelihood.noise / likelihood.power).reshape(owners, -1).mean(axis=1)
    spectra = g[:, 0].astype(np.float32).repeat(owners // len(g), axis=0)
    misfit = linear.solve(
        field.lattices, spectra, noise, y.reshape(owners, -1, *y.shape[2:])
    ).misfit
    return np.asarray(likelihood.weight * linear.once * misfit.reshape(len(g), -1).sum(axis=1))
