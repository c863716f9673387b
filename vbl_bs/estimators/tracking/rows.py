"""Tracking on the grid: the tree adds up each row's log-likelihoods over the frames."""

import numpy as np

from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.posterior import marginal
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.tracking.state import Rows
from vbl_bs.signal.algebra import Array, abs2

_FADE = 0.9  # of the log-likelihoods, in each frame
_SURE = 12.0  # nats: the most that the past holds against a level, so that a row can still change
_NEW_POWER = 0.01  # the share of a user's power that may come from new rows
_SURPRISE = 2.5  # the samples' misfit over its expectation, at which a user starts afresh


def remember(tree: Tree, user: int, cluster: int) -> Rows:
    levels = tree.levels[cluster]
    log_fits = np.maximum(_FADE * np.log(tree.user_fit[user]), -_SURE)
    return Rows(levels, log_fits, levels @ tree.belief[user], tree.likelihood.thermal[user])


def resume(tree: Tree, remembered: list[Rows | None]) -> None:
    """Start the tree from the rows of each user whose new samples they still explain."""
    known = np.flatnonzero([rows is not None for rows in remembered])
    if not len(known):
        return
    levels, log_fits, variances, thermal = map(
        np.stack, zip(*filter(None, remembered), strict=True)
    )
    likelihood, cavity = tree.likelihood, tree.cavity
    first = likelihood.thermal.copy()
    if likelihood.learns_noise:
        likelihood.set_noise(known, thermal)
    g = likelihood.power[known, None] * (variances + _NEW_POWER)
    sensing, noise = likelihood.sensing.of_users(known), likelihood.noise[known]
    s, q, _ = marginal(sensing, g, noise, likelihood.Y[known])
    kept = abs2(q).mean(axis=2).sum(axis=(1, 2)) < _SURPRISE * s.sum(axis=(1, 2))
    users, others = known[kept], known[~kept]
    if likelihood.learns_noise:
        likelihood.set_noise(others, first[others])
    tree.past = np.zeros((len(remembered), *log_fits.shape[1:]), np.float32)
    tree.past[users], cavity.g[users, 0], cavity.exact[users] = log_fits[kept], g[kept], True
    clusters = tree.problem.to_users(np.arange(len(tree.levels)))[users]
    for cluster in np.unique(clusters):
        tree.levels[cluster] = levels[kept][clusters == cluster].mean(axis=0)


def coherence(problem: Problem, X: Array) -> Array:
    """(K,) the share of the estimate X that was already there in the frame before, from 0 to 1."""
    last = problem.history[-1]
    expected = last.sensing.forward(X * problem.unit[:, None, None, None]).reshape(len(X), -1)
    found = (last.Y * last.unit[:, None, None, None]).reshape(len(X), -1)
    overlap = np.vecdot(expected, found).real
    share: Array = np.clip(
        np.divide(overlap, abs2(expected).sum(axis=1), where=overlap > 0, out=np.zeros(len(X))),
        0,
        1,
    )
    return share
