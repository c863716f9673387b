"""Filling in the noise level and the clusters where they are not given, for any algorithm.

Both come from a look at the frame with dvbl-plus, in the calling process.
"""

from typing import Any

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.estimators import grouping
from vbl_bs.estimators.dvbl_plus import DvblPlus
from vbl_bs.estimators.dvbl_plus.angles import grid_of
from vbl_bs.estimators.dvbl_plus.progress import FIRST_ROUND
from vbl_bs.estimators.host import Answer, solve
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, user_power
from vbl_bs.station.request import job_for
from vbl_bs.station.settings import Settings

# Of the received power. From above, the noise falls to what no channel explains. From below, the
# channel would take the noise for its own.
_FIRST_NOISE = 0.5
_GUESSED_NOISE = 0.03  # for grouping, which hardly depends on it
_MOST_CLUSTERS = 64  # of a look for groups, in which users otherwise stand alone


def fill_in(
    sensing: Sensing,
    Y: Array,
    noise_var: Array | None,
    groups: Array | None,
    covariances: Array | None,
    settings: Settings,
) -> tuple[Array, Array]:
    """``noise_var`` (K,) and ``groups`` (K,) for Y (K, S, M, T). What is given stays as it is."""
    if groups is None and covariances is not None:
        gram = grouping.chordal_gram(_checked(covariances, len(Y)))
        groups = grouping.group(gram, settings.clusters)
    if groups is None:
        groups = _groups_from_samples(sensing, Y, noise_var, settings)
    if noise_var is None:
        noise_var = _FIRST_NOISE * user_power(Y)
        if settings.node is not DvblPlus:  # which learns it as it goes
            found = _look(sensing, Y, noise_var, groups, noise_known=False, bits=settings.bits)
            noise_var = found["noise"] * found["scale"] ** 2
    return noise_var, groups


def _groups_from_samples(
    sensing: Sensing, Y: Array, noise_var: Array | None, settings: Settings
) -> Array:
    """A glance ends before any costly model is fitted. If it leaves doubt, a full run follows."""
    apart = np.arange(len(Y)) % _MOST_CLUSTERS
    noise = _GUESSED_NOISE * user_power(Y) if noise_var is None else noise_var
    for rounds in (FIRST_ROUND - 1, DvblPlus.Options().max_rounds):
        found = _look(sensing, Y, noise, apart, True, bits=settings.bits, max_rounds=rounds)
        gram = grouping.angular_gram(found["X"], grid_of(sensing))
        groups = grouping.group(gram, settings.clusters)
        if not grouping.in_doubt(gram, groups):
            break
    return groups


def _look(
    sensing: Sensing, Y: Array, noise_var: Array, groups: Array, noise_known: bool, **settings: Any
) -> Answer:
    """The answer of dvbl-plus for all users, in their own order."""
    given = noise_var if noise_known else None
    job = job_for(Y, groups, given, Settings.parse(algorithm="dvbl-plus", **settings))
    answers, _ = solve(job, sensing, Y[None], noise_var[None])
    order = np.argsort(np.concatenate(job.clusters))
    return {name: np.concatenate([each[name] for each in answers])[order] for name in answers[0]}


def _checked(covariances: Array, users: int) -> Array:
    shape = np.shape(covariances)
    if len(shape) != 3 or shape[0] != users or shape[1] != shape[2]:
        raise InputError(
            f"covariances has shape {shape}: give ({users}, N, N), a matrix for each user"
        )
    return covariances
