"""What the two drivers share: the public calls, and the path from arrays to frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vbl_bs import limits
from vbl_bs.errors import InputError, StationError
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array, as_real
from vbl_bs.signal.frame import Frame
from vbl_bs.station.pilots import Pilots
from vbl_bs.station.prepare import prepare
from vbl_bs.station.request import Reply, Request
from vbl_bs.station.result import Estimate, Memory, stack
from vbl_bs.station.settings import Settings


class Driver(ABC):
    """Runs an algorithm's nodes somewhere."""

    _pilots: Pilots | None = None

    @abstractmethod
    def _solve(
        self, requests: Iterable[Request], settings: Settings
    ) -> Iterator[tuple[Request, Reply]]:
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
        covariances: ArrayLike | None = None,
        **settings: Any,
    ) -> Estimate:
        """Estimate H from R[k] = H[k] @ Q + noise.

        Args:
            R: (K, M, T), or (F, K, M, T) for F frames, or as ``axes`` says.
            Q: the pilots, (N, T), or as ``pilot_axes`` says.
            noise_var: the variance of one complex sample, a scalar or (K,). None learns it.
            groups: (K,) cluster labels. None forms the clusters.
            axes: names for R's axes, from frame, user, subband, rx and pilot.
            pilot_axes: names for Q's axes, from frame, user, subband, tx and pilot.
            covariances: (K, N, N), by which to form the clusters.
            settings: ``algorithm``, ``bits``, ``array``, ``track`` and the rest of docs/api.md.
        """
        R = ax.as_array("R", R)
        names = ax.observation_axes(R.shape, axes)
        shape = ax.arrange(R, names, ax.OBSERVATION_AXES).shape
        Q = ax.as_array("Q", Q)
        antennas = ax.arrange_pilots(Q, shape, pilot_axes).shape[-2]
        limits.check_frame(shape[1], shape[2], shape[3], antennas, shape[4])
        size = 2 * 16 * np.prod(shape[:-1], dtype=float) * antennas
        limits.check_memory(size, "H_hat", "use stream(), which holds a few frames at a time")
        frames = _split(
            ax.arrange(ax.numeric("R", R), names, ax.OBSERVATION_AXES),
            ax.arrange_pilots(ax.numeric("Q", Q), shape, pilot_axes),
            noise_var,
            groups,
            covariances,
        )
        parsed = Settings.parse(**settings)
        parsed.check_faults(shape[0])
        done: list[Estimate] = []
        try:
            done.extend(self._stream(frames, parsed))
        except StationError as error:
            error.finished = _in_axes(done, names) if done else None
            raise
        for event in done[0].events if "frame" not in names else ():
            if event["kind"] == "frame-failed":
                raise StationError(event["detail"])
        return _in_axes(done, names)

    def stream(self, frames: Iterable[Frame], **settings: Any) -> Iterator[Estimate]:
        """Estimate frames in turn, holding only a few at a time. Settings are ``estimate``'s."""
        return self._stream(frames, Settings.parse(**settings))

    def _stream(self, frames: Iterable[Frame], settings: Settings) -> Iterator[Estimate]:
        return self._track(frames, settings) if settings.track else self._overlap(frames, settings)

    def _overlap(self, frames: Iterable[Frame], settings: Settings) -> Iterator[Estimate]:
        requests = (self._request(i, frame, settings, None) for i, frame in enumerate(frames))
        for request, reply in self._solve(requests, settings):
            yield request.conclude(reply)

    def _track(self, frames: Iterable[Frame], settings: Settings) -> Iterator[Estimate]:
        """Each frame waits for what the one before it learned."""
        last = settings.track.memory if isinstance(settings.track, Estimate) else None
        if last is None and settings.track is not True:
            raise InputError(
                "track needs True, False, or an Estimate that was made with track=True"
            )
        for index, frame in enumerate(frames):
            ((request, reply),) = self._solve(
                [self._request(index, frame, settings, last)], settings
            )
            estimate = request.conclude(reply)
            last = estimate.memory
            yield estimate

    def _request(
        self, index: int, frame: Frame, settings: Settings, last: Memory | None
    ) -> Request:
        if not isinstance(frame, Frame):
            raise InputError(f"a frame is a {type(frame).__name__}: give vbl_bs.Frame(R, Q, ...)")
        R, Q = _signal("R", frame.R), _signal("Q", frame.Q)
        if R.ndim not in (3, 4):
            raise InputError(f"a frame's R has shape {R.shape}: give (K, M, T) or (K, S, M, T)")
        R = R.reshape(len(R), -1, *R.shape[-2:])
        Q = ax.arrange_pilots(Q, (1, *R.shape), ax.PILOT_AXES[1:] if Q.ndim == 4 else None)[0]
        limits.check_frame(R.shape[0], R.shape[1], R.shape[2], *Q.shape[-2:])
        pilots = self._pilots
        if pilots is None or not pilots.serve(Q, settings):
            pilots = self._pilots = Pilots.prepare(Q, settings)
        return prepare(index, frame, R, pilots, settings, last)


def _signal(name: str, value: ArrayLike) -> Array:
    """A finite array whose power double precision can hold."""
    array = ax.numeric(name, value)
    peak = np.abs(as_real(array)).max()
    if peak and not 1e-100 < peak < 1e100:
        size = "large" if peak > 1 else "small"
        raise InputError(f"{name} peaks at {peak:.0e}, too {size} to square: rescale it")
    return array


def _split(
    R: Array,
    Q: Array,
    noise_var: ArrayLike | None,
    groups: ArrayLike | None,
    covariances: ArrayLike | None,
) -> Iterator[Frame]:
    """The frames of R (F, K, S, M, T) and Q (F or 1, K or 1, S or 1, N, T)."""

    def by_frame(name: str, array: Array) -> Sequence[Array]:
        return [array] * len(R) if array.size == 1 else list(ax.per_user(name, array, *R.shape[:2]))

    nothing = [None] * len(R)
    noise = nothing if noise_var is None else by_frame("noise_var", ax.noise_variances(noise_var))
    labels = nothing if groups is None else by_frame("groups", ax.labels(groups))
    covariances = None if covariances is None else ax.numeric("covariances", covariances)
    return (Frame(R[f], Q[f % len(Q)], noise[f], labels[f], covariances) for f in range(len(R)))


def _in_axes(frames: list[Estimate], names: ax.Axes) -> Estimate:
    """The frames as one estimate, whose H_hat has the axes that the user's R had."""
    whole = stack(frames) if "frame" in names else frames[0]
    H_hat = whole.H_hat if "frame" in names else whole.H_hat[None]
    whole.H_hat = ax.restore(H_hat, ax.OBSERVATION_AXES, names)
    return whole
