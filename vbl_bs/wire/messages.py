"""Every message of the protocol. docs/protocol.md says when each is sent."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, to_builtins

from vbl_bs.estimators.job import Index, Job
from vbl_bs.limits import LIMITS
from vbl_bs.rounds.inputs import WireInputs
from vbl_bs.rounds.ledger import Round, Tally

VERSION = 3
MAX_MESSAGE = 1 << 30
MAX_OUTCOMES = MAX_MESSAGE - (1 << 26)  # which leaves room for the rest of a Result
PULSE = 0.25  # seconds between a PU's signs of life

Policy = Literal["replay", "merge", "drop"]
Status = Literal["done", "regroup", "failed", "refused", "no-pus", "busy", "need-parts"]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Offset = Annotated[int, Meta(gt=-65535, lt=65535)]
PuNumber = Annotated[int, Meta(ge=0, lt=LIMITS["PUs"])]


class Fault(Struct, frozen=True):
    """What a PU does to itself just before it computes ``round``; 0 is on receiving the frame."""

    kind: Literal["kill", "freeze", "slow"]
    pu: PuNumber
    round: Index
    frame: Index = 0
    seconds: Seconds = 0.1  # that a slow PU adds to each round from then on


class Span(Struct, omit_defaults=True):
    """Some work of a process, or with a ``detail`` an event. Times are seconds on the CCU's clock.

    The kinds of work are receive, round, replay and finish. A PU is introduced by the kind member.
    """

    kind: str
    start: float
    end: float
    frame: int | None = None  # the job's first
    frames: int = 1
    round: int | None = None
    pu: int | None = None  # None for the CCU
    pid: int | None = None
    clusters: list[int] = []
    bytes_sent: int = 0  # since the PU's last span of this job
    bytes_received: int = 0
    detail: str = ""


class Event(Struct, omit_defaults=True):
    """Something that happened to a frame: a failure, a recovery or a remark on the input."""

    kind: str
    detail: str
    round: int | None = None
    pu: int | None = None
    pid: int | None = None

    def of(self, frame: int) -> dict[str, Any]:
        """As users get it."""
        return {"frame": frame, **to_builtins(self)}

    def at(self, time: float, frame: int | None) -> Span:
        """As those who watch get it."""
        return Span(start=time, end=time, frame=frame, **to_builtins(self))


class Usage(Struct):
    """What one PU did for a job. Bytes are those of encoded payloads."""

    pu: int
    pid: int
    clusters: list[int]
    seconds: float = 0.0  # of processor time, in rounds
    bytes_sent: int = 0
    bytes_received: int = 0


class Message(Struct, tag=True, array_like=True):
    """A message travels as a msgpack array: its class name, then its fields."""


class Hello(Message):
    """PU or client to CCU. It is answered once there are ``pus`` members, or ``within`` ends."""

    pus: Index = 0
    within: Annotated[float, Meta(ge=0, le=600)] = 0.0


class Welcome(Message):
    """CCU to PU or client."""

    pid: int
    down_offset: Offset  # from the port that the peer dialled, which may be a forwarded one
    up_offset: Offset
    pu_pids: dict[str, int]  # by PU number


class Subscribed(Message):
    """CCU to PU, published: its subscription has arrived, so it will miss nothing."""


class Join(Message):
    """PU to CCU: ready for work."""

    pid: int
    algorithms: list[str]
    number: PuNumber | None = None  # the one that it would like
    host: str = ""  # as process ids repeat from one container or machine to the next
    digests: dict[str, bytes] = {}  # of the plug-in files that it has loaded, by algorithm


class Fence(Message):
    """CCU to PU: no longer a member. It must forget its work and join afresh."""

    reason: str


class Submit(Message):
    """Client to CCU: a job."""

    ticket: Index
    job: Job
    samples: bytes  # Y (F, K, S, M, T), NaN where not received, and noise_var (F, K), packed
    inputs: WireInputs
    parts: list[bytes | None]  # for inputs.lasting; None where the CCU should have one already
    policy: Policy = "replay"
    faults: list[Fault] = []
    watched: Index | None = None  # the number of its first frame, to be told of its Activity
    digest: bytes | None = None  # of the plug-in file from which the client has the algorithm


class Assign(Message):
    """CCU to PU: take a seat at a job, and catch up with its ``log``."""

    seat: int
    job: Job
    clusters: list[Index]
    observations: list[bytes]
    inputs: WireInputs
    parts: list[bytes | None]  # for inputs.lasting; None where this PU has one already
    log: list[Round]
    faults: list[Fault]
    shelf: int | None = None  # a tracked job's number, under which its seats keep their parts


class Release(Message):
    """CCU to PU: give up a seat."""

    seat: int


class Report(Message):
    """PU to CCU, published: step C of a round."""

    seat: int
    number: int
    messages: list[bytes | None]
    settled: list[bool]
    seconds: Seconds = 0.0  # of processor time since the seat's last message


class Bundle(Message):
    """CCU to PU, published: a closed round, for whichever of ``seats`` the PU holds."""

    seats: list[int]
    round: Round


class Replayed(Message):
    """PU to CCU, published: the seat has arrived, or a round of its log is replayed."""

    seat: int
    seconds: Seconds = 0.0


class Alive(Message):
    """PU to CCU, published: it is in a long round, or waiting for a message."""

    stalled: bool = False  # whether that round has made no progress since the last pulse


class Finish(Message):
    """PU to CCU: a seat's estimates."""

    seat: int
    outcomes: list[bytes]  # for each cluster of each frame
    seconds: Seconds = 0.0
    kept: list[bytes] = []  # the digests of the samples and states that it keeps for later frames


class Raised(Message):
    """PU to CCU: a seat's algorithm raised an exception, and the seat is given up."""

    seat: int
    detail: str
    bad_input: bool = False


class Working(Message):
    """CCU to client, about an open job. If it cannot be sent, the client's jobs are abandoned."""

    ticket: int
    rounds: int


class Activity(Message):
    """CCU to a client that watches: what has happened since the last one."""

    spans: list[Span]


class Result(Message):
    """CCU to client: how a job ended."""

    ticket: int
    status: Status
    detail: str = ""
    outcomes: list[bytes] = []  # empty for a cluster that was lost
    tallies: list[Tally] = []
    lost: list[int] = []
    events: list[Event] = []
    usage: list[Usage] = []
