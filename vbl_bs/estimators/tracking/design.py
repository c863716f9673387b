"""The next frame's pilots, aimed where the tracked users' channels lie."""

import zlib
from typing import Any

import numpy as np

from vbl_bs import limits
from vbl_bs.errors import InputError
from vbl_bs.estimators.dvbl_plus.lattice import Lattice
from vbl_bs.estimators.tracking.state import State
from vbl_bs.signal.algebra import Array, complex_normal, hermitian
from vbl_bs.signal.arrays import Basis

_EXPLORED = 0.03  # the amplitude expected from any direction, as a share of the mean
_UNPROVEN = 3.0  # and more, while a user's window has not beaten its frame alone
_FOCUS = 3 / 4  # 1 would suit a single subband, and 1/2 a wide band with few pilots on each


def design_pilots(estimate: Any, count: int, phase_only: bool = False) -> Array:
    """Q (N, count), or (S, N, count) with subbands, of unit power in each slot.

    The pilots are B^(3/4) W, made orthogonal on each subband. W is random, and B is a spatial
    covariance whose spectrum is the sum of the roots of the users' angular spectra. So weak paths
    get their share, and no direction is left out. The same estimate gives the same pilots.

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
    B = sum(
        (_root_covariance(state, memory.basis, antennas) for state in states),
        np.zeros((antennas, antennas)),
    )
    powers, directions = np.linalg.eigh(B)
    explored = _EXPLORED + np.mean(list(map(_distrust, states)))
    gains = (np.maximum(powers, 0) / (powers.mean() or 1) + explored) ** _FOCUS
    rng = np.random.default_rng(
        [zlib.crc32(b"".join(memory.states)), zlib.crc32(repr(memory.time).encode())]
    )
    runs = -(-subbands * count // antennas)
    W = np.linalg.qr(complex_normal(rng, (runs, antennas, min(antennas, subbands * count)))).Q
    Q = ((directions * gains) @ W).swapaxes(0, 1).reshape(antennas, -1)[:, : subbands * count]
    Q = Q.reshape(antennas, subbands, count).swapaxes(0, 1)
    U, _, V = np.linalg.svd(Q, full_matrices=False)
    Q = U @ V  # or else a subband's pilots would all crowd onto the strongest directions
    if phase_only:
        Q = np.exp(1j * np.angle(Q))
    Q /= np.linalg.norm(Q, axis=1, keepdims=True)
    return np.asarray(Q if subbands > 1 else Q[0])


def _distrust(state: State) -> float:
    """A young spectrum may lack a path, which pilots that follow it would then never find."""
    if not (spectrum := state.spectrum):
        return 0.0
    return spectrum.interval / (spectrum.interval + spectrum.span) if spectrum.leads else _UNPROVEN


def _root_covariance(state: State, basis: Basis, antennas: int) -> Array | float:
    """(N, N) as E[H^H H] of one user at unit power, but with the root of its angular spectrum."""
    if state.spectrum and basis.grid:
        polarisations, *sides = basis.grid
        lattice = Lattice(
            (1, 1, *sides),
            True,
            complex,
            [*Lattice((1, 1, 1, 1), True, complex).edges[:2], *state.spectrum.edges[2:]],
        )
        g = np.sqrt(state.spectrum.g.sum(axis=(0, 1)) * lattice.widths)
        weights = lattice.correlation(g[None], np.zeros(1))
        waves = lattice.responses(np.eye(antennas // polarisations))
        return np.kron(np.eye(polarisations), (waves * weights.ravel()) @ hermitian(waves))
    if state.spectrum:
        g = state.spectrum.g.sum(axis=(0, 1)).ravel()
    elif state.rows:
        g = state.rows.variances
    else:
        return 0.0
    columns = basis.analyse(np.eye(antennas))
    return np.asarray((columns * np.sqrt(antennas * g / g.sum())) @ hermitian(columns))
