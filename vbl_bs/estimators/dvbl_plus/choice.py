"""Whether a field is worth starting, and the average of the priors by their evidence.

``average`` and ``hedge`` change X (K, P, C, N), its ``error`` (K,) and the ``noise`` (K,) in place.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, softmax

from vbl_bs.estimators.dvbl_plus.field import Field
from vbl_bs.estimators.dvbl_plus.flat import Flat, flat_evidence, flat_lmmse, neighbour, quietest
from vbl_bs.estimators.dvbl_plus.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.pieces import batched
from vbl_bs.estimators.dvbl_plus.progress import Progress
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.signal.algebra import Array, user_power

_ALIKE = 0.35  # the correlation of neighbouring rows' log-energies, off the grid
_WORTH = 2.0  # nats of odds, below which a field is not worth its time
_AT_STAKE = 3.0  # nats of odds that are worth a try, for each nat of error above the noise
_BLOCK = 2**18  # entries of X that are mixed at a time, which takes several copies
UNCLEAR = (
    "the samples cannot tell noise from a rich channel, so all of it was taken for channel, as "
    "least squares would: give noise_var, or send more pilots than there are antennas"
)


def log_odds_of_field(tree: Tree) -> Array:
    """(B,) by how alike neighbouring rows are, and by how far above the noise the tree ends."""
    problem, cavity, sensing = tree.problem, tree.cavity, tree.likelihood.sensing
    clarity = problem.cluster_sum(cavity.energy[:, 0] / cavity.tau[:, 0])
    clarity = np.log1p(clarity / problem.sizes[:, None])
    clarity -= clarity.mean(axis=1, keepdims=True)
    beside = np.roll(clarity, neighbour(sensing), axis=1)
    alike = np.vecdot(clarity, beside) / (np.vecdot(clarity, clarity) + TINY)
    stake = problem.cluster_sum(np.log1p(tree.error / tree.likelihood.noise)) / problem.sizes
    odds = sensing.rows * _ALIKE * (alike - _ALIKE / 2) - _WORTH
    return np.asarray(odds + _AT_STAKE * stake * ~tree.progress.moving)


def lead_of(given: Flat, tree: Tree, of_field: Progress) -> Array:
    """(B,) the log-odds of the ``given`` covariances against the best of the other priors.

    They are not softened by the margin, as nothing was learned for them.
    """
    own, plain = map(tree.problem.cluster_sum, (given.log_evidence, flat_evidence(tree.unrefined)))
    best = np.max([plain, tree.progress.evidence, of_field.evidence], axis=0)
    return np.asarray(own + of_field.margin - best)


def average(
    tree: Tree,
    fields: list[Field],
    given: Flat | None,
    odds: Array,
    active: Array,
    X: Array,
    error: Array,
    noise: Array,
) -> None:
    """Mix in the fields and their limits by evidence, and ``given`` by its log-``odds``."""
    problem, margin = tree.problem, tree.progress.margin
    plain = problem.cluster_sum(flat_evidence(tree.unrefined))
    opposed = (plain > tree.progress.evidence) & (tree.progress.rounds > 0)
    opposed |= fields[0].progress.rounds > 0 if fields else False
    if not (given or opposed.any()):
        return
    own = np.where(tree.progress.alive, tree.progress.evidence, -np.inf)
    fits = [Flat(X, error, np.where(tree.progress.rounds, own, 0))]
    fits += [_from_fields(fields, fit, active, X) for fit in (Field.estimate, Field.white)]
    # A fixed prior's evidence is exact, where the others' flatters them.
    credited = np.where(opposed, plain + margin, -np.inf)
    fits.append(flat_lmmse(tree.unrefined)._replace(log_evidence=credited))
    if given:
        rest = logsumexp([fit.log_evidence / margin for fit in fits], axis=0)
        fits.append(given._replace(log_evidence=margin * (rest + odds)))
    shares = problem.to_users(softmax([fit.log_evidence / margin for fit in fits], axis=0).T).T
    for some in batched(np.arange(len(X)), 1 + _BLOCK // X[0].size):
        each, share = np.stack([fit.X[some] for fit in fits]), shares[:, some]
        X[some] = mean = np.einsum("fk,fk...->k...", share, each)
        spread = [fit.error[some] + user_power(x - mean) for fit, x in zip(fits, each, strict=True)]
        error[some] = np.sum(share * spread, axis=0)
    for field in fields:
        users = field.users
        noise[users] += shares[1:3, users].sum(axis=0) * (field.likelihood.thermal - noise[users])


def _from_fields(
    fields: list[Field], fit: Callable[[Field, Array], Flat | None], active: Array, X: Array
) -> Flat:
    """Each field's ``fit``, in its users' places. The other clusters get no weight."""
    whole = Flat(np.zeros(X.shape, X.dtype), np.zeros(len(X)), np.full(len(active), -np.inf))
    for field in fields:
        wanted = (field.progress.alive & active)[field.clusters]
        if wanted.any() and (part := fit(field, wanted)):
            whole.X[field.users] = part.X.reshape(-1, *X.shape[1:])
            whole.error[field.users] = part.error
            whole.log_evidence[field.clusters[wanted]] = part.log_evidence[wanted]
    return whole


def hedge(tree: Tree, evidence: Array, X: Array, error: Array, noise: Array) -> Array:
    """Take a white floor for channel and not for noise, for those (K,) who then risk less."""
    problem, quiet = tree.problem, quietest(tree.likelihood)
    flat = flat_lmmse(quiet)
    loss_if_noise = flat_lmmse(quiet, noise).error / (error + TINY)
    loss_if_channel = (error + np.maximum(noise - quiet.thermal, 0)) / (flat.error + TINY)
    # A floor shows as noise only beside a channel that leaves it over half of the rows.
    structured = evidence > problem.cluster_sum(flat.log_evidence) + tree.progress.margin
    load = problem.cluster_sum(1 / (loss_if_noise + TINY)) / problem.sizes
    shown = problem.to_users(
        structured & (load < 1 / 2 - 2 / quiet.sensing.rows) | np.isinf(evidence)
    )
    taken = (loss_if_channel > 2 * np.maximum(loss_if_noise, 2)) & ~shown & problem.live
    for mine, theirs in (X, flat.X), (error, flat.error), (noise, quiet.thermal):
        mine[taken] = theirs[taken]
    return np.asarray(taken)
