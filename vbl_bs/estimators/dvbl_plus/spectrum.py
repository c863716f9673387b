"""The estimate off the grid: plane waves on a finer dictionary, with the variances of ``factors``.

A user's columns are first turned to where their energy gathers: subbands to delays, and its
antennas to their principal beams.
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft

from vbl_bs.estimators.dvbl_plus import angles
from vbl_bs.estimators.dvbl_plus.batch import Batch
from vbl_bs.estimators.dvbl_plus.factors import Factors
from vbl_bs.estimators.dvbl_plus.fit import Fit
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.dvbl_plus.solver import Solver
from vbl_bs.signal.algebra import Array, abs2, hermitian

_UPDATES = 3  # of the factors for each factorisation
_MAX_PASSES = 12
_SETTLED = 0.025  # nats of evidence that a pass gains, for each sample
_SETTLED_TOGETHER = 0.045  # users alike enough to share a factorisation gain less from more passes
_PLAINLY_ON_GRID = 4.5  # a grid score at which other models will win
_UNLIKE = 0.2  # nats for each sample between users and their cluster, at which they part
_SPLIT_ENTRIES = 2**26  # the most that users' own factorisations may hold
_FIRST_WEIGHT = 0.15  # what the tree's energies count for, in columns


class Spectrum(Batch):
    """B clusters of one size, numbered ``clusters`` (B,), in the precision ``real``."""

    def __init__(
        self, clusters: Array, samples: Samples, real: type, common: Array, past: Array | None
    ) -> None:
        self.clusters, self.samples = clusters, samples
        users, sets, columns, _ = samples.Y.shape
        self.size = self.sharing = users // len(clusters)  # users with one factorisation
        if len(samples.sensing.Phi) > 1:
            self.sharing = 1
        self.dtype = np.result_type(samples.Y, real)
        has_delays = samples.subbands > 1 and self.dtype.kind == "c"
        self.turns_subbands = has_delays and sets == 1  # or else the solver must do it
        by_subband = self._by_subband(samples.Y.astype(self.dtype))
        covariance = (by_subband @ hermitian(by_subband)).sum(axis=1, keepdims=True)
        powers, self.beams = np.linalg.eigh(covariance)
        self.beam_cost = _rotation_cost(powers[:, 0], by_subband[0, :, 0].size, samples)
        self.Y = self._turn(samples.Y)
        self.grid = angles.fine_grid(samples.sensing)
        sensing = samples.sensing.derived(angles.oversampled, self.grid)
        self.solver = Solver(sensing, self.Y, has_delays and sets > 1)

        polarisations, *sides = self.grid
        shape = len(clusters), self.size, sets * columns, polarisations, sides[0] * sides[1]
        common = angles.interpolate(common, samples.sensing)
        self.factors = Factors(np.ones(shape, real), sides, common, past)
        self.log_evidence = np.full(len(clusters), -np.inf)
        self.learned = np.zeros(len(clusters))  # coefficients for each sample
        self.passes = 0

    def start_from(self, energy: Array) -> None:
        """Lean the factors towards each user's mean |x|^2 on the grid, (K, N)."""
        energy = angles.interpolate(energy / self.samples.power[:, None], self.samples.sensing)
        profile = self.factors.profile
        ratio = energy.reshape(*profile.shape[:2], 1, 1, -1) / profile
        self.factors.update(_FIRST_WEIGHT * ratio, np.full_like(profile, _FIRST_WEIGHT))

    def fit(self) -> Iterator[tuple[int, Fit, Array]]:
        """Each cluster's number, estimate and users' profiles (users, D), as it settles."""
        waiting = [self]
        while waiting:
            batch = waiting.pop()
            settled, unlike = batch._improve()
            if settled.any():
                yield from batch._part(settled)._finish()
            if (going := ~settled & ~unlike).any():
                waiting.append(batch._part(going))
            if unlike.any():
                waiting.append(batch.select(unlike))
                waiting[-1].sharing = 1

    def _improve(self) -> tuple[Array, Array]:
        """One pass. Returns which clusters have settled, and whose users are too unlike."""
        samples, solver, weight = self.samples, self.solver, self.samples.weight
        self.passes += 1
        solver.factorise(self.g, samples.noise, self.sharing)
        for _ in range(_UPDATES):
            g = self.g
            determined = solver.weigh(g, samples.noise)
            explained = abs2(solver.improve(self.Y, g, samples.noise)) * g
            self.factors.update(weight * explained, weight * determined)
        log_det, divergence = solver.compare(determined)
        gain = self._review(determined, log_det)
        if samples.adapts:
            solver.converge(self.Y, g, samples.noise)
            fitted = self._turn_back(solver.forward(g * solver.q))
            samples.refine(slice(None), fitted, determined.sum(axis=(1, 2, 3)))
            self.Y = self._turn(samples.Y)

        profiles = self.factors.profile.mean(axis=(1, 2, 3))
        scores = np.array([angles.grid_score(profile, samples.sensing) for profile in profiles])
        last = (scores > _PLAINLY_ON_GRID) | (self.passes == _MAX_PASSES)
        may_part = self.sharing > 1 and self.passes > 1
        may_part &= self.size * solver.inverse[0].size <= _SPLIT_ENTRIES
        unlike = may_part & ~last & (self._sum(divergence) > _UNLIKE * self.size)
        settled = gain < (_SETTLED_TOGETHER if self.sharing > 1 else _SETTLED)
        return (settled | last) & ~unlike, unlike

    def _review(self, determined: Array, log_det: Array) -> Array:
        """Update each cluster's log-evidence. Returns its change for each sample, (B,)."""
        samples, before = self.samples, self.log_evidence
        misfit = np.vecdot(self.Y, self.solver.z).real.sum(axis=(1, 2)) + log_det + self.beam_cost
        fit = self._sum(samples.log_rest(slice(None)) - samples.weight * misfit)
        cost, known = self.factors.review(samples.weight * determined**2)
        self.log_evidence, self.learned = fit - cost, known / (self.size * samples.count)
        change: Array = abs(self.log_evidence - before) / (self.size * samples.count)
        return change

    def _finish(self) -> Iterator[tuple[int, Fit, Array]]:
        samples, solver, g = self.samples, self.solver, self.g
        solver.weigh(g, samples.noise)
        unsolved = solver.converge(self.Y, g, samples.noise)
        log_evidence = self.log_evidence - samples.weight * self._sum(unsolved)
        x = fft.ifft(g * solver.q, axis=1, norm="ortho") if solver.delays else g * solver.q
        X = self._turn_back(angles.to_grid(x, samples.sensing, self.grid))
        error_var = solver.error_var(g, samples.sensing.derived(angles.probes))
        # The posterior takes its variances as given. This is what learning them is seen to add.
        error_var *= 1 + self.learned.repeat(self.size) ** 3
        fit = Fit(X, error_var, samples.thermal, log_evidence.repeat(self.size) / self.size)
        profiles = self.factors.profile.mean(axis=(2, 3))
        for b, cluster in enumerate(self.clusters.tolist()):
            users = slice(b * self.size, (b + 1) * self.size)
            yield cluster, fit.of_users(users), profiles[b]

    @property
    def g(self) -> Array:
        """The variances, (K, P, C, D)."""
        profile = self.factors.profile.reshape(self.solver.q.shape)
        return profile * self.samples.power[:, None, None, None]

    def _part(self, kept: Array) -> "Spectrum":
        return self if kept.all() else self.select(kept)

    def _sum(self, by_user: Array) -> Array:
        total: Array = by_user.reshape(-1, self.size).sum(axis=1)
        return total

    def _by_subband(self, x: Array) -> Array:
        return x.reshape(len(x), self.samples.subbands, -1, x.shape[-1])

    def _turn(self, Y: Array) -> Array:
        turned = hermitian(self.beams) @ self._by_subband(Y)
        turned = fft.fft(turned, axis=1, norm="ortho") if self.turns_subbands else turned
        return np.reshape(turned, Y.shape)

    def _turn_back(self, x: Array) -> Array:
        turned = self.beams @ self._by_subband(x)
        turned = fft.ifft(turned, axis=1, norm="ortho") if self.turns_subbands else turned
        return np.reshape(turned, x.shape)


def _rotation_cost(powers: Array, count: int, samples: Samples) -> Array:
    """(K,) the log-evidence spent on fitting beams, with ``powers`` (K, M), to ``count`` samples.

    By Laplace's method: the data fix the angle between two beams as far as their powers differ.
    """
    powers = np.maximum(powers, 0) + count * samples.noise[:, None] / 2
    ratio = powers[:, :, None] / powers[:, None]
    cost: Array = np.log1p(count * (ratio + 1 / ratio - 2)).sum(axis=(1, 2)) / 2
    return cost
