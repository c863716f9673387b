"""With every port sounded, a white floor in the samples may be noise or a rich channel.

The evidence cannot tell, so each user takes the reading that would cost less if it were wrong.
"""

import numpy as np
from scipy.special import softmax

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate, either
from vbl_bs.estimators.dvbl_plus.common.flat import flat, flat_error, flat_evidence
from vbl_bs.estimators.dvbl_plus.common.likelihood import EVERYONE, TINY, Likelihood
from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.signal.algebra import Array

_LEVELS = 2.0 ** np.arange(round(np.log2(NOISE_FLOOR)), 1)  # of noise, 3 dB apart


def hedged(
    problem: Problem, likelihood: Likelihood, best: Candidate, evidence: Array, among: Array
) -> tuple[Candidate, Array]:
    """``best``, or least squares for those (K,) who take the floor for channel.

    ``evidence`` (B,) is that of the best learned prior, ``among`` (B,) the clusters that have one.
    """
    quiet, mean_noise = _quietest(likelihood, most=best.noise)
    least_squares = flat(problem, quiet)
    error, floor = best.error[:, 0], np.maximum(best.noise - quiet.thermal, 0)
    loss_if_noise = flat_error(quiet, best.noise) / (error + TINY)
    loss_if_channel = (error + floor) / (least_squares.error[:, 0] + TINY)

    # A floor shows as noise only beside a channel that leaves it over half of the rows.
    structured = evidence > problem.cluster_sum(least_squares.log_evidence)
    load = problem.cluster_sum(1 / (loss_if_noise + TINY)) / problem.sizes
    shown = structured & (load < 1 / 2 - 2 / quiet.sensing.rows)
    taken = loss_if_channel > 2 * np.maximum(loss_if_noise, 2)
    taken &= problem.to_users(among & ~shown) & problem.live
    doubtful = least_squares._replace(error=flat_error(quiet, mean_noise)[:, None])
    return either(best, doubtful, np.where(taken, np.inf, -np.inf)), taken


def _quietest(likelihood: Likelihood, most: Array) -> tuple[Likelihood, Array]:
    """A copy with the lowest noise that is within two deviations of the likeliest.

    With it comes (K,) the mean of the levels up to ``most`` (K,), each weighted by its evidence.
    """
    quiet = likelihood.of_users(np.arange(len(likelihood.Y)))
    evidence = np.empty((len(_LEVELS), len(quiet.Y)))
    for row, level in zip(evidence, _LEVELS, strict=True):
        quiet.set_noise(EVERYONE, np.full_like(row, level))
        row[:] = flat_evidence(quiet)
    quiet.set_noise(EVERYONE, _LEVELS[np.argmax(evidence > evidence.max(axis=0) - 2, axis=0)])
    return quiet, np.sum(softmax(evidence, axis=0) * np.minimum(_LEVELS[:, None], most), axis=0)
