"""The factors only multiply, so they would take many frames to raise a cell from nothing.

This is the step of Tipping and Faul, "Fast Marginal Likelihood Maximisation for Sparse Bayesian
Models", for one new path at most.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.field.factors import CELLS
from vbl_bs.estimators.dvbl_plus.field.lattice import DOPPLER, marginal
from vbl_bs.estimators.dvbl_plus.field.posterior import Posterior
from vbl_bs.estimators.dvbl_plus.field.spectrum import widths_in_bins
from vbl_bs.signal.algebra import Array

_NEW_PATH = 0.01  # the prior odds that the spectrum lacks a path


def new_path(posterior: Posterior, energy: Array, sensitivity: Array, weight: Array) -> Array:
    """The power that a lone path would have in each cell, times the chance that it is there.

    The arguments are those of ``sums_of``.
    """
    antennas = posterior.y.shape[2]
    repeats = posterior.linear.repeats
    columns = (repeats * antennas * weight).astype(np.float32)[:, :, None, None, None, None]
    by_angle = sensitivity.mean(axis=(2, 3), keepdims=True)  # the probes scatter: a dip is no path
    by_angle = np.maximum(by_angle, by_angle.mean(CELLS, keepdims=True) + TINY)
    excess = np.maximum(energy / (antennas * by_angle) - 1, 0)
    nats = columns * (excess - np.log1p(excess))

    most = nats.max(CELLS, keepdims=True)
    # A new path may have any delay and angle, but moves as the user's other paths do.
    sizes = widths_in_bins(posterior.lattice).sum(axis=2, keepdims=True) / len(
        posterior.linear.times
    )
    dopplers = marginal(posterior.g, DOPPLER).astype(np.float32)[:, None, :, None, None, None]
    prior = np.minimum(sizes, 1) * dopplers
    odds = prior * np.exp(np.maximum(nats - most, np.float32(np.log(TINY))))
    of_none = prior.sum(CELLS, keepdims=True) * np.exp(-most) / _NEW_PATH
    total = odds.sum(CELLS, keepdims=True) + of_none
    return np.asarray(odds * excess * (repeats / by_angle / total))
