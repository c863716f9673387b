"""Beam search for the likeliest supports, one row at a time.

Arrays are (B runs of users, J of their sets of pilots, W supports, ...), in units of the noise.
"""

from collections.abc import Iterator

import numpy as np

from vbl_bs.estimators.dvbl_plus.fit import Fit
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2

_WIDTH, _WIDE = 16, 48  # supports of each size
_TINY_PILOTS, _TINY_ROWS = 8, 80  # up to here many supports tie, and a wide beam is cheap
_MISJUDGED = 30.0  # the factor by which a support's power may differ from the first guess


class Beam:
    """Supports ``on`` (B, W, N) of equal size, whose rows have the variance ``v``.

    Each keeps C^-1, s and q as in ``posterior``, with Y^H C^-1 Y as ``misfit`` and ln det C.
    ``variances`` (U, P, N) scale v, and ``favour`` (B, N) is each row's prior log-odds.
    """

    def __init__(
        self,
        samples: Samples,
        sensing: Sensing,
        size: int,
        leakage: float,
        variances: Array | float = 1,
        favour: Array | float = 0,
    ) -> None:
        self.samples, self.size, self.leakage, self.rows = samples, size, leakage, 0
        users, sets, self.columns, T = samples.Y.shape
        N, runs = sensing.rows, (users // size, size * sets)
        noise = samples.noise.astype(float)
        Y = (samples.Y / np.sqrt(noise)[:, None, None, None]).reshape(*runs, -1, T)
        Phi = sensing.Phi.astype(np.result_type(sensing.Phi, float))
        self.Phi = np.broadcast_to(Phi, (users, sets, T, N)).reshape(*runs, T, N)
        self.snr = (samples.power / noise).repeat(sets).reshape(*runs, 1)
        variances = np.broadcast_to(variances, (users, sets, N)).reshape(*runs, 1, N)
        self.v = self.snr[..., None] * samples.sensing.rows / max(T / 3, 1) * variances

        self.on = np.zeros((runs[0], 1, N), bool)
        self.log_prior = np.zeros((runs[0], 1))  # minus infinity marks a place left empty
        self.inverse = np.broadcast_to(np.eye(T), (*runs, 1, T, T))
        self.s, self.q = abs2(self.Phi).sum(axis=2)[:, :, None], (Y @ self.Phi.conj())[:, :, None]
        self.misfit, self.log_det = abs2(Y).sum(axis=(2, 3))[..., None], np.zeros((*runs, 1))
        self._favour = np.broadcast_to(favour, (runs[0], N))[:, None]
        self._log_totals = np.zeros((runs[0], N + 1))  # of the priors of supports in the first rows
        self._width = _WIDE if T <= _TINY_PILOTS and samples.sensing.rows <= _TINY_ROWS else _WIDTH
        self._names = np.random.default_rng(0).integers(2**55, size=N)  # a support's is their sum

    def fits(self, most_rows: int) -> Iterator[Fit]:
        """The fit of one row, then of two, and so on."""
        for _ in range(max(most_rows, 1)):
            self.grow()
            yield self.fit()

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
        parent, row = self._choose(self.log_prior[..., None] + self._favour - cost.sum(axis=1))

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
        count = min(4 * self._width, scores.shape[1])
        best = np.argpartition(-scores, count - 1)[:, :count]
        best = best[run, np.lexsort((-scores[run, best], names[run, best]))]
        scores, names = scores[run, best], names[run, best]
        scores[:, 1:][names[:, 1:] == names[:, :-1]] = -np.inf
        kept = np.argsort(-scores)[:, : self._width]

        parent, row = np.divmod(best[run, kept], self.on.shape[2])
        self.on = self.on[run, parent] | (row[..., None] == np.arange(self.on.shape[2]))
        taken = np.isfinite(scores[run, kept])
        self.log_prior = np.where(taken, np.vecdot(self.on, self._favour), -np.inf)
        totals = self._log_totals
        totals[:, 1:] = np.logaddexp.accumulate(totals[:, :-1] + self._favour[:, 0], axis=1)
        totals[:, 0] = -np.inf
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

        total = np.logaddexp.reduce(logs, axis=1)
        self.shares = np.exp(logs - total[:, None])
        shares = self.shares[:, None]
        mean = np.einsum("bjw,bjw...->bj...", shares, x)
        spread = abs2(x - mean[:, :, None]).mean(axis=(3, 4))
        variance = level * np.maximum(g * (1 - g * self.s), 0).mean(axis=3) + level - 1
        error = np.vecdot(shares, spread + variance).reshape(len(samples.Y), -1).mean(axis=1)
        total = (total - self._log_totals[:, -1]).repeat(self.size) / self.size
        units = samples.weight * samples.Y[0].size * np.log(samples.noise)
        return Fit(
            mean.reshape(*samples.Y.shape[:3], N) * np.sqrt(samples.noise)[:, None, None, None],
            error * samples.noise,
            samples.thermal.copy(),
            samples.log_rest(slice(None)) - units + total,
        )
