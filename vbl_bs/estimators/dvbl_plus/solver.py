"""The Gaussian posterior of many columns with variances of their own, from one factorisation.

A set of users is factorised once, at its mean variances. That preconditions conjugate gradients
for each column's z = C^-1 Y, and gives each row's cavity variance tau, which each column scales.
"""

import numpy as np
from scipy import fft

from vbl_bs.estimators.dvbl_plus.batch import Batch
from vbl_bs.estimators.dvbl_plus.cavity import UNSEEN
from vbl_bs.estimators.posterior import inverse
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2

_SOLVED = 0.1  # of the noise's power
_MAX_STEPS = 40


class Solver(Batch):
    """``z`` (K, P, C, R) and ``q`` = Phi^H z (K, P, C, D). The posterior mean is g q.

    With ``delays``, axis P of q counts delays while that of z counts subbands.
    """

    def __init__(self, sensing: Sensing, Y: Array, delays: bool) -> None:
        self.sensing, self.delays = sensing, delays
        self.z = np.zeros_like(Y)
        self.q = np.zeros((*Y.shape[:-1], sensing.rows), Y.dtype)

    def factorise(self, g: Array, noise: Array, size: int) -> None:
        """For each run of ``size`` users, with variances g (K, P, C, D) and noise (K,)."""
        self.set_g = g.reshape(len(g) // size, -1, g.shape[-1]).mean(axis=1)
        self.set_noise = noise.reshape(-1, size).mean(axis=1)
        s, inverses, log_dets = inverse(self.sensing, self.set_g, self.set_noise)
        self.inverse, log_det = inverses.mT, log_dets.mean(axis=1)

        def spread(x: Array) -> Array:
            return x.repeat(size, axis=0).reshape(len(g), 1, 1, -1)

        s = s.mean(axis=1) + UNSEEN
        tau = np.maximum(1 / s - self.set_g, 1e-5 * self.set_g)
        load = np.minimum(np.vecdot(s, self.set_g), 0.9999 * self.sensing.pilots)
        self.tau, self.set_total = spread(tau), spread(tau + self.set_g)
        self.set_load, self.set_log_det = spread(load), spread(log_det)
        self.room = spread((self.sensing.pilots - load) / self.set_noise)  # tr C^-1
        self.scale = np.ones((len(g), 1, g.shape[2], 1), g.dtype)

    def weigh(self, g: Array, noise: Array) -> Array:
        """g s: how far the samples determine each entry, from 0 to 1.

        A Newton step scales tau until each column's degrees of freedom add up: those that its
        entries take, and those left to the noise, make the number of pilots.
        """
        share = g / (g + self.scale * self.tau)
        taken, squares = share.sum(axis=-1, keepdims=True), np.vecdot(share, share)[..., None]
        taken, squares = (_over_sets(x) / g.shape[1] for x in (taken, squares))
        left = self.room * noise[:, None, None, None] / self.scale
        step = (taken + left - self.sensing.pilots) / (np.maximum(taken - squares, 0) + left)
        self.scale = self.scale * np.exp(np.minimum(np.maximum(step, -1), 1))
        self.total = g + self.scale * self.tau
        determined: Array = g / self.total
        return determined

    def improve(self, Y: Array, g: Array, noise: Array) -> Array:
        """One step towards C z = Y. Returns a guess at q that gives each row its own step."""
        noise = noise[:, None, None, None]
        residual = self._restart(Y, g, noise)
        direction = self._precondition(residual)
        change = self._adjoint(direction)
        guess: Array = self.q + change * (self.set_total / self.total)
        curvature = _dot(change, g * change) + noise * _dot(direction, direction)
        self._move(_dot(residual, direction) / curvature, direction, change)
        return guess

    def converge(self, Y: Array, g: Array, noise: Array) -> Array:
        """Conjugate gradients, until each column's residual is well below the noise.

        Returns what each user (K,) has left over that, in units of the noise.
        """
        noise = noise[:, None, None, None]
        residual = self._restart(Y, g, noise)
        allowed = _SOLVED * noise * Y[0, :, 0].size
        direction, last = np.zeros_like(Y), np.ones(1, g.dtype)
        for _ in range(_MAX_STEPS):
            unsolved = _dot(residual, residual) > allowed
            if not unsolved.any():
                break
            whitened = self._precondition(residual)
            size = _dot(residual, whitened)
            direction, last = whitened + unsolved * size / last * direction, size
            change = self._adjoint(direction)
            pushed = self.forward(g * change) + noise * direction
            step = unsolved * size / _dot(direction, pushed)
            self._move(step, direction, change)
            residual -= step * pushed
        left = np.maximum(_dot(residual, residual) - allowed, 0) / noise
        total: Array = left.sum(axis=(1, 2, 3))
        return total

    def _restart(self, Y: Array, g: Array, noise: Array) -> Array:
        """Resize z to suit variances that have moved since it was found. Returns Y - C z."""
        pushed = self.forward(g * self.q) + noise * self.z
        resize = _dot(self.z, Y) / _dot(self.z, pushed)
        self.z, self.q = resize * self.z, resize * self.q
        residual: Array = Y - resize * pushed
        return residual

    def _move(self, step: Array, direction: Array, change: Array) -> None:
        self.z += step * direction
        self.q += step * change

    def compare(self, determined: Array) -> tuple[Array, Array]:
        """For each user (K,): ln det C over its columns, and their divergence from the set's C."""
        ratio = self.total / (self.set_total * self.scale)
        log_ratio = np.log(ratio).sum(axis=-1, keepdims=True)
        extra = determined.sum(axis=-1, keepdims=True) - self.set_load
        log_det = self.set_log_det + log_ratio + self.sensing.pilots * np.log(self.scale) - extra
        divergence = ratio.sum(axis=-1, keepdims=True) - ratio.shape[-1] - log_ratio
        return log_det.sum(axis=(1, 2, 3)), divergence.mean(axis=(1, 2, 3)) / self.sensing.pilots

    def error_var(self, g: Array, probes: Array | None) -> Array:
        """(K,) the posterior variance of the channel, in which neighbouring angles' errors cancel.

        It is measured for each set along ``probes``, and scaled to each user by the entries' own.
        """
        own: Array = (g * self.scale * self.tau / self.total).mean(axis=(1, 2, 3))
        if probes is None:
            return own
        set_g, size = self.set_g[:, None, None], len(g) // len(self.set_g)
        z = self.sensing.forward(set_g * probes) @ self.inverse
        missed = np.vecdot(abs2(probes - self.sensing.adjoint(z)), set_g).mean(axis=(1, 2))
        measured = missed + self.set_noise * abs2(z).sum(axis=-1).mean(axis=(1, 2))
        entries = (set_g * (self.tau / self.set_total)[::size]).mean(axis=(1, 2, 3))
        scaled: Array = own * (measured / entries).repeat(size)
        return scaled

    def forward(self, x: Array) -> Array:
        """Phi x."""
        return self.sensing.forward(fft.ifft(x, axis=1, norm="ortho") if self.delays else x)

    def _adjoint(self, z: Array) -> Array:
        q = self.sensing.adjoint(z)
        return fft.fft(q, axis=1, norm="ortho") if self.delays else q

    def _precondition(self, residual: Array) -> Array:
        by_set = residual.reshape(len(self.inverse), -1, *residual.shape[1:])
        whitened: Array = by_set @ self.inverse[:, None]
        return whitened.reshape(residual.shape)


def _over_sets(x: Array) -> Array:
    total: Array = x if x.shape[1] == 1 else x.sum(axis=1, keepdims=True)
    return total


def _dot(a: Array, b: Array) -> Array:
    return _over_sets(np.vecdot(a, b).real[..., None]) + 1e-30
