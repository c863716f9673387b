"""Simultaneous orthogonal matching pursuit over a grid of angles and delays.

Tropp, Gilbert and Strauss, "Algorithms for Simultaneous Sparse Approximation. Part I: Greedy
Pursuit". A path is one angle and one delay. The user's antennas and the panel's polarisations
share their paths, and each has its own gains.
"""

from math import prod
from typing import Annotated, Any

import numpy as np
from einops import rearrange
from msgspec import Meta
from scipy import fft

from vbl_bs import limits
from vbl_bs.estimators.node import Node, Options, Outcome, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals.detection import noise_threshold
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2

_REFITS = 4
_ALIKE = 1e-3  # energies that differ by less may do so by rounding
_CANDIDATES = 4  # coarse angles, around which the whole grid is searched
_DEPENDENT = 1e-12  # a column with less of its energy outside the span of others adds nothing


class OmpOptions(Options, frozen=True, kw_only=True):
    max_rounds: Annotated[int, Meta(ge=1, le=100_000, description="the most paths")] = 500
    oversampling: Annotated[
        int, Meta(ge=1, le=8, description="grid points for each bin of angle and of delay")
    ] = 4


class Omp(Node):
    """Matching pursuit over angle and delay for each user, until only noise is left."""

    Options = OmpOptions

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        subbands, noise = problem.Y.shape[1], problem.total_noise
        self.pursuits = [
            _Pursuit(
                problem.sensing.of_users([user]).derived(_Paths, subbands, options.oversampling),
                Y,
                noise[user],
            )
            for user, Y in enumerate(problem.Y)
        ]

    def step(self) -> Step:
        growing = np.array([pursuit.grow() for pursuit in self.pursuits])
        return Step(self.problem.cluster_sum(growing) == 0)

    def result(self) -> Outcome:
        X = np.stack([pursuit.estimate() for pursuit in self.pursuits])
        return Outcome(X.real if self.problem.job.is_real else X)


