"""What tracking carries from a frame to the next. It is kept by user, and in the client."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.estimators.job import Past
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis

_ABSENT = 1024  # users who are remembered while away, or four times those present if that is more


class User(NamedTuple):
    """What is kept of one user."""

    state: bytes  # its node's
    time: float  # of the frame that left that state
    label: int = -1  # its cluster, if that was learned
    signature: Array | None = None  # from which it was learned


class Earlier(NamedTuple):
    """A frame's quantized samples, from which nodes rebuild their window of the past."""

    time: float
    names: list[Hashable]
    form: Past
    sensing: Sensing
    data: Array  # (K, ...), as observations.rows gives them
    scales: Array

    def of(self, names: list[Hashable]) -> Earlier:
        """With a row for each of ``names``. One who was absent received nothing."""
        if names == self.names:
            return self
        place = {name: k for k, name in enumerate(self.names)}
        rows = np.array([place.get(name, -1) for name in names])
        data, scales = (part[rows] * (rows >= 0)[:, None] for part in (self.data, self.scales))
        return Earlier(self.time, names, self.form, self.sensing.of_users(rows), data, scales)


@dataclass(frozen=True)
class Memory:
    """It is never changed, so a stream may go on from any of its estimates, and more than once."""

    basis: Basis
    shape: tuple[int, int, int]  # S, M and the station's antennas
    timed: bool  # whether times are in seconds. Otherwise they count frames
    time: float  # of the last frame
    interval: float  # from the frame before that one; 0 if unknown
    names: list[Hashable]  # of the last frame's users
    users: dict[Hashable, User] = field(default_factory=dict)  # the longest absent first
    history: list[Earlier] = field(default_factory=list)  # the oldest first

    @property
    def known(self) -> list[User]:
        """(K,) the last frame's users."""
        newcomer = User(b"", self.time)
        return [self.users.get(name, newcomer) for name in self.names]

    @property
    def states(self) -> list[bytes]:
        """(K,) what the nodes keep of the last frame's users."""
        return [user.state for user in self.known]

    def after(self, last: Memory | None) -> Memory:
        """This empty memory of a new frame, with whatever of ``last`` still applies."""
        if not last or (last.basis, last.shape, last.timed) != (self.basis, self.shape, self.timed):
            return self
        time = self.time if self.timed else last.time + 1
        if time < last.time:
            raise InputError(
                f"time goes back from {last.time:g} s to {time:g} s: put the frames in order, "
                "or start afresh with track=True"
            )
        interval = time - last.time
        return replace(self, time=time, interval=interval, users=last.users, history=last.history)

    def learn(self, users: Sequence[User], history: list[Earlier]) -> Memory:
        """With the news of the last frame's ``users`` (K,)."""
        present = dict(zip(self.names, users, strict=True))
        absent = [item for item in self.users.items() if item[0] not in present]
        kept = dict(absent[-max(_ABSENT, 4 * len(present)) :]) | present
        return replace(self, users=kept, history=history)
