"""From a checked frame to a request: the angular domain, the noise, the clusters and the job."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import asdict, replace

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.estimators.graphs import neighbours
from vbl_bs.estimators.job import Job, members_of
from vbl_bs.rounds.per_user import Values
from vbl_bs.signal.algebra import Array, sounded_power, user_power
from vbl_bs.signal.arrays import to_angles
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.quantizer import bits_for
from vbl_bs.station.memory import Earlier, Memory
from vbl_bs.station.pilots import Pilots
from vbl_bs.station.settings import Settings

# Of the received power. From above, a learned noise falls to what no channel explains. From below,
# the channel would take the noise for its own.
_FIRST_NOISE = 0.5


@dataclass
class Request:
    """One frame, in the nodes' terms and ready for either driver."""

    index: int
    settings: Settings
    job: Job
    pilots: Pilots
    Y: Array  # (K, S, M, T)
    noise_var: Array  # (K,)
    groups: Array  # (K,) labels
    signatures: Array | None = None  # (K, ...) from which the groups were learned
    priors: Values = field(default_factory=dict)  # fields of the Problem, for each user
    covariance: Array | None = None  # (1, N, N) for all users
    memory: Memory | None = None
    history: list[Earlier] = field(default_factory=list)  # of this frame's users

    @property
    def entries(self) -> int:
        """Of X, or of Y if that is larger."""
        return int(self.Y[..., 0].size * max(self.pilots.sensing.Phi.shape[-2:]))

    @property
    def prior_bytes(self) -> int:
        """Of the covariances and uplink channels of single users."""
        return sum(
            self.priors[name].nbytes for name in self.priors.keys() & self.settings.node.uses
        )


def prepare(
    index: int, frame: Frame, pilots: Pilots, settings: Settings, last: Memory | None = None
) -> Request:
    """``frame`` is from the door, and ``last`` is what has been tracked so far."""
    Y = to_angles(frame.R.astype(frame.R.dtype if pilots.is_real else complex))  # always a copy
    Y *= pilots.sounded  # a subband without pilots has nothing to report
    given = None if settings.learn_noise or frame.noise_var is None else np.asarray(frame.noise_var)
    memory = _blank_memory(frame, pilots).after(last) if settings.track else None
    groups, signatures = _groups(index, frame, pilots, Y, given, settings, memory)
    job = _job(index, Y, groups, given, settings)
    noise_var = _FIRST_NOISE * sounded_power(Y) if given is None else given
    request = Request(index, settings, job, pilots, Y, noise_var, groups, signatures)
    _add_priors(request, frame)
    if memory:
        _add_memory(request, memory)
    return request


def _job(index: int, Y: Array, groups: Array, noise_var: Array | None, settings: Settings) -> Job:
    clusters = members_of(groups)
    limits.check_count("clusters", len(clusters))
    graph = neighbours(settings.graph, len(clusters), settings.seed)
    return Job(
        algorithm=settings.algorithm,
        options=asdict(settings.options),
        clusters=clusters,
        shape=(Y.shape[1], Y.shape[2], Y.shape[3]),
        is_real=Y.dtype.kind != "c",
        bits=bits_for(Y, noise_var) if settings.bits == "auto" else settings.bits,
        clips=settings.bits != "auto",
        max_rounds=settings.options.max_rounds,
        centralized=settings.node.centralized,
        noise_known=noise_var is not None,
        graph=graph if settings.exchange else [[] for _ in clusters],
        link_loss=settings.link_loss,
        seed=(settings.seed, index) if settings.link_loss else (0, 0),
        wanted=settings.wanted,
    )


def _groups(
    index: int,
    frame: Frame,
    pilots: Pilots,
    Y: Array,
    noise_var: Array | None,
    settings: Settings,
    memory: Memory | None,
) -> tuple[Array, Array | None]:
    """(K,) labels, and the signatures from which they were learned, if they were."""
    users, groups = len(Y), frame.groups
    if settings.clusters and settings.clusters > users:
        raise InputError(f"{settings.clusters} clusters of {users} users: use at most {users}")
    if settings.grouping == "random":
        if groups is None:
            groups = np.arange(users) % (settings.clusters or min(users, 4))
        rng = np.random.default_rng([settings.seed, 0 if settings.track else index])
        return rng.permutation(groups), None
    if groups is not None and settings.grouping == "given":
        return groups, None
    from vbl_bs.station import blind  # it imports much that few runs need

    known = memory.known if memory else []
    return blind.form_clusters(
        pilots.sensing, Y, noise_var, frame.covariances, settings.clusters, known
    )


def _add_priors(request: Request, frame: Frame) -> None:
    """What the user knows of the channel beforehand, for an algorithm that uses it."""
    basis, uses = request.pilots.basis, request.settings.node.uses
    if frame.covariances is not None and "covariances" in uses:
        covariances = basis.covariance(frame.covariances)
        if len(covariances) == 1:
            request.covariance = covariances
        else:
            request.priors["covariances"] = covariances
    if frame.uplink is not None and "uplink" in uses:
        X = basis.from_channel(frame.uplink.astype(np.result_type(frame.uplink, request.Y)))
        rms = np.sqrt(user_power(X))
        request.priors["uplink"] = X / np.where(rms > 0, rms, 1)[:, None, None, None]


def _blank_memory(frame: Frame, pilots: Pilots) -> Memory:
    users, subbands, rx, _ = frame.R.shape
    shape, timed = (subbands, rx, frame.Q.shape[-2]), frame.time is not None
    names = list(range(users) if frame.users is None else frame.users)
    return Memory(pilots.basis, shape, timed, frame.time or 0.0, 0.0 if timed else 1.0, names)


def _add_memory(request: Request, memory: Memory) -> None:
    request.memory = memory
    request.history = [earlier.of(memory.names) for earlier in memory.history]
    request.priors["memory"] = memory.states
    request.priors["elapsed"] = np.array([memory.time - user.time for user in memory.known])
    request.job = replace(
        request.job,
        track=True,
        ahead=(request.settings.predict or 0) * memory.interval,
        history=[replace(each.form, age=memory.time - each.time) for each in memory.history],
    )
