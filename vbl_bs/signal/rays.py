"""Channels as sums of plane waves, for any panel, band and time."""

from typing import NamedTuple

import numpy as np

from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Grid


class Rays(NamedTuple):
    """The J rays that leave the base station for each of K users."""

    gain: Array  # (K, J, M, P) for each of a user's antennas and of the panel's polarisations
    azimuth: Array  # (K, J) of departure, in radians from broadside
    zenith: Array  # (K, J) likewise, from straight up
    delay: Array  # (K, J) in seconds
    doppler: Array  # (K, J) in Hz at 1 m/s, which is turns of phase for each metre moved


def synthesise(rays: Rays, grid: Grid, subbands: int, spacing_hz: float, metres: float) -> Array:
    """H (K, S, M, N) of a half-wavelength panel, once the users have moved by ``metres``.

    A ray adds gain * exp(j pi (col sin(zenith) sin(azimuth) - row cos(zenith)))
                    * exp(j 2 pi (doppler metres - delay subband spacing_hz)).
    """
    _, columns, rows = grid
    users, count, rx, polarisations = rays.gain.shape
    gain = rays.gain * np.exp(2j * np.pi * metres * rays.doppler)[..., None, None]
    across = np.exp(1j * np.pi * np.sin(rays.zenith) * np.sin(rays.azimuth))
    down = np.exp(-1j * np.pi * np.cos(rays.zenith))
    along = np.exp(-2j * np.pi * spacing_hz * rays.delay)
    H = np.empty((users, subbands * rx * polarisations, columns * rows), complex)
    for k in range(users):  # all at once would hold J times the channel
        panel = _powers(across[k], columns)[:, :, None] * _powers(down[k], rows)[:, None]
        bands = _powers(along[k], subbands)[:, :, None, None] * gain[k, :, None]
        H[k] = bands.reshape(count, -1).T @ panel.reshape(count, -1)
    return H.reshape(users, subbands, rx, -1)


def _powers(step: Array, count: int) -> Array:
    """step ** (0, 1, ..., count - 1): (J,) -> (J, count)."""
    return np.vander(step, count, increasing=True)
