"""The field with its Doppler side: a window of frames, fitted with each user's remembered spectrum.

The posterior over the window gives the channel now and at any later time. A pass also updates the
spectrum, which goes on to the next frame, so a steady stream needs one pass a frame.
"""

from __future__ import annotations

from itertools import groupby

import numpy as np

from vbl_bs.estimators.dvbl_plus.factors import factors_for, learn, sums_of
from vbl_bs.estimators.dvbl_plus.field import SOFT, STIFF, bounded, distinct_share
from vbl_bs.estimators.dvbl_plus.lattice import Lattice, moved
from vbl_bs.estimators.dvbl_plus.likelihood import TINY, Likelihood
from vbl_bs.estimators.dvbl_plus.linear import PIECE, Lattices, Linear, Solved
from vbl_bs.estimators.dvbl_plus.pieces import MEMORY
from vbl_bs.estimators.posterior import SINGLE_CONDITION
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.estimators.tracking.state import Spectrum
from vbl_bs.signal.algebra import Array, abs2

_KINDS = {"*---": SOFT, "-*--": SOFT, "**--": STIFF, "*-**": STIFF, "-*~-": STIFF, "-***": STIFF}
_SHORTEST, _LONGEST = 4, 16  # frames in a window
_VISITS = 8  # passes that see each frame, as many as a frame on its own gets
# The new samples' misfit over its expectation, at which a frame is also estimated alone, and at
# which the window is given up.
_DOUBTFUL, _LOST = 2.5, 16.0
_NEW_POWER = 3e-4  # the share of a user's power that is expected from anywhere
_ABSENT = 1e6  # the noise of a frame that a user has no part in


