"""The field's limit: one variance for all rows. It has nothing to learn, and so cannot overfit."""

from typing import NamedTuple

import numpy as np

from vbl_bs.estimators.dvbl_plus.likelihood import Likelihood, pilot_power
from vbl_bs.estimators.problem import NOISE_FLOOR
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2


class Flat(NamedTuple):
    X: Array  # (K, P, C, N)
    error: Array  # (K,)
    log_evidence: Array  # (K,)


def flat_lmmse(likelihood: Likelihood, believed: Array | None = None) -> Flat:
    """The estimate, with its error if the noise is really ``believed`` (K,)."""
    sensing, total = likelihood.sensing, _variances(likelihood)
    power, noise = likelihood.power, likelihood.noise if believed is None else believed
    gain = power[:, None, None, None] / total
    seen = gain * sensing.derived(pilot_power)
    missed = sensing.rows - np.sum(seen * (2 - seen), axis=3).mean(axis=(1, 2))
    error = (power * missed + noise * np.sum(gain * seen, axis=3).mean(axis=(1, 2))) / sensing.rows
    return Flat(sensing.adjoint(gain * likelihood.Y), abs(error), flat_evidence(likelihood))


def flat_evidence(likelihood: Likelihood) -> Array:
    """(K,) ln p(Y)."""
    total = _variances(likelihood)
    fit = np.sum(abs2(likelihood.Y) / total + np.log(total), axis=(1, 2, 3), dtype=float)
    return np.asarray(likelihood.log_rest(slice(None)) - likelihood.weight * fit)


def quietest(likelihood: Likelihood) -> Likelihood:
    """A copy with the lowest noise level that is within two deviations of the likeliest."""
    part = likelihood.of_users(np.arange(len(likelihood.Y)))
    levels = 2.0 ** np.arange(round(np.log2(NOISE_FLOOR)), 1)
    evidence = np.empty((len(levels), len(part.Y)))
    for row, level in zip(evidence, levels, strict=True):
        part.set_noise(slice(None), np.full_like(row, level))
        row[:] = flat_evidence(part)
    part.set_noise(slice(None), levels[np.argmax(evidence > evidence.max(axis=0) - 2, axis=0)])
    return part


def unseen(likelihood: Likelihood, X: Array) -> Array:
    """(K,) the power that the estimate X (K, P, C, N) has surely missed.

    A row is missed as far as it would stay under the noise even with all of the channel's power.
    It is taken to be like its neighbours that were heard, or else like the mean row.
    """
    sensing, snr = likelihood.sensing, likelihood.power / likelihood.noise
    heard = sensing.rows * snr[:, None] * sensing.column_energy.sum(axis=1) * likelihood.Y.shape[2]
    if (missed := np.exp(-heard)).max() < NOISE_FLOOR:
        return np.zeros(len(X))
    energy, step = abs2(X).mean(axis=(1, 2)), neighbour(sensing)
    known = (1 - missed) * energy + missed * likelihood.power[:, None]
    expected = (np.roll(known, step, axis=1) + np.roll(known, -step, axis=1)) / 2
    return np.asarray(np.mean(missed * np.maximum(expected - energy, 0), axis=1))


def neighbour(sensing: Sensing) -> int:
    """How many rows apart two neighbouring angles are, along the array's longer side."""
    _, columns, rows = sensing.grid or (1, sensing.rows, 1)
    return rows if columns >= rows else 1


def _variances(likelihood: Likelihood) -> Array:
    """Of the samples, (K, P, 1, R)."""
    power, noise = likelihood.power[:, None, None, None], likelihood.noise[:, None, None, None]
    return np.asarray(power * likelihood.sensing.derived(pilot_power) + noise)
