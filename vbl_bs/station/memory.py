"""What tracking carries from a frame to the next. It is kept by user, and in the client."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.estimators.job import Past
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.rounds.observations import Observed, Reports
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.calibration import Calibration

_ABSENT = 1024  # users who are remembered while away, or four times those present if that is more
_STAMP_STEPS = 32  # of a short float, at least, from frame to frame: a jitter of about 1%


class User(NamedTuple):
    """What is kept of one user."""

    state: bytes  # its node's
    time: float  # of the frame that left that state
    scale: float = 0.0  # the rms of the last report that it received; 0 if there was none
    noise_var: float = 0.0
    label: int = -1  # its cluster, if that was learned
    signature: Array | None = None  # from which it was learned


Dealt = tuple[Sensing, list[Observed]]


@dataclass(eq=False)
class Earlier:
    """A frame's quantized samples, from which nodes rebuild their window of the past."""

    time: float
    names: list[Hashable]
    form: Past
    sensing: Sensing
    reports: Reports
    _last: tuple[object, Dealt] | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        return Earlier, (self.time, self.names, self.form, self.sensing, self.reports)

    def dealt(self, names: list[Hashable], clusters: list[list[int]]) -> Dealt:
        """Its pilots and each cluster's samples, for the users ``names`` of a later frame.

        They stay the same objects while the clusters do, and so keep what nodes derive from them.
        """
        last = self._last
        if last is None or last[0] != (names, clusters):
            sensing, reports = self.sensing, self.reports
            if names != self.names:
                place = {name: k for k, name in enumerate(self.names)}
                rows = np.array([place.get(name, -1) for name in names])
                sensing, reports = sensing.of_users(rows), reports.rearranged(rows)
            observed = [Observed(reports.payload(users)) for users in clusters]
            last = self._last = (names, clusters), (sensing, observed)
        return last[1]

    def retire(self) -> None:
        """Let go of all that was derived, as a caller may keep every estimate of a long stream."""
        self.sensing, self._last = copy(self.sensing), None


@dataclass(frozen=True)
class Memory:
    """It is never changed, so a stream may go on from any of its estimates, and more than once."""

    algorithm: str
    basis: Basis
    shape: tuple[int, int, int]  # S, M and the station's antennas
    timed: bool  # whether times are in seconds. Otherwise they count frames
    time: float  # of the last frame
    interval: float  # from the frame before that one; 0 if unknown
    names: list[Hashable]  # of the last frame's users
    users: dict[Hashable, User] = field(default_factory=dict)  # the longest absent first
    history: list[Earlier] = field(default_factory=list)  # the oldest first
    calibration: Calibration | None = None

    @property
    def known(self) -> list[User]:
        """(K,) the last frame's users."""
        newcomer = User(b"", self.time)
        return [self.users.get(name, newcomer) for name in self.names]

    @property
    def states(self) -> list[bytes]:
        """(K,) what the nodes keep of the last frame's users."""
        return [user.state for user in self.known]

    def after(self, last: Memory | None, stamp: object = None) -> Memory:
        """This empty memory of a new frame, with whatever of ``last`` still applies.

        ``stamp`` is the frame's time, in the type in which it was given.
        """
        if not last or last._kind != self._kind:
            return self
        time = self.time if self.timed else last.time + 1
        _check_advance(last, time, stamp)
        return replace(last, time=time, interval=time - last.time, names=self.names)

    @property
    def _kind(self) -> tuple[object, ...]:
        """What must stay the same within a stream."""
        return self.algorithm, self.basis, self.shape, self.timed

    def learn(
        self, users: Sequence[User], history: list[Earlier], calibration: Calibration | None
    ) -> Memory:
        """With the news of the last frame's ``users`` (K,)."""
        present = dict(zip(self.names, users, strict=True))
        absent = [item for item in self.users.items() if item[0] not in present]
        kept = dict(absent[-max(_ABSENT, 4 * len(present)) :]) | present
        for earlier in set(self.history) - set(history):
            earlier.retire()
        calibration = calibration or self.calibration
        return replace(self, users=kept, history=history, calibration=calibration)


def _check_advance(last: Memory, time: float, stamp: object) -> None:
    """Refuse a ``time`` that does not tell how long after ``last`` its frame came."""
    interval = time - last.time
    if interval < 0:
        raise InputError(
            f"time goes back from {last.time:.15g} s to {time:.15g} s: put the frames in order, "
            "or start afresh with track=True"
        )
    if isinstance(stamp, np.float16 | np.float32):
        step = float(np.spacing(abs(stamp)))
        if _STAMP_STEPS * step > max(interval, last.interval):
            raise InputError(
                f"time is {stamp.dtype}, which near {time:g} s moves in steps of {step:.2g} s, too "
                "coarse for these frames: keep it in float64 from its source, or leave it out"
            )
    if interval == 0:
        raise InputError(
            f"time does not advance from {time:.15g} s: give each frame its own time, never "
            "rounded to float32, or leave it out for evenly spaced frames"
        )
