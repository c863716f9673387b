"""The tree's rival on the grid: a free variance for each row, by sparse Bayesian learning (SBL).

Message passing takes the other rows for Gaussian interference, which a few pilots do not make
them. SBL climbs the exact likelihood, and with a few pilots its matrices are small.
"""

import numpy as np
from scipy.special import logsumexp

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate
from vbl_bs.estimators.dvbl_plus.common.likelihood import Likelihood
from vbl_bs.estimators.posterior import marginal
from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2

_MOST_PILOTS = 24  # with more, message passing is as good, and far cheaper
_UPDATES = 100
_SETTLED = 3e-3  # the share of the power that still moves between rows in an update
_UNHEARD = 1e-5  # the SNR of a row that the pilots miss, which must not fit rounding errors
_LEVELS = 2.0 ** np.arange(-9, 1)  # a row's share of the power, if it has any
_RATES = 2.0 ** np.arange(-9, 0)  # the share of the rows that have any


def is_affordable(sensing: Sensing) -> bool:
    return sensing.pilots <= _MOST_PILOTS and not sensing.overcomplete


def free_rows(problem: Problem, likelihood: Likelihood, users: Array, teams: Array) -> Candidate:
    """For some ``users``, in order. Those with one label in ``teams`` share their variances."""
    shape = len(problem.Y), 1, *problem.Y.shape[1:3], problem.sensing.rows
    whole = Candidate.absent(shape, likelihood.Y.dtype)
    part = _estimate(likelihood.of_users(users), np.unique(teams, return_inverse=True)[1])
    whole.fill(users, part._replace(X=part.X.reshape(len(users), *shape[1:])))
    return whole


def _estimate(likelihood: Likelihood, teams: Array) -> Candidate:
    g = likelihood.power[:, None] * _learned(likelihood, teams)[teams]
    s, q, fit = likelihood.under(g)
    X = g[:, None, None] * q
    cost = _cost(likelihood, teams, g, s, abs2(q).mean(axis=2)) / np.bincount(teams)
    error = np.mean(g[:, None] * np.maximum(1 - g[:, None] * s, 0), axis=(1, 2))
    return Candidate(X[:, None], error[:, None], likelihood.thermal, fit - cost[teams])


def _learned(likelihood: Likelihood, teams: Array) -> Array:
    """(teams, N) each row's variance over its user's power, by MacKay's update."""
    shares = np.ones((teams[-1] + 1, likelihood.sensing.rows))
    moving = np.ones(len(shares), bool)
    for _ in range(_UPDATES):
        users = np.flatnonzero(moving[teams])
        power, old = likelihood.power[users, None], shares[moving]
        sensing, g = likelihood.sensing.of_users(users), power * shares[teams[users]]
        s, q, _ = marginal(sensing, g, likelihood.noise[users], likelihood.Y[users])
        explained = _team_sum(power * abs2(q).mean(axis=2).sum(axis=1), teams[users])
        expected = _team_sum(power * s.sum(axis=1), teams[users])
        ratio = (explained + _UNHEARD) / (expected + _UNHEARD)
        new = np.clip(old * ratio, NOISE_FLOOR**2, 2 * sensing.rows)
        shares[moving] = new
        moving[moving] = abs(new - old).sum(axis=1) > _SETTLED * old.sum(axis=1)
        if not moving.any():
            break
    return shares


def _cost(likelihood: Likelihood, teams: Array, g: Array, s: Array, energy: Array) -> Array:
    """(teams,) the nats lost if each row's variance in turn is summed over, and not chosen.

    ``s`` and ``energy`` (K, P, N) are those of ``marginal`` under the variances g (K, N).
    """
    rest = np.maximum(1 - g[:, None] * s, NOISE_FLOOR)
    s, energy = s / rest, energy / rest**2  # without the row's own variance
    columns = likelihood.weight * likelihood.Y.shape[2]

    def fit(variance: Array) -> Array:
        spread = 1 + variance[:, None] * s
        gain = variance[:, None] * energy / spread - np.log(spread)
        return _team_sum(columns * gain.sum(axis=1), teams)

    whole, chosen = g.sum(axis=1, keepdims=True), fit(g)
    active = logsumexp([fit(level * whole) for level in _LEVELS], axis=0) - np.log(len(_LEVELS))
    # The levels are too coarse for a variance that many columns have pinned down.
    samples = columns * s.shape[1] * np.bincount(teams)[:, None]
    active = np.maximum(active, chosen - np.log(len(_LEVELS)) - np.log1p(samples) / 2)
    rates = _RATES[:, None, None]
    summed = np.logaddexp(np.log(rates) + active, np.log1p(-rates)).sum(axis=2)
    return np.asarray(chosen.sum(axis=1) - logsumexp(summed, axis=0) + np.log(len(_RATES)))


def _team_sum(x: Array, teams: Array) -> Array:
    return np.add.reduceat(x, np.flatnonzero(np.diff(teams, prepend=-1)))
