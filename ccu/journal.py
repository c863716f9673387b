"""Who did what and when, for the clients that watch. All times are the CCU's."""

from collections.abc import Iterable
from dataclasses import dataclass
from time import time
from typing import Any
from weakref import WeakKeyDictionary

from ccu.members import Member
from ccu.run import Run, Seat
from vbl_bs.wire import messages as m


@dataclass
class _Told:
    """What a client has been told of a seat."""

    asked: float  # when it was last given work
    replayed: int = 0
    sent: int = 0
    received: int = 0


class Journal:
    """It records nothing of a job that is not watched."""

    def __init__(self) -> None:
        self._unsent: dict[bytes, list[m.Span]] = {}  # by watching client
        self._seats = WeakKeyDictionary[Seat, _Told]()
        self._since = WeakKeyDictionary[Run | Member, float]()  # the end of its last span

    def submitted(self, run: Run, members: Iterable[Member]) -> None:
        if run.watched is None:
            self.forget(run.client)
        elif run.client not in self._unsent:
            now = time()
            self._unsent[run.client] = [
                m.Span("member", now, now, pu=member.number, pid=member.pid) for member in members
            ]

    def forget(self, client: bytes) -> None:
        self._unsent.pop(client, None)

    def seated(self, seat: Seat) -> None:
        if seat.run.watched is not None:
            self._seats[seat] = _Told(now := time())
            self._since.setdefault(seat.run, now)

    def answered(self, seat: Seat, message: m.Report | m.Replayed | m.Finish) -> None:
        """A PU does one thing at a time, so a span begins no sooner than its last one ended."""
        if not (told := self._seats.get(seat)):
            return
        if isinstance(message, m.Report):
            kind, number = "round", message.number
        elif isinstance(message, m.Finish):
            kind, number = "finish", len(seat.run.log)
        else:
            kind, number = "replay" if told.replayed else "receive", told.replayed
            told.replayed += 1
        member, usage = seat.member, seat.usage
        start = max(told.asked, self._since.get(member, 0.0))
        who = {"pu": member.number, "pid": member.pid, "clusters": seat.clusters}
        traffic = {
            "bytes_sent": usage.bytes_sent - told.sent,
            "bytes_received": usage.bytes_received - told.received,
        }
        self._since[member] = self._add(seat.run, kind, start, round=number, **who, **traffic)
        told.sent, told.received = usage.bytes_sent, usage.bytes_received

    def closed(self, run: Run) -> None:
        if run.watched is not None:
            self._since[run] = self._add(run, "round", self._since[run], round=len(run.log))
            for seat in run.seats:
                self._seats[seat].asked = self._since[run]

    def noted(self, run: Run | None, event: m.Event) -> None:
        """An event that hit no run is told to all who watch."""
        now, frame = time(), run.watched if run else None
        for client, spans in self._unsent.items():
            if run is None or run.client == client:
                spans.append(event.at(now, frame))

    def take(self) -> list[tuple[bytes, m.Message]]:
        """The messages that bring each client up to date."""
        unsent, self._unsent = self._unsent, {client: [] for client in self._unsent}
        return [(client, m.Activity(spans)) for client, spans in unsent.items() if spans]

    def _add(self, run: Run, kind: str, start: float, **fields: Any) -> float:
        span = m.Span(kind, start, time(), run.watched, run.job.frames, **fields)
        self._unsent.get(run.client, []).append(span)
        return span.end
