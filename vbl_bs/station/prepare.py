"""From a user's frame to a request: the angular domain, the noise level and the clusters."""

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import to_angles
from vbl_bs.signal.axes import labels, noise_variances, per_user
from vbl_bs.signal.frame import Frame
from vbl_bs.station.pilots import Pilots
from vbl_bs.station.request import Request, job_for
from vbl_bs.station.result import Memory
from vbl_bs.station.settings import Settings


def prepare(
    index: int, frame: Frame, R: Array, pilots: Pilots, settings: Settings, last: Memory | None
) -> Request:
    """``R`` is the frame's, checked, as (K, S, M, T). ``last`` is what is tracked so far."""
    Y = to_angles(R.astype(R.dtype if pilots.is_real else complex))  # a copy: R may be reused
    shape = (*np.shape(frame.R)[:-1], pilots.Q.shape[-2])
    noise_var = None if settings.learn_noise else _noise(frame, len(R))
    groups = _labels(frame, len(R), settings)
    if last and last.shape != (*Y.shape[:3], pilots.sensing.rows):
        raise InputError(
            "the estimate to track from has other users, antennas or subbands than this frame: "
            "start afresh with track=True"
        )
    if last and (groups is None or settings.grouping == "random"):
        groups = last.groups.copy()
    given_noise = noise_var
    if noise_var is None or groups is None:
        from vbl_bs.station.blind import fill_in  # it imports much that few runs need

        noise_var, groups = fill_in(
            pilots.sensing, Y, noise_var, groups, frame.covariances, settings
        )
    if settings.grouping == "random" and last is None:
        groups = np.random.default_rng([settings.seed, index]).permutation(groups)

    job = job_for(Y, groups, given_noise, settings, index)
    kept = last.clusters if last else {}
    memory = Memory(groups, (*Y.shape[:3], pilots.sensing.rows), kept)
    return Request(index, job, pilots, Y, noise_var, groups, memory, shape)


def _noise(frame: Frame, users: int) -> Array | None:
    if frame.noise_var is None:
        return None
    return np.array(per_user("noise_var", noise_variances(frame.noise_var), 1, users)[0])


def _labels(frame: Frame, users: int, settings: Settings) -> Array | None:
    if settings.clusters and settings.clusters > users:
        raise InputError(f"{settings.clusters} clusters of {users} users: use at most {users}")
    if frame.groups is None and settings.grouping == "random":
        return np.arange(users) % (settings.clusters or min(users, 4))
    if frame.groups is None or settings.grouping == "learned":
        return None
    groups = labels(frame.groups)
    if groups.size == 1 < users:
        raise InputError(
            f"groups is one value, but there are {users} users: give a label for each, "
            "or leave it out and set clusters to the number to form"
        )
    return np.array(per_user("groups", groups, 1, users)[0])
