"""E1 of the field: the Gaussian posterior of a window of frames, for a given spectrum g.

    C = A diag(g) A^H + diag(noise) = L L^H      z = C^-1 y      q = A^H z      x = g q

A single frame is a window of one. Samples are (B teams, U users, M antennas, J pieces, W frames,
teeth, T pilots). An owner is a run of columns with one C: a team, a user or one of its antennas.
"""

from __future__ import annotations

from copy import copy
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np
from einops import rearrange

from vbl_bs.estimators import lapack
from vbl_bs.estimators.dvbl_plus.field.lattice import DOPPLER, Lattice
from vbl_bs.estimators.dvbl_plus.field.linear import Linear, over_time
from vbl_bs.estimators.posterior import SINGLE_CONDITION
from vbl_bs.signal.algebra import Array, abs2, as_real

MISSING = 1e12  # the noise of a sample that was not received, in a channel of unit power
NOW = np.zeros(1)
_PROBED = 2**12  # cells times probes. Their scatter is then below that of the samples themselves
_TESTS = 8  # pilots on which a column's error is measured, which leaves it within about 1 dB
_DELAYS = 12  # of a window at a time, whose waves over all Dopplers then stay in a core's cache
_BY_FRAME = (2, 3, 5, 6)  # the axes of samples that a sum for each user and frame runs over


