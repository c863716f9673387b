"""E1 of the field: the Gaussian posterior for a given spectrum g.

    C = A diag(g) A^H + noise I        z = C^-1 y        q = A^H z        x = g q

An owner is a set of columns with one spectrum, and so one Cholesky factor of C: a cluster, a user
or one of its antennas. Arrays lead with O owners, and samples are (O, columns, J pieces, n).
``lattices`` has one for each equal run of owners, or None to skip the run.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.linalg import get_lapack_funcs

from vbl_bs.estimators.dvbl_plus.lattice import Lattice
from vbl_bs.estimators.dvbl_plus.likelihood import Likelihood, Users
from vbl_bs.estimators.dvbl_plus.pieces import MEMORY, Piece, batched
from vbl_bs.estimators.posterior import SINGLE_CONDITION
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, hermitian

Lattices = Sequence[Lattice | None]
NOW, NEVER = np.zeros(1), np.zeros(0)
PIECE = 512  # samples. Pieces share one spectrum, so the cost grows as the band and not its cube
_PROBES = 4  # for each pair of columns. Their scatter is then below that of the columns' own
_PROBED = 2**13  # points that cost no more to probe than to call for
_TESTS = 8  # pilots on which a column's error is measured, which leaves it within about 1 dB
_CACHE = 2**16  # numbers that stay in a core's cache


class Solved(NamedTuple):
    z: Array
    drawn: Array  # z for samples that the model would draw, whose energy is a^H C^-1 a (Hutchinson)
    misfit: Array  # (O,) -ln N(y; 0, C)
    error: Array  # (times, O) the posterior variance: what further pilots would still have to learn


class Linear:
    """The solves for the pilots of ``frames`` at ``times``, on a band of ``subbands``.

    ``bands`` (J, width) are the pieces, which overlap where their width does not divide the band.
    """

    def __init__(self, frames: Sequence[Sensing], times: Array, subbands: int, dtype: type) -> None:
        now, self.times, self.subbands = frames[-1], times, subbands
        self.grid, array = now.grid or (1, now.rows, 1), bool(now.grid)
        self.users, sets, pilots, _ = map(max, zip(*(f.Phi.shape for f in frames), strict=True))
        widest = (
            min(len(frames), 2) * PIECE // (len(frames) * pilots) * (np.dtype(dtype).kind == "c")
        )
        count = -(-subbands // max(widest, 1))
        width = -(-subbands // count)
        self.bands = np.linspace(0, subbands - width, count).round().astype(int)[
            :, None
        ] + np.arange(width)
        self.lattice = Lattice((len(frames), width, *self.grid[1:]), array, dtype)
        ports = np.zeros(
            (self.users, sets, len(frames), pilots, self.grid[0], prod(self.grid[1:])), dtype
        )
        for place, frame in enumerate(frames):  # those with fewer pilots get silent ones
            ports[:, :, place, : frame.pilots] = self._turn(
                frame.Phi.astype(dtype).reshape(*frame.Phi.shape[:3], self.grid[0], -1)
            )
        runs = self.bands[:, None] if sets > 1 else self.bands[None]
        self._pieces = [
            [
                Piece(
                    self.lattice,
                    own[run[0]] if sets > 1 else own,
                    times,
                    run,
                    1 / self.users / len(runs),
                )
                for run in runs
            ]
            for own in ports
        ]
        self._potrf, self._potrs, self._trtrs = get_lapack_funcs(
            ("potrf", "potrs", "trtrs"), dtype=dtype
        )
        self._rounding = 8 * np.finfo(dtype).eps  # of C's trace: the least noise that it resolves
        dictionary = now.dictionary
        self.once, self.repeats = subbands / self.bands.size, self.grid[0] * count
        self.bins = prod(self.lattice.bins) * (
            1 if dictionary is None else min(len(dictionary) / now.rows, 1)
        )
        rows = now.Phi[0].reshape(-1, now.rows)
        gram = rows @ hermitian(rows) if len(rows) < now.rows else hermitian(rows) @ rows
        self.room = (
            float(np.trace(gram).real ** 2 / abs2(gram).sum()) * self.bands.size * len(frames)
        )
        signs = np.random.default_rng(0).choice(
            [-1.0, 1.0], (_TESTS, now.rows if dictionary is None else len(dictionary))
        )
        tests = (signs if dictionary is None else signs @ dictionary) / now.rows**0.5
        self._tests = self.lattice.responses(
            tests.astype(dtype).reshape(len(tests), self.grid[0], -1)
        )
        self._heard = abs2(self._tests).sum(axis=(0, 1))

    def waves(self) -> Array:
        """(N, polarisations x A): X for a plane wave from each even angle."""
        rows: Array = np.eye(prod(self.grid), dtype=self.lattice.dtype)
        ports = self._turn(rows.reshape(len(rows), self.grid[0], -1))
        return self.lattice.responses(ports).reshape(len(rows), -1)

    def split(self, Y: Array) -> Array:
        """(K, S, frames, M, T) -> (K, M, J, n)."""
        pieces = np.moveaxis(Y, 3, 1)[:, :, self.bands]
        return pieces.reshape(*pieces.shape[:3], -1).astype(self.lattice.dtype)

    def join(self, pieces: Array) -> Array:
        """(K, M, J, width, T) -> (K, S, M, T). Each subband comes from the piece nearest to it."""
        nearest = abs(np.arange(self.subbands)[:, None] - self.bands.mean(axis=1)).argmin(axis=1)
        return pieces[:, :, nearest, np.arange(self.subbands) - self.bands[nearest, 0]].swapaxes(
            1, 2
        )

    def solve(
        self,
        lattices: Lattices,
        g: Array,
        noise: Array,
        y: Array,
        seed: int | None = None,
        times: Array = NEVER,
    ) -> Solved:
        """``noise`` is (O,) or (O, frames). A ``seed`` asks for probes, ``times`` for the error."""
        # An owner with many columns can afford as many probes, and a small lattice more.
        count = max(_PROBES, _PROBED // g[0].size) * min(-(-y.shape[1] // 2), _PROBES)
        white = _orthogonal(y.shape[3], min(count, y.shape[3]) * (seed is not None), seed).astype(
            y.dtype
        )
        z, drawn = np.zeros_like(y), np.zeros((len(y), white.shape[1], *y.shape[2:]), y.dtype)
        log_det, error = np.zeros(len(y)), np.zeros((len(times), len(y)))
        lags = np.ravel([self.times - times[:, None], times[:, None] - self.times])
        for owner, piece, runs, correlation, U in self._factors(lattices, g, noise, lags):
            z[owner, :, runs] = self._divide(U, y[owner, :, runs])
            log_det[owner] += 2 * len(piece.bands) * np.log(U.diagonal().real).sum()
            if seed is not None:
                # A cluster's owners get different probes, so that their scatter averages out.
                own = white[np.arange(len(U)) - owner % (len(y) // len(lattices)) % len(U)]
                drawn[owner, :, runs] = self._trtrs(U, own)[0].T[:, None]
            if len(times):
                after, before = correlation[-len(lags) :].reshape(
                    2, len(times), -1, *correlation.shape[1:]
                )
                prior = correlation[piece.lags.zero, 0].real @ self._heard
                for place, both in enumerate(zip(before, after, strict=True)):
                    shared = piece.shared_with(*both, self._tests).conj()
                    learned = self._trtrs(U, shared, trans=2)[0].ravel("K")
                    error[place, owner] += abs(prior - np.vdot(learned, learned).real) * len(
                        piece.bands
                    )
        misfit = np.vecdot(y, z).real.sum(axis=(1, 2))
        return Solved(z, drawn.conj(), misfit + y.shape[1] * log_det, error / (_TESTS * y.shape[2]))

    def energy(self, lattices: Lattices, z: Array) -> Array:
        """|A^H z|^2 at each point, summed over each owner's columns: (O, *shape)."""
        shape = next(filter(None, lattices)).shape
        total = np.zeros((len(z), shape[0] * shape[1], shape[2] * shape[3]), np.float32)
        for lattice, owners, _, _, h in self._adjoints(lattices, z):
            total[owners] += lattice.energy(h, self.times, len(owners))
        return total.reshape(-1, *shape)

    def channel(self, lattices: Lattices, g: Array, z: Array, times: Array) -> Array:
        """The posterior mean at ``times``: (times, O, columns, J, width, N)."""
        width = self.bands.shape[1]
        X = np.zeros((len(times), *z.shape[:3], width, prod(self.grid)), z.dtype)
        for lattice, owners, columns, runs, h in self._adjoints(lattices, z):
            h = self._turn(lattice.channel(g[owners], h, self.times, times))
            h = h.reshape(len(times), width, len(owners), -1, runs.stop - runs.start, X.shape[5])
            X[:, owners, columns, runs] = np.moveaxis(h, 1, 4)
        return X

    def _adjoints(
        self, lattices: Lattices, z: Array
    ) -> Iterator[tuple[Lattice, Array, slice, slice, Array]]:
        """The pilots' adjoint of some owners and columns at a time, few enough to stay in cache."""
        for groups, piece, runs in self._parts(lattices, len(z)):
            most = max(
                1,
                _CACHE
                // prod(next(filter(None, lattices)).shape)
                // self.grid[0]
                // len(piece.bands),
            )
            for lattice, everyone in groups:
                for owners in batched(everyone, max(1, most // z.shape[1])):
                    for columns in (
                        slice(first, first + most) for first in range(0, z.shape[1], most)
                    ):
                        h = piece.adjoint(z[owners, columns, runs].reshape(-1, z.shape[3]))
                        yield lattice, owners, columns, runs, h

    def _factors(
        self, lattices: Lattices, g: Array, noise: Array, lags: Array
    ) -> Iterator[tuple[int, Piece, slice, Array, Array]]:
        """Each owner's correlation, with ``lags`` last, and its Cholesky factor U.

        LAPACK reads a matrix of rows as conj(C), which is U^H U.
        """
        for groups, piece, runs in self._parts(lattices, len(g)):
            times = np.append(piece.lags.times, lags)
            most = 1 + MEMORY // max(piece.entries, len(times) * g[0, 0].size)
            for some in batched(
                [(lattice, owner) for lattice, owners in groups for owner in owners], most
            ):
                correlations = np.concatenate(
                    [
                        lattice.correlation(g[[owner for _, owner in alike]], times)
                        for lattice, alike in groupby(some, lambda pair: pair[0])
                    ]
                )
                for (_, owner), correlation, C in zip(
                    some, correlations, piece.covariances(correlations), strict=True
                ):
                    diagonal = np.einsum("ii->i", C).reshape(
                        self.bands.shape[1], len(self.times), -1
                    )
                    diagonal += np.maximum(noise[owner], self._rounding * diagonal.real.sum())[
                        ..., None
                    ]
                    U, failed = self._potrf(C.T, clean=0, overwrite_a=1)
                    assert not failed
                    yield owner, piece, runs, correlation, U

    def _divide(self, U: Array, y: Array) -> Array:
        return np.reshape(self._potrs(U, y.conj().reshape(-1, len(U)).T)[0].T.conj(), y.shape)

    def _parts(
        self, lattices: Lattices, count: int
    ) -> Iterator[tuple[list[tuple[Lattice, Array]], Piece, slice]]:
        """Each piece, with the owners that it serves on each lattice, and its place among the J."""
        each = count // len(lattices)
        for everyone, pieces in zip(
            np.arange(count).reshape(self.users, -1), self._pieces, strict=True
        ):
            runs = groupby(everyone, lambda owner: lattices[owner // each])
            groups = [(lattice, np.array(list(owners))) for lattice, owners in runs if lattice]
            for number, piece in enumerate(pieces):
                yield groups, piece, slice(number, number + len(piece.bands))

    def _turn(self, x: Array) -> Array:
        """(..., ports): a row of Phi to the pilot at the ports, or a channel at the ports to X."""
        if not self.lattice.array:
            return x
        return np.reshape(
            fft.ifft2(x.reshape(*x.shape[:-1], *self.grid[1:]), norm="ortho"), x.shape
        )


def linear_for(sensing: Sensing, subbands: int, dtype: type) -> Linear:
    """For a frame on its own."""
    return Linear([sensing], np.zeros(1), subbands, dtype)


def precision(likelihood: Likelihood, users: Users, slots: int) -> type:
    """Single, where the trace of C is surely small enough beside the noise."""
    samples = min(slots * likelihood.sensing.pilots, PIECE)
    single = (samples * likelihood.power[users] < SINGLE_CONDITION * likelihood.noise[users]).all()
    return np.result_type(likelihood.Y, "f" if single and not likelihood.learns_noise else "d").type


@lru_cache(64)
def _orthogonal(samples: int, count: int, seed: int) -> Array:
    """U (samples, count), such that U U^T has ones on its diagonal, and is I on average."""
    U = np.linalg.qr(np.random.default_rng(seed).standard_normal((samples, count))).Q
    return np.asfortranarray(U / np.linalg.norm(U, axis=1, keepdims=True))
