"""The observations as a linear Gaussian model: Y = Phi X + white noise.

Coarse quantizer cells and an unknown noise level both enter here, and are refined as the estimate
improves. Arrays are (K, P, C, ...): K users, P sets of pilots, and the C columns (subbands and
antennas) that share each set.
"""

from copy import copy
from typing import Self

import numpy as np
from scipy.linalg import get_lapack_funcs

from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, as_real, hermitian, user_power
from vbl_bs.signal.quantizer import truncated_moments

Users = slice | Array
TINY = 1e-30  # keeps a ratio of two zeros finite
_REFUTED = 8.0  # nats: four standard deviations
_COARSE_BITS = 4  # finer cells act as white noise


class Likelihood:
    """Y (K, P, C, R), on the R principal axes of the pilots, with its ``noise`` (K,).

    ``count`` (K,) leaves out the samples of silent pilots. ``weight`` is what a sample counts for
    in a log-likelihood: 1 if complex, and 1/2 if real. ``power`` (K,) is the channel's.
    """

    def __init__(self, problem: Problem) -> None:
        job, (users, *_, pilots) = problem.job, problem.Y.shape
        self.sensing, self.axes = problem.sensing.derived(_principal_axes)
        self.weight, self.learns_noise = 0.5 if job.is_real else 1.0, not job.noise_known
        self.coarse = job.bits is not None and job.bits <= _COARSE_BITS
        self.adapts = self.learns_noise or self.coarse  # whether ``refine`` has work to do
        received = problem.Y.reshape(users, self.sensing.Phi.shape[1], -1, pilots)
        self._sounded = np.broadcast_to(problem.sensing.derived(pilot_power) > 0, received.shape)
        self.count = self._sounded.sum(axis=(1, 2, 3))
        self._received = (received * self._sounded).astype("f" if job.is_real else "F")
        self._rounding = problem.total_noise - problem.noise
        self.Y = self.axes.adjoint(self._received)
        self._outside, self._log_cells = np.zeros((2, users))
        self._measure_outside(slice(None))
        self.thermal, self.noise, self.power = np.empty((3, users), np.float32)
        # A level that is far above all that was received is set aside, as if none were given.
        excess = self.weight * self.count * (np.log(problem.noise) + 1 / problem.noise - 1)
        refuted = (problem.noise > 1) & (excess > _REFUTED)
        self.set_noise(slice(None), np.where(refuted | self.learns_noise, 1 / 2, problem.noise))
        if self.coarse and problem.cells:
            self._cells = np.stack(problem.cells, axis=1).reshape(users, 2, -1)
            self._cells[problem.scale == 0] = [[-1], [1]]
            self._match_cells(slice(None), np.zeros_like(self._received), self.power, learn=False)

    def of_users(self, users: Array) -> Self:
        """A copy for some users, which is refined on its own."""
        part = copy(self)
        vars(part).update({k: v[users] for k, v in vars(self).items() if isinstance(v, np.ndarray)})
        part.sensing, part.axes = self.sensing.of_users(users), self.axes.of_users(users)
        return part

    def refine(self, users: Users, residual: Array, freedom: Array) -> None:
        """Given Y less its posterior mean, and the degrees of freedom (K,) that this has used."""
        count = self.count[users]
        load = np.clip(freedom / count, 0, 1 - 1 / (1 + count) ** 2)
        if self.coarse:
            self._match_cells(users, *self._leave_out(users, residual, load), self.learns_noise)
        else:  # MacKay's update
            total = (abs2(residual).sum(axis=(1, 2, 3)) + self._outside[users]) / (1 - load) / count
            self.set_noise(users, np.minimum(total - self._rounding[users], 1))

    def log_rest(self, users: Users) -> Array:
        """What each user's log-evidence holds besides ln p(Y)."""
        noise, spare = self.noise[users], self.count[users] - self.Y[0].size
        outside = self._outside[users] / noise + spare * np.log(noise)
        return np.asarray(self._log_cells[users] - self.weight * outside)

    def proven_noise(self) -> Array:
        """(K,) a floor under the thermal noise, from the samples that no channel could explain."""
        fitted = self._sounded.any(axis=3).sum(axis=(1, 2)) * self.Y.shape[3]
        spare = np.maximum(self.count - fitted, 1)
        return np.asarray(np.maximum(self._outside / spare - self._rounding, 0) * (not self.coarse))

    def set_noise(self, users: Users, thermal: Array) -> None:
        """The channel's ``power`` is what the noise leaves, or the least that could be noticed."""
        self.thermal[users] = thermal = np.maximum(thermal, NOISE_FLOOR)
        self.noise[users] = thermal + self._rounding[users]
        self.power[users] = np.maximum(
            1 - thermal, np.minimum(thermal, 1) / 2 / self.count[users] ** 0.5
        )

    def _measure_outside(self, users: Users) -> None:
        if self.Y.shape != self._received.shape:
            within = self.axes.of_users(users).forward(self.Y[users])
            self._outside[users] = abs2(self._received[users] - within).sum(axis=(1, 2, 3))

    def _leave_out(self, users: Users, residual: Array, load: Array) -> tuple[Array, Array]:
        """The mean and variance of each sample of Phi X, given all the other samples."""
        own, power = load[:, None, None, None], self.power[users]
        fitted = self.axes.of_users(users).forward(self.Y[users] - residual)
        mean = (fitted - own * self._received[users]) / (1 - own)
        # The received power is known, and repeated pilots repeat their rounding errors.
        mean *= np.sqrt(
            power / np.maximum(user_power(mean) * mean[0].size / self.count[users], power)
        )[:, None, None, None]
        variance = self.noise[users] * load / (1 - load)
        return mean, np.minimum(np.maximum(variance, self._rounding[users] / 10), power)

    def _match_cells(self, users: Users, mean: Array, variance: Array, learn: bool) -> None:
        """Gaussian samples that say as much of Phi X ~ N(mean, variance) as the cells do."""
        parts = 1 + np.iscomplexobj(mean)
        share = (self._sounded[users].reshape(len(mean), -1) / self.count[users, None]).repeat(
            parts, 1
        ) / parts
        total = variance + self.thermal[users]
        deviation, centre = np.sqrt(total / parts)[:, None], as_real(mean).reshape(share.shape)
        lower, upper = (self._cells[users].swapaxes(0, 1) - centre) / deviation
        log_mass, shift, spread = truncated_moments(lower, upper)
        gain = np.maximum(1 - np.vecdot(share, spread), 1 / self.count[users])[:, None]
        matched = ((centre + deviation * shift / gain) * (share > 0)).astype(np.float32)
        self._received[users] = matched.view(self.Y.dtype).reshape(mean.shape)
        self.Y[users] = self.axes.of_users(users).adjoint(self._received[users])
        self._measure_outside(users)
        log_density = -(shift**2 / gain + np.log(deviation**2 / gain)) / 2
        self._log_cells[users] = np.vecdot(share > 0, log_mass - log_density)
        misfit = np.vecdot(share, shift**2) / gain[:, 0]
        if learn:
            self.set_noise(users, np.minimum(self.thermal[users] * misfit, 1))
        noise = np.maximum(total / gain[:, 0] - variance, self.thermal[users])
        self.noise[users] = noise * np.maximum(misfit / 2, 1)