def window_for(problem: Problem) -> int:
    """As many frames as two pieces' worth of samples."""
    slot = problem.Y.shape[1] * problem.sensing.pilots
    return min(max(2 * PIECE * 7 // 8 // slot, _SHORTEST), _LONGEST)


class Tracker:
    """For some ``users`` (K,) of a problem, with their ``spectra``.

    ``following`` (K,) marks those whose new samples fit their past, and ``doubt`` (K,) is
    above 1 where they barely do. After the last pass, ``X``
    (2, K, S, M, N) and ``error`` (2, K) are for now and for ``problem.ahead``, in its units.
    """

    def __init__(
        self, problem: Problem, window: Window, users: Array, spectra: list[Spectrum], dtype: type
    ) -> None:
        self.users, self._interval = users, window.interval
        frames = [frame.sensing.of_users(users) for frame in window.likelihoods]
        self.linear = linear = window.linear(frames, dtype)
        self._power, self._thermal, _, span, self._misfits = np.array(
            [spectrum[2:7] for spectrum in spectra]
        ).T
        self._records = [spectrum.record for spectrum in spectra]
        self._span = span + problem.elapsed[users]
        self._wanted = problem.ahead / window.interval
        self._learns_noise, self._unit = not problem.job.noise_known, problem.unit[users]

        scale = window.units[users] / np.sqrt(self._power)[:, None]  # (K, frames)
        self._present = (scale > 0) & (window.ages <= self._span[:, None] + window.interval / 2**10)
        Y = window.Y[users] * (scale * self._present)[:, None, :, None, None]
        self._y, self._scale = linear.split(Y), scale
        noise = window.noise[users]
        if self._learns_noise:
            noise = window.rounding[users] + self._thermal[:, None] / window.received[users] ** 2
        self._noise = np.where(self._present, noise * scale**2, _ABSENT)
        self._dopplers = max(_LONGEST, 3 * window_for(problem) // 2)
        self.lattices, recalled = zip(*map(self._recall, spectra), strict=True)
        self.g = np.stack(recalled)[:, None]
        self._factors = factors_for(self.lattices[0], _KINDS)
        self.following, self.passes = np.ones(len(users), bool), -(-_VISITS // len(frames))
        self.doubt, self._tested = np.ones(len(users)), False

    def step(self) -> None:
        """One pass, unless all are done."""
        if not self.passes or not self.following.any():
            self.passes = 0
            return
        self.passes -= 1
        linear, predicts = self.linear, self._wanted > 0
        times = np.unique([0, predicts, self._wanted])[: 3 * (not self.passes)]
        solved = linear.solve(
            self._live, self.g[:, 0], self._noise, self._y, self.passes + len(linear.times), times
        )
        if not self._tested:
            misfit, self._tested = self._misfit(solved, -1), True
            self.following, self._misfits = misfit < _LOST, (self._misfits + misfit) / 2
            self.doubt = np.where(misfit > _DOUBTFUL, misfit, 1)
        if not self.following.any():
            return
        if not self.passes:
            X = np.stack(
                [linear.join(x) for x in linear.channel(self._live, self.g[:, 0], solved.z, times)]
            )
            X, error = X * np.sqrt(self._power)[:, None, None, None], solved.error * self._power
            error *= np.minimum(self._misfits, 1) * self.doubt * self._misfit(solved, slice(None))
            wanted, following = times.searchsorted([self._wanted, 1])
            self.X, self.error = X[[0, wanted]], error[[0, wanted]]
            for k in np.flatnonzero(self.following * predicts):
                self._records[k] = record = self._records[k].after(X[0, k], X[following, k])
                self.X[1, k], self.error[1, k] = record.correct(
                    X[0, k], error[0, k], X[wanted, k], error[wanted, k], self._wanted
                )
            self.X /= self._unit[:, None, None, None]
            self.error /= self._unit**2
        self._learn(solved)

    def spectrum(self, place: int) -> Spectrum:
        """What the user at this ``place`` hands to its next frame."""
        g, edges = self.g[place, 0], list(self.lattices[place].edges)
        power, noise, span = self._power[place] * g.sum(), self._thermal[place], self._span[place]
        return Spectrum(
            edges,
            g / g.sum(),
            float(power),
            noise,
            self._interval,
            span,
            self._misfits[place],
            self._records[place],
        )

    @property
    def _live(self) -> Lattices:
        return [
            each if on else None for each, on in zip(self.lattices, self.following, strict=True)
        ]

    def _recall(self, spectrum: Spectrum) -> tuple[Lattice, Array]:
        """A remembered spectrum on this window's lattice, whose points follow it."""
        even, old = self.linear.lattice, list(spectrum.edges)
        counts = self._dopplers, *even.shape[1:]
        new = [
            np.interp(np.linspace(0, len(e) - 1, n + 1), np.arange(len(e)), e)
            if len(e) != n + 1
            else e
            for e, n in zip(old, counts, strict=True)
        ]
        if not np.isclose(spectrum.interval or self._interval, self._interval):
            old[0] = old[0] * self._interval / spectrum.interval
            new[0] = np.linspace(-1 / 2, 1 / 2, self._dopplers + 1)
        lattice, g = Lattice(even.bins, even.array, even.dtype, new), moved(spectrum.g, old, new)
        # It is flattened along Doppler if its predictions were too bold, or else sharpened.
        spans, total = np.diff(new[0]).astype(np.float32)[:, None, None, None], g.sum(axis=0) + TINY
        g = (g / total / spans + TINY) ** np.float32(
            np.clip(0.9 * spectrum.misfit**-1.0, 1 / 2, 1.2)
        ) * spans
        g *= total / g.sum(axis=0)
        return lattice.focus(g + np.float32(_NEW_POWER) * lattice.widths)

    def _misfit(self, solved: Solved, frames: int | slice) -> Array:
        """(K,) the energy of z in some frames, over what the model expects there."""
        shape = (
            -1,
            len(self.linear.times),
            self._y.shape[3] // self.linear.lattice.bins[1] // len(self.linear.times),
        )
        sounded, M = self._y[:, :1] != 0, self._y.shape[1]
        found, expected = (
            abs2(x * sounded).reshape(len(x), *shape)[:, :, frames].reshape(len(x), -1).sum(axis=1)
            for x in (solved.z, solved.drawn)
        )
        return np.asarray(found / (M * expected + TINY))

    def _learn(self, solved: Solved) -> None:
        linear, g, M = self.linear, self.g, self._y.shape[1]
        explained, each = (
            g * linear.energy(self._live, x)[:, None] for x in (solved.z, solved.drawn)
        )
        bins = np.stack([lattice.widths for lattice in self.lattices])[:, None] * linear.bins
        distinct = distinct_share(self._y).reshape(-1, 1, 1, 1, 1, 1)
        sums = sums_of(explained, each, M, linear.repeats, bins)
        sums = type(sums)(*(x * distinct for x in sums))
        self.g = bounded(g * learn(self._factors, sums, linear.room * M, np.ones(1, np.float32))[0])
        if self._learns_noise:  # MacKay's update
            change = np.clip(self._misfit(solved, slice(None)), 1 / 2, 2)
            self._thermal = self._thermal * change


class Window:
    """The frames of a problem, the present one last, on axes (K, S, frames, M, T)."""

    def __init__(self, problem: Problem, now: Likelihood) -> None:
        frames = [*problem.history[1 - window_for(problem) :], problem]
        self.likelihoods = [*map(Likelihood, frames[:-1]), now]
        self.ages, self._subbands = np.array([frame.age for frame in frames]), problem.Y.shape[1]
        gaps = -np.diff(self.ages)
        self.interval = float(np.median(gaps[gaps > 0])) if gaps.any() else problem.ahead or 1.0
        pilots = max(frame.sensing.pilots for frame in self.likelihoods)
        self.Y = np.zeros(
            (*problem.Y.shape[:2], len(frames), problem.Y.shape[2], pilots), now.Y.dtype
        )
        for place, frame in enumerate(self.likelihoods):
            own = self.Y[:, :, place, :, : frame.sensing.pilots]
            own[:] = frame.Y.reshape(own.shape)
        self.units, self.received = (
            np.transpose([getattr(f, name) for f in frames]) for name in ("unit", "scale")
        )
        self.received[self.received == 0] = 1  # an absent user, whose samples are masked
        self.noise = np.transpose([frame.noise for frame in self.likelihoods])
        self.rounding = self.noise - np.transpose([frame.thermal for frame in self.likelihoods])
        self._shared: dict[type, Linear] = {}

    def linear(self, frames: list[Sensing], dtype: type) -> Linear:
        """Users with the same pilots share it."""
        linear = self._shared.get(dtype) or Linear(
            frames, -self.ages / self.interval, self._subbands, dtype
        )
        if linear.users == 1 and all(len(f.sensing.Phi) == 1 for f in self.likelihoods):
            self._shared[dtype] = linear
        return linear


def trackers(problem: Problem, now: Likelihood, spectra: list[Spectrum | None]) -> list[Tracker]:
    """For the users who have a spectrum and samples, in batches of one precision."""
    known = [k for k, spectrum in enumerate(spectra) if spectrum and problem.live[k]]
    if not known or problem.job.is_real:
        return []
    window = Window(problem, now)
    noise = (
        now.noise
        if problem.job.noise_known
        else np.array([s.noise if s else 1 for s in spectra]) / window.received[:, -1] ** 2
    )
    single = noise * SINGLE_CONDITION > min(window.Y[0, :, :, 0].size, 2 * PIECE) / 2
    most = 1 + MEMORY // (
        _LONGEST**2 * 4 * min(problem.Y.shape[1], PIECE // 4) * problem.sensing.rows // 4
    )
    found = []
    for enough, run in groupby(sorted(known, key=lambda k: single[k]), lambda k: single[k]):
        users = list(run)
        for first in range(0, len(users), most):
            some = users[first : first + most]
            own = [spectrum for k in some if (spectrum := spectra[k])]
            found.append(
                Tracker(
                    problem, window, np.array(some), own, np.complex64 if enough else np.complex128
                )
            )
    return found
