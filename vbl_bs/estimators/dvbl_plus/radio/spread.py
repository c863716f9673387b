"""A radio's errors have a Gaussian prior, whose spread is learned. An ideal radio's is zero."""

import numpy as np

from vbl_bs.signal.algebra import Array

# The variances that are tried, in radians or nepers squared: from -50 dB to any phase at all.
_VARIANCES = np.append(0, np.geomspace(1e-5, 4, 15))
LONGEST_STEP = 0.7  # of Newton's, in radians or of the amplitude. Beyond it a slope says little
IDEAL_ODDS = 4.0  # nats of prior odds that a radio has no error of a kind


def likeliest_spread(
    score: Array, information: Array, known: Array | float = 0.0, odds: float = IDEAL_ODDS
) -> Array:
    """(..., 1) the variance of n errors, beyond that ``known``, that has the most evidence.

    Each error e has the log-likelihood ``score`` e - ``information`` e^2 / 2, with both (..., n).
    ``odds`` are those of no spread at all.
    """
    variances = _VARIANCES.reshape(-1, *[1] * score.ndim) + known
    narrowing = 1 + information * variances
    evidence = np.sum(score**2 * variances / narrowing - np.log(narrowing), axis=-1) / 2
    evidence[0] += odds
    return np.asarray(_VARIANCES[evidence.argmax(axis=0)][..., None])


def across(subbands: int) -> tuple[Array, float]:
    """(S,) each subband's distance from the band's centre, in a unit that is returned with it.

    In that unit, a delay turns the band about as much as a phase of the same size.
    """
    unit = max(float(np.arange(subbands).std()), 1.0)
    return (np.arange(subbands) - (subbands - 1) / 2) / unit, unit


def wrapped(phase: Array) -> Array:
    """Within half a turn of zero."""
    return np.asarray((phase + np.pi) % (2 * np.pi) - np.pi)
