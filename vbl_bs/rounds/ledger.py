"""The record of a job's rounds: what was said, when each frame stopped, and at what cost."""

from collections.abc import Sequence

from msgspec import Struct

from vbl_bs.estimators.job import Job


class Round(Struct, frozen=True, array_like=True):
    """One closed round."""

    number: int  # from 1
    messages: list[bytes | None]  # of each cluster of each frame; None if there is none
    stops: list[int]  # the frames that end with this round


class Tally(Struct):
    """One frame's totals. Bytes are those of encoded payloads."""

    rounds: int = 0
    converged: bool = False
    observation_bytes: int = 0  # CCU to PUs
    message_bytes: int = 0  # PUs to CCU
    broadcast_bytes: int = 0  # CCU to PUs: each message, once for each cluster that hears it
    pilot_bytes: int = 0  # CCU to PUs, like the next two
    prior_bytes: int = 0
    memory_bytes: int = 0


class Ledger:
    """Closes rounds for both drivers, so that they stop and count alike."""

    def __init__(self, job: Job, observations: Sequence[bytes]) -> None:
        self.job = job
        self.closed = 0
        self.running = list(range(job.frames))
        self.tallies = [
            Tally(observation_bytes=sum(map(len, observations[self._span(frame)])))
            for frame in self.running
        ]
        self._listeners = self._count_listeners()

    def close(self, messages: Sequence[bytes | None], settled: Sequence[bool]) -> Round:
        """Close the next round, given the clusters' messages and each frame's settled bit."""
        self.closed += 1
        if self.job.link_loss:
            self._listeners = self._count_listeners()
        kept: list[bytes | None] = [None] * len(messages)
        for frame in self.running:
            kept[self._span(frame)] = sent = messages[self._span(frame)]
            tally = self.tallies[frame]
            tally.rounds, tally.converged = self.closed, settled[frame]
            for message, listeners in zip(sent, self._listeners, strict=True):
                tally.message_bytes += len(message or b"")
                tally.broadcast_bytes += len(message or b"") * listeners
        stops = [f for f in self.running if settled[f] or self.closed >= self.job.max_rounds]
        self.running = [frame for frame in self.running if frame not in stops]
        return Round(self.closed, kept, stops)

    def _span(self, frame: int) -> slice:
        return slice(frame * len(self.job.clusters), (frame + 1) * len(self.job.clusters))

    def _count_listeners(self) -> list[int]:
        listeners: list[int] = self.job.hears(self.closed).sum(axis=0).tolist()
        return listeners
