"""A stream of frames through the station: batched, overlapped, and retried where that helps."""

from collections import deque
from collections.abc import Container, Iterable, Iterator
from functools import partial

from vbl_bs.errors import InputError, StationError
from vbl_bs.estimators import registry
from vbl_bs.estimators.payloads import pack
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.rounds import per_user
from vbl_bs.rounds.ledger import Tally
from vbl_bs.rounds.observations import Observed
from vbl_bs.station import failures
from vbl_bs.station.batching import batches, capacity, job_of
from vbl_bs.station.client import Client
from vbl_bs.station.conclude import conclude
from vbl_bs.station.driver import OnRound
from vbl_bs.station.prepare import Request
from vbl_bs.station.result import Estimate
from vbl_bs.station.settings import Settings
from vbl_bs.wire import messages as m
from vbl_bs.wire.cache import DIGEST_BYTES, digest_of

IN_FLIGHT = 4  # jobs: one more than the CCU runs, so that it never waits for the client
BATCH_ENTRIES = 1 << 18  # of X in one job. Beyond this, batching saves nothing
MAX_REGROUPS = 6
REJOIN = 2.0  # seconds to wait for a replaced PU


class Pipeline:
    """``pus`` is the number of PUs that a frame with faults waits for."""

    def __init__(self, client: Client, settings: Settings, pus: int, progress: OnRound) -> None:
        self._client, self._settings, self._pus, self._progress = client, settings, pus, progress
        # Where a failure is staged, or costs accuracy, it must hit one frame alone.
        self._alone = bool(settings.faults) or settings.policy != "replay"

    def run(self, requests: Iterable[Request]) -> Iterator[Estimate]:
        flying: deque[tuple[list[Request], int]] = deque()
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
        history = request.memory.history if request.memory else []
        pilots = {request.pilots.sensing, *(earlier.sensing for earlier in history)}
        size = 16 * request.entries * (1 + len(request.job.horizons)) + request.prior_bytes
        if size + sum(sensing.Phi.nbytes for sensing in pilots) > m.MAX_MESSAGE // 2:
            raise InputError(
                f"one frame with its inputs exceeds the station's {m.MAX_MESSAGE >> 21} MiB: "
                "split the users, subbands or horizons, or estimate in process (--pus 0)"
            )
        return 1 if self._alone else capacity(request, BATCH_ENTRIES)

    def _faults(self, request: Request) -> list[m.Fault]:
        return [fault for fault in self._settings.faults if fault.frame == request.index]

    def _submit(self, batch: list[Request], spent: Container[int | None] = ()) -> int:
        """``spent`` are the PUs whose faults have struck already."""
        if faults := [fault for fault in self._faults(batch[0]) if fault.pu not in spent]:
            self._client.greet(self._pus, REJOIN)
        job, Y, noise_var, inputs = job_of(batch)
        parts: dict[bytes, bytes] = {}

        def digest(part: Sensing | Observed | bytes) -> bytes:
            name = digest_of(part) if isinstance(part, bytes) else part.digest[:DIGEST_BYTES]
            parts[name] = part if isinstance(part, bytes) else part.payload
            return name

        named = inputs.swapped(digest)
        policy, watched = (
            self._settings.policy,
            batch[0].index if self._client.on_activity else None,
        )
        submit = m.Submit(0, job, pack(Y, noise_var), named, [], policy, faults, watched)
        submit.digest = registry.digests().get(job.algorithm)
        return self._client.submit(submit, parts)

    def _collect(self, batch: list[Request], ticket: int) -> Iterator[Estimate]:
        first = batch[0]
        wait = partial(self._client.collect, on_round=partial(self._progress, first.index))
        result = wait(ticket)
        for _ in range(MAX_REGROUPS):
            if result.status == "regroup":
                failures.merge(first, result.lost)
                spent = {event.pu for event in result.events if event.kind == "merge"}
                result = failures.after(result, wait(self._submit(batch, spent)))
        if result.status == "done":
            result.events += list(failures.missed(self._faults(first), result))
            outcomes = map(_outcome, result.outcomes)
            yield from conclude(batch, outcomes, result.tallies, result.events, result.usage)
        elif result.status == "refused":
            raise InputError(result.detail)
        elif result.status in ("no-pus", "busy"):
            raise StationError(result.detail or "the station's queue stayed full: try later")
        elif len(batch) > 1:  # find the frame at fault
            for request in batch:
                (estimate,) = self._collect([request], self._submit([request]))
                if request is first:
                    estimate.events[:0] = [event.of(first.index) for event in result.events]
                yield estimate
        else:
            failure = m.Event("frame-failed", result.detail or "the frame keeps losing its PUs")
            nothing: list[per_user.Values] = [{} for _ in first.job.clusters]
            yield from conclude(batch, nothing, [Tally()], [*result.events, failure], result.usage)


def _outcome(payload: bytes) -> per_user.Values:
    """A cluster that was lost has no fields."""
    fields: per_user.Values = per_user.decode(payload) if payload else {}
    return fields
