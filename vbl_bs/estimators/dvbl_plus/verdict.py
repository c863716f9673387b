"""The blend of a cluster's models, and the votes by which clusters help each other choose.

With few samples a cluster can hardly tell the models apart, but a whole frame can. So each sends
its log-weight for each model, relative to its favourite.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.fit import Fit, blend, doubt_of
from vbl_bs.signal.algebra import Array

# Each model's log-prior. Those that fit most freely overrate their evidence.
LOG_PRIORS = {
    "tree": 0.0,
    "spectrum": 0.0,
    "flat": 0.7,
    "sbl": -1.0,
    "rows": 0.0,
    "paths": -2.0,
    "own rows": 0.0,
    "own paths": 0.0,
}
_STRONGEST_VOTE, _VOTE_WEIGHT = 3.0, 0.4
_DISSENT = 1.5  # the most that all votes may hold against a model: clusters can truly differ
_LOYALTY = 2.0  # the log-odds that a user keeps to its cluster's tree


def votes(evidence: dict[str, float], doubt: float) -> Array:
    """(V,) from the log-evidence of each model that a cluster has."""
    logs = np.array([evidence.get(name, -np.inf) for name in LOG_PRIORS])
    cast: Array = np.maximum((logs - logs.max()) / doubt, -_STRONGEST_VOTE)
    return cast


def verdict(fits: dict[str, Fit], doubt: float, opinion: Array) -> Fit:
    """A cluster's estimate, given the others' votes (V,)."""
    swayed = np.maximum(_VOTE_WEIGHT * (opinion - opinion.max()), -_DISSENT)
    heard = dict(zip(LOG_PRIORS, swayed, strict=True))
    log_prior = np.array([LOG_PRIORS[name] + heard[name] for name in fits])
    return blend(list(fits.values()), len(fits["flat"].X), doubt, log_prior)


def each_its_own(fits: dict[str, Fit], samples: int) -> Fit:
    """The blend for each user apart, of models that were fitted to its ``samples`` alone."""
    log_prior = np.array([LOG_PRIORS[name] for name in fits])
    return blend(list(fits.values()), 1, doubt_of(samples), log_prior)


def rescued(tree: Fit, predictive: Array, alone: Fit, samples: int) -> Fit:
    """The tree's fit, in which a user that it has failed takes what it found ``alone``.

    ``predictive`` (K,) is each user's log-evidence under the tree, given the rest of its cluster.
    """
    fits = [tree._replace(log_evidence=predictive), alone]
    each = blend(fits, 1, doubt_of(samples), np.array([0, -_LOYALTY]))
    return each._replace(log_evidence=tree.log_evidence)
