"""The prior of a single path over a diffuse floor, summed exactly over the path's A angles.

A handful of pilots fits several angles almost equally. A prior that learns settles on one of them.
"""

from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.special import log_softmax, logsumexp, softmax

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate, average
from vbl_bs.estimators.dvbl_plus.common.likelihood import EVERYONE, TINY, Likelihood, pilot_power
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.arrays import Grid

_HANDFUL = 8  # distinct pilots. With more, the priors that learn find a path on their own
_MOST_ROWS = 128  # beyond which the sum would cost more than the rest of a frame
_ANGLES = 16  # for each row
_FLOORS = 10.0 ** np.arange(-7, 0)  # shares of the power that are not in the path


def is_worth_summing(sensing: Sensing) -> bool:
    _, sets, pilots, rows = sensing.Phi.shape
    return (
        sets * pilots <= _HANDFUL and 2 * pilots <= rows <= _MOST_ROWS and not sensing.overcomplete
    )


def one_path(problem: Problem, likelihood: Likelihood, heard: Array) -> Candidate:
    """Given the other clusters' log-odds (B, N) that each row is common.

    If the noise is unknown, the floor is taken for it.
    """
    own = likelihood.of_users(np.arange(len(problem.Y)))
    candidates = []
    for floor in _FLOORS:
        if own.learns_noise:
            own.set_noise(EVERYONE, np.full(len(own.Y), floor))
        candidates.append(_over_floor(problem, own, 0 if own.learns_noise else floor, heard))
    by_floor = [problem.cluster_sum(each.log_evidence * problem.live) for each in candidates]
    evidence = logsumexp(by_floor, axis=0) - np.log(len(_FLOORS))
    mixed = average(candidates, [problem.to_users(each) for each in by_floor])
    return mixed._replace(log_evidence=_shares(problem, evidence))


def _over_floor(problem: Problem, likelihood: Likelihood, floor: float, heard: Array) -> Candidate:
    """The samples' covariance is diagonal but for the path, which adds a rank of one."""
    sensing, Y = likelihood.sensing, likelihood.Y.astype(np.result_type(likelihood.Y, float))
    columns, power = Y.shape[2], likelihood.power.astype(float)[:, None, None, None]
    waves, responses, reach = sensing.derived(_responses)
    diffuse = floor * power * sensing.derived(pilot_power)
    precision = 1 / (diffuse + likelihood.noise[:, None, None, None])
    z = precision * Y

    g = (1 - floor) * power[:, 0] / reach[:, None]  # the gain's variance explains what was received
    s = (precision @ abs2(responses))[:, :, 0]  # (K, P, A), like the next two
    energy = np.sum(responses.conj() * (z.mT @ z.conj() @ responses), axis=2).real
    variance = g / (1 + g * s)
    fit = likelihood.weight * np.sum(energy * variance - columns * np.log1p(g * s), axis=1)
    chances, evidence = _angles(problem, fit, _log_prior(sensing, reach), heard)
    of_floor = np.sum(abs2(Y) * precision - np.log(precision), axis=(1, 2, 3))

    matched = responses.conj() * (chances[:, None] * variance)[:, :, None]
    path = z @ (matched @ waves)
    X = path + sensing.adjoint(floor * power * precision * (Y - sensing.forward(path)))
    moment = np.vecdot(chances, np.mean(energy / columns * variance**2 + variance, axis=1))
    doubt = np.maximum(moment / sensing.rows - abs2(path).mean(axis=(1, 2, 3)), 0)
    unseen = 1 - np.sum(diffuse * precision, axis=3).mean(axis=(1, 2)) / sensing.rows
    return Candidate(
        X.astype(likelihood.Y.dtype).reshape(len(X), 1, *problem.Y.shape[1:3], -1),
        (doubt + floor * likelihood.power * unseen)[:, None],
        likelihood.thermal.copy(),
        _shares(problem, evidence) + likelihood.log_rest() - likelihood.weight * of_floor,
    )


def _angles(problem: Problem, fit: Array, log_prior: Array, heard: Array) -> tuple[Array, Array]:
    """The angles' chances (K, A) from their log-likelihoods ``fit``, and the evidence (B,).

    A cluster's users are as likely to share one angle as to have their own.
    """
    own = fit + log_prior
    shared = problem.cluster_sum(np.broadcast_to(log_prior, fit.shape)) / problem.sizes[:, None]
    shared[:, : heard.shape[1]] += np.maximum(heard, 0)
    shared = log_softmax(shared, axis=1) + problem.cluster_sum(fit)
    evidence = np.stack([problem.cluster_sum(logsumexp(own, axis=1)), logsumexp(shared, axis=1)])
    apart = problem.to_users(softmax(evidence, axis=0)[0])[:, None]
    chances = apart * softmax(own, axis=1) + (1 - apart) * problem.to_users(softmax(shared, axis=1))
    return chances, logsumexp(evidence, axis=0) - np.log(2)


def _log_prior(sensing: Sensing, reach: Array) -> Array:
    """(U, A), half on the rows themselves. Angles that the pilots hardly reach need huge gains."""
    rows, angles = sensing.rows, reach.shape[1]
    prior = reach / np.where(np.arange(angles) < rows, rows, angles - rows)
    return np.asarray(np.log(prior / prior.sum(axis=1, keepdims=True)))


def _shares(problem: Problem, evidence: Array) -> Array:
    """(B,) -> (K,) equal shares for the users who received anything."""
    return problem.to_users(evidence / np.maximum(problem.cluster_sum(problem.live), 1))


def _responses(sensing: Sensing) -> tuple[Array, Array, Array]:
    """X (A, N) of each angle, Phi X (U, P, T, A), and its share (U, A) of the pilots' power."""
    waves = np.eye(sensing.rows)
    if sensing.grid and np.iscomplexobj(sensing.Phi):
        waves = np.concatenate([waves, _plane_waves(sensing.grid)])
    responses = sensing.Phi @ waves.T
    whole = sensing.column_energy.sum(axis=(1, 2))[:, None]
    return waves, responses, abs2(responses).sum(axis=(1, 2)) / (whole + TINY) + TINY


@lru_cache(maxsize=1)
def _plane_waves(grid: Grid) -> Array:
    """(A, N) the X of waves of unit energy, on a grid with ``_ANGLES`` for each row."""
    polarisations, *sides = grid
    finer = round(_ANGLES**0.5) if min(sides) > 1 else _ANGLES
    waves = np.eye(polarisations)
    for n in sides:
        turns = np.arange(n * finer if n > 1 else 1) / (n * finer)
        waves = np.kron(waves, fft.ifft(np.exp(2j * np.pi * np.outer(turns, np.arange(n)))))
    return waves
