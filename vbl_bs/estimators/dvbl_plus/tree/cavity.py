"""E1 of the tree: what the samples say of each row, apart from that row's own prior.

Expectation propagation (EP) puts a Gaussian site (m, g) in place of each row's prior. The answer,
called the cavity, is an observation r = x + noise of variance tau. Vector approximate message
passing (VAMP) gives all rows one g, and so finds it with matrix products alone.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY, Likelihood, Users, pilot_power
from vbl_bs.estimators.dvbl_plus.common.progress import DAMPING
from vbl_bs.estimators.posterior import marginal
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2

_UNSEEN = 1e-6  # the precision of a row that the pilots miss
_SWEEPS = 4  # of VAMP in a round, at most. They then cost about as much as the rest of it
_STEP = 0.7  # the damping of a sweep, without which it circles at high SNR
_FALL = 1e4  # of a site's variance, beyond which damping would keep the old one alive for long
_DIVERGED = 30.0  # the residual's power over what VAMP expects
_WIDEST = 0.9  # a posterior's variance over its cavity's. No Gaussian site brings about 1 or more


class Cavity:
    """``r`` (K, P, C, N), its mean |r|^2 as ``energy`` (K, P, N), and ``tau`` (K, P, N).

    ``tau`` is widened where the residual belies the model. ``log_evidence`` (K,) is
    ln p(Y) - ln p(r), and ``exact`` (K,) marks the users who have left VAMP.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        (users, sets, columns, _), rows = likelihood.Y.shape, likelihood.sensing.rows
        self.m, self.r = np.zeros((2, users, sets, columns, rows), likelihood.Y.dtype)
        self.g = likelihood.power[:, None, None].repeat(rows, axis=2)
        self.tau, self.energy = np.full((2, users, sets, rows), 1 / _UNSEEN, np.float32)
        self.log_evidence, self._misfit = np.zeros((2, users))
        self.exact = np.zeros(users, bool)
        self._rounds = 0

    def start_from(self, users: Array, variances: Array) -> None:
        """Give some ``users`` sites with known ``variances`` (K, N), too uneven for VAMP."""
        self.g[users, 0] = variances
        self.exact[users] = True

    def leave_vamp(self, users: Array) -> None:
        self.exact |= users

    def update(self, wanted: Array) -> None:
        """Bring the ``wanted`` (K,) users up to date with their sites.

        VAMP serves until it has cost as much as an exact round, or diverges.
        """
        columns, pilots = self.likelihood.sent_columns, self.likelihood.Y.shape[3]
        self._rounds += 1
        self.exact |= wanted & (self._rounds * _SWEEPS * columns > pilots)
        if (sweeping := wanted & ~self.exact).any():
            self._sweep(_index(sweeping), min(self._rounds, _SWEEPS))  # early sites are rough
            if (lost := sweeping & ~(self._misfit < _DIVERGED)).any():
                self.m[lost] = 0
                self.g[lost] = self.likelihood.power[lost, None, None]
                self.exact |= lost
        if (solving := wanted & self.exact).any():
            self._solve(_index(solving))

    def match(self, gain: Array, slope: Array, stride: Array) -> None:
        """Move the sites by ``stride`` (K,), for a posterior N(gain r, slope tau)."""
        slope = np.minimum(slope, np.clip(gain, _WIDEST, 1 - (1 - _WIDEST) ** 2))
        g = self.tau * slope / (1 - slope)
        g = g.mean(axis=1, keepdims=True) if g.shape[1] > 1 else g
        m = (gain - (1 - gain) * g / self.tau)[:, :, None] * self.r
        stride = np.where(self.exact, DAMPING * stride, stride > 0)  # VAMP damps its own sweeps
        if (stride < 1).any():
            step = stride.astype(np.float32)[:, None, None]
            kept = (1 - step) / (1 + step * self.g / (_FALL * g + TINY))
            g = kept * self.g + (1 - kept) * g
            m = kept[:, :, None] * self.m + (1 - kept[:, :, None]) * m
        self.m, self.g = m, g

    def _sweep(self, users: Users, sweeps: int) -> None:
        """With one variance ``flat`` for all rows, C is diagonal on the pilots' principal axes."""
        sensing = self.likelihood.sensing.of_users(users)
        squares = sensing.derived(_squared)
        eigenvalues = sensing.derived(pilot_power)
        Y = self.likelihood.Y[users]
        noise = self.likelihood.noise[users, None, None, None]
        m, g = self.m[users], self.g[users, :, None]
        r, tau = self.r[users], self.tau[users, :, None]
        last = None
        for _ in range(sweeps):
            inverse = 1 / (g + tau)
            flat = (np.vecdot(tau * inverse, g) / np.vecdot(tau, inverse))[..., None]
            mean = r - m
            mean *= (g - flat) * inverse
            mean += m
            if last:
                mean *= _STEP
                mean += (1 - _STEP) * last[0]
                flat = _STEP * flat + (1 - _STEP) * last[1]
            last = mean, flat
            precision = 1 / (eigenvalues * flat + noise)
            z = (Y - sensing.forward(mean)) * precision
            spread = 1 / (squares.adjoint(precision) + _UNSEEN)
            tau = np.maximum(spread - flat, _UNSEEN * spread)
            q = sensing.adjoint(z)
            r = q * spread
            r += mean
        fit = (abs2(z) / precision - np.log(precision)).sum(axis=(1, 2, 3))
        self._accept(users, r, q, tau[:, :, 0], flat[:, :, 0], fit, noise * z)

    def _solve(self, users: Users) -> None:
        """EP proper, from the exact posterior under the sites."""
        sensing = self.likelihood.sensing.of_users(users)
        m, g, noise = self.m[users], self.g[users], self.likelihood.noise[users]
        centred = self.likelihood.Y[users] - sensing.forward(m)
        s, q, log_det = marginal(sensing, g[:, 0], noise, centred)
        alone = 1 / (sensing.column_energy / noise[:, None, None] + _UNSEEN)
        tau = np.maximum(1 / (s + _UNSEEN) - g, alone)
        shift = g[:, None] * q
        residual = centred - sensing.forward(shift)
        fit = abs2(residual).sum(axis=(1, 2, 3)) / noise + np.vecdot(q, shift).real.sum(axis=(1, 2))
        fit += m.shape[2] * log_det.sum(axis=1)
        del shift  # a wide band's arrays are large
        r = np.add((tau + g)[:, :, None] * q, m, out=np.empty_like(m))
        self._accept(users, r, q, tau, g, fit, residual)

    def _accept(
        self, users: Users, r: Array, q: Array, tau: Array, g: Array, fit: Array, residual: Array
    ) -> None:
        """``fit`` (K,) is -ln N(Y; Phi m, C), and ``residual`` is Y less its posterior mean."""
        likelihood, columns = self.likelihood, r.shape[2]
        expected = tau + g
        s = 1 / expected
        power = abs2(q).sum(axis=2) * (1 / columns)
        self._misfit[users] = misfit = power.sum(axis=(1, 2)) / s.sum(axis=(1, 2))
        self.r[users] = r
        self.energy[users] = abs2(r).sum(axis=2) * (1 / columns)
        self.tau[users] = tau * np.maximum(misfit, 1)[:, None, None]
        spread = self.tau[users] + g  # ln N(r; m, tau + g) is taken out
        rows = (power * expected**2 / spread + np.log(spread)).sum(axis=(1, 2), dtype=float)
        own = likelihood.weight * (columns * rows - fit)
        self.log_evidence[users] = likelihood.log_rest(users) + own
        if likelihood.adapts:
            likelihood.refine(users, residual, columns * (g * s).sum(axis=(1, 2)))


def _index(mask: Array) -> Users:
    """An index that copies nothing when it takes all."""
    return slice(None) if mask.all() else np.flatnonzero(mask)


def _squared(sensing: Sensing) -> Sensing:
    return Sensing(abs2(sensing.Phi))
