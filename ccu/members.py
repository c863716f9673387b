"""The PUs that belong to the station."""

from dataclasses import dataclass, field
from itertools import count
from math import inf

from vbl_bs.estimators.registry import _BUILT_IN
from vbl_bs.wire.cache import Cache
from vbl_bs.wire.messages import PULSE, Join

# Nothing tells an endless loop from a slow one, so a round's limit is long: an hour by default.
LONGEST_ROUND = 360  # times the patience


@dataclass(eq=False)
class Member:
    """One connection of one PU. One that rejoins is a new member, whose old messages are stale."""

    id: bytes
    number: int
    pid: int
    host: str
    algorithms: dict[str, bytes | None]  # with the digest of each one's plug-in file, if any
    joined: float
    began: float  # when it last answered, or was last given work while idle
    heard: float  # when it last answered, or said that it was making progress
    stalled: float = -inf  # when it last said that it made no progress
    cache: Cache = field(default_factory=Cache)

    def can_run(self, algorithm: str, digest: bytes | None) -> bool:
        """A PU that loaded a plug-in before it was edited would compute something else."""
        if algorithm not in self.algorithms:
            return False
        own = self.algorithms[algorithm]
        return own is None or digest is None or own == digest

    def stuck(self, now: float, patience: float) -> str | None:
        """Why it counts as stuck in the work that it owes, if it does.

        Silence is no reason: a call that holds the interpreter's lock, as SciPy's do, holds up the
        pulses too. The heartbeats find a PU that has died or frozen.
        """
        if self.algorithms.keys() <= _BUILT_IN.keys():  # whose rounds all end
            return None
        if self.stalled - self.heard > patience + PULSE:
            return f"made no progress within the patience of {patience:g} s"
        if now - self.began > (limit := LONGEST_ROUND * patience):
            return f"did not finish a round in {limit:g} s ({LONGEST_ROUND} times the patience)"
        return None


def admit(members: dict[bytes, Member], peer: bytes, join: Join, now: float) -> Member:
    """Add a member, under the number that it asks for or else the lowest free one."""
    taken = {member.number for member in members.values()}
    number = join.number
    if number is None or number in taken:
        number = next(n for n in count() if n not in taken)
    algorithms = {name: join.digests.get(name) for name in join.algorithms}
    members[peer] = Member(peer, number, join.pid, join.host, algorithms, now, now, now)
    return members[peer]