class Posterior:
    """For spectra g (B, 1 or U, *shape), samples y, and their ``noise``, which broadcasts to y.

    Whoever shares a spectrum, a noise and pilots also shares a factor L. The ``seed`` draws probes.
    """

    def __init__(
        self, linear: Linear, lattice: Lattice, g: Array, y: Array, noise: Array, seed: int = 0
    ) -> None:
        self.linear, self.lattice, self._seed = linear, lattice, seed
        self.y = y = y.astype(linear.dtype, copy=False)
        teams, users, *_ = y.shape
        self.g = g.astype(y.real.dtype, copy=False)
        apart = max(g.shape[1], *noise.shape[1:3]) > 1 or len(linear.pilots) > teams
        self._owners = teams, users if apart else 1, noise.shape[2]
        self._pieces = max(noise.shape[3], linear.pilots.shape[1])
        self._weights = lattice.on_even_angles(self.g)
        self._lagged = self._for_owners(lattice.correlation(self._weights))
        self.received = np.broadcast_to(noise < MISSING, y.shape)

        lags = linear.times[:, None] - linear.times
        C = linear.covariance(self._lagged, self._dopplers(lags), self._pieces)
        diagonal = np.einsum("...ii->...i", C)
        # Rounding must not make C indefinite, so the noise is no less than the precision resolves.
        resolved = 8 * np.finfo(C.dtype).eps * diagonal.real.sum(axis=2, keepdims=True)
        by_owner = (*self._owners, self._pieces, *y.shape[4:])
        raised = np.maximum(np.broadcast_to(noise, by_owner).reshape(diagonal.shape), resolved)
        diagonal += raised
        self.noise = raised.astype(self.g.dtype).reshape(by_owner)
        factorise = lapack.routine("potrf", C.dtype)
        for matrix in rearrange(C, "owner piece i j -> (owner piece) j i"):
            factorise(matrix, clean=0, overwrite_a=1)  # LAPACK sees L^T, in the upper half
        self._L = C
        self._log_variances = 2 * np.log(diagonal.real).reshape(by_owner)
        self._solve()

    def given(self, y: Array) -> Posterior:
        """For other samples with the same covariance."""
        other = copy(self)
        other.y = y
        other._solve()
        return other

    def whiten(self, x: Array) -> Array:
        """L^-1 x, for x (B, U, M, ..., J, W, teeth, T)."""
        return self._divide(x, transposed=False)

    def surprise(self) -> Array:
        """(B, U, W) -ln p of each frame's samples, given the frames before it."""
        terms = (abs2(self.innovations) + self._log_variances) * self.received
        return np.asarray(terms.sum(axis=_BY_FRAME, dtype=float) / self.linear.band.overlap)

    def total(self, x: Array) -> Array:
        """(B, U, W) the sum of x over each frame's received samples, each counted once."""
        terms = x * self.received
        return np.asarray(terms.sum(axis=_BY_FRAME, dtype=float) / self.linear.band.overlap)

    def expected(self) -> Array:
        """The mean of the last frame's samples given the frames before: y without its W axis."""
        count = self.y.shape[5] * self.y.shape[6]
        past = self._by_factor(self.innovations)[..., :-count]
        mean = past @ self._L[:, :, -count:, :-count].mT
        return self._by_column(mean).reshape(self.y[:, :, :, :, 0].shape)

    @cached_property
    def precision(self) -> Array:
        """The diagonal of C^-1, which broadcasts to y."""
        return np.asarray(abs2(self._probes).sum(axis=3))

    @cached_property
    def freedom(self) -> Array:
        """(B, U) the degrees of freedom that the channel takes from the samples."""
        by_frame = self.total(1 - self.noise * self.precision)
        return np.asarray(np.maximum(by_frame.sum(axis=2), 0))

    def room(self) -> Array:
        """(B or 1,) the most degrees of freedom of one column, on each team's own pilots."""
        room = self.linear.room
        return np.asarray(room.reshape(min(len(room), len(self.y)), -1).mean(axis=1), np.float32)

    def power_ratio(self) -> Array:
        """(B, U) the channel's power as the samples find it, over the spectrum's (MacKay)."""
        explained = self.total(((self.y - self.noise * self.z).conj() * self.z).real).sum(axis=2)
        return np.asarray((np.maximum(explained, 0) + 1) / (self.freedom + 1))

    def energy(self, z: Array) -> Array:
        """|A^H z|^2 in each cell: (B, owners, columns, J, W, teeth, T) -> (B, owners, *shape).

        It is summed over the columns, the pieces and the polarisations.
        """
        linear, (teams, members) = self.linear, z.shape[:2]
        z = rearrange(z, "team owner ... -> (team owner) ...")
        moving = len(linear.times) > 1
        angles = linear.responses.shape[6]
        delays = 2 * linear.band.width - 1
        energy = np.empty((len(z), self.lattice.shape[DOPPLER], delays, angles), self.g.dtype)
        for owners, q in linear.adjoints(z, most=1 if moving else len(z)):
            if not moving:
                _add_squares(q, out=energy[owners])
                continue
            waves = self._doppler_waves[owners.start // members]
            for first in range(0, delays, _DELAYS):
                some = slice(first, first + _DELAYS)
                _add_squares(over_time(waves[None], q[:, :, some]), out=energy[owners, :, some])
        return self.lattice.in_cells(energy.reshape(teams, members, *energy.shape[1:]))

    def sensitivity(self) -> Array:
        """(B, 1 or U, *shape) a^H C^-1 a in each cell: the mean of one column's ``energy``."""
        probes = rearrange(self._probes, "team u rx probe ... -> team u (rx probe) ...")
        share = self.y.shape[3] / self._pieces / self._owners[2]
        return np.asarray(self.energy(probes) * np.float32(share))

    def channel(self, times: Array, shift: int = 0, factors: Array | None = None) -> Array:
        """The posterior mean at the ports, at ``times``, and ``shift`` subbands beyond each tooth.

        It is (B, U, M, J, times, teeth, N), and lacks the ports' own gains. Each cell of delay is
        multiplied by its ``factors`` (B, G).
        """
        linear, (teams, users, *_) = self.linear, self.y.shape
        delays = self.lattice.even_delays(shift)
        if shift and factors is not None:
            delays = delays * factors[:, None]
        delays = delays.astype(linear.dtype if shift else self.g.dtype)
        weights = (delays[:, None, None] @ self._weights).repeat(users // self.g.shape[1], axis=1)
        weights = rearrange(weights, "team user ... -> (team user) ...")
        dopplers = self.lattice.dopplers(times[:, None] - linear.times).astype(linear.dtype)
        dopplers = np.broadcast_to(dopplers, (teams, *dopplers.shape[1:])).repeat(users, axis=0)

        z = rearrange(self.z, "team user ... -> (team user) ...")
        h = np.empty((*z.shape[:3], len(times), z.shape[4], linear.pilots.shape[5]), z.dtype)
        for owners, q in linear.adjoints(z, most=len(z)):
            q = q.reshape(*q.shape[:4], -1, weights.shape[3])
            for place in range(len(times)):
                gains = over_time(dopplers[owners, place], weights[owners])
                gains = rearrange(gains, "owner w delay angle -> w delay owner 1 angle")
                x = rearrange((q * gains).sum(axis=1), "j delay o c angle -> j delay (o c angle)")
                waves = linear.at_teeth(x).reshape(len(q), z.shape[4], q.shape[3], z.shape[1], -1)
                at_ports = linear.aperture.at_ports(waves)
                h[owners, :, :, place] = rearrange(
                    at_ports, "j tooth o rx port -> o rx j tooth port"
                )
        return h.reshape(teams, users, *h.shape[1:])

    def variance(self, times: Array) -> Array:
        """(B, 1 or U, times) the posterior variance: what further pilots would still learn."""
        linear, width = self.linear, self.linear.band.width
        tests, teeth = _tests(linear)
        # (tests, P, J, W, teeth, T, A): each test's responses times those of each sample
        products: Any = sum(
            linear.responses[..., pol, :] * test.conj()[:, None, None, None, None, None]
            for pol, test in enumerate(tests.swapaxes(0, 1))
        )
        prior = self._lagged[:, :, width - 1].real.sum(axis=1) @ abs2(tests).sum(axis=(0, 1))
        shared = np.empty((len(prior), _TESTS, self._pieces, *self.y.shape[4:]), linear.dtype)
        variances = []
        for time in times:
            correlation = over_time(self._dopplers(linear.times - time), self._lagged)
            by_slot = rearrange(correlation, "owner w lag angle -> w lag owner angle")
            for (own, run), (test, tooth) in product(linear.runs(len(prior)), enumerate(teeth)):
                lagged = by_slot[:, width - 1 - tooth :][:, :width, run]
                shared[run, test] = np.moveaxis(lagged @ products[test, own].mT, 3, 0)
            learned = abs2(self.whiten(shared)).sum(axis=(1, 2, 3, 4, 5)) / self._pieces
            variances.append(abs(prior - learned).reshape(self._owners).mean(axis=2) / _TESTS)
        return np.stack(variances, axis=2)

    def _solve(self) -> None:
        self.innovations = self.whiten(self.y)  # each sample less what the earlier ones foretold
        self.z = self._divide(self.innovations.conj(), transposed=True).conj()

    @cached_property
    def _probes(self) -> Array:
        """(*owners, probes, J, W, teeth, T): z for samples that the model draws (Hutchinson)."""
        _, members, antennas = self._owners
        samples = self._L.shape[2]
        columns = self.y.shape[1] * self.y.shape[2] // (members * antennas)
        # A window's many cells pool their probes. An owner with many columns can afford more.
        count = max(_PROBED // self.g[0, 0].size, 2 if len(self.linear.times) > 1 else 4)
        count = min(count * min(-(-columns // 2), 2), samples)
        white = _white((members, antennas, count, 1, samples), self._seed, self.y.dtype)
        white = np.broadcast_to(white, (*self._owners, count, self._pieces, samples))
        return self._divide(white.reshape(*white.shape[:5], *self.y.shape[4:]), True).conj()

    @cached_property
    def _doppler_waves(self) -> Array:
        """(B, V, W) the conjugate of the wave in the middle of each Doppler cell."""
        edges = self.lattice.edges[DOPPLER]
        centres = (edges[:, 1:, None] + edges[:, :-1, None]) / 2
        waves = np.exp(-2j * np.pi * centres * self.linear.times).astype(self.y.dtype)
        return np.broadcast_to(waves, (len(self.y), *waves.shape[1:]))

    def _dopplers(self, lags: Array) -> Array:
        return self._for_owners(self.lattice.dopplers(lags).astype(self.y.dtype)[:, None])

    def _for_owners(self, x: Array) -> Array:
        """(B or 1, U or 1, ...) -> (O, ...)."""
        spread = np.broadcast_to(x[:, :, None], (*self._owners, *x.shape[2:]))
        return spread.reshape(-1, *x.shape[2:])

    def _divide(self, x: Array, transposed: bool) -> Array:
        """L^-1 x, or L^-T x."""
        solve = lapack.routine("trtrs", x.dtype)
        rows = np.array(self._by_factor(x), order="C")
        for place in np.ndindex(rows.shape[:2]):
            solve(self._L[place].T, rows[place].T, trans=not transposed, overwrite_b=1)
        return self._by_column(rows).reshape(x.shape)

    def _by_factor(self, x: Array) -> Array:
        """Samples as (O, factors of each, the columns that share a factor, n)."""
        owners, pieces, samples, _ = self._L.shape
        return x.reshape(owners, -1, pieces, samples).swapaxes(1, 2)

    @staticmethod
    def _by_column(rows: Array) -> Array:
        return rows.swapaxes(1, 2)


@lru_cache(64)
def _white(shape: tuple[int, ...], seed: int, dtype: np.dtype) -> Array:
    """Random phases, times a wave over the n samples for each probe. With n probes it is exact."""
    members, antennas, probes, _, samples = shape
    turns = np.random.default_rng(seed).random((members, antennas, 1, 1, samples))
    turns = turns + np.outer(np.arange(probes), np.arange(samples))[:, None] / probes
    return np.asarray(np.exp(2j * np.pi * turns) / probes**0.5, dtype)


def _add_squares(q: Array, out: Array) -> None:
    """|q|^2 of (J, V, D, owners, columns, pol x A), summed into (owners, V, D, A)."""
    parts = as_real(q).reshape(*q.shape[:4], -1, 2 * out.shape[3])
    squares = np.einsum("jvdocx,jvdocx->ovdx", parts, parts)
    np.add(squares[..., ::2], squares[..., 1::2], out=out)


def precision_for(samples: int, noise: Array) -> type:
    """Single precision, where the trace of C is small enough beside a unit channel's ``noise``."""
    return np.complex64 if samples < 2 * SINGLE_CONDITION * noise.min() else np.complex128


def _tests(linear: Linear) -> tuple[Array, Array]:
    """The responses (tests, pol, A) of random pilots, and (tests,) teeth from all over a piece."""
    aperture, rng = linear.aperture, np.random.default_rng(0)
    rows = aperture.polarisations * aperture.ports
    if aperture.dictionary is None:
        pilots = rng.choice([-1.0, 1.0], (_TESTS, rows))
    else:
        pilots = rng.choice([-1.0, 1.0], (_TESTS, len(aperture.dictionary))) @ aperture.dictionary
    places = (np.arange(_TESTS) + rng.random(_TESTS)) * linear.band.width / _TESTS
    return aperture.responses((pilots / rows**0.5).astype(linear.dtype)), places.astype(int)
