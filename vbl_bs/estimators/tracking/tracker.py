"""The field with its Doppler side: a window of frames, fitted with each user's remembered spectrum.

The posterior over the window gives the channel now and at any later time. A pass also updates the
spectrum, which goes on to the next frame, so a steady stream needs one pass a frame.
"""

from collections import defaultdict

import numpy as np

from vbl_bs.estimators.dvbl_plus.factors import POINTS, Sums, factors_for, learn, sums_of
from vbl_bs.estimators.dvbl_plus.field import SOFT, STIFF, bounded, distinct_share
from vbl_bs.estimators.dvbl_plus.lattice import Lattice, moved
from vbl_bs.estimators.dvbl_plus.likelihood import TINY, Likelihood
from vbl_bs.estimators.dvbl_plus.linear import PIECE, Lattices, Solved
from vbl_bs.estimators.dvbl_plus.pieces import MEMORY, batched
from vbl_bs.estimators.posterior import SINGLE_CONDITION
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.tracking.state import Spectrum
from vbl_bs.estimators.tracking.window import LONGEST, Window, length
from vbl_bs.signal.algebra import Array, abs2

# The factors over Doppler, delay, column and row, each with its stiffness.
_KINDS = {"*---": SOFT, "-*--": SOFT} | dict.fromkeys(
    ("**--", "*-**", "-*~-", "--**", "-***"), STIFF
)
_SETTLING = 12  # frames. A user's nth gets this over n passes, and at least one
# The new samples' misfit over its expectation, at which a frame is also estimated alone, and at
# which the window is given up.
_DOUBTFUL, _LOST = 2.5, 16.0
_FORGET = 0.9  # the power to which a Doppler spectrum is raised in each frame, if it predicts well
_FLATTEST, _SHARPEST = 0.5, 1.2  # and at the extremes, so that one frame cannot undo it
_NEW_PATH = 0.01  # the prior odds that the spectrum lacks a path
_ABSENT = 1e6  # the noise of a frame that a user has no part in