def pilot_power(sensing: Sensing) -> Array:
    """(U, P, 1, T). On the principal axes these are the eigenvalues of Phi Phi^H."""
    return np.asarray(np.vecdot(sensing.Phi, sensing.Phi).real[:, :, None])


def _principal_axes(sensing: Sensing) -> tuple[Sensing, Sensing]:
    """Phi on the eigenvectors of Phi Phi^H, less those that it does not reach, and those axes."""
    Phi = sensing.Phi.astype("F" if sensing.Phi.dtype.kind == "c" else "f")
    if sensing.pilots > sensing.rows:
        axes = np.linalg.svd(Phi, full_matrices=False).U
    else:
        axes = Phi @ hermitian(Phi)
        decompose = get_lapack_funcs("heevd" if Phi.dtype.kind == "c" else "syevd", [Phi])
        for place in np.ndindex(axes.shape[:2]):  # NumPy's eigh would go to double precision
            axes[place] = decompose(axes[place])[1]
    rotated = hermitian(axes) @ Phi
    if len(Phi) == 1:  # users' own pilots keep every axis, whichever users share a node
        energy = np.vecdot(rotated, rotated).real.max(axis=(0, 1))
        if not (kept := energy > NOISE_FLOOR * energy.max()).all():
            rotated, axes = rotated[..., kept, :], axes[..., kept]
    return Sensing(rotated, sensing.grid, sensing.dictionary), Sensing(axes)
