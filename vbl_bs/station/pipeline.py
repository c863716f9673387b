"""A stream of frames through the station: batched, overlapped, and retried where that helps."""

from collections import deque
from collections.abc import Container, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from vbl_bs.errors import InputError, StationError
from vbl_bs.estimators.host import Answer
from vbl_bs.estimators.job import MAX_BATCH, members_of
from vbl_bs.estimators.ledger import Tally
from vbl_bs.estimators.payloads import pack
from vbl_bs.station.client import Client
from vbl_bs.station.request import Reply, Request
from vbl_bs.station.settings import Settings
from vbl_bs.wire import messages as m
from vbl_bs.wire.codec import unpack_answer
from vbl_bs.wire.sockets import MAX_MESSAGE

IN_FLIGHT = 4  # jobs: one more than the CCU runs, so that it never waits for the client
BATCH_ENTRIES = 1 << 18  # of X in one job. Beyond this, batching saves nothing
MAX_REGROUPS = 6
REJOIN = 2.0  # seconds to wait for a replaced PU

Batch = list[Request]


class Pipeline:
    """``pus`` is the number of PUs that a frame with faults waits for."""

    def __init__(self, client: Client, settings: Settings, pus: int) -> None:
        self._client, self._settings, self._pus = client, settings, pus
        # Where a failure is staged, or costs accuracy, it must hit one frame alone.
        self._alone = bool(settings.faults) or settings.policy != "replay"

    def run(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        flying: deque[tuple[Batch, int]] = deque()
        for batch in self._batches(requests):
            if isinstance(batch, Exception):  # the frames before a bad one still count
                while flying:
                    yield from self._collect(*flying.popleft())
                raise batch
            flying.append((batch, self._submit(batch)))
            if self._alone or len(flying) == IN_FLIGHT:
                yield from self._collect(*flying.popleft())
        while flying:
            yield from self._collect(*flying.popleft())

    def _batches(self, requests: Iterable[Request]) -> Iterator[Batch | Exception]:
        """Runs of frames that differ only in their observations, then any error in reading."""
        batch: Batch = []
        error = None
        try:
            for request in requests:
                if batch and (request.pilots is not batch[0].pilots or request.job != batch[0].job):
                    yield batch
                    batch = []
                capacity = self._capacity(request)
                batch.append(request)
                if len(batch) >= capacity:
                    yield batch
                    batch = []
        except Exception as raised:
            error = raised
        yield from filter(None, (batch, error))

    def _capacity(self, request: Request) -> int:
        sensing = request.pilots.sensing
        entries = request.Y[..., 0].size * max(sensing.rows, sensing.pilots)
        if 2 * (16 * entries + sensing.Phi.nbytes) > MAX_MESSAGE:
            raise InputError(
                f"one frame and its pilots exceed the station's {MAX_MESSAGE >> 21} MiB: "
                "split the users or subbands, or estimate in process (--pus 0)"
            )
        if self._alone or request.job.centralized:
            return 1
        return min(self._settings.node.batch, MAX_BATCH, BATCH_ENTRIES // entries)

    def _submit(self, batch: Batch, spent: Container[int | None] = ()) -> int:
        """``spent`` are the PUs whose faults have struck already."""
        first, sensing = batch[0], batch[0].pilots.sensing
        faults = [f for f in self._settings.faults if f.frame == first.index and f.pu not in spent]
        if faults:
            self._client.greet(self._pus, REJOIN)
        submit = m.Submit(
            ticket=0,
            job=replace(first.job, frames=len(batch)),
            samples=pack(np.stack([r.Y for r in batch]), np.stack([r.noise_var for r in batch])),
            digest=sensing.digest,
            pilots=sensing.payload,
            memory=[memory for request in batch for memory in request.memory],
            policy=self._settings.policy,
            faults=faults,
        )
        return self._client.submit(submit)

    def _collect(self, batch: Batch, ticket: int) -> Iterator[tuple[Request, Reply]]:
        result = self._client.collect(ticket)
        for _ in range(MAX_REGROUPS):
            if result.status == "regroup":
                _merge(batch[0], result.lost)
                spent = {event.pu for event in result.events if event.kind == "merge"}
                result = _after(result, self._client.collect(self._submit(batch, spent)))
        if result.status == "done":
            result.events += self._missed(batch[0].index, result)
            yield from zip(batch, _replies(result), strict=True)
        elif result.status == "refused":
            raise InputError(result.detail)
        elif result.status in ("no-pus", "busy"):
            raise StationError(result.detail or "the station's queue stayed full: try later")
        elif len(batch) > 1:  # find the frame at fault
            for request in batch:
                for _, reply in self._collect([request], self._submit([request])):
                    reply.events, result.events = result.events + reply.events, []
                    yield request, reply
        else:
            failure = m.Event("frame-failed", result.detail or "the frame keeps losing its PUs")
            nothing: list[Answer] = [{} for _ in batch[0].job.clusters]
            yield batch[0], Reply(nothing, Tally(), [*result.events, failure], result.usage)

    def _missed(self, frame: int, result: m.Result) -> list[m.Event]:
        """Nobody should believe that a frame survived a fault which never struck."""
        struck = {event.pu for event in result.events if event.kind == "pu-lost"}
        working, rounds = {usage.pu for usage in result.usage}, result.tallies[0].rounds
        missed = []
        for f in (fault for fault in self._settings.faults if fault.frame == frame):
            if f.pu not in (working if f.kind == "slow" and f.round <= rounds else struck):
                why = f"the frame took {rounds} rounds" if f.pu in working else "it had no cluster"
                detail = f"{f.kind}:{f.pu}@{f.round} did not strike PU {f.pu}, as {why}"
                missed.append(m.Event("fault-missed", detail, pu=f.pu))
        return missed


def _replies(result: m.Result) -> Iterator[Reply]:
    """One for each frame of a job. The first carries what belongs to the whole job."""
    clusters = len(result.answers) // len(result.tallies)
    shared = result.events, result.usage, result.pilot_bytes
    for frame, tally in enumerate(result.tallies):
        packed = result.answers[frame * clusters : (frame + 1) * clusters]
        answers = [unpack_answer(answer) for answer in packed]
        yield Reply(answers, tally) if frame else Reply(answers, tally, *shared)


def _merge(request: Request, lost: list[int]) -> None:
    """The paper's case ii: deal the lost clusters' users to the others, and start again."""
    job = request.job
    kept = [cluster for cluster in range(len(job.clusters)) if cluster not in lost]
    if not kept:
        return
    labels = request.groups[[job.clusters[cluster][0] for cluster in kept]]
    orphans = [user for cluster in sorted(lost) for user in job.clusters[cluster]]
    request.groups = request.groups.copy()
    request.groups[orphans] = np.resize(labels, len(orphans))
    graph = job.graph and [[kept.index(j) for j in job.graph[i] if j in kept] for i in kept]
    request.job = replace(job, clusters=members_of(request.groups), graph=graph)


def _after(attempt: m.Result, result: m.Result) -> m.Result:
    """``result``, with what an abandoned ``attempt`` saw and cost."""
    for spent, tally in zip(attempt.tallies, result.tallies, strict=False):
        tally.observation_bytes += spent.observation_bytes
        tally.message_bytes += spent.message_bytes
        tally.broadcast_bytes += spent.broadcast_bytes
    return replace(
        result,
        events=attempt.events + result.events,
        usage=attempt.usage + result.usage,
        pilot_bytes=attempt.pilot_bytes + result.pilot_bytes,
    )
