"""A client's conversation with the CCU. It outlives the CCU, by submitting its jobs again."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from vbl_bs.errors import StationError
from vbl_bs.wire import messages as m
from vbl_bs.wire.cache import Cache
from vbl_bs.wire.connection import Connection, ConnectionLost
from vbl_bs.wire.keys import Keys
from vbl_bs.wire.sockets import Address

MAX_ATTEMPTS = 6  # a job that has outlived this many CCUs is taken for the cause
BUSY_TIMEOUT = 600.0  # seconds to wait for a place in the CCU's queue
PAUSE = 0.05  # seconds between attempts that were turned away
ANSWER = 2.0  # seconds that the CCU has to answer, however short the patience
CHECK = 0.25  # seconds between looks at the launcher

OnActivity = Callable[[list[m.Span]], object]


@dataclass
class _Open:
    submit: m.Submit
    parts: dict[bytes, bytes]  # the lasting ones, by digest
    submitted: float = field(default_factory=time.monotonic)
    outages: list[m.Event] = field(default_factory=list)
    result: m.Result | None = None


class Client:
    """For one thread at a time. ``check`` may raise, to end a wait that has become hopeless."""

    def __init__(
        self, address: Address, keys: Keys, patience: float, check: Callable[[], None]
    ) -> None:
        self._address, self._keys, self._check = address, keys, check
        self._patience = max(patience, ANSWER)
        self.on_activity: OnActivity | None = None
        self._heard = 0.0  # the CCU's clock at its last span
        self._connection: Connection | None = None
        self._cache = Cache()
        self._tickets = count()
        self._open: dict[int, _Open] = {}

    def greet(self, pus: int = 0, within: float = 0.0) -> m.Welcome:
        """The station's members, once they number ``pus`` or ``within`` seconds have passed."""
        deadline = time.monotonic() + within + self._patience
        while time.monotonic() < deadline:
            self._connection = self._connection or Connection(self._address, self._keys)
            self._connection.send(m.Hello(pus, within))
            try:
                while time.monotonic() < deadline:
                    if isinstance(message := self._receive(), m.Welcome):
                        return message
            except ConnectionLost:
                self.close()
                time.sleep(PAUSE)
        self.close()
        raise StationError(
            f"no CCU answered at {self._address} in {within + self._patience:g} s: check that it "
            "runs there, with these keys and this version of vbl-bs"
        )

    def submit(self, submit: m.Submit, parts: dict[bytes, bytes]) -> int:
        """Send a job. Returns the ticket with which to ``collect`` it."""
        if self._connection is None:
            self.greet()
        ticket = next(self._tickets)
        self._open[ticket] = _Open(replace(submit, ticket=ticket), parts)
        self._send(self._open[ticket])
        return ticket

    def collect(self, ticket: int, on_round: Callable[[int], object]) -> m.Result:
        """Wait for a job to end, telling ``on_round`` now and then how many rounds it has had."""
        job = self._open[ticket]
        while job.result is None:
            try:
                if isinstance(message := self._receive(), m.Result):
                    self._file(message)
                elif isinstance(message, m.Working) and message.ticket == ticket:
                    on_round(message.rounds)
            except ConnectionLost:
                self._resume()
        del self._open[ticket]
        return replace(job.result, events=job.outages + job.result.events)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._cache = None, Cache()

    def _receive(self) -> object:
        assert self._connection
        if (message := self._connection.receive(CHECK)) is None:
            self._check()
        elif isinstance(message, m.Activity) and self.on_activity:
            self._heard = message.spans[-1].end
            self.on_activity(message.spans)
        return message

    def _send(self, job: _Open) -> None:
        assert self._connection
        parts = self._cache.send(job.submit.inputs.lasting, job.parts)
        self._connection.send(replace(job.submit, parts=parts))

    def _file(self, result: m.Result) -> None:
        if (job := self._open.get(result.ticket)) is None:
            return
        if result.status == "need-parts":  # those of other clients have pushed them out
            self._cache = Cache()
            self._send(job)
        elif result.status == "busy" and time.monotonic() < job.submitted + BUSY_TIMEOUT:
            time.sleep(PAUSE)
            self._send(job)
        else:
            job.result = result

    def _resume(self) -> None:
        outage = m.Event("ccu-lost", "the link to the CCU broke: submitted again")
        if self.on_activity and self._heard:
            self.on_activity([outage.at(self._heard, None)])
        self.close()
        self.greet()
        for ticket, job in self._open.items():
            if job.result is None:
                job.outages.append(outage)
                job.submit = replace(job.submit, faults=[])
                if len(job.outages) < MAX_ATTEMPTS:
                    self._send(job)
                else:
                    job.result = m.Result(ticket, "failed", "the CCU keeps dying on this frame")
