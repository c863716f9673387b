"""With few pilots: the average over the likeliest supports.

Several supports then explain the samples almost equally well, and a method that settles on one
is sure of itself and often wrong.
"""

from math import log

import numpy as np
from scipy.special import logsumexp, softmax

from vbl_bs.estimators.dvbl_plus import angles
from vbl_bs.estimators.dvbl_plus.beam import Beam
from vbl_bs.estimators.dvbl_plus.fit import Fit, blend
from vbl_bs.estimators.dvbl_plus.plain import flat_lmmse, reach
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.signal.algebra import Array, user_power

_LEAKAGE, _PATH_LEAKAGE = 1e-3, 0.2  # the share of a channel that may lie outside its support
_PATH_COST = 1.5  # nats: where rows do as well, they win
_MOST_ENTRIES = 2**16  # of a cluster's channels


def searchable(samples: Samples, size: int) -> bool:
    """Whether clusters of ``size`` users are small enough to hold a copy for each support."""
    return bool(size * samples.Y[0, ..., 0].size * samples.sensing.rows <= _MOST_ENTRIES)


def search_rows(samples: Samples, size: int, favour: Array | float = 0) -> Fit:
    """Each run of ``size`` users has one support on the grid. ``favour`` (B, N) is its log-odds."""
    beam = _beam_of_rows(samples, size, favour)
    return _with_leakage(_over_sizes(beam, samples.sensing.pilots - 1), beam)


def search_paths(samples: Samples, size: int) -> Fit:
    """Each run has a path or two off the grid, which its antennas would make look like rows."""
    shape = angles.finest_grid(samples.sensing)
    beam = Beam(samples, samples.sensing.derived(angles.oversampled, shape), size, _PATH_LEAKAGE)
    fit = _over_sizes(beam, min(samples.sensing.pilots - 2, 2))
    X = angles.to_grid(fit.X, samples.sensing, shape)
    return _with_leakage(fit._replace(X=X, log_evidence=fit.log_evidence - _PATH_COST / size), beam)


def row_chances(samples: Samples) -> tuple[Array, float]:
    """The chance (N,) that each row is in the support of all these users, and the log-evidence."""
    beam, chances, totals = _beam_of_rows(samples, len(samples.Y)), [], []
    for fit in beam.fits(samples.sensing.pilots - 1):
        chances.append(beam.shares[0] @ beam.on[0])
        totals.append(fit.log_evidence.sum())
    return softmax(totals) @ np.array(chances), logsumexp(totals) - log(len(totals))


def _beam_of_rows(samples: Samples, size: int, favour: Array | float = 0) -> Beam:
    return Beam(samples, samples.sensing, size, _LEAKAGE, 1 / reach(samples.sensing), favour)


def _over_sizes(beam: Beam, most_rows: int) -> Fit:
    """Every number of rows is equally likely."""
    fits, size = list(beam.fits(most_rows)), beam.size
    total = np.logaddexp.reduce([size * fit.log_evidence for fit in fits]) - log(len(fits))
    return blend(fits, size, doubt=1)._replace(log_evidence=total / size)


def _with_leakage(fit: Fit, beam: Beam) -> Fit:
    """What the supports leave is estimated as white."""
    samples = beam.samples
    residual = samples.Y - samples.sensing.forward(fit.X)
    leaked = np.clip(user_power(residual) - samples.noise, 0, beam.leakage * samples.power)
    return fit._replace(X=fit.X + flat_lmmse(samples, residual, leaked)[0])
