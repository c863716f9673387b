"""The observations as a linear Gaussian model: Y = Phi X + white noise.

Coarse quantizer cells and an unknown noise level both enter here, and are refined as the estimate
improves. Arrays are (K, P, C, ...): K users, P sets of pilots, and the C columns (subbands and
antennas) that share each set.
"""

import numpy as np
from scipy.linalg import get_lapack_funcs

from vbl_bs.estimators.dvbl_plus.batch import Batch, Users
from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, as_real, hermitian, user_power
from vbl_bs.signal.quantizer import truncated_moments

_COARSE_BITS = 4  # finer cells act as white noise


class Samples(Batch):
    """Y (K, P, C, R), on the R principal axes of the pilots, with its ``noise`` (K,).

    ``weight`` is what a sample counts for in a log-likelihood: 1 if complex, and 1/2 if real.
    """

    def __init__(self, problem: Problem) -> None:
        job, users = problem.job, len(problem.Y)
        self.sensing, self.axes = problem.sensing.derived(_principal_axes)
        self.subbands, self.weight = job.shape[0], 0.5 if job.is_real else 1.0
        self.learns_noise = not job.noise_known
        self.coarse = job.bits is not None and job.bits <= _COARSE_BITS
        self.adapts = self.learns_noise or self.coarse  # whether ``refine`` has work to do

        received = problem.Y.reshape(users, self.sensing.Phi.shape[1], -1, job.shape[2])
        self.received = received.astype(np.float32 if job.is_real else np.complex64)
        self.count = received[0].size
        self.Y = self.axes.adjoint(self.received)
        self.outside = np.zeros(users)  # the power off the axes, which no channel explains
        self._measure_outside(slice(None))

        self.rounding = problem.step**2 * self.weight / 6
        self.thermal, self.noise, self.power = np.empty((3, users), np.float32)
        self._set_noise(slice(None), problem.noise)
        if not self.learns_noise:
            self._pool_power(problem)
        self.log_cells = np.zeros(users)  # ln p(cells) - ln p(their stand-ins)
        if self.coarse and problem.cells:
            self.cells = np.stack(problem.cells, axis=1).reshape(users, 2, -1)
            self.cells[problem.scale == 0] = [[-1], [1]]
            self._match_cells(slice(None), np.zeros_like(self.received), self.power, learn=False)

    def refine(self, users: Users, fitted: Array, freedom: Array) -> None:
        """Given the posterior mean of Phi X, and the degrees of freedom (K,) that it used."""
        load = np.clip(freedom / self.count, 1e-6, 0.999)
        if self.coarse:
            self._match_cells(users, *self._leave_out(users, fitted, load), self.learns_noise)
        else:  # MacKay's update
            residual = user_power(self.Y[users] - fitted) * (fitted[0].size / self.count)
            total = (residual + self.outside[users]) / (1 - load)
            self._set_noise(users, np.minimum(total - self.rounding[users], 1))

    def log_rest(self, users: Users) -> Array:
        """What each user's log-evidence holds besides ln p(Y)."""
        noise, unused = self.noise[users], self.count - self.Y[0].size
        outside = self.count * self.outside[users] / noise + unused * np.log(noise)
        rest: Array = self.log_cells[users] - self.weight * outside
        return rest

    def proven_noise(self) -> Array | None:
        """(K,) a floor under the thermal noise, if some samples hold nothing else."""
        if (unused := self.count - self.Y[0].size) < 8 or self.coarse:
            return None
        seen = self.outside * self.count / unused - 4 * self.rounding  # some may be clipped
        proven: Array = np.where(seen > NOISE_FLOOR, seen, 0)
        return proven

    def _set_noise(self, users: Users, thermal: Array) -> None:
        """The channel's ``power`` is what the noise leaves, or the least that could be noticed."""
        self.thermal[users] = thermal = np.maximum(thermal, NOISE_FLOOR)
        self.noise[users] = thermal + self.rounding[users]
        self.power[users] = np.maximum(1 - thermal, np.minimum(thermal, 1) / 2 / self.count**0.5)

    def _pool_power(self, problem: Problem) -> None:
        """Shrink a cluster's SNRs together, by James and Stein, as far as chance explains them."""
        own = -np.log(self.thermal)
        apart = own - problem.to_users(problem.cluster_sum(own) / problem.sizes)
        chance = np.maximum(problem.sizes - 3, 0) / (self.weight * self.count)
        shrink = np.minimum(chance / (problem.cluster_sum(apart**2) + 1e-30), 1)
        pooled = self.thermal * np.expm1(own - problem.to_users(shrink) * apart)
        chance = problem.to_users(1 - shrink + shrink / problem.sizes) / self.count
        self.power[:] = np.maximum(pooled, np.minimum(self.thermal, 1) / 2 * np.sqrt(chance))

    def _measure_outside(self, users: Users) -> None:
        if self.Y[0].size < self.count:
            within = self.axes.of_users(users).forward(self.Y[users])
            self.outside[users] = user_power(self.received[users] - within)

    def _leave_out(self, users: Users, fitted: Array, load: Array) -> tuple[Array, Array]:
        """The mean and variance of each sample of Phi X, given all the other samples."""
        own, power = load[:, None, None, None], self.power[users]
        mean = (self.axes.of_users(users).forward(fitted) - own * self.received[users]) / (1 - own)
        # The received power is known, and repeated pilots repeat their rounding errors.
        mean *= np.sqrt(power / np.maximum(user_power(mean), power))[:, None, None, None]
        variance = np.maximum(self.noise[users] * load / (1 - load), self.rounding[users] / 10)
        return mean, np.minimum(variance, power)

    def _match_cells(self, users: Users, mean: Array, variance: Array, learn: bool) -> None:
        """Gaussian samples that say as much of Phi X ~ N(mean, variance) as the cells do."""
        total = variance + self.thermal[users]
        deviation = np.sqrt(total / (2 * self.weight))[:, None]
        centre = as_real(mean).reshape(len(mean), -1)
        lower, upper = (self.cells[users].swapaxes(0, 1) - centre) / deviation
        log_mass, shift, spread = truncated_moments(lower, upper)
        gain = np.maximum(1 - spread.mean(axis=1, keepdims=True), 1e-3)

        stand_in = (centre + deviation * shift / gain).astype(np.float32)
        self.received[users] = stand_in.view(self.Y.dtype).reshape(mean.shape)
        self.Y[users] = self.axes.of_users(users).adjoint(self.received[users])
        self._measure_outside(users)
        log_density = -(shift**2 / gain + np.log(deviation**2 / gain)) / 2
        self.log_cells[users] = (log_mass - log_density).sum(axis=1)
        misfit = user_power(shift) / gain[:, 0]
        if learn:
            self._set_noise(users, np.minimum(self.thermal[users] * misfit, 1))
        noise = np.maximum(total / gain[:, 0] - variance, self.thermal[users])
        self.noise[users] = noise * np.maximum(misfit / 2, 1)


def _principal_axes(sensing: Sensing) -> tuple[Sensing, Sensing]:
    """Phi on the eigenvectors of Phi Phi^H, less those that it does not reach, and those axes."""
    Phi = sensing.Phi.astype(np.complex64 if sensing.Phi.dtype.kind == "c" else np.float32)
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
        if not (kept := energy > 1e-11 * energy.max()).all():
            rotated, axes = rotated[..., kept, :], axes[..., kept]
    return Sensing(rotated, sensing.grid), Sensing(axes)
