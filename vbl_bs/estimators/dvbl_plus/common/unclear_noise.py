"""With every port sounded, a white floor in the samples may be noise or a rich channel.

The evidence cannot tell, so each user takes the reading that would cost less if it were wrong.
"""

import numpy as np
from scipy.special import softmax

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate, either
from vbl_bs.estimators.dvbl_plus.common.flat import flat, flat_error, flat_evidence
from vbl_bs.estimators.dvbl_plus.common.likelihood import EVERYONE, TINY, Likelihood, pilot_power
from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.signal.algebra import Array, abs2

_LEVELS = 2.0 ** np.arange(round(np.log2(NOISE_FLOOR)), 0)  # of noise, 3 dB apart


def hedged(
    problem: Problem, likelihood: Likelihood, best: Candidate, evidence: Array, among: Array
) -> tuple[Candidate, Array]:
    """``best``, or least squares for those (K,) who take the floor for channel.

    ``evidence`` (B,) is that of the best learned prior, ``among`` (B,) the clusters that have one.
    """
    quiet, mean_noise = _quietest(likelihood, most=best.noise)
    least_squares = flat(problem, quiet)
    error, floor = best.error[:, 0], np.maximum(best.noise - quiet.thermal, 0)
    loss_if_noise = flat_error(quiet, best.noise, quiet.power) / (error + TINY)
    loss_if_channel = (error + floor) / (least_squares.error[:, 0] + TINY)

    # A floor shows as noise only beside a channel that leaves it over half of the rows.
    structured = evidence > problem.cluster_sum(least_squares.log_evidence)
    load = problem.cluster_sum(1 / (loss_if_noise + TINY)) / problem.sizes
    shown = structured & (load < 1 / 2 - 1 / quiet.sensing.rows**0.5)
    taken = loss_if_channel > 2 * np.maximum(loss_if_noise, 2)
    taken &= problem.to_users(among) & problem.live
    if (taken & problem.to_users(shown)).any():
        shown &= problem.cluster_sum(_odds_of_channel(quiet, best) * problem.live) < 1
    taken &= problem.to_users(~shown)
    # A floor that a learned prior has found may well be noise, and the error must cover that.
    doubt = np.where(problem.to_users(structured), best.noise, mean_noise)
    doubtful = least_squares._replace(error=flat_error(quiet, doubt, quiet.power)[:, None])
    return either(best, doubtful, np.where(taken, np.inf, -np.inf)), taken


def _odds_of_channel(quiet: Likelihood, best: Candidate) -> Array:
    """(K,) the log-odds that the floor under ``best`` has come through the pilots.

    Pilots that are not orthogonal colour a channel's floor, and leave noise white.
    """
    noisy = quiet.of_users(np.arange(len(quiet.Y)))
    noisy.set_noise(EVERYONE, best.noise)
    found = abs2(best.X[:, 0]).mean(axis=(1, 2)) + best.error
    heard = quiet.sensing.derived(pilot_power).mean(axis=(1, 2, 3))
    floor = np.maximum(best.noise - quiet.thermal, 0) / heard
    odds = quiet.under(found + floor[:, None])[2] - noisy.under(found)[2]
    return np.asarray(odds)


def _quietest(likelihood: Likelihood, most: Array) -> tuple[Likelihood, Array]:
    """A copy with the noise at which the flat prior expects the least regret.

    Regret is the error over that with the true noise. It favours a low level, as noise costs least
    squares a few dB, while a channel that is taken for noise can cost any number.
    With it comes (K,) the mean of the levels up to ``most`` (K,), each weighted by its evidence.
    """
    quiet = likelihood.of_users(np.arange(len(likelihood.Y)))
    levels = _LEVELS[:, None].repeat(len(quiet.Y), axis=1)
    evidence, errors = [], []
    for assumed in levels:
        quiet.set_noise(EVERYONE, assumed)
        evidence.append(flat_evidence(quiet))
        errors.append(flat_error(quiet, levels, power=1 - levels))
    possible = levels <= 2 * np.maximum(most, NOISE_FLOOR)
    chances = softmax(np.where(possible, evidence, -np.inf), axis=0)
    regret = np.divide(errors, np.min(errors, axis=0) + TINY)
    loss = np.einsum("atk,tk->ak", regret, chances)  # assumed, true, user
    quiet.set_noise(EVERYONE, _LEVELS[loss.argmin(axis=0)])
    return quiet, np.sum(softmax(evidence, axis=0) * np.minimum(levels, most), axis=0)
