"""Tracking: what a cluster hands to its next frame, and the test for whether it still holds.

The tree keeps each user's log-likelihoods of each row's levels, summed over the frames. The
spectrum keeps each user's variances, as a factor whose weight it learns afresh.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.angles import fine_grid
from vbl_bs.estimators.dvbl_plus.contest import Contest
from vbl_bs.estimators.dvbl_plus.plain import gaussian_fit
from vbl_bs.estimators.payloads import pack, unpack
from vbl_bs.signal.algebra import Array

_FADE = 0.9  # of the log-likelihoods, in each frame
_SURE = 12.0  # nats: the most that the past holds against a level, so that a row can still change
_NEW_POWER = 0.1  # the share of a user's power that may come from new rows


def remember(contest: Contest, cluster: int) -> list[bytes]:
    """The tree's levels, log-likelihoods and mean variances if it still runs; then the spectrum."""
    tree, users = contest.tree, contest.problem.members[cluster]
    levels = past = variances = profile = np.empty(0, np.float32)
    if contest.on_grid[cluster]:
        levels = tree.levels[cluster]
        past = np.maximum(_FADE * np.log(tree.up.user_fit[users]), -_SURE).astype(np.float16)
        variances = levels @ tree.belief[users]
    if cluster in contest.rivals:
        profile = contest.rivals[cluster].profiles.astype(np.float32)
    parts, size = (past, variances, profile), contest.problem.sizes[cluster]
    return [pack(levels, *(part[k : k + 1] for part in parts)) for k in range(size)]


def recall(contest: Contest) -> None:
    """Start each cluster from its memory. Memory of other users or another array is left unused."""
    problem, tree, sensing = contest.problem, contest.tree, contest.samples.sensing
    _, columns, rows = fine_grid(sensing)
    tree.past = np.zeros((len(problem.Y), tree.levels.shape[1], sensing.rows), np.float32)
    for cluster, users in enumerate(problem.members):
        states = [unpack(state) if state else [] for state in problem.memory[users]]
        if not states[0] or len({tuple(part.shape for part in each) for each in states}) > 1:
            continue
        levels, (past, variances, profile) = (
            states[0][0],
            (np.concatenate([each[i] for each in states]) for i in (1, 2, 3)),
        )
        if profile.shape == (problem.sizes[cluster], columns * rows):
            contest.pasts[cluster] = profile
        if (
            past.shape == tree.past[users].shape
            and (kept := _resume(contest, users, variances)).any()
        ):
            tree.levels[cluster], tree.past[users] = levels, past * kept[:, None, None]


def _resume(contest: Contest, users: slice, variances: Array) -> Array:
    """Start E1 from the remembered variances, for those whom they explain better than flat ones."""
    cavity, samples = contest.cavity, contest.samples
    flat = cavity.g[users, 0]
    shape = variances / variances.mean(axis=1, keepdims=True)
    remembered = flat * ((1 - _NEW_POWER) * shape + _NEW_POWER)
    with_past, without = (gaussian_fit(samples, users, g) for g in (remembered, flat))
    kept: Array = with_past.log_evidence > without.log_evidence
    flat[kept] = remembered[kept]
    cavity.exact[users] = kept
    return kept
