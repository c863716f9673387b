"""The observations as a linear Gaussian model: Y = Phi X + white noise.

Coarse quantizer cells and an unknown noise level both enter here, and are refined as the estimate
improves. Arrays are (K, P, C, ...): K users, P sets of pilots, and the C columns (subbands and
antennas) that share each set.
"""

from copy import copy
from typing import Self

import numpy as np
from einops import rearrange

from vbl_bs.estimators import lapack
from vbl_bs.estimators.posterior import marginal
from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, as_real, hermitian, user_power
from vbl_bs.signal.quantizer import truncated_moments

Users = slice | Array
EVERYONE = slice(None)
TINY = 1e-30  # keeps a ratio of two zeros finite
REFUTED = 8.0  # nats: the log-odds of four standard deviations
_COARSE_BITS = 4  # finer cells act as white noise


class Likelihood:
    """Y (K, P, C, R) with its ``noise`` (K,), of which ``thermal`` is not the quantizer's.

    If ``diagonal``, Y lies on the R principal axes of the pilots that each user received, so a flat
    prior leaves its samples independent. Otherwise it stays as it came, and ``valid`` marks what
    was received. ``count`` (K,) is the number of samples, and ``power`` (K,) is the channel's.
    ``weight`` is what a sample counts for in a log-likelihood: 1 if complex, and 1/2 if real.
    """

    def __init__(self, problem: Problem, diagonal: bool = True) -> None:
        job, users = problem.job, len(problem.Y)
        self.weight = 0.5 if job.is_real else 1.0
        self.learns_noise = not job.noise_known
        self.coarse = job.bits is not None and job.bits <= _COARSE_BITS
        self.adapts = self.learns_noise or self.coarse  # whether ``refine`` has work to do

        # The columns that share a set of pilots as it was sent, whatever gaps any user has.
        self.sent_columns = problem.Y.shape[1] * problem.Y.shape[2] // problem.sensing.Phi.shape[1]
        sensing, self._arrived = _arrivals(problem, fold_gaps=diagonal)
        self._axes: Sensing | None = None
        if diagonal or _has_spare_pilots(sensing, self._arrived):
            sensing, self._axes = sensing.derived(_principal_axes)
        self.sensing = sensing
        self.count = self._arrived.sum(axis=(1, 2, 3))
        samples = problem.Y.reshape(self._arrived.shape) * self._arrived
        self._samples = samples.astype("f" if job.is_real else "F")
        self.Y = self._project(EVERYONE, self._samples)
        self.valid = self._arrived
        if self._axes:
            whole = np.True_ if diagonal else self._arrived[..., :1]
            self.valid = np.broadcast_to(whole, self.Y.shape)
        self._spare = self.count - self.valid.sum(axis=(1, 2, 3))
        self._outside = np.zeros(users)  # the energy of the spare samples, which is all noise
        self._log_cells = np.zeros(users)
        self._measure_outside(EVERYONE)

        self._rounding = problem.total_noise - problem.noise
        self._least_noise = np.where(problem.live, NOISE_FLOOR, 1 / NOISE_FLOOR**0.5)
        self.thermal, self.noise, self.power = np.empty((3, users), np.float32)
        # A level that is far above all that was received is set aside, as if none were given.
        excess = self.weight * self.count * (np.log(problem.noise) + 1 / problem.noise - 1)
        unknown = (problem.noise > 1) & (excess > REFUTED) | self.learns_noise
        self.set_noise(EVERYONE, np.where(unknown, 1 / 2, problem.noise))
        if self.coarse and problem.cells:
            self._cells = rearrange(list(problem.cells), "edge k s m t -> k edge (s m t)")
            self._cells[~problem.live] = [[-1], [1]]
            self._match_cells(EVERYONE, np.zeros_like(self._samples), self.power, learn=False)

    def of_users(self, users: Array) -> Self:
        """A copy for some users, which is refined on its own."""
        part = copy(self)
        vars(part).update({k: v[users] for k, v in vars(self).items() if isinstance(v, np.ndarray)})
        part.sensing = self.sensing.of_users(users)
        part._axes = self._axes and self._axes.of_users(users)
        return part

    def refine(self, users: Users, residual: Array, freedom: Array) -> None:
        """Given Y less its posterior mean, and the degrees of freedom (K,) that this has used."""
        count = self.count[users]
        load = np.clip(freedom / count, 0, 1 - 1 / (1 + count) ** 2)
        if self.coarse:
            self._match_cells(users, *self._leave_out(users, residual, load), self.learns_noise)
            return
        unexplained = abs2(residual).sum(axis=(1, 2, 3)) + self._outside[users]
        noise = unexplained / (1 - load) / count  # MacKay's update
        self.set_noise(users, np.minimum(noise - self._rounding[users], 1))

    def log_rest(self, users: Users = EVERYONE) -> Array:
        """What each user's log-evidence holds besides ln p(Y)."""
        noise = self.noise[users]
        outside = self._outside[users] / noise + self._spare[users] * np.log(noise)
        return np.asarray(self._log_cells[users] - self.weight * outside)

    def under(self, g: Array) -> tuple[Array, Array, Array]:
        """s and q of ``marginal``, and (K,) the log-evidence, for row variances g (K, N)."""
        s, q, log_det = marginal(self.sensing, g, self.noise, self.Y)
        X = g[:, None, None] * q
        fit = abs2(self.Y - self.sensing.forward(X)).sum(axis=(1, 2, 3)) / self.noise
        fit += np.vecdot(q, X).real.sum(axis=(1, 2)) + self.Y.shape[2] * log_det.sum(axis=1)
        return s, q, self.log_rest() - self.weight * fit

    def proven_noise(self) -> Array:
        """(K,) a floor under the thermal noise, from the samples that no channel could explain."""
        fitted = self._arrived.any(axis=3).sum(axis=(1, 2)) * self.Y.shape[3]
        spare = np.maximum(self.count - fitted, 1)
        return np.asarray(np.maximum(self._outside / spare - self._rounding, 0) * (not self.coarse))

    def set_noise(self, users: Users, thermal: Array) -> None:
        """The channel's ``power`` is what the noise leaves, or the least that could be noticed.

        A user who received nothing keeps so high a level that its samples say nothing.
        """
        thermal = np.maximum(thermal, self._least_noise[users])
        self.thermal[users] = thermal
        self.noise[users] = thermal + self._rounding[users]
        noticeable = np.minimum(thermal, 1) / 2 / self.count[users] ** 0.5
        self.power[users] = np.maximum(1 - thermal, noticeable)

    def _project(self, users: Users, samples: Array) -> Array:
        return self._axes.of_users(users).adjoint(samples) if self._axes else samples.copy()

    def _restore(self, users: Users, Y: Array) -> Array:
        return self._axes.of_users(users).forward(Y) if self._axes else Y

    def _measure_outside(self, users: Users) -> None:
        if self.Y.shape != self._samples.shape:
            beyond = self._samples[users] - self._restore(users, self.Y[users])
            self._outside[users] = abs2(beyond).sum(axis=(1, 2, 3))

    def _leave_out(self, users: Users, residual: Array, load: Array) -> tuple[Array, Array]:
        """The mean and variance of each sample of Phi X, given all the other samples."""
        own = load[:, None, None, None]
        fitted = self._restore(users, self.Y[users] - residual)
        mean = (fitted - own * self._samples[users]) / (1 - own)
        # The received power is known, and repeated pilots repeat their rounding errors.
        power = self.power[users]
        found = user_power(mean) * mean[0].size / self.count[users]
        mean *= np.sqrt(power / np.maximum(found, power))[:, None, None, None]
        variance = self.noise[users] * load / (1 - load)
        return mean, np.minimum(np.maximum(variance, self._rounding[users] / 10), power)

    def _match_cells(self, users: Users, mean: Array, variance: Array, learn: bool) -> None:
        """Gaussian samples that say as much of Phi X ~ N(mean, variance) as the cells do."""
        parts = 1 + np.iscomplexobj(mean)
        arrived = rearrange(self._arrived[users].repeat(parts, axis=3), "k p c t -> k (p c t)")
        share = arrived / (parts * self.count[users, None])
        total = variance + self.thermal[users]
        deviation = np.sqrt(total / parts)[:, None]
        centre = rearrange(as_real(mean), "k p c t -> k (p c t)")
        lower, upper = (self._cells[users].swapaxes(0, 1) - centre) / deviation
        log_mass, shift, spread = truncated_moments(lower, upper)
        gain = np.maximum(1 - np.vecdot(share, spread), 1 / self.count[users])[:, None]

        matched = ((centre + deviation * shift / gain) * arrived).astype(np.float32)
        self._samples[users] = matched.view(self.Y.dtype).reshape(mean.shape)
        self.Y[users] = self._project(users, self._samples[users])
        self._measure_outside(users)
        log_density = -(shift**2 / gain + np.log(deviation**2 / gain)) / 2
        self._log_cells[users] = np.vecdot(arrived, log_mass - log_density)

        misfit = np.vecdot(share, shift**2) / gain[:, 0]
        if learn:
            self.set_noise(users, np.minimum(self.thermal[users] * misfit, 1))
        noise = np.maximum(total / gain[:, 0] - variance, self.thermal[users])
        self.noise[users] = noise * np.maximum(misfit / 2, 1)