class Tracker:
    """For some ``users`` (K,) of a problem, with their ``spectra``.

    ``following`` (K,) marks those whose new samples fit their past, and ``doubt`` (K,) is above 1
    where they barely do. After the last pass, ``X`` (2, K, S, M, N) and ``error`` (2, K) are for
    now and for ``problem.ahead``, in its units.
    """

    def __init__(
        self,
        problem: Problem,
        window: Window,
        users: Array,
        spectra: list[Spectrum],
        dtype: type,
        passes: int,
    ) -> None:
        self.users, self.linear = users, window.linear(users, dtype)
        self._interval, self._ahead = window.interval, problem.ahead / window.interval
        self._learns_noise, self._unit = not problem.job.noise_known, problem.unit[users]
        numbers = np.array([(s.power, s.noise, s.span, s.misfit, s.untested) for s in spectra])
        self._power, self._thermal, span, self._misfits, untested = numbers.T
        self._untested = untested * window.repeated(users)
        self._span, self._records = span + problem.elapsed[users], [s.record for s in spectra]
        self.led = np.array([s.leads for s in spectra])

        scale = window.units[users] / np.sqrt(self._power)[:, None]  # (K, frames)
        span = self._span[:, None]
        present = (scale > 0) & ((window.ages < span) | np.isclose(window.ages, span))
        self.filled = present.sum(axis=1) / length(problem)
        self._y = self.linear.split(window.Y[users] * (scale * present)[:, None, :, None, None])
        noise = window.noise[users]
        if self._learns_noise:
            noise = window.rounding[users] + self._thermal[:, None] / window.received[users] ** 2
        self._noise = np.where(present, noise * scale**2, _ABSENT)

        self._dopplers = max(LONGEST, 3 * length(problem) // 2)
        self.lattices, recalled = zip(*map(self._recall, spectra), strict=True)
        self.g, self._factors = np.stack(recalled), factors_for(self.lattices[0], _KINDS)
        self.following, self.doubt = np.ones(len(users), bool), np.ones(len(users))
        self.passes = self._all_passes = passes

    def step(self) -> None:
        """One pass, unless all are done. The first also tests who can be followed."""
        if not self.passes or not self.following.any():
            return
        self.passes -= 1
        # The last pass gives the channel now, ahead, and one frame on for the record.
        times = np.unique([] if self.passes else [0, self._ahead > 0, self._ahead])
        seed = self.passes + len(self.linear.times)
        solved = self.linear.solve(self._live, self.g, self._noise, self._y, seed, times)
        if self.passes + 1 == self._all_passes:
            misfit = self._misfit(solved, -1)
            self.following, self._misfits = misfit < _LOST, (self._misfits + misfit) / 2
            self.doubt = np.where(misfit > _DOUBTFUL, misfit, 1)
        if self.following.any():
            if not self.passes:
                self._estimate(solved, times)
            self._learn(solved)

    def spectrum(self, k: int, leads: bool) -> Spectrum:
        """What this tracker's user k hands to its next frame."""
        g, edges = self.g[k], list(self.lattices[k].edges)
        numbers = self._power[k] * g.sum(), self._thermal[k], self._interval, self._span[k]
        doubts = self._misfits[k], self._untested[k]
        return Spectrum(edges, g / g.sum(), *numbers, *doubts, leads, self._records[k])

    @property
    def _live(self) -> Lattices:
        pairs = zip(self.lattices, self.following, strict=True)
        return [lattice if follows else None for lattice, follows in pairs]

    def _recall(self, spectrum: Spectrum) -> tuple[Lattice, Array]:
        """A remembered spectrum on this window's lattice, whose points follow it."""
        even, old = self.linear.lattice, list(spectrum.edges)
        new = list(map(_with_points, old, (self._dopplers, *even.shape[1:])))
        if not np.isclose(spectrum.interval or self._interval, self._interval):
            old[0] = old[0] * self._interval / spectrum.interval
            new[0] = np.linspace(-1 / 2, 1 / 2, self._dopplers + 1)
        lattice, g = Lattice(even.bins, even.array, even.dtype, new), moved(spectrum.g, old, new)
        # It is flattened along Doppler if its predictions were too bold, or else sharpened.
        power = np.float32(np.clip(_FORGET / spectrum.misfit, _FLATTEST, _SHARPEST))
        spans, total = np.diff(new[0]).astype(np.float32)[:, None, None, None], g.sum(axis=0) + TINY
        g = (g / total / spans + TINY) ** power * spans
        g *= total / g.sum(axis=0)
        return lattice.focus(g, g)

    def _estimate(self, solved: Solved, times: Array) -> None:
        pieces = self.linear.channel(self._live, self.g, solved.z, times)
        X = np.stack(list(map(self.linear.join, pieces))) * self._power[:, None, None, None] ** 0.5
        found = self.doubt * self._misfits * self._power_ratio(solved)
        error = solved.error * self._power * found
        ahead, following = times.searchsorted([self._ahead, 1])
        self.X, self.error = X[[0, ahead]], error[[0, ahead]]
        for k in np.flatnonzero(self.following & (self._ahead > 0)):
            self._records[k] = record = self._records[k].after(X[0, k], X[following, k])
            now, later = (X[0, k], error[0, k]), (X[ahead, k], error[ahead, k])
            self.X[1, k], self.error[1, k] = record.correct(*now, *later, self._ahead)
        self.X /= self._unit[:, None, None, None]
        self.error /= self._unit**2

    def _power_ratio(self, solved: Solved) -> Array:
        """(K,) the channel's power as the samples find it, over the spectrum's (MacKay)."""
        (_, M, J, n), (count, width, *_) = self._y.shape, self.linear.lattice.bins
        noise = np.tile(self._noise.repeat(n // width // count, axis=1), width)[:, None, None]
        explained = np.vecdot(self._y - noise * solved.z, solved.z).real.sum(axis=(1, 2))
        freedom = M * (J * n - (noise * abs2(solved.drawn)).sum(axis=(1, 2, 3)))
        return np.asarray((np.maximum(explained, 0) + 1) / (np.maximum(freedom, 0) + 1))

    def _misfit(self, solved: Solved, frames: int | slice) -> Array:
        """(K,) the energy of z in some frames, over what the model expects there."""
        (K, M, _, n), (count, width, *_) = self._y.shape, self.linear.lattice.bins
        sounded, shape = self._y[:, :1] != 0, (K, -1, count, n // width // count)
        found, expected = (
            abs2(x * sounded).reshape(shape)[:, :, frames].reshape(K, -1).sum(axis=1)
            for x in (solved.z, solved.drawn)
        )
        return np.asarray(found / (M * expected + TINY))

    def _learn(self, solved: Solved) -> None:
        linear, g, M = self.linear, self.g[:, None], self._y.shape[1]
        found, sensed = (linear.energy(self._live, x)[:, None] for x in solved[:2])
        explained, each = g * found, g * sensed
        bins = np.stack([lattice.widths for lattice in self.lattices])[:, None] * linear.bins
        distinct = distinct_share(self._y).reshape(-1, 1, 1, 1, 1, 1)
        sums = Sums(*(x * distinct for x in sums_of(explained, each, M, linear.repeats, bins)))
        grown, _, _ = learn(self._factors, sums, linear.room * M, np.ones(1, np.float32))
        born = _new_path(found / M, sensed, M * distinct, linear.repeats, np.minimum(bins, 1))
        self.g = bounded(g * grown + born)[:, 0]
        if self._learns_noise:  # MacKay's update
            self._thermal = self._thermal * np.clip(self._misfit(solved, slice(None)), 1 / 2, 2)


def trackers(problem: Problem, now: Likelihood, spectra: list[Spectrum | None]) -> list[Tracker]:
    """For the users who have a spectrum and samples, in batches of like precision and passes."""
    known = {k: spectrum for k, spectrum in enumerate(spectra) if spectrum and problem.live[k]}
    if not known or problem.job.is_real:
        return []
    window, kinds = Window(problem, now), defaultdict(list)
    trace = min(window.Y[0, :, :, 0].size / 2, PIECE)
    for k, spectrum in known.items():
        noise = now.noise[k] if problem.job.noise_known else spectrum.noise / problem.scale[k] ** 2
        dtype = np.complex64 if trace < SINGLE_CONDITION * noise else np.complex128
        frames = 1 + max(round((spectrum.span + problem.elapsed[k]) / window.interval), 1)
        kinds[dtype, min(max(_SETTLING // frames, 1), problem.job.max_rounds)].append(k)
    most = 1 + MEMORY // (LONGEST**2 * min(problem.Y.shape[1], PIECE // 4) * problem.sensing.rows)
    return [
        Tracker(problem, window, np.array(users), [known[k] for k in users], *kind)
        for kind, alike in kinds.items()
        for users in batched(alike, most)
    ]


def _new_path(found: Array, sensed: Array, columns: Array, repeats: int, bins: Array) -> Array:
    """The power that a lone path would have at each point, times the chance that it is there.

    The factors only multiply g, so they would take many frames to raise a point from nothing. This
    is the step of Tipping and Faul, "Fast marginal likelihood maximisation for sparse Bayesian
    models", for one new path at most. ``found`` is a column's |a^H z|^2, ``sensed`` is
    a^H C^-1 a, and ``bins`` is each point's width.
    """
    s = sensed.mean(axis=(2, 3), keepdims=True)  # the probes scatter, and a dip is no path
    s = np.maximum(s, s.mean(POINTS, keepdims=True) + TINY)
    excess = np.maximum(found / s - 1, 0)
    nats = columns * repeats * (excess - np.log1p(excess))
    most = nats.max(POINTS, keepdims=True)
    odds = bins * np.exp(np.maximum(nats - most, np.log(TINY)))
    total = (
        odds.sum(POINTS, keepdims=True)
        + bins.sum(POINTS, keepdims=True) * np.exp(-most) / _NEW_PATH
    )
    return np.asarray(odds * excess * (repeats / s / total))


def _with_points(edges: Array, count: int) -> Array:
    """Edges for ``count`` points, spread as these are."""
    if len(edges) == count + 1:
        return edges
    return np.asarray(np.interp(np.linspace(0, 1, count + 1), np.linspace(0, 1, len(edges)), edges))
