"""What dvbl-plus makes of given covariances, and of the channel at another carrier."""

from dataclasses import replace

import numpy as np
from scipy import fft
from scipy.special import expit

from vbl_bs.estimators.dvbl_plus.flat import Flat, flat_lmmse
from vbl_bs.estimators.dvbl_plus.likelihood import TINY, Likelihood, pilot_power
from vbl_bs.estimators.dvbl_plus.linear import Linear
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, hermitian, user_power

_FLOOR = 1e-3  # of a covariance's mean eigenvalue, so that it rules no direction out
_UNKNOWN = 0.1  # the share of a field's starting power that is spread over all angles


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
    white, sensing = flat_lmmse(likelihood), likelihood.sensing
    power, noise = likelihood.power[:, None, None], likelihood.noise[:, None, None]
    seen = abs2(sensing.Phi @ hermitian(root)).sum(axis=3)
    seen = seen * power / (power * sensing.derived(pilot_power)[:, :, 0] + noise)
    left = abs2(root).sum(axis=(1, 2, 3)) - seen.sum(axis=2).mean(axis=1)
    return Flat(white.X @ root.mT, likelihood.power * abs(left) / sensing.rows, white.log_evidence)


def first_weights(
    problem: Problem, users: Array, linear: Linear, given: Flat | None, flat: Likelihood
) -> Array | float:
    """What a field's even start is multiplied by, (B, 1, 1, G, columns, rows), for users (B, size).

    A covariance counts as far as it explains the samples better than the ``flat`` prior does.
    """
    weights: Array | float = 1.0
    shape, everyone = linear.lattice.shape[1:], users.ravel()
    if given and problem.covariances is not None:
        waves, own = linear.waves(), problem.covariances[everyone % len(problem.covariances)]
        trust = expit(given.log_evidence - flat_lmmse(flat).log_evidence)[everyone]
        power = np.vecdot(waves.T, (own @ waves).mT).real.reshape(len(own), -1, 1, *shape[1:])
        weights = _mixed(power.sum(axis=1), trust, users.shape)
    if problem.uplink is not None:
        waves, power = linear.waves().conj(), []
        for uplink in problem.uplink[everyone]:
            q = uplink @ waves  # its delays count too, if it has the same subbands
            q = (
                fft.fft(q[linear.bands], shape[0], axis=1)
                if len(q) == linear.subbands
                else q[:, None]
            )
            power.append(abs2(q).reshape(*q.shape[:2], -1, *shape[1:]).sum(axis=(0, 2)))
        weights = weights * _mixed(np.stack(power), np.ones(len(everyone)), users.shape)
    return weights


def _mixed(power: Array, trust: Array, clusters: tuple[int, ...]) -> Array:
    """Each cluster's mean of its users' ``power`` (K, G or 1, columns, rows), over a flat part."""
    relative = np.maximum(power, 0) / (power.mean(axis=(1, 2, 3), keepdims=True) + TINY)
    mixed = 1 + (1 - _UNKNOWN) * trust[:, None, None, None] * (relative - 1)
    return np.asarray(
        mixed.reshape(*clusters, 1, *power.shape[1:]).mean(axis=1, keepdims=True), "f"
    )
