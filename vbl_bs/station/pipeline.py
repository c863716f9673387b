"""A stream of frames through the station: batched, overlapped, and retried where that helps."""

from collections import deque
from collections.abc import Container, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from vbl_bs.errors import InputError, StationError
from vbl_bs.estimators.host import Answer
from vbl_bs.estimators.job import members_of
from vbl_bs.estimators.ledger import Tally
from vbl_bs.estimators.payloads import pack
from vbl_bs.station.batching import Batch, batches, capacity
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


class Pipeline:
    """``pus`` is the number of PUs that a frame with faults waits for."""

    def __init__(self, client: Client, settings: Settings, pus: int) -> None:
        self._client, self._settings, self._pus = client, settings, pus
        # Where a failure is staged, or costs accuracy, it must hit one frame alone.
        self._alone = bool(settings.faults) or settings.policy != "replay"

    def run(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Reply]]:
        flying: deque[tuple[Batch, int]] = deque()
        for batch in batches(requests, self._capacity):
            if isinstance(batch, Exception):
                while flying:
                    yield from self._collect(*flying.popleft())
                raise batch
            flying.append((batch, self._submit(batch)))
            if self._alone or len(flying) == IN_FLIGHT:
                yield from self._collect(*flying.popleft())
        while flying:
            yield from self._collect(*flying.popleft())

    def _capacity(self, request: Request) -> int:
        if 2 * (16 * request.entries + request.pilots.sensing.Phi.nbytes) > MAX_MESSAGE:
            raise InputError(
                f"one frame and its pilots exceed the station's {MAX_MESSAGE >> 21} MiB: "
                "split the users or subbands, or estimate in process (--pus 0)"
            )
        return 1 if self._alone else capacity(request, self._settings.node, BATCH_ENTRIES)

    def _submit(self, batch: Batch, spent: Container[int | None] = ()) -> int:
        """``spent`` are the PUs whose faults have struck already."""
        first = batch.requests[0]
        faults = [f for f in self._settings.faults if f.frame == first.index and f.pu not in spent]
        if faults:
            self._client.greet(self._pus, REJOIN)
        submit = m.Submit(
            ticket=0,
            job=batch.job,
            samples=pack(*batch.samples),
            digest=first.pilots.sensing.digest,
            pilots=first.pilots.sensing.payload,
            memory=batch.memory,
            policy=self._settings.policy,
            faults=faults,
        )
        return self._client.submit(submit)

    def _collect(self, batch: Batch, ticket: int) -> Iterator[tuple[Request, Reply]]:
        result, first = self._client.collect(ticket), batch.requests[0]
        for _ in range(MAX_REGROUPS):
            if result.status == "regroup":
                _merge(first, result.lost)
                spent = {event.pu for event in result.events if event.kind == "merge"}
                result = _after(result, self._client.collect(self._submit(batch, spent)))
        if result.status == "done":
            result.events += self._missed(first.index, result)
            yield from zip(batch.requests, _replies(result), strict=True)
        elif result.status == "refused":
            raise InputError(result.detail)
        elif result.status in ("no-pus", "busy"):
            raise StationError(result.detail or "the station's queue stayed full: try later")
        elif len(batch.requests) > 1:  # find the frame at fault
            for alone in (Batch([request]) for request in batch.requests):
                for request, reply in self._collect(alone, self._submit(alone)):
                    reply.events, result.events = result.events + reply.events, []
                    yield request, reply
        else:
            failure = m.Event("frame-failed", result.detail or "the frame keeps losing its PUs")
            nothing: list[Answer] = [{} for _ in first.job.clusters]
            yield first, Reply(nothing, Tally(), [*result.events, failure], result.usage)

    def _missed(self, frame: int, result: m.Result) -> list[m.Event]:
        """Nobody should believe that a frame survived a fault which never struck."""
        struck = {event.pu for event in result.events if event.kind == "pu-lost"}
        working, rounds = {usage.pu for usage in result.usage}, result.tallies[0].rounds
        restarted, missed = any(event.kind == "ccu-lost" for event in result.events), []
        for f in (fault for fault in self._settings.faults if fault.frame == frame):
            hit = working if f.kind == "slow" and f.round <= rounds else struck
            if restarted or f.pu not in hit:
                why = f"the frame took {rounds} rounds" if f.pu in working else "it had no cluster"
                why = "the frame ran again after the CCU was lost" if restarted else why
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
