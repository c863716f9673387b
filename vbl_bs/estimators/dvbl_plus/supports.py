"""With few pilots: the average over the likeliest supports, found by beam search.

Several supports then explain the samples almost equally well, and a method that settles on one
is sure of itself and often wrong. Arrays are (B runs of users, J of their sets of pilots,
W supports, ...), in units of the noise.
"""

from math import comb, log

import numpy as np
from scipy.special import logsumexp, softmax

from vbl_bs.estimators.dvbl_plus import angles
from vbl_bs.estimators.dvbl_plus.fit import Fit, blend
from vbl_bs.estimators.dvbl_plus.plain import flat_lmmse
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, user_power

_WIDTH = 16  # supports of each size
_LEAKAGE, _PATH_LEAKAGE = 1e-3, 0.2  # the share of a channel that may lie outside its support
_PATH_COST = 1.5  # nats: where rows do as well, they win
_MISJUDGED = 30.0  # the factor by which its rows' power may differ from the first guess


def search_rows(samples: Samples, size: int) -> Fit:
    """Each run of ``size`` users has one support on the grid."""
    beam = Beam(samples, samples.sensing, size, _LEAKAGE)
    return _search(beam, max(samples.sensing.pilots - 1, 1))


def search_paths(samples: Samples) -> Fit:
    """Each user has a path or two off the grid, which its antennas would make look like rows."""
    beam = Beam(samples, samples.sensing.derived(angles.oversampled), 1, _PATH_LEAKAGE)
    fit = _search(beam, min(samples.sensing.pilots - 2, 2))
    return fit._replace(log_evidence=fit.log_evidence - _PATH_COST)


def _search(beam: "Beam", most_rows: int) -> Fit:
    """Every number of rows is equally likely. What they leave is estimated as white leakage."""
    fits, size = [], beam.size
    for _ in range(most_rows):
        beam.grow()
        fits.append(beam.fit())
    total = logsumexp([size * fit.log_evidence for fit in fits], axis=0) - log(len(fits))
    fit, samples = blend(fits, size, doubt=1), beam.samples
    on_grid = fit.X.shape[-1] == samples.sensing.rows
    X = fit.X if on_grid else angles.to_grid(fit.X, samples.sensing)
    residual = samples.Y - samples.sensing.forward(X)
    leaked = np.clip(user_power(residual) - samples.noise, 0, beam.leakage * samples.power)
    X += flat_lmmse(samples, residual, leaked)[0]
    return fit._replace(X=X, log_evidence=total / size)


