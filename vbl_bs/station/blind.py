"""Filling in the noise level and the clusters where they are not given, for any algorithm.

Both come from a first look at the frame: a run of dvbl-plus in the calling process.
"""

import numpy as np
from msgspec.structs import asdict

from vbl_bs.errors import InputError
from vbl_bs.estimators import grouping
from vbl_bs.estimators.dvbl_plus import DvblPlus
from vbl_bs.estimators.host import solve
from vbl_bs.estimators.job import Job, members_of
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, user_power
from vbl_bs.station.settings import Settings

# Of the received power. From above, the noise falls to what no channel explains. From below, the
# channel would take the noise for its own.
_FIRST_NOISE = 0.5
_MOST_CLUSTERS = 64  # of the first look, in which users otherwise stand alone


def fill_in(
    sensing: Sensing,
    Y: Array,
    noise_var: Array | None,
    groups: Array | None,
    covariances: Array | None,
    settings: Settings,
) -> tuple[Array, Array]:
    """``noise_var`` (K,) and ``groups`` (K,) for Y (K, S, M, T). What is given stays as it is."""
    users, known = len(Y), noise_var is not None
    noise_var = _FIRST_NOISE * user_power(Y) if noise_var is None else noise_var
    wants_noise = not known and settings.node is not DvblPlus  # which learns it as it goes
    if groups is None and covariances is not None:
        gram = grouping.chordal_gram(_checked(covariances, users))
        groups = grouping.group(gram, settings.clusters)
    if groups is None or wants_noise:
        labels = np.arange(users) % _MOST_CLUSTERS if groups is None else groups
        X, error_var, learned = _first_look(sensing, Y, noise_var, known, labels, settings.bits)
        if groups is None:
            groups = grouping.group(grouping.angular_gram(X, error_var), settings.clusters)
        if wants_noise:
            noise_var = learned
    return noise_var, groups


def _first_look(
    sensing: Sensing, Y: Array, noise_var: Array, known: bool, labels: Array, bits: int | None
) -> tuple[Array, Array, Array]:
    """X and its error variance at unit received power, and the noise variance in Y's units."""
    clusters = members_of(labels)
    options = DvblPlus.Options()
    job = Job(
        algorithm="dvbl-plus",
        options=asdict(options),
        clusters=clusters,
        shape=(Y.shape[1], Y.shape[2], Y.shape[3]),
        is_real=Y.dtype.kind != "c",
        bits=bits,
        max_rounds=options.max_rounds,
        noise_known=known,
    )
    answers, _ = solve(job, sensing, Y[None], noise_var[None])
    order = np.argsort(np.concatenate(clusters))

    def gather(name: str) -> Array:
        values: Array = np.concatenate([answer[name] for answer in answers])[order]
        return values

    noise_var = noise_var if known else gather("noise") * gather("scale") ** 2
    return gather("X"), gather("error_var"), noise_var


def _checked(covariances: Array, users: int) -> Array:
    shape = np.shape(covariances)
    if len(shape) != 3 or shape[0] != users or shape[1] != shape[2]:
        raise InputError(
            f"covariances has shape {shape}: give ({users}, N, N), a matrix for each user"
        )
    return covariances