class _Paths:
    """The dictionary of one set of pilots. It is never formed: its products are FFTs."""

    def __init__(self, sensing: Sensing, subbands: int, oversampling: int) -> None:
        polarisations, *sides = sensing.grid or (1, sensing.rows, 1)
        self.rows = sensing.rows
        self.sides = tuple(sides)
        # Without an array, the columns of Phi are the directions, and none lies between them.
        fine = oversampling if sensing.grid else 1
        self.angles = tuple(side * fine if side > 1 else 1 for side in sides)
        self.subbands, self.delays = subbands, subbands * oversampling if subbands > 1 else 1
        self.count = self.delays * prod(self.angles)
        Phi = sensing.Phi[0].reshape(-1, sensing.pilots, polarisations, *sides)
        points = polarisations * prod(self.angles) * max(self.delays, subbands * sensing.pilots)
        limits.check_memory(64 * points, "omp's grid", "lower its oversampling")
        responses = fft.fft2(fft.ifft2(Phi), self.angles).reshape(*Phi.shape[:3], -1)
        # What the pilots of each subband receive from each angle: (S, T, polarisations, angles).
        self.responses = np.broadcast_to(responses, (subbands, *responses.shape[1:]))
        self.sounded = np.broadcast_to(sensing.Phi[0].any(axis=-1), (subbands, sensing.pilots))
        energy = abs2(self.responses).sum(axis=(0, 1))
        energy = np.where(energy > _DEPENDENT * energy.mean(), energy, np.inf)
        self._matched = (responses.conj() / np.sqrt(energy)).astype(np.complex64)
        # The search starts on two points for each bin, where a path loses under 1 dB on each axis.
        self._stride = max(fine // 2, 1)
        every_angle = np.arange(prod(self.angles)).reshape(self.angles)
        self._coarse = every_angle[:: self._stride, :: self._stride].ravel()
        self._coarse_matched = self._matched.take(self._coarse, axis=-1)
        self._coarse_delays = min(fft.next_fast_len(2 * subbands), self.delays)

    def strongest(self, residual: Array) -> tuple[int, int, float]:
        """The delay and angle of the path along which ``residual`` (S, M, T) has the most energy.

        The third value is that energy.
        """
        residual = residual.astype(np.complex64)
        coarse = _energies(residual, self._coarse_matched, self._coarse_delays).max(axis=0)
        angles = self._around(self._coarse[np.argsort(coarse)[-_CANDIDATES:]])
        fine = _energies(residual, self._matched.take(angles, axis=-1), self.delays)
        # A comb cannot tell a delay from its aliases: of those, take the nearest to zero.
        nearness = 1 - _ALIKE * abs(fft.fftfreq(self.delays))[:, None]
        delay, place = divmod(int((fine * nearness).argmax()), len(angles))
        return delay, int(angles[place]), float(fine[delay, place])

    def _around(self, angles: Array) -> Array:
        """These points of the grid, and those up to their coarse neighbours."""
        steps = np.arange(1 - self._stride, self._stride)
        across, up = np.unravel_index(angles[:, None, None], self.angles)
        near = np.ravel_multi_index((across + steps[:, None], up + steps), self.angles, mode="wrap")
        return np.unique(near)

    def columns(self, delays: Array, angles: Array) -> Array:
        """For these J paths: (J x polarisations, S x T)."""
        columns = self.responses[..., angles] * self._turns(delays)[:, None, None]
        return np.asarray(columns.transpose(3, 2, 0, 1).reshape(-1, self.sounded.size))

    def synthesise(self, delays: Array, angles: Array, gains: Array) -> Array:
        """X (S, M, N) of J paths with ``gains`` (J, polarisations, M)."""
        across, up = (
            np.exp(-2j * np.pi * np.outer(place, np.arange(side)) / points)
            for place, side, points in zip(
                np.unravel_index(angles, self.angles), self.sides, self.angles, strict=True
            )
        )
        bins = fft.ifft2(across[:, :, None] * up[:, None])
        paths = gains.mT[..., None, None] * bins[:, None, None]
        X = self._turns(delays) @ paths.reshape(len(gains), -1)
        return np.asarray(X.reshape(self.subbands, gains.shape[-1], -1))

    def _turns(self, delays: Array) -> Array:
        """(S, J)."""
        return np.asarray(
            np.exp(2j * np.pi * np.outer(np.arange(self.subbands), delays) / self.delays)
        )


def _energies(residual: Array, matched: Array, delays: int) -> Array:
    """Of ``residual`` (S, M, T) along ``matched`` (S or 1, T, pol, angles): (delays, angles)."""
    by_angle = residual @ rearrange(matched, "s t pol angle -> s t (pol angle)")
    by_delay = fft.fft(by_angle, delays, axis=0)
    gains = rearrange(by_delay, "delay m (pol angle) -> delay (m pol) angle", pol=matched.shape[2])
    energies: Array = abs2(gains).sum(axis=1)
    return energies


class _Pursuit:
    """One user's paths, and the residual of least squares on them, by Gram-Schmidt."""

    def __init__(self, paths: _Paths, Y: Array, noise: float) -> None:
        self.paths, self.noise, self.shape = paths, noise, Y.shape
        self.Y = (Y * paths.sounded[:, None]).swapaxes(0, 1).reshape(Y.shape[1], -1)  # (M, S T)
        self.residual = self.Y.astype(complex)
        self.basis = np.empty((0, self.Y.shape[1]), complex)
        self.found: list[tuple[int, int]] = []  # delay, angle
        self.growing = True

    def grow(self) -> bool:
        """Add the best path, unless noise alone would give one as good."""
        if not self.growing:
            return False
        paths, (S, M, T) = self.paths, self.shape
        delay, angle, energy = paths.strongest(self.residual.reshape(M, S, T).swapaxes(0, 1))
        polarisations, samples = paths.responses.shape[2], paths.sounded.sum()
        left = 1 - len(self.basis) / samples  # the share of the noise that the residual holds
        level = noise_threshold(np.array(M * polarisations), 1 / paths.count, is_real=False)
        self.growing = bool(left > 0 and energy > level * left * self.noise)
        if self.growing:
            self.found.append((delay, angle))
            for column in paths.columns(np.array([delay]), np.array([angle])):
                self._project_out(column)
        return self.growing

    def _project_out(self, column: Array) -> None:
        new = column - (self.basis @ column.conj()).conj() @ self.basis
        if (energy := abs2(new).sum()) > _DEPENDENT * abs2(column).sum():
            new /= np.sqrt(energy)
            self.residual -= np.outer(self.residual @ new.conj(), new)
            self.basis = np.vstack([self.basis, new])

    def estimate(self) -> Array:
        """X (S, M, N)."""
        if not self.found:
            return np.zeros((*self.shape[:2], self.paths.rows), complex)
        delays, angles = np.array(self.found).T
        A = self.paths.columns(delays, angles)
        gram, matched = A.conj() @ A.T, A.conj() @ self.Y.T
        # Least squares would amplify the noise on paths that are close. So each path's gains
        # are shrunk by a Wiener filter, whose variances come from the fit before.
        variances = np.full(len(A), abs2(self.Y).mean() / abs2(A).mean())
        for _ in range(_REFITS):
            gains = np.linalg.solve(gram + np.diag(self.noise / variances), matched)
            power = abs2(gains).reshape(len(delays), -1).mean(axis=1)
            variances = np.maximum(power, 1e-30).repeat(len(A) // len(delays))
        return self.paths.synthesise(delays, angles, gains.reshape(len(delays), -1, self.shape[1]))
