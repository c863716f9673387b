"""The models that a cluster sets against its tree."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from vbl_bs.estimators.dvbl_plus.angles import grid_score
from vbl_bs.estimators.dvbl_plus.fit import Fit
from vbl_bs.estimators.dvbl_plus.plain import flat_fit, sbl_fit
from vbl_bs.estimators.dvbl_plus.progress import Progress
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.dvbl_plus.spectrum import Spectrum
from vbl_bs.estimators.dvbl_plus.supports import search_paths, search_rows, searchable
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.dvbl_plus.verdict import each_its_own
from vbl_bs.estimators.dvbl_plus.vouching import favoured_rows
from vbl_bs.estimators.posterior import SINGLE_CONDITION
from vbl_bs.estimators.sensing import FEW_PILOTS
from vbl_bs.signal.algebra import Array, abs2

_ON_GRID = 2.0  # a grid score
_SURCHARGE = 0.3  # nats for each sample, and each unit of grid score beyond that
_BATCH_ENTRIES = 2**20
_SEARCH_BATCH_ENTRIES = 2**15  # a search holds a copy for each support


class Rivals(NamedTuple):
    fits: dict[str, Fit]  # by the names in ``verdict``: always "spectrum" and "flat"
    profiles: Array  # (users, D) the spectrum's variances
    grid_score: float  # of those


def fit_rivals(
    clusters: list[int], tree: Tree, progress: Progress, pasts: dict[int, Array]
) -> Iterator[tuple[int, Rivals]]:
    """``pasts`` are the last frame's profiles. Clusters of one kind are fitted together."""
    problem, samples = tree.problem, tree.samples
    _, sets, columns, pilots = samples.Y.shape
    most = _SEARCH_BATCH_ENTRIES if pilots <= FEW_PILOTS else _BATCH_ENTRIES
    kinds = defaultdict(list)
    for b in clusters:
        noise = 0 if samples.learns_noise else samples.noise[problem.members[b]].min()
        # Rounding errors add up as a root, and conjugate gradients mend most of what they do.
        real = np.float32 if pilots**0.5 < SINGLE_CONDITION * noise else np.float64
        kinds[problem.sizes[b], real, b in pasts].append(b)
    for (size, real, tracked), kind in kinds.items():
        count = 1 + most // (size * sets * (columns * samples.sensing.rows + pilots**2))
        for batch in (kind[first : first + count] for first in range(0, len(kind), count)):
            users = problem.to_users(np.isin(np.arange(len(problem.sizes)), batch))
            past = np.concatenate([pasts[b] for b in batch]) if tracked else None
            common = expit(tree.prior_odds[batch])
            spectrum = Spectrum(np.array(batch), samples.select(users), real, common, past)
            if not tracked:
                energy = abs2(progress.x[users]).mean(axis=2) + progress.variance[users]
                spectrum.start_from(energy.mean(axis=1))
            yield from _with_plain_fits(spectrum, samples.select(users), tree)


def _with_plain_fits(
    spectrum: Spectrum, samples: Samples, tree: Tree
) -> Iterator[tuple[int, Rivals]]:
    clusters, size = spectrum.clusters, spectrum.size
    plains = {"flat": flat_fit(samples)}
    if samples.sensing.pilots <= FEW_PILOTS:
        plains |= _sparse_fits(samples, size, favoured_rows(tree, clusters.tolist()))
    for b, fit, profiles in spectrum.fit():
        # On the grid the spectrum fits row by row, for which Laplace's method charges too little.
        score = grid_score(profiles.mean(axis=0), samples.sensing)
        surcharge = _SURCHARGE * samples.count * max(score - _ON_GRID, 0)
        fits = {"spectrum": fit._replace(log_evidence=fit.log_evidence - surcharge)}
        users = (clusters == b).repeat(size)
        fits |= {name: plain.of_users(users) for name, plain in plains.items()}
        if score > _ON_GRID and size > 1 and "sbl" not in fits:
            fits["sbl"] = sbl_fit(samples.select(clusters == b), size, start=fit)
        yield b, Rivals(fits, profiles, score)


def _sparse_fits(samples: Samples, size: int, favour: Array | float) -> dict[str, Fit]:
    """The users may share their rows or paths, or each have its own. A lone user is fitted once."""
    fits = {"sbl": sbl_fit(samples, size)}
    own = {"sbl": sbl_fit(samples, 1) if size > 1 else fits["sbl"]}
    if searchable(samples, size):
        fits["rows"] = search_rows(samples, size, favour)
        own["rows"] = search_rows(samples, 1) if size > 1 else fits["rows"]
        if samples.sensing.grid:
            fits["paths"] = search_paths(samples, size)
            fits["own paths"] = search_paths(samples, 1) if size > 1 else fits["paths"]
    return fits | {"own rows": each_its_own(own, samples.count)}
