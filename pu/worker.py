"""What a PU does with each message, without sockets."""

import logging
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from vbl_bs.errors import InputError
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.rounds import per_user
from vbl_bs.rounds.host import Host
from vbl_bs.rounds.inputs import NodeInputs
from vbl_bs.rounds.ledger import Round
from vbl_bs.rounds.observations import Observed
from vbl_bs.wire import messages as m
from vbl_bs.wire.cache import Cache, Shelf, digest_of

log = logging.getLogger("vbl_bs.pu")

_Work = m.Report | m.Replayed | m.Finish


class _Seat(NamedTuple):
    host: Host
    faults: list[m.Fault]
    shelf: Shelf  # of its lasting parts
    observations: list[bytes]


class Worker:
    """The seats that one member holds. Replay and live rounds take the same steps."""

    def __init__(self, allow_faults: bool = False) -> None:
        self.seats: dict[int, _Seat] = {}
        self._allow_faults = allow_faults
        self._cache = Cache()

    def handle(self, message: m.Message) -> Iterator[m.Message]:
        """The replies to a message, each as soon as it is ready."""
        match message:
            case m.Bundle(seats, closed):
                for seat in self.seats.keys() & seats:
                    if closed.number == self.seats[seat].host.absorbed + 1:
                        yield from self._guarded(seat, self._advance(seat, closed))
            case m.Assign(seat) if seat not in self.seats:
                yield from self._guarded(seat, self._take(message))
            case m.Release(seat):
                self.seats.pop(seat, None)

    def _take(self, assign: m.Assign) -> Iterator[_Work]:
        inputs, shelf = self._unpack(assign), self._cache.latest
        if assign.faults and not self._allow_faults:
            raise InputError("this station's PUs refuse faults: start them with --allow-faults")
        yield m.Replayed(assign.seat)
        _suffer(assign.faults, 0)
        host = Host(assign.job, assign.clusters, assign.observations, inputs)
        self.seats[assign.seat] = _Seat(host, assign.faults, shelf, assign.observations)
        for closed in assign.log:
            self._step(assign.seat)
            host.absorb(closed)
            yield m.Replayed(assign.seat)
        yield self._next(assign.seat)

    def _unpack(self, assign: m.Assign) -> NodeInputs:
        """The seat's inputs, from the parts that came with it and those held already."""
        digests = assign.inputs.lasting
        readers: dict[bytes, Callable[[bytes], object]] = {
            digest: Observed for frame in assign.inputs.history for digest in frame
        }
        readers |= dict.fromkeys(assign.inputs.pilots, Sensing.from_payload)
        sent = [
            None if part is None else readers.get(digest, bytes)(part)
            for digest, part in zip(digests, assign.parts, strict=True)
        ]
        return assign.inputs.swapped(self._cache.receive(digests, sent, assign.shelf).get)

    def _advance(self, seat: int, closed: Round) -> Iterator[_Work]:
        self.seats[seat].host.absorb(closed)
        yield self._next(seat)

    def _next(self, seat: int) -> _Work:
        if not self.seats[seat].host.finished:
            return self._step(seat)
        held = self.seats.pop(seat)
        host = held.host
        outcomes = list(map(per_user.encode, host.outcomes))
        users = sum(len(host.job.clusters[cluster]) for cluster in host.clusters)
        if sum(map(len, outcomes)) > m.MAX_OUTCOMES * users / sum(map(len, host.job.clusters)):
            raise InputError(
                "the frame's results are too large for a station's messages: leave out spectrum "
                "and trace, split the users or subbands, or estimate in process (--pus 0)"
            )
        return m.Finish(seat, outcomes, kept=_keep(held) if host.job.track else [])

    def _step(self, seat: int) -> m.Report:
        held = self.seats[seat]
        _suffer(held.faults, held.host.absorbed + 1)
        return m.Report(seat, held.host.absorbed + 1, *held.host.step())

    def _guarded(self, seat: int, replies: Iterator[_Work]) -> Iterator[m.Message]:
        """Time the work. An algorithm's exception costs its seat, never the process."""
        start = time.thread_time()
        try:
            for reply in replies:
                reply.seconds = time.thread_time() - start
                yield reply
                start = time.thread_time()
        except Exception as error:
            self.seats.pop(seat, None)
            log.info("raised", exc_info=True)
            bad_input = isinstance(error, InputError)
            yield m.Raised(seat, str(error) if bad_input else _one_line(error), bad_input)


def _keep(seat: _Seat) -> list[bytes]:
    """Shelve what the stream's next frame will name, so that it need not be sent back."""
    states = (state for outcome in seat.host.outcomes for state in outcome.get("memory", ()))
    kept: Shelf = {digest_of(state): state for state in states}
    kept |= {digest_of(payload): Observed(payload) for payload in seat.observations}
    seat.shelf.update(kept)
    return list(kept)


def _suffer(faults: list[m.Fault], number: int) -> None:
    """Do to this very process what the faults ask before round ``number``."""
    for fault in faults:
        if fault.kind == "slow" and number >= fault.round:
            time.sleep(fault.seconds)
        elif number == fault.round:
            os.kill(os.getpid(), signal.SIGKILL if fault.kind == "kill" else signal.SIGSTOP)


def _one_line(error: Exception) -> str:
    where = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())[:500]
    return f"{type(error).__name__}: {text} ({Path(where.filename).name}, line {where.lineno})"
