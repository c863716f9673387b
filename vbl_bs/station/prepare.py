"""From a checked frame to a request: the angular domain, the noise, the clusters and the job."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import asdict, replace

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.estimators.graphs import neighbours
from vbl_bs.estimators.job import Job, members_of
from vbl_bs.rounds import per_user
from vbl_bs.rounds.per_user import Values
from vbl_bs.signal.algebra import Array, sounded_power, user_power
from vbl_bs.signal.arrays import to_angles
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.quantizer import bits_for
from vbl_bs.station.gaps import find_received
from vbl_bs.station.memory import Memory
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
    Y: Array  # (K, S, M, T); 0 where not received
    received: Array | None  # (K, S, M, T) bool; None if all were
    scale: Array  # (K,) the rms of what was received, or the last one of a user who coasts
    noise_var: Array  # (K,)
    groups: Array  # (K,) labels
    signatures: Array | None = None  # (K, ...) from which the groups were learned
    priors: Values = field(default_factory=dict)  # fields of the Problem, for each user
    shared: dict[str, bytes] = field(default_factory=dict)  # those that all users share, encoded
    memory: Memory | None = None

    @property
    def samples(self) -> Array:
        """Y with NaN where nothing was received, which is how gaps reach the CCU."""
        return self.Y if self.received is None else np.where(self.received, self.Y, np.nan)

    @property
    def live(self) -> Array:
        """(K,) whether any of a user's samples were received."""
        if self.received is None:
            return np.ones(len(self.Y), bool)
        return np.asarray(self.received.any(axis=(1, 2, 3)))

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
    """``frame`` has been admitted, and ``last`` is what has been tracked so far."""
    Y, received = _samples(frame, pilots, settings.node.handles_gaps)
    given = None if settings.learn_noise or frame.noise_var is None else np.asarray(frame.noise_var)
    memory = _memory(frame, pilots, settings, last) if settings.track else None
    groups, signatures = _groups(index, frame, pilots, Y, received, given, settings, memory)
    bits = bits_for(Y, given, received) if settings.bits == "auto" else settings.bits
    job = _job(index, Y, groups, bits, given is not None, settings)
    power = sounded_power(Y, received)
    noise_var = _FIRST_NOISE * power if given is None else given
    request = Request(
        index, settings, job, pilots, Y, received, np.sqrt(power), noise_var, groups, signatures
    )
    _add_priors(request, frame)
    if calibration := (memory and memory.calibration) or settings.calibration:
        request.shared["calibration"] = per_user.encode(calibration)
    if memory:
        _add_memory(request, memory)
    return request


def _samples(frame: Frame, pilots: Pilots, handles_gaps: bool) -> tuple[Array, Array | None]:
    """Y, and which of it was received. A DFT over a user's antennas would smear the gaps."""
    R = frame.R.astype(frame.R.dtype if pilots.is_real else complex)  # always a copy
    noise_var = None if frame.noise_var is None else np.asarray(frame.noise_var)
    received = find_received(R, pilots.sounded, noise_var) if handles_gaps else None
    # A subband without pilots has nothing to report.
    np.copyto(R, 0, where=~(pilots.sounded if received is None else pilots.sounded & received))
    return np.ascontiguousarray(to_angles(R, rx_dft=not handles_gaps)), received


def _job(
    index: int, Y: Array, groups: Array, bits: int | None, noise_known: bool, settings: Settings
) -> Job:
    clusters = members_of(groups)
    limits.check_count("clusters", len(clusters))
    graph = neighbours(settings.graph, len(clusters), settings.seed)
    return Job(
        algorithm=settings.algorithm,
        options=asdict(settings.options),
        clusters=clusters,
        shape=(Y.shape[1], Y.shape[2], Y.shape[3]),
        is_real=Y.dtype.kind != "c",
        bits=bits,
        clips=settings.bits != "auto",
        max_rounds=settings.options.max_rounds,
        centralized=settings.node.centralized,
        noise_known=noise_known,
        graph=graph if settings.exchange else [[] for _ in clusters],
        link_loss=settings.link_loss,
        seed=(settings.seed, index) if settings.link_loss else (0, 0),
        uplink_ratio=settings.uplink_ratio,
        wanted=settings.wanted,
    )


def _groups(
    index: int,
    frame: Frame,
    pilots: Pilots,
    Y: Array,
    received: Array | None,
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
    from vbl_bs.station import clustering  # it imports much that few runs need

    known = memory.known if memory else []
    return clustering.form_clusters(
        pilots.sensing, Y, received, noise_var, frame.covariances, settings.clusters, known
    )


def _add_covariances(request: Request, name: str, covariances: Array) -> None:
    if len(covariances) == 1:
        request.shared[name] = per_user.encode(covariances)
    else:
        request.priors[name] = covariances


def _add_priors(request: Request, frame: Frame) -> None:
    """What the user knows of the channel beforehand, for an algorithm that uses it."""
    basis, uses = request.pilots.basis, request.settings.node.uses
    if frame.covariances is not None and "covariances" in uses:
        _add_covariances(request, "covariances", basis.covariance(frame.covariances))
    if frame.subband_covariances is not None and "subband_covariances" in uses:
        _add_covariances(request, "subband_covariances", frame.subband_covariances)
    if frame.uplink is not None and "uplink" in uses:
        H = frame.uplink.astype(np.result_type(frame.uplink, request.Y))
        X = basis.from_channel(H, rx_dft=not request.settings.node.handles_gaps)
        rms = np.sqrt(user_power(X))
        request.priors["uplink"] = X / np.where(rms > 0, rms, 1)[:, None, None, None]


def _memory(frame: Frame, pilots: Pilots, settings: Settings, last: Memory | None) -> Memory:
    users, subbands, rx, _ = frame.R.shape
    blank = Memory(
        algorithm=settings.algorithm,
        basis=pilots.basis,
        shape=(subbands, rx, frame.Q.shape[-2]),
        timed=frame.time is not None,
        time=float(frame.time or 0),
        interval=0.0,
        names=list(range(users) if frame.users is None else frame.users),
    )
    return blank.after(last, frame.time)


def _add_memory(request: Request, memory: Memory) -> None:
    request.memory = memory
    request.priors["elapsed"] = np.array([memory.time - user.time for user in memory.known])
    interval = memory.interval or 1.0  # a first frame knows none, and counts in frames
    request.job = replace(
        request.job,
        track=True,
        timed=memory.timed and memory.interval > 0,
        horizons=[frames * interval for frames in request.settings.horizons],
        history=[replace(each.form, age=memory.time - each.time) for each in memory.history],
    )
    if not request.live.all():
        _coast(request, memory)


def _coast(request: Request, memory: Memory) -> None:
    """A user who received nothing keeps the scale, and the learned noise, of its last report."""
    scale, noise_var = np.transpose([(user.scale, user.noise_var) for user in memory.known])
    request.priors["last_scale"] = np.where(request.live, 0, scale)
    request.scale = np.where(request.live, request.scale, scale)
    if not request.job.noise_known:
        request.noise_var = np.where(request.live, request.noise_var, noise_var)
