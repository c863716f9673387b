"""The models that a cluster sets against its tree."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from vbl_bs.estimators.dvbl_plus.angles import grid_score
from vbl_bs.estimators.dvbl_plus.fit import Fit, blend, doubt_of
from vbl_bs.estimators.dvbl_plus.plain import flat_fit, sbl_fit
from vbl_bs.estimators.dvbl_plus.progress import Progress
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.dvbl_plus.spectrum import Spectrum
from vbl_bs.estimators.dvbl_plus.supports import search_paths, search_rows
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.posterior import SINGLE_CONDITION
from vbl_bs.estimators.sensing import FEW_PILOTS
from vbl_bs.signal.algebra import Array, abs2

_ON_GRID = 2.0  # a grid score
_SURCHARGE = 0.3  # nats for each sample, and each unit of grid score beyond that
_SEARCH_ENTRIES = 2**16  # of a cluster's channels
_BATCH_ENTRIES = 2**20


class Rivals(NamedTuple):
    fits: list[Fit]  # the spectrum's, the flat one, with few pilots the users' own, and others
    profiles: Array  # (users, D) the spectrum's variances
    grid_score: float  # of those


def fit_rivals(
    clusters: list[int], tree: Tree, progress: Progress, pasts: dict[int, Array]
) -> Iterator[tuple[int, Rivals]]:
    """``pasts`` are the last frame's profiles. Clusters of one kind are fitted together."""
    problem, samples = tree.problem, tree.samples
    _, sets, columns, pilots = samples.Y.shape
    kinds = defaultdict(list)
    for b in clusters:
        noise = 0 if samples.learns_noise else samples.noise[problem.members[b]].min()
        real = np.float32 if pilots < SINGLE_CONDITION * noise else np.float64
        kinds[problem.sizes[b], real, b in pasts].append(b)
    for (size, real, tracked), kind in kinds.items():
        count = 1 + _BATCH_ENTRIES // (size * sets * (columns * samples.sensing.rows + pilots**2))
        for batch in (kind[first : first + count] for first in range(0, len(kind), count)):
            users = problem.to_users(np.isin(np.arange(len(problem.sizes)), batch))
            past = np.concatenate([pasts[b] for b in batch]) if tracked else None
            common = expit(tree.prior_odds[batch])
            spectrum = Spectrum(np.array(batch), samples.select(users), real, common, past)
            if not tracked:
                energy = abs2(progress.x[users]).mean(axis=2) + progress.variance[users]
                spectrum.start_from(energy.mean(axis=1))
            yield from _with_plain_fits(spectrum, samples.select(users))


def _with_plain_fits(spectrum: Spectrum, samples: Samples) -> Iterator[tuple[int, Rivals]]:
    clusters, size = spectrum.clusters, spectrum.size
    plains = [flat_fit(samples)]
    if few := samples.sensing.pilots <= FEW_PILOTS:
        plains += _sparse_fits(samples, size)
    for b, fit, profiles in spectrum.fit():
        # On the grid the spectrum fits row by row, for which Laplace's method charges too little.
        score = grid_score(profiles.mean(axis=0), samples.sensing)
        surcharge = _SURCHARGE * samples.count * max(score - _ON_GRID, 0)
        fits = [fit._replace(log_evidence=fit.log_evidence - surcharge)]
        fits += [plain.of_users((clusters == b).repeat(size)) for plain in plains]
        if score > _ON_GRID and size > 1 and not few:
            fits.append(sbl_fit(samples.select(clusters == b), size, start=fit))
        yield b, Rivals(fits, profiles, score)


def _sparse_fits(samples: Samples, size: int) -> list[Fit]:
    """Users who share nothing each take the method that suits them. Others share their rows."""
    small = size * samples.Y[0, ..., 0].size * samples.sensing.rows <= _SEARCH_ENTRIES
    methods = (sbl_fit, search_rows) if small else (sbl_fit,)
    alone = [method(samples, 1) for method in methods]
    if small and samples.sensing.grid and samples.sensing.pilots > 2:
        alone.append(search_paths(samples))
    shared = [method(samples, size) for method in methods if size > 1]
    return [blend(alone, 1, doubt_of(samples.count)), *shared]