def pilot_power(sensing: Sensing) -> Array:
    """(U, P, 1, T). On the principal axes these are the eigenvalues of Phi Phi^H."""
    return np.asarray(np.vecdot(sensing.Phi, sensing.Phi).real[:, :, None])


def _arrivals(problem: Problem, fold_gaps: bool) -> tuple[Sensing, Array]:
    """The pilots, and (K, P, C, T) which samples were sent and received.

    With ``fold_gaps``, a user's missing samples become silent pilots of its own.
    """
    sensing = problem.sensing
    arrived = np.broadcast_to(sensing.derived(pilot_power) > 0, problem.Y.shape)
    if problem.received is not None and not problem.received[problem.live].all():
        arrived = arrived & (problem.received | ~problem.live[:, None, None, None])
        if fold_gaps:
            Phi = sensing.Phi[:, :, None] * arrived[..., None]
            Phi = rearrange(Phi, "k subband rx pilot n -> k (subband rx) pilot n")
            gain = np.broadcast_to(sensing.gain, len(Phi))
            sensing = Sensing(Phi, sensing.grid, sensing.dictionary, gain)
    users, sets = len(arrived), sensing.Phi.shape[1]
    return sensing, arrived.reshape(users, sets, -1, sensing.pilots)


def _has_spare_pilots(sensing: Sensing, arrived: Array) -> bool:
    """Whether fewer samples can stand for each column's, as it has more pilots than rows."""
    return sensing.pilots > sensing.rows and bool((arrived == arrived[..., :1]).all())


def _principal_axes(sensing: Sensing) -> tuple[Sensing, Sensing]:
    """Phi on the eigenvectors of Phi Phi^H, less those that it does not reach, and those axes."""
    Phi = sensing.Phi.astype("F" if sensing.Phi.dtype.kind == "c" else "f")
    if sensing.pilots > sensing.rows:
        axes = np.linalg.svd(Phi, full_matrices=False).U
    else:
        axes = Phi @ hermitian(Phi)
        eigenvectors = lapack.routine("heevd" if Phi.dtype.kind == "c" else "syevd", Phi.dtype)
        for place in np.ndindex(axes.shape[:2]):  # NumPy's eigh would go to double precision
            axes[place] = eigenvectors(axes[place])
    rotated = hermitian(axes) @ Phi
    if len(Phi) == 1:  # users' own pilots keep every axis, whichever users share a node
        energy = np.vecdot(rotated, rotated).real.max(axis=(0, 1))
        if not (kept := energy > NOISE_FLOOR * energy.max()).all():
            rotated, axes = rotated[..., kept, :], axes[..., kept]
    return Sensing(rotated, sensing.grid, sensing.dictionary), Sensing(axes)
