"""Whether a field is worth starting, and the average of the priors by their evidence.

The last two functions change X (K, P, C, N), its ``error`` (K,) and the ``noise`` (K,) in place.
"""

import numpy as np
from scipy.special import softmax

from vbl_bs.estimators.dvbl_plus.field import Field
from vbl_bs.estimators.dvbl_plus.flat import flat_lmmse, quietest
from vbl_bs.estimators.dvbl_plus.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.signal.algebra import Array, user_power

_ALIKE = 0.35  # the correlation of neighbouring rows' log-energies, off the grid
_AT_STAKE = 3.0  # nats of odds that are worth a try, for each nat of error above the noise
UNCLEAR = (
    "the samples cannot tell noise from a rich channel, so all of it was taken for channel, as "
    "least squares would: give noise_var, or send more pilots than there are antennas"
)


def log_odds_of_field(tree: Tree) -> Array:
    """(B,) by how alike neighbouring rows are, and by how far above the noise the tree ends."""
    problem, cavity, sensing = tree.problem, tree.cavity, tree.likelihood.sensing
    _, columns, rows = sensing.grid or (1, sensing.rows, 1)
    clarity = problem.cluster_sum(cavity.energy[:, 0] / cavity.tau[:, 0])
    clarity = np.log1p(clarity / problem.sizes[:, None])
    clarity -= clarity.mean(axis=1, keepdims=True)
    beside = np.roll(clarity, rows if columns >= rows else 1, axis=1)
    alike = np.vecdot(clarity, beside) / (np.vecdot(clarity, clarity) + TINY)
    stake = problem.cluster_sum(np.log1p(tree.error / tree.likelihood.noise)) / problem.sizes
    ended = ~tree.progress.moving
    return np.asarray(sensing.rows * _ALIKE * (alike - _ALIKE / 2) + _AT_STAKE * stake * ended)


def average(tree: Tree, fields: list[Field], active: Array, X: Array, error: Array, noise: Array) -> None:
    """Mix the fields and their flat limit into the tree's estimate, for the ``active`` clusters."""
    problem, flat, of_field = tree.problem, flat_lmmse(tree.unrefined), fields[0].progress
    evidence = [np.where(each.alive, each.evidence, -np.inf) for each in (tree.progress, of_field)]
    evidence.append(problem.cluster_sum(flat.log_evidence) + of_field.margin)  # exact, where the others flatter
    shares = problem.to_users(softmax(evidence / of_field.margin, axis=0).T)
    for field in fields:
        users, wanted = field.users, (of_field.alive & active)[field.clusters]
        own, own_error = field.estimate(wanted) if wanted.any() else (X[users], error[users])
        parts = np.stack([X[users], own.reshape(-1, *X.shape[1:]), flat.X[users]])
        X[users] = mean = np.einsum("kp,pk...->k...", shares[users], parts)
        apart = [user_power(x - mean) for x in parts]
        errors = np.stack([error[users], own_error, flat.error[users]]) + apart
        error[users] = np.vecdot(shares[users], errors.T)
        noise[users] += shares[users, 1] * (field.likelihood.thermal - noise[users])


def hedge(tree: Tree, evidence: Array, X: Array, error: Array, noise: Array) -> Array:
    """Take a white floor for channel and not for noise, where that risks less. Returns who, (K,)."""
    problem, quiet = tree.problem, quietest(tree.likelihood)
    flat = flat_lmmse(quiet)
    loss_if_noise = flat_lmmse(quiet, noise).error / (error + TINY)
    loss_if_channel = (error + np.maximum(noise - quiet.thermal, 0)) / (flat.error + TINY)
    # A floor shows as noise only beside a channel that leaves it over half of the rows.
    structured = evidence > problem.cluster_sum(flat.log_evidence) + tree.progress.margin
    load = problem.cluster_sum(1 / (loss_if_noise + TINY)) / problem.sizes
    shown = problem.to_users(structured & (load < 1 / 2 - 2 / quiet.sensing.rows) | np.isinf(evidence))
    taken = (loss_if_channel > 2 * np.maximum(loss_if_noise, 2)) & ~shown & problem.live
    for mine, theirs in (X, flat.X), (error, flat.error), (noise, quiet.thermal):
        mine[taken] = theirs[taken]
    return np.asarray(taken)