class Beam:
    """Supports ``on`` (B, W, N) of equal size, whose rows have the variance ``v``.

    Each keeps C^-1, s and q as in ``posterior``, with Y^H C^-1 Y as ``misfit`` and ln det C.
    """

    def __init__(self, samples: Samples, sensing: Sensing, size: int, leakage: float) -> None:
        self.samples, self.size, self.leakage, self.rows = samples, size, leakage, 0
        users, sets, self.columns, T = samples.Y.shape
        N, runs = sensing.rows, (users // size, size * sets)
        noise = samples.noise.astype(float)
        Y = (samples.Y / np.sqrt(noise)[:, None, None, None]).reshape(*runs, -1, T)
        Phi = sensing.Phi.astype(np.result_type(sensing.Phi, float))
        self.Phi = np.broadcast_to(Phi, (users, sets, T, N)).reshape(*runs, T, N)
        self.snr = (samples.power / noise).repeat(sets).reshape(*runs, 1)
        self.v = self.snr[..., None] * samples.sensing.rows / max(T / 3, 1)

        self.on = np.zeros((runs[0], 1, N), bool)
        self.log_prior = np.zeros((runs[0], 1))  # minus infinity marks a place left empty
        self.inverse = np.broadcast_to(np.eye(T), (*runs, 1, T, T))
        self.s, self.q = abs2(self.Phi).sum(axis=2)[:, :, None], (Y @ self.Phi.conj())[:, :, None]
        self.misfit, self.log_det = abs2(Y).sum(axis=(2, 3))[..., None], np.zeros((*runs, 1))
        self._names = np.random.default_rng(0).integers(2**55, size=N)  # a support's is their sum

    def grow(self) -> None:
        """Try every further row on every support, and keep the best by rank-one updates."""
        self.rows += 1
        gain = self.v / (1 + self.v * self.s)
        misfit = self.misfit[..., None] - gain * abs2(self.q).sum(axis=3)
        log_det = self.log_det[..., None] + np.log(self.v / gain)
        # Rows that are still missing act as noise of unknown level.
        used, spare = self.rows, max(self.Phi.shape[2] - self.rows, 1e-9)
        level = np.maximum((misfit / self.columns - used) / spare, 1)
        cost = log_det + np.minimum(misfit / self.columns, used + spare) + spare * np.log(level)
        parent, row = self._choose(self.log_prior[..., None] - cost.sum(axis=1))

        run, link = np.indices(self.snr.shape, sparse=True)[:2]
        parents, row = (run, link, parent[:, None]), row[:, None]
        self.misfit, self.log_det, gain = (x[*parents, row] for x in (misfit, log_det, gain))
        inverse, gain = self.inverse[parents], gain[..., None]
        w = (inverse @ self.Phi[run, link, :, row][..., None])[..., 0]
        overlap = w @ self.Phi.conj()
        self.inverse = inverse - (gain * w)[..., None] * w.conj()[..., None, :]
        self.s = np.maximum(self.s[parents] - gain * abs2(overlap), 0)
        added = gain * self.q[*parents, :, row]
        self.q = self.q[parents] - added[..., None] * overlap[..., None, :]

    def _choose(self, scores: Array) -> tuple[Array, Array]:
        """The best of ``scores`` (B, W, N), each support once: their parents and new rows."""
        run = np.arange(len(scores))[:, None]
        names = ((self.on @ self._names)[..., None] + self._names).reshape(len(run), -1)
        scores = np.where(self.on, -np.inf, scores).reshape(names.shape)
        count = min(4 * _WIDTH, scores.shape[1])
        best = np.argpartition(-scores, count - 1)[:, :count]
        best = best[run, np.lexsort((-scores[run, best], names[run, best]))]
        scores, names = scores[run, best], names[run, best]
        scores[:, 1:][names[:, 1:] == names[:, :-1]] = -np.inf
        kept = np.argsort(-scores)[:, :_WIDTH]

        parent, row = np.divmod(best[run, kept], self.on.shape[2])
        self.on = self.on[run, parent] | (row[..., None] == np.arange(self.on.shape[2]))
        self.log_prior = np.where(np.isfinite(scores[run, kept]), 0, -np.inf)
        return parent, row

    def fit(self) -> Fit:
        """The average over these supports. Each user's power and leakage are fitted to each."""
        samples, (T, N) = self.samples, self.Phi.shape[2:]
        g = self.v * self.on[:, None]
        x = g[..., None, :] * self.q
        inside = np.vecdot(x, self.q).real.sum(axis=3) / self.columns + 1e-9
        outside = np.maximum(self.misfit / self.columns - inside, 1e-9)
        used = np.clip(np.vecdot(g, self.s), 1e-6, T - 1e-3)
        power = np.clip(inside / used, 1 / _MISJUDGED, _MISJUDGED)
        level = np.clip(outside / (T - used), 1, 1 + self.leakage * self.snr)
        cost = inside / power + used * np.log(power) + outside / level + (T - used) * np.log(level)
        logs = self.log_prior - samples.weight * self.columns * (self.log_det + cost).sum(axis=1)

        shares = softmax(logs, axis=1)[:, None]
        mean = np.einsum("bjw,bjw...->bj...", shares, x)
        spread = abs2(x - mean[:, :, None]).mean(axis=(3, 4))
        variance = level * np.maximum(g * (1 - g * self.s), 0).mean(axis=3) + level - 1
        error = np.vecdot(shares, spread + variance).reshape(len(samples.Y), -1).mean(axis=1)
        total = (logsumexp(logs, axis=1) - log(comb(N, self.rows))).repeat(self.size) / self.size
        units = samples.weight * samples.Y[0].size * np.log(samples.noise)
        return Fit(
            mean.reshape(*samples.Y.shape[:3], N) * np.sqrt(samples.noise)[:, None, None, None],
            error * samples.noise,
            samples.thermal.copy(),
            samples.log_rest(slice(None)) - units + total,
        )
