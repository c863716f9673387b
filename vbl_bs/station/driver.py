"""What the two drivers share: the public calls, and the order in which frames are taken."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vbl_bs.errors import InputError, StationError
from vbl_bs.estimators.registry import DEFAULT
from vbl_bs.signal import axes as ax
from vbl_bs.signal.frame import Frame
from vbl_bs.station import admission
from vbl_bs.station.memory import Memory
from vbl_bs.station.pilots import Pilots
from vbl_bs.station.prepare import Request, prepare
from vbl_bs.station.result import Estimate, in_axes, stack
from vbl_bs.station.settings import Settings

OnRound = Callable[[int, int], object]  # is told a frame's index, and the rounds that it has had


def _quiet(frame: int, rounds: int) -> None:
    """The default ``OnRound``."""


class Driver(ABC):
    """Runs an algorithm's nodes somewhere."""

    _pilots: Pilots | None = None

    @abstractmethod
    def _solve(
        self, requests: Iterable[Request], settings: Settings, progress: OnRound
    ) -> Iterator[Estimate]:
        """Answer the requests, in order."""

    def estimate(
        self,
        R: ArrayLike,
        Q: ArrayLike,
        noise_var: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        axes: str | Sequence[str] | None = None,
        pilot_axes: str | Sequence[str] | None = None,
        users: ArrayLike | None = None,
        time: Any = None,
        **settings: Any,
    ) -> Estimate:
        """Estimate H from R[k] = H[k] @ Q + noise.

        Args:
            R: (K, M, T), or (F, K, M, T) for F frames, or as ``axes`` says. NaN or a mask
                marks a sample that was not received.
            Q: the pilots, (N, T), or as ``pilot_axes`` says.
            noise_var: the variance of one complex sample, a scalar or (K,). None learns it.
            groups: (K,) cluster labels. None forms the clusters.
            axes: names for R's axes, from frame, user, subband, rx and pilot.
            pilot_axes: names for Q's axes, from frame, user, subband, tx and pilot.
            users: (K,) names, by which tracking knows them.
            time: the frame's time in seconds, or (F,), for tracking.
            settings: ``algorithm``, ``bits``, ``array``, ``track`` and the rest of docs/api.md.
        """
        parsed = Settings.parse(**settings)
        names = ax.observation_axes(ax.as_array("R", R).shape, axes)
        given: tuple[Any, Any, Any, Any] = R, Q, noise_var, groups
        frames = admission.admit(Frame(*given, users=users, time=time), names, pilot_axes, parsed)
        parsed.check_faults(len(frames))
        done: list[Estimate] = []
        try:
            done.extend(self._run(frames, parsed, _quiet))
        except StationError as error:
            error.finished = in_axes(stack(done), names) if done else None
            raise
        if "frame" in names:
            return in_axes(stack(done), names)
        for event in done[0].events:
            if event["kind"] == "frame-failed":
                raise StationError(event["detail"])
        return in_axes(done[0], names)

    def stream(self, frames: Iterable[Frame], **settings: Any) -> Iterator[Estimate]:
        """Estimate frames in turn, holding only a few at a time. Settings are ``estimate``'s."""
        return self.run(frames, Settings.parse(**settings))

    def run(
        self, frames: Iterable[Frame], settings: Settings, progress: OnRound | None = None
    ) -> Iterator[Estimate]:
        """``stream``, for settings that are parsed already. It tells ``progress`` of the rounds."""
        waiting: deque[ax.Axes] = deque()

        def admitted() -> Iterator[Frame]:
            for frame in frames:
                axes, pilot_axes = admission.axes_of(frame)
                waiting.append(axes)
                yield from admission.admit(frame, axes, pilot_axes, settings)

        for estimate in self._run(admitted(), settings, progress or _quiet):
            yield in_axes(estimate, waiting.popleft())

    def _run(
        self, frames: Iterable[Frame], settings: Settings, progress: OnRound
    ) -> Iterator[Estimate]:
        if not settings.track:
            requests = (self._request(i, frame, settings) for i, frame in enumerate(frames))
            yield from self._solve(requests, settings, progress)
            return
        last = settings.track.memory if isinstance(settings.track, Estimate) else None
        if last is None and settings.track is not True:
            raise InputError(
                "track needs True, False, or an Estimate that was made with track=True"
            )
        for index, frame in enumerate(frames):  # each waits for what the one before it learned
            request = self._request(index, frame, settings, last)
            (estimate,) = self._solve([request], settings, progress)
            last = estimate.memory
            yield estimate

    def _request(
        self, index: int, frame: Frame, settings: Settings, last: Memory | None = None
    ) -> Request:
        pilots = self._pilots
        if pilots is None or not pilots.serve(frame.Q, settings):
            pilots = self._pilots = Pilots.prepare(frame.Q, settings)
        request = prepare(index, frame, pilots, settings, last)
        if not request.job.noise_known and settings.algorithm != DEFAULT:
            # Only the default algorithm learns the noise as it goes, so it goes first.
            learner = Settings.parse(bits=settings.bits, calibration=settings.calibration)
            grouped = Frame(frame.R, frame.Q, groups=request.groups)
            (found,) = self._solve([prepare(index, grouped, pilots, learner)], learner, _quiet)
            request.noise_var = np.where(request.live, found.noise_var, request.noise_var)
        return request
