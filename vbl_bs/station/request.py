"""One frame as a job for either driver, and the job's answers back in the user's units."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field

import numpy as np
from msgspec import to_builtins
from msgspec.structs import asdict

from vbl_bs import limits
from vbl_bs.estimators.graphs import neighbours
from vbl_bs.estimators.host import Answer
from vbl_bs.estimators.job import Job, members_of
from vbl_bs.estimators.ledger import Tally
from vbl_bs.signal.algebra import Array, user_power
from vbl_bs.signal.quantizer import bits_for, rounding_error
from vbl_bs.station.pilots import Pilots
from vbl_bs.station.result import Estimate, Memory
from vbl_bs.station.settings import Settings
from vbl_bs.wire.messages import Event, Usage

_MISMATCH = 4.0  # the factor by which the data may differ from noise_var without a remark


def job_for(
    Y: Array, groups: Array, noise_var: Array | None, settings: Settings, index: int = 0
) -> Job:
    """For frame number ``index``, with samples Y (K, S, M, T) and labels ``groups`` (K,)."""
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
        track=bool(settings.track),
        trace=settings.trace,
    )


@dataclass
class Reply:
    """What either driver brings back for one frame."""

    answers: list[Answer]  # for each cluster; empty for one that was lost
    tally: Tally
    events: list[Event] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    pilot_bytes: int = 0


@dataclass
class Request:
    """One frame, in the angular domain and ready for either driver."""

    index: int
    job: Job
    pilots: Pilots
    Y: Array  # (K, S, M, T)
    noise_var: Array  # (K,)
    groups: Array  # (K,) labels
    tracked: Memory
    shape: tuple[int, ...]  # of H_hat

    @property
    def memory(self) -> list[bytes]:
        """(L,) what each cluster kept. One whose members have changed starts afresh."""
        return [self.tracked.clusters.get(tuple(users), b"") for users in self.job.clusters]

    @property
    def entries(self) -> int:
        """Of X, or of Y if that is larger."""
        return int(self.Y[..., 0].size * max(self.pilots.sensing.Phi.shape[-2:]))

    def conclude(self, reply: Reply) -> Estimate:
        """Put the clusters' answers together, and undo eq. 4 and the normalisation."""
        sensing, users = self.pilots.sensing, len(self.Y)
        X = self._gather(reply, "X")
        X = np.zeros((*self.Y.shape[:-1], sensing.rows)) if X is None else X
        scale = self._gather(reply, "scale")
        scale = np.zeros(users) if scale is None else scale
        gain = scale / self.pilots.gain
        H_hat = self.pilots.basis.to_channel(X * gain[:, None, None, None]).reshape(self.shape)

        estimated = np.zeros(users, bool)
        for members, answer in zip(self.job.clusters, reply.answers, strict=True):
            estimated[members] = bool(answer)
        if (error_var := self._gather(reply, "error_var")) is not None:
            error_var = error_var * gain**2 * (sensing.rows / self.shape[-1])
            error_var[~estimated] = np.nan
        learned = self._gather(reply, "noise")
        noise_var = self.noise_var if learned is None else learned * scale**2
        events = self._doubts(noise_var[estimated], estimated)
        events += self._bits_limit(self.noise_var if self.job.noise_known else noise_var, estimated)
        events += reply.events
        return Estimate(
            H_hat=H_hat,
            error_var=error_var,
            noise_var=self.noise_var if self.job.noise_known else noise_var,
            groups=self.groups,
            estimated=estimated,
            support=self._gather(reply, "support"),
            algorithm=self.job.algorithm,
            bits=self.job.bits,
            **asdict(reply.tally),
            pilot_bytes=reply.pilot_bytes,
            events=[{"frame": self.index, **to_builtins(event)} for event in events],
            pus=reply.usage,
            trace=_traces(reply.answers),
            memory=self._remember(reply) if self.job.track else None,
        )

    def _remember(self, reply: Reply) -> Memory:
        """A cluster that was lost or merged keeps what it knew before this frame."""
        known = dict(self.tracked.clusters)
        for users, answer in zip(self.job.clusters, reply.answers, strict=True):
            if "memory" in answer:
                known[tuple(users)] = bytes(answer["memory"])
        wanted = map(tuple, members_of(self.tracked.groups))
        return self.tracked._replace(clusters={users: known.get(users, b"") for users in wanted})

    def _gather(self, reply: Reply, name: str) -> Array | None:
        """A field of the answers, in the order of the users. Lost users get zeros."""
        whole = None
        for members, answer in zip(self.job.clusters, reply.answers, strict=True):
            if name in answer:
                if whole is None:
                    whole = np.zeros((len(self.Y), *answer[name].shape[1:]), answer[name].dtype)
                whole[members] = answer[name]
        return whole

    def _bits_limit(self, noise_var: Array, users: Array) -> list[Event]:
        """A remark if a given number of bits adds 1 dB or more to a user's noise."""
        if not (self.job.bits and self.job.clips):
            return []
        if not (4 * rounding_error(self.Y, self.job.bits) > noise_var)[users].any():
            return []
        detail = f"the rounding of bits={self.job.bits} limits the accuracy: bits=auto avoids that"
        return [Event("bits-limit", detail)]

    def _doubts(self, learned: Array, users: Array) -> list[Event]:
        """A remark if the data contradict the given noise level."""
        given, received = self.noise_var[users], user_power(self.Y)[users]
        heard = np.count_nonzero(received)
        if not self.job.noise_known or heard * self.Y[0].size < 32:
            return []
        if 2 * np.count_nonzero((received > 0) & (given > _MISMATCH * received)) > heard:
            finding = "is far above the received power"
        elif 2 * np.count_nonzero((given > 0) & (learned > _MISMATCH**2 * given)) > heard:
            finding = "is far below the noise in the data"
        else:
            return []
        detail = (
            f"noise_var {finding}: give the variance of one complex sample, not dB or a "
            "deviation, or leave it out to have it learned"
        )
        warnings.warn(detail, stacklevel=1)
        return [Event("noise-mismatch", detail)]


def _traces(answers: list[Answer]) -> dict[str, Array]:
    kept = [answer for answer in answers if answer]
    names = [name for name in (kept[0] if kept else ()) if name.startswith("trace:")]
    return {name[6:]: np.stack([answer[name] for answer in kept], axis=1) for name in names}
