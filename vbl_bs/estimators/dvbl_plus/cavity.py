"""E1: what the samples say of each row, apart from that row's own prior.

Expectation propagation stands a Gaussian (m, g) in for each row's prior. The answer, called the
cavity, is an observation r = x + noise of variance tau. Approximate message passing finds it with
matrix products alone. The exact posterior is behind it, for the users that need it.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.batch import Users, index_of
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.posterior import Marginal, marginal
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, user_power

UNSEEN = 1e-6  # the precision of a row that the pilots miss
_DIVERGED = 30.0  # the residual's power over what message passing expects
_STEP, _EXACT_STEP = 0.7, 0.8  # damping, of sweeps and of exact rounds
_FULL_STEPS = 15  # exact rounds, after which the damping grows until a user that wavers stops


class Cavity:
    """``r`` (K, P, C, N), its mean |r|^2 as ``energy`` (K, P, N), and ``tau`` (K, P, N).

    ``tau`` is the model's ``predicted`` variance, widened where the residual belies it.
    """

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        users, sets, columns, _ = samples.Y.shape
        rows = samples.sensing.rows
        self.m, self.r = np.zeros((2, users, sets, columns, rows), samples.Y.dtype)
        self.g = samples.power[:, None, None].repeat(rows, axis=2)
        self.tau, self.predicted, self.energy = np.full((3, users, sets, rows), 1 / UNSEEN, "f4")
        # Among many rows to a pilot, some resemble the active ones, and for all users alike. So
        # the first rounds trust the cavity less, until the active rows have been taken out.
        self._caution = min(max(rows / (5 * samples.sensing.pilots) - 1, 0), 1)
        self.exact = np.zeros(users, bool)  # who has left message passing
        self.exact_rounds = np.zeros(users, int)
        self.log_evidence = np.full(users, -np.inf)  # ln p(Y) - ln p(r), from exact rounds

    def update(self, wanted: Array, sweeps: int) -> None:
        """Bring the ``wanted`` (K,) users up to date with their stand-ins."""
        if (users := index_of(wanted & ~self.exact)) is not None:
            self._pass_messages(users, sweeps)
        if (users := index_of(wanted & self.exact)) is not None:
            self._solve(users)
        self._caution /= 2

    def match(self, wanted: Array, gain: Array, slope: Array) -> None:
        """New stand-ins, for a posterior of mean ``gain`` r and variance ``slope`` tau."""
        # A row in doubt can be less sure than its cavity, which no Gaussian prior brings about.
        limit = np.minimum(np.maximum(gain - 10 * (slope - gain), 0.9), 0.99)
        slope = np.minimum(slope, limit)
        g = self.tau * slope / (1 - slope)
        if g.shape[1] > 1:
            g = g.mean(axis=1, keepdims=True)
        m = (gain - (1 - gain) * g / self.tau)[:, :, None] * self.r
        if wanted.all() and not self.exact.any():
            self.m, self.g = m, g
            return
        late = np.maximum(self.exact_rounds - _FULL_STEPS, 0)
        step = np.where(self.exact_rounds > 0, _EXACT_STEP ** (1 + late / 2), 1) * wanted
        step = step.astype(np.float32)[:, None, None]
        self.g = step * g + (1 - step) * self.g
        self.m = step[..., None] * m + (1 - step[..., None]) * self.m

    def mean(self, users: Users) -> Array:
        """The posterior mean under the stand-ins: it fits the samples even where EP wavers."""
        _, solved = self._marginal(users)
        mean: Array = self.m[users] + self.g[users, None] * solved.q
        return mean

    def restart(self, users: Array) -> None:
        """Go back to flat stand-ins, and on to exact rounds."""
        self.exact[users] = True
        self.m[users], self.g[users] = 0, self.samples.power[users, None, None]

    def _pass_messages(self, users: Users, sweeps: int) -> None:
        """Each sweep gives all rows one variance, for which C is diagonal on the principal axes."""
        samples = self.samples
        sensing = samples.sensing.of_users(users)
        squares, eigenvalues = sensing.derived(squared)
        Y, noise = samples.Y[users], samples.noise[users, None, None, None]
        m, g, r, tau = (
            self.m[users],
            self.g[users, :, None],
            self.r[users],
            self.tau[users, :, None],
        )
        last = None
        for _ in range(sweeps):
            total = g + tau
            h = g / total
            free = np.maximum(sensing.rows - h.sum(axis=-1, keepdims=True), 0.05 * sensing.rows)
            flat = np.vecdot(h, tau)[..., None] / free
            mean = r - m
            mean *= (g - flat) / total
            mean += m
            if last:
                mean *= _STEP
                mean += (1 - _STEP) * last[0]
                flat = _STEP * flat + (1 - _STEP) * last[1]
            last = mean, flat
            precision = 1 / (eigenvalues * flat + noise)
            whitened = (Y - sensing.forward(mean)) * precision
            reach = 1 / (squares.adjoint(precision) + UNSEEN)
            tau = np.maximum(reach - flat, 0.01 * reach)
            r = sensing.adjoint(whitened)
            r *= reach
            r += mean
        misfit = user_power(whitened) * (precision[0].size / precision.sum(axis=(1, 2, 3)))
        if misfit.max() < _DIVERGED:
            self._accept(users, r, tau[:, :, 0], misfit)
            return
        everyone, sound = np.arange(len(self.m))[users], misfit < _DIVERGED
        if sound.any():
            self._accept(everyone[sound], r[sound], tau[sound, :, 0], misfit[sound])
        self.restart(everyone[~sound])

    def _marginal(self, users: Users) -> tuple[Array, Marginal]:
        """Y - Phi m, and the posterior kernel's answer for it."""
        samples = self.samples
        sensing = samples.sensing.of_users(users)
        residual = samples.Y[users] - sensing.forward(self.m[users])
        return residual, marginal(sensing, self.g[users, 0], samples.noise[users], residual)

    def _solve(self, users: Users) -> None:
        samples = self.samples
        sensing = samples.sensing.of_users(users)
        m, g, noise = self.m[users], self.g[users], samples.noise[users]
        residual, (s, q, log_det) = self._marginal(users)
        alone = 1 / (sensing.column_energy / noise[:, None, None] + UNSEEN)
        tau = np.maximum(1 / (s + UNSEEN) - g, alone)
        power = abs2(q).mean(axis=2)
        unexplained = user_power(residual - sensing.forward(g[:, None] * q)) * residual[0].size
        rest = samples.log_rest(users) - samples.weight * unexplained / noise
        misfit = power.sum(axis=(1, 2)) / s.sum(axis=(1, 2))
        self._accept(users, m + (tau + g)[:, :, None] * q, tau, misfit)

        # ln N(Y; Phi m, C) - sum ln N(r; m, tau + g)
        spread = self.tau[users] + g
        rows = (power * ((tau + g) ** 2 / spread - g) + np.log(spread)).sum(axis=(1, 2))
        self.log_evidence[users] = rest + samples.weight * m.shape[2] * (rows - log_det.sum(axis=1))
        self.exact_rounds[users] += 1

    def _accept(self, users: Users, r: Array, tau: Array, misfit: Array) -> None:
        """``misfit`` (K,) is the residual's power over what was expected."""
        samples = self.samples
        chance = 0.5 / (samples.weight * samples.Y[0].size) ** 0.5
        self.r[users], self.predicted[users] = r, tau
        self.tau[users] = tau * (np.maximum(misfit - chance, 1) + self._caution)[:, None, None]
        self.energy[users] = abs2(r).sum(axis=2) * (1 / r.shape[2])
        if samples.adapts:
            self._refine_samples(users, tau)

    def _refine_samples(self, users: Users, tau: Array) -> None:
        """With the posterior behind the cavity, for those who still take full steps."""
        fresh = self.exact_rounds[users] <= _FULL_STEPS
        if len(users := np.arange(len(self.m))[users][fresh]):
            m, g = self.m[users], self.g[users]
            h = g / (g + tau[fresh])
            mean = m + h[:, :, None] * (self.r[users] - m)
            fitted = self.samples.sensing.of_users(users).forward(mean)
            self.samples.refine(users, fitted, m.shape[2] * h.sum(axis=(1, 2)))


def squared(sensing: Sensing) -> tuple[Sensing, Array]:
    """|Phi|^2 entry by entry, and its row sums: the eigenvalues of Phi Phi^H, (U, P, 1, R)."""
    squares = abs2(sensing.Phi)
    return Sensing(squares), squares.sum(axis=-1)[:, :, None]
