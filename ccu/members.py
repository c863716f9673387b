"""The PUs that belong to the station."""

from dataclasses import dataclass, field
from itertools import count
from math import inf

from vbl_bs.wire.cache import Cache
from vbl_bs.wire.messages import Join


@dataclass(eq=False)
class Member:
    """One connection of one PU. One that rejoins is a new member, whose old messages are stale."""

    id: bytes
    number: int
    pid: int
    algorithms: frozenset[str]
    joined: float
    heard: float  # when it last spoke, or was last given work while idle
    stalled: float = -inf  # when it last said that it made no progress
    cache: Cache = field(default_factory=Cache)


def admit(members: dict[bytes, Member], peer: bytes, join: Join, now: float) -> Member:
    """Add a member, under the number that it asks for or else the lowest free one."""
    taken = {member.number for member in members.values()}
    number = join.number
    if number is None or number in taken:
        number = next(n for n in count() if n not in taken)
    members[peer] = Member(peer, number, join.pid, frozenset(join.algorithms), now, now)
    return members[peer]
