"""One job at the CCU: who holds its clusters, and the log from which any of them can be rebuilt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import msgpack

from ccu.members import Member
from vbl_bs.rounds.inputs import WireInputs
from vbl_bs.rounds.ledger import Ledger, Round
from vbl_bs.wire.cache import Shelf
from vbl_bs.wire.messages import Assign, Event, Finish, Report, Result, Status, Submit, Usage

# A cluster that has cost this many PUs is taken for the cause. An exception counts three times,
# as it will repeat.
MAX_STRIKES = 6
EXCEPTION_STRIKES = 3


@dataclass(eq=False)
class Seat:
    """Some clusters of a run, on one member."""

    id: int
    run: Run
    member: Member
    clusters: list[int]
    slots: list[int]  # of those clusters, in every frame
    usage: Usage
    shelf: Shelf  # the lasting parts that the member keeps for this run
    begun: bool = False  # whether the member has said anything about it
    report: Report | None = None  # of the open round

    @property
    def users(self) -> int:
        return self.run.users(self.clusters)


class Run:
    """Each cluster is an orphan, seated, lost or answered. Rounds close while none is an orphan."""

    def __init__(
        self,
        client: bytes,
        submit: Submit,
        parts: dict[bytes, bytes],
        observations: list[bytes],
        now: float,
        on_event: Callable[[Run, Event], None],
    ) -> None:
        self.client = client
        self.submitted = now
        self.ticket = submit.ticket
        self.job = submit.job
        self.digest = submit.digest
        self.policy = submit.policy
        self.watched = submit.watched
        self.orphans = list(range(len(self.job.clusters)))
        self.seats: list[Seat] = []
        self.teams: list[list[int]] = []  # the clusters of each seat, as first dealt
        self.lost: list[int] = []
        self.strikes: Counter[int] = Counter()
        self.failed_on: set[Member] = set()
        self.events: list[Event] = []
        self.ledger = Ledger(self.job, observations)
        self.log: list[Round] = []
        self._inputs, self._parts = submit.inputs, parts
        self._observations, self._faults = observations, submit.faults
        self._outcomes = [b""] * len(observations)
        self._usage: list[Usage] = []
        self._on_event = on_event
        self._shelf: int | None = None  # a tracked run's first seat

    def users(self, clusters: list[int]) -> int:
        return self.job.frames * sum(len(self.job.clusters[cluster]) for cluster in clusters)

    def states_on(self, member: Member, clusters: list[int]) -> int:
        """How many of the clusters' tracked states a member holds already."""
        states = self._inputs.states
        return sum(state in member.cache for c in clusters if states for state in states[c])

    def note(self, kind: str, detail: str, member: Member) -> None:
        number = len(self.log) + bool(self.ledger.running)
        self.events.append(Event(kind, detail, number, member.number, member.pid))
        self._on_event(self, self.events[-1])

    def seat(self, seat_id: int, member: Member, clusters: list[int]) -> Assign:
        """Give orphans to a member, with everything that it needs to catch up."""
        slots, usage = self.job.slots(clusters), Usage(member.number, member.pid, clusters)
        if self.job.track and self._shelf is None:
            self._shelf = seat_id
        inputs = self._inputs.of(self.job, clusters)
        parts = member.cache.send(inputs.lasting, self._parts, self._shelf)
        self._count(inputs, parts)
        seat = Seat(seat_id, self, member, clusters, slots, usage, member.cache.latest)
        self.seats.append(seat)
        if clusters not in self.teams:
            self.teams.append(clusters)
        self._usage.append(seat.usage)
        self.orphans = [cluster for cluster in self.orphans if cluster not in clusters]
        if any(cluster in self.strikes for cluster in clusters):
            rounds = f"{len(self.log)} round{'s' * (len(self.log) != 1)}"
            detail = f"adopted {_named(clusters)} and replayed {rounds}"
            self.note("replay", f"PU {member.number} {detail}", member)
        observations = [self._observations[slot] for slot in slots]
        seat.usage.bytes_received += sum(map(len, observations))
        faults = [fault for fault in self._faults if fault.pu == member.number]
        self._faults = [fault for fault in self._faults if fault.pu != member.number]
        log = [self.deliver(closed, [seat])[0] for closed in self.log]
        return Assign(
            seat_id, self.job, clusters, observations, inputs, parts, log, faults, self._shelf
        )

    def _count(self, inputs: WireInputs, parts: list[bytes | None]) -> None:
        """The lasting parts that travel count as the first frame's."""
        tally, tracked = self.ledger.tallies[0], set(inputs.past)
        if self.job.track and "calibration" in inputs.shared:
            tracked.add(inputs.shared["calibration"])
        if self.job.track:  # even what the member holds must be named, and a window is long
            names = self.job.history, inputs.pilots[1:], inputs.history, inputs.states
            tally.memory_bytes += len(msgpack.encode(names))
        for digest, part in zip(inputs.lasting, parts, strict=True):
            if digest in tracked:
                tally.memory_bytes += len(part or b"")
            elif digest in inputs.pilots:
                tally.pilot_bytes += len(part or b"")
            else:
                tally.prior_bytes += len(part or b"")

    def vacate(self, seat: Seat) -> None:
        """Take a seat back. Its clusters are orphans again."""
        self.seats.remove(seat)
        self.orphans = sorted(self.orphans + seat.clusters)

    def lose(self, seat: Seat, strikes: int) -> None:
        """A seat failed, and the policy decides what follows."""
        self.failed_on.add(seat.member)
        self.strikes.update(dict.fromkeys(seat.clusters, strikes))
        if self.policy == "replay":
            self.vacate(seat)
            return
        self.seats.remove(seat)
        self.lost += seat.clusters
        fate = "not estimated" if self.policy == "drop" else "dealt to the clusters left, if any"
        detail = f"the {seat.users} users of {_named(seat.clusters)} are {fate}"
        self.note(self.policy, detail, seat.member)

    def accept(self, seat: Seat, message: Report | Finish) -> bool:
        """Take a seat's report or outcomes, unless they are stale, repeated or misshapen."""
        if isinstance(message, Finish):
            if self.ledger.running or len(message.outcomes) != len(seat.slots):
                return False
            for slot, outcome in zip(seat.slots, message.outcomes, strict=True):
                self._outcomes[slot] = outcome
            seat.shelf.update(dict.fromkeys(message.kept))
            self.ledger.tallies[0].memory_bytes += sum(map(len, message.kept))
            self.seats.remove(seat)
            return True
        shape = message.number, len(message.messages), len(message.settled)
        expected = len(self.log) + 1, len(seat.slots), self.job.frames
        if seat.report or not self.ledger.running or shape != expected:
            return False
        seat.report = message
        return True

    @property
    def reported(self) -> bool:
        """Whether every seat has reported on the open round."""
        return all(seat.report for seat in self.seats)

    def close_round(self) -> Round:
        """Close the open round, in which no cluster is an orphan and every seat has reported."""
        messages: list[bytes | None] = [None] * len(self._outcomes)
        settled = [True] * self.job.frames
        for seat in self.seats:
            assert seat.report
            for slot, said in zip(seat.slots, seat.report.messages, strict=True):
                messages[slot] = said
            settled = [a and b for a, b in zip(settled, seat.report.settled, strict=True)]
            seat.report = None
        self.log.append(self.ledger.close(messages, settled))
        return self.log[-1]

    def deliver(self, closed: Round, seats: list[Seat]) -> list[Round]:
        """Each seat's view of a round, counted in its usage."""
        views, whole = [self._view(closed, seat) for seat in seats], _size(closed.messages)
        for seat, view in zip(seats, views, strict=True):
            own = _size([closed.messages[slot] for slot in seat.slots])
            seat.usage.bytes_sent += own
            seat.usage.bytes_received += (whole if view is closed else _size(view.messages)) - own
        return views

    def _view(self, closed: Round, seat: Seat) -> Round:
        """What a seat is sent of a round: the messages of its neighbours alone."""
        if self.job.graph is None and not self.job.link_loss:
            return closed
        heard = self.job.hears(closed.number)[seat.clusters].max(axis=0)
        heard[seat.clusters] = True
        wanted = zip(closed.messages, heard.tolist() * self.job.frames, strict=True)
        return Round(closed.number, [m if hears else None for m, hears in wanted], closed.stops)

    def verdict(self) -> Result | None:
        """The job's result, once there is one."""
        all_lost = len(self.lost) == len(self.job.clusters)
        limit = EXCEPTION_STRIKES if all_lost else MAX_STRIKES
        if max(self.strikes.values(), default=0) >= limit:
            cause = [event for event in self.events if event.kind.startswith("pu-")][-1]
            return self.result("failed", f"the frame fails on every PU: {cause.detail}")
        if self.policy == "merge" and self.lost:
            # Let the round end first, so that PUs that fail together are merged together.
            return self.result("regroup") if self.reported else None
        return None if self.seats or self.orphans else self.result("done")

    def result(self, status: Status, detail: str = "") -> Result:
        outcomes = self._outcomes if status == "done" else []
        totals = self.ledger.tallies, self.lost, self.events, self._usage
        return Result(self.ticket, status, detail, outcomes, *totals)


def _size(messages: list[bytes | None]) -> int:
    return sum(map(len, filter(None, messages)))


def _named(clusters: list[int]) -> str:
    return f"cluster{'s' * (len(clusters) > 1)} {', '.join(map(str, clusters))}"
