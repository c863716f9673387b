"""With very few pilots, a cluster's word on the common rows comes from its sum over supports.

Two rows can then look almost alike. The tree settles on one of them with certainty, so clusters
would confirm each other's guess. The sum keeps both open, and owes nothing to what it has heard.
"""

import numpy as np
from scipy.special import expit, logit

from vbl_bs.estimators.dvbl_plus.fit import doubt_of
from vbl_bs.estimators.dvbl_plus.plain import flat_fit
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.dvbl_plus.supports import row_chances, search_paths, searchable
from vbl_bs.estimators.dvbl_plus.tree import SEEN, Tree
from vbl_bs.signal.algebra import Array

_VERY_FEW_PILOTS = 4


def searched_odds(tree: Tree) -> dict[int, Array]:
    """Log-odds (N,) that each row is common, for the clusters that take them from the search."""
    problem, samples = tree.problem, tree.samples
    clusters = np.arange(len(problem.sizes))
    return {
        cluster: _odds(samples.select(problem.to_users(clusters == cluster)))
        for cluster, size in enumerate(problem.sizes)
        if _applies(samples) and searchable(samples, size)
    }


def favoured_rows(tree: Tree, clusters: list[int]) -> Array | float:
    """(B, N) the log-odds that a row is in a cluster's support, by what the others say."""
    if not _applies(tree.samples):
        return 0.0
    common = expit(tree.prior_odds[clusters].astype(float))
    favour: Array = logit(SEEN * common + (1 - common) * tree.common_rate[clusters])
    return favour


def _odds(samples: Samples) -> Array:
    """One cluster's log-odds. They are zero unless shared rows beat the other explanations."""
    size = len(samples.Y)
    chances, log_evidence = row_chances(samples)
    others = [flat_fit(samples), *([search_paths(samples, size)] if samples.sensing.grid else [])]
    lead = log_evidence - max(fit.log_evidence.sum() for fit in others)
    rate, trust = chances.mean(), np.tanh(max(lead, 0) / doubt_of(size * samples.count))
    chances = rate + trust * (chances - rate)
    odds: Array = np.log(SEEN * chances / rate + (1 - SEEN) * (1 - chances) / (1 - rate))
    return odds


def _applies(samples: Samples) -> bool:
    """The search runs before the first round, when samples that adapt are still a guess."""
    sensing = samples.sensing
    return sensing.pilots <= _VERY_FEW_PILOTS < sensing.rows and not samples.adapts
