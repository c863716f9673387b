"""The next frame's pilots, aimed where the tracked users' channels lie."""

import zlib
from typing import Any

import numpy as np

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.estimators.dvbl_plus.field.lattice import COLUMN, DELAY, DOPPLER
from vbl_bs.estimators.dvbl_plus.tracking.state import State
from vbl_bs.signal.algebra import Array, complex_normal
from vbl_bs.signal.arrays import Basis

_EXPLORED = 0.03  # the amplitude expected from any direction, as a share of the mean
_FOCUS = 3 / 4  # 1 would suit a single subband, and 1/2 a wide band with few pilots on each
_TRUSTED = 0.05  # the NMSE at which pilots explore as much as they follow the spectra
_FINER = 4  # directions for each bin of an array, on which the pilots are shaped


def design_pilots(estimate: Any, count: int, phase_only: bool = False) -> Array:
    """Q (N, count), or (S, N, count) with subbands, of unit power in each slot.

    The pilots are random, shaped over the directions by the sum of the roots of the users' angular
    spectra, and made orthogonal on each subband. So weak paths get their share, and no direction
    is left out. The same estimate gives the same pilots.

    Args:
        estimate: an ``Estimate`` of dvbl-plus that was made with ``track``.
        count: the pilots on each subband.
        phase_only: give every entry the same magnitude, as an analog beamformer needs.
    """
    memory = getattr(estimate, "memory", None)
    if memory is None or estimate.algorithm != "dvbl-plus":
        raise InputError(
            "design_pilots needs an Estimate of dvbl-plus that was made with track=True"
        )
    if not isinstance(count, int | np.integer):
        raise InputError(f"count is {count!r}: give a whole number of pilots")
    limits.check_count("pilots", count)
    subbands, _, antennas = memory.shape
    states = list(map(State.read, memory.states))
    amplitudes = sum(_amplitudes(state, memory.basis, antennas) for state in states)
    explored = _EXPLORED + np.mean(list(map(_distrust, states)))
    gains = (amplitudes / (np.mean(amplitudes) or 1) + explored) ** _FOCUS

    seeds = zlib.crc32(b"".join(memory.states)), zlib.crc32(repr(memory.time).encode())
    rows = _shaped(_orthogonal(subbands * count, antennas, seeds), gains, memory.basis)
    Q = rows.reshape(subbands, count, antennas).mT
    if estimate.calibration:  # the spectra are those of the ideal array
        Q = Q * np.exp(-1j * np.angle(estimate.calibration.gains(subbands)))[:, :, None]
    U, _, V = np.linalg.svd(Q, full_matrices=False)
    Q = U @ V  # or else a subband's pilots would all crowd onto the strongest directions
    if phase_only:
        Q = np.exp(1j * np.angle(Q))
    Q /= np.linalg.norm(Q, axis=1, keepdims=True)
    return np.asarray(Q if subbands > 1 else Q[0])


def _distrust(state: State) -> float:
    """A poor estimate may lack a path, which pilots that follow its spectrum would never find."""
    return (min(state.track.error, 1 / 4) / _TRUSTED) ** 2 if state.track else 0.0


def _amplitudes(state: State, basis: Basis, antennas: int) -> Array | float:
    """The root of a user's share of power in each direction: (columns, rows) of an array's."""
    sides = basis.grid[1:] if basis.grid else (-1, 1)
    cells = [_FINER * n if n > 1 else 1 for n in sides]
    if state.track:
        edges, g = state.track.planes.spectrum()
        power = g.sum(axis=(DOPPLER, DELAY), dtype=float)
        if basis.grid:
            for axis, edge in enumerate(edges[COLUMN:]):
                power = np.apply_along_axis(_evened, axis, power, edge[0], cells[axis])
    elif state.rows:
        power = state.rows.variances.values()
        if not basis.grid:
            return np.asarray(np.sqrt(power / power.sum())[:, None])
        power = power.reshape(basis.grid).sum(axis=0)
        power = np.kron(power, np.ones(np.floor_divide(cells, sides)))
        power = np.roll(power, -1, axis=(0, 1))  # a row's cell starts half a bin before it
    else:
        return 0.0
    return np.asarray(np.sqrt(power / power.sum()))


def _evened(power: Array, edges: Array, cells: int) -> Array:
    """The ``power`` between some ``edges``, in so many even ``cells``."""
    even = np.linspace(edges[0], edges[-1], cells + 1)
    return np.asarray(np.diff(np.interp(even, edges, np.append(0, np.cumsum(power)))))


def _orthogonal(count: int, antennas: int, seeds: tuple[int, int]) -> Array:
    """(count, N) random rows, of which each run of N is orthonormal."""
    shape = -(-count // antennas), antennas, min(antennas, count)
    columns = np.linalg.qr(complex_normal(np.random.default_rng(seeds), shape)).Q
    return columns.mT.reshape(-1, antennas)[:count]


def _shaped(rows: Array, gains: Array, basis: Basis) -> Array:
    """Pilots (count, N), with their part in each direction multiplied by its gain."""
    if np.ndim(gains) == 0:
        return rows
    if not basis.grid:
        return basis.synthesise(basis.analyse(rows.conj()).conj() * gains.ravel())
    _, columns, height = basis.grid
    panels = rows.reshape(len(rows), *basis.grid)
    # The fine cells start at a quarter of a bin before zero, so their middles lie an eighth before.
    ramps = [np.exp(2j * np.pi * np.arange(n) / (2 * _FINER * n)) for n in (columns, height)]
    ramp = np.outer(*ramps)
    beams = np.fft.ifft2(panels / ramp, gains.shape)
    return np.reshape(np.fft.fft2(beams * gains)[..., :columns, :height] * ramp, rows.shape)
