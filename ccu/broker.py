"""Every decision of the CCU, as a state machine without sockets or a clock.

Feed it events through its public methods, and send what it leaves in ``outbox``. An event ends in
``_settle``, which brings the seats into line with the runs.
"""

import logging
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from msgspec.structs import replace

from ccu.intake import observations_of
from ccu.journal import Journal
from ccu.members import Member, admit
from ccu.placement import place
from ccu.run import EXCEPTION_STRIKES, Run, Seat
from vbl_bs.limits import LIMITS
from vbl_bs.wire import messages as m
from vbl_bs.wire.cache import Cache, digest_of

log = logging.getLogger("vbl_bs.ccu")

WINDOW = 3  # jobs on the PUs at once: one computes while another's messages travel
GATHER = 3.0  # seconds from the first join, after which work starts without the others


@dataclass(frozen=True)
class Setup:
    """How a CCU is set up."""

    pus: int = 1  # to wait for before the first job, so that it is spread over all
    patience: float = 10.0  # seconds for a sign of progress, and for a PU if none is left
    queue: int = 32  # jobs held, running or waiting
    on_stuck: Callable[[int], None] = lambda _: None  # a local station ends that process


class Broker:
    def __init__(self, setup: Setup, welcome: m.Welcome) -> None:
        self.setup = setup
        self.outbox: list[tuple[bytes, m.Message]] = []
        self.members: dict[bytes, Member] = {}
        self.runs: list[Run] = []
        self.dropped: Counter[str] = Counter()
        self._welcome = welcome
        self._now = 0.0
        self._subscribers: set[bytes] = set()
        self._waiting: dict[bytes, tuple[int, float]] = {}  # for a Welcome: PUs wanted, until
        self._cache = Cache(4)
        self._seat_ids = count()
        self._journal = Journal()
        self._news: deque[m.Event] = deque(maxlen=64)  # what hit no job, for the next result
        self._opens: float | None = None  # when work may start
        self._unserved_since: float | None = None

    def subscribed(self, peer: bytes) -> None:
        self._subscribers.add(peer)
        self.outbox.append((peer, m.Subscribed()))

    def unsubscribed(self, peer: bytes, now: float) -> None:
        """The peer's connection closed, or its heartbeats stopped."""
        self._now = now
        self._subscribers.discard(peer)
        if member := self.members.get(peer):
            self._expel(member, "pu-lost", "died, froze or was cut off")
            self._settle()

    def unreachable(self, peer: bytes) -> None:
        """Nothing can be sent to the peer. If it was a client, nobody waits for its jobs."""
        self._journal.forget(peer)
        for run in [run for run in self.runs if run.client == peer]:
            self._release(run)
            self.runs.remove(run)
            _log("job-abandoned", algorithm=run.job.algorithm, rounds=len(run.log))
        self._settle()

    def receive(self, peer: bytes, role: str, message: m.Message, now: float) -> None:
        """``role`` is that of the key with which the peer authenticated."""
        self._now = now
        match role, message:
            case "pu", m.Report() | m.Replayed() | m.Finish() | m.Raised() as about_seat:
                self._hear(peer, about_seat)
            case "pu", m.Alive(stalled):
                if (member := self.members.get(peer)) and stalled:
                    member.stalled = now
                elif member:
                    member.heard = now
                return
            case "pu", m.Join() as join:
                self._join(peer, join)
            case "client", m.Submit() as submit:
                self._submit(peer, submit)
            case _, m.Hello(pus, within):
                self._waiting[peer] = pus, now + within
            case _:
                self.drop("unexpected")
        self._settle()

    def tick(self, now: float) -> None:
        """Call this a few times a second: it finds stuck PUs, and clients that have left."""
        self._now = now
        self.outbox += [(run.client, m.Working(run.ticket, len(run.log))) for run in self.runs]
        self.outbox += self._journal.take()
        for member in list(self.members.values()):
            if (what := member.stuck(now, self.setup.patience)) and self._owed(member):
                self._expel(member, "pu-stuck", what)
                self.setup.on_stuck(member.pid)
        self._settle()

    def drop(self, why: str) -> None:
        self.dropped[why] += 1
        _log("dropped", why=why, count=self.dropped[why])

    # Members

    def _join(self, peer: bytes, join: m.Join) -> None:
        if peer in self.members:
            return self.drop("stale")
        if peer not in self._subscribers or len(self.members) >= LIMITS["PUs"]:
            return self.outbox.append((peer, m.Fence("not admitted")))
        member = admit(self.members, peer, join, self._now)
        self._log_member("pu-joined", member)
        self._opens = self._now + GATHER if self._opens is None else self._opens
        if self._now >= self._opens:
            self._announce("pu-joined", f"PU {member.number} joined", member)
        elif len(self.members) >= self.setup.pus:
            self._opens = self._now
        return None

    def _expel(self, member: Member, kind: str, what: str) -> None:
        """Whatever it sends from now on is stale, so it does no harm if it wakes."""
        del self.members[member.id]
        self.outbox.append((member.id, m.Fence(what)))
        self._log_member(kind, member)
        detail = f"PU {member.number} {what}"
        seats = self._seats(member)
        if not seats:
            self._announce(kind, detail, member)
        for run in {seat.run: None for seat in seats}:
            run.note(kind, detail, member)
        for seat in seats:
            # When many die at once, orphans pass through PUs that were dead before they came.
            to_blame = seat.begun or member.joined > seat.run.submitted
            seat.run.lose(seat, strikes=int(to_blame))

    def _log_member(self, kind: str, member: Member) -> None:
        _log(kind, pu=member.number, host=member.host, pid=member.pid, members=len(self.members))

    def _announce(self, kind: str, detail: str, member: Member) -> None:
        self._news.append(m.Event(kind, detail, None, member.number, member.pid))
        self._journal.noted(None, self._news[-1])

    def _seats(self, member: Member) -> list[Seat]:
        return [seat for run in self.runs for seat in run.seats if seat.member is member]

    def _owed(self, member: Member) -> list[Seat]:
        return [seat for seat in self._seats(member) if not seat.report]

    # Jobs

    def _submit(self, client: bytes, submit: m.Submit) -> None:
        def answer(status: m.Status, detail: str = "") -> None:
            self.outbox.append((client, m.Result(submit.ticket, status, detail)))

        if any((run.client, run.ticket) == (client, submit.ticket) for run in self.runs):
            return self.drop("stale")
        digests = submit.inputs.lasting
        if len(digests) != len(submit.parts) or any(
            part is not None and digest_of(part) != digest
            for digest, part in zip(digests, submit.parts, strict=True)
        ):
            return answer("refused", "the job's parts do not fit their digests")
        try:
            parts = self._cache.receive(digests, submit.parts)
        except KeyError:
            return answer("need-parts")
        if len(self.runs) >= self.setup.queue:
            return answer("busy")
        if self.members and not self._able(submit.job.algorithm, submit.digest):
            return answer(
                "refused",
                f"no PU has the algorithm {submit.job.algorithm!r} as it is now: put it in a .py "
                "file, and start the PUs again with that as a plug-in",
            )
        try:
            observations = observations_of(submit, parts)
            run = Run(client, submit, parts, observations, self._now, self._journal.noted)
        except (ValueError, TypeError, IndexError) as error:
            self.drop("malformed")
            return answer("refused", str(error))
        self.runs.append(run)
        self._journal.submitted(run, self.members.values())
        return None

    def _hear(self, peer: bytes, message: m.Report | m.Replayed | m.Finish | m.Raised) -> None:
        member = self.members.get(peer)
        named = (seat for run in self.runs for seat in run.seats if seat.id == message.seat)
        seat = next((seat for seat in named if seat.member is member), None)
        if member:
            member.began = member.heard = self._now
        if seat is None:
            self.drop("stale")
        elif isinstance(message, m.Raised) and message.bad_input:
            self._end(seat.run, seat.run.result("refused", message.detail))
        elif isinstance(message, m.Raised):
            detail = f"PU {seat.member.number} raised {message.detail}"
            seat.run.note("pu-error", detail, seat.member)
            seat.run.lose(seat, EXCEPTION_STRIKES)
        elif isinstance(message, m.Replayed) or seat.run.accept(seat, message):
            seat.begun = True
            seat.usage.seconds += message.seconds
            self._journal.answered(seat, message)
        else:
            self.drop("stale")

    def _settle(self) -> None:
        for run in list(self.runs):
            if result := run.verdict():
                self._end(run, result)
            elif not run.orphans and run.reported:
                self._broadcast(run)
        # After a failure the jobs that it hit run alone, so that a guilty one fails alone.
        window = 1 if any(run.failed_on for run in self.runs) else WINDOW
        for run in self.runs[window:]:
            self._release(run)
        unserved = [run for run in self.runs[:window] if run.orphans and not self._seat(run)]
        self._give_up_on(unserved)
        self._greet()

    def _broadcast(self, run: Run) -> None:
        busy = {seat.member for other in self.runs for seat in other.seats if not seat.report}
        for seat in run.seats:
            if seat.member not in busy:
                seat.member.began = self._now
        closed = run.close_round()
        self._journal.closed(run)
        views = run.deliver(closed, run.seats)
        if all(view is closed for view in views):  # one message, encoded once
            bundle = m.Bundle([seat.id for seat in run.seats], closed)
            self.outbox += [(peer, bundle) for peer in {s.member.id: 0 for s in run.seats}]
        else:
            for seat, view in zip(run.seats, views, strict=True):
                self.outbox.append((seat.member.id, m.Bundle([seat.id], view)))

    def _able(self, algorithm: str, digest: bytes | None) -> list[Member]:
        return [member for member in self.members.values() if member.can_run(algorithm, digest)]

    def _seat(self, run: Run) -> bool:
        """Find the orphans a place. False if no PU can take them."""
        able = self._able(run.job.algorithm, run.digest)
        if able and self._opens is not None and self._now >= self._opens:
            loads = {member: sum(seat.users for seat in self._seats(member)) for member in able}
            for member, clusters in place(run, loads):
                if not self._owed(member):
                    member.began = self._now
                self.outbox.append((member.id, run.seat(next(self._seat_ids), member, clusters)))
                self._journal.seated(run.seats[-1])
        return bool(able)

    def _release(self, run: Run) -> None:
        for seat in list(run.seats):
            self.outbox.append((seat.member.id, m.Release(seat.id)))
            run.vacate(seat)

    def _give_up_on(self, unserved: list[Run]) -> None:
        if not unserved:
            self._unserved_since = None
        elif self._unserved_since is None:
            self._unserved_since = self._now
        elif self._now - self._unserved_since > self.setup.patience:
            detail = f"no PU is left, and none joined in {self.setup.patience:g} s: start one"
            for run in unserved:
                self._end(run, run.result("no-pus", detail))

    def _end(self, run: Run, result: m.Result) -> None:
        self._release(run)
        self.runs.remove(run)
        result.events += self._news
        self._news.clear()
        self.outbox += [*self._journal.take(), (run.client, result)]
        _log(f"job-{result.status}", algorithm=run.job.algorithm, rounds=len(run.log))

    def _greet(self) -> None:
        for peer, (wanted, until) in list(self._waiting.items()):
            if len(self.members) >= wanted or self._now >= until:
                del self._waiting[peer]
                pids = {str(member.number): member.pid for member in self.members.values()}
                self.outbox.append((peer, replace(self._welcome, pu_pids=pids)))


def _log(event: str, **fields: Any) -> None:
    log.info(event, extra={"fields": fields})
