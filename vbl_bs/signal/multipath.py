"""A clustered multipath channel, whose rays fall between the DFT's directions.

A scatterer is seen by every user, by one cluster or by one user, as the paper's rows are. It
sends a bundle of plane waves. Antennas are half a wavelength apart, at both ends.
"""

from dataclasses import dataclass

import numpy as np

from vbl_bs.signal.algebra import Array, complex_normal
from vbl_bs.signal.arrays import Grid

_RAYS = 20  # of each scatterer, as in 3GPP TR 38.901
_SECTOR = np.radians([[60], [15]])  # the largest azimuth and elevation of a scatterer


@dataclass(frozen=True)
class Rays:
    """The J rays that some users share."""

    users: Array
    directions: Array  # (2, J) azimuth and elevation at the base station
    arrivals: Array  # (users, J) azimuth at each user
    delays: Array  # (J,) in units of the mean delay
    powers: Array  # (J,)


def draw_rays(
    rng: np.random.Generator, owners: list[tuple[Array, int]], spread_deg: float
) -> list[Rays]:
    """The geometry, for each set of users and its number of scatterers."""
    bundles = []
    for users, count in owners:
        centres = (_SECTOR * rng.uniform(-1, 1, (2, count))).repeat(_RAYS, axis=1)
        offsets = rng.laplace(scale=np.radians(spread_deg) / np.sqrt(2), size=centres.shape)
        arrivals = rng.uniform(-np.pi, np.pi, (len(users), count * _RAYS))
        delays = rng.exponential(size=count).repeat(_RAYS)
        bundles.append(Rays(users, centres + offsets, arrivals, delays, np.exp(-delays)))
    return [rays for rays in bundles if rays.powers.size]


def superpose(
    rng: np.random.Generator, bundles: list[Rays], shape: tuple[int, ...], grid: Grid, delay: float
) -> Array:
    """H of ``shape`` (K, S, M, N), with fresh Rayleigh gains and E|h|^2 = 1.

    ``delay`` is the mean delay times the spacing of the subbands.
    """
    users, subbands, rx, _ = shape
    polarisations, columns, rows = grid
    H = np.zeros((users, subbands, rx, polarisations, columns * rows), complex)
    total = np.zeros(users)
    for rays in bundles:
        azimuth, elevation = rays.directions
        across = _phases(np.sin(azimuth) * np.cos(elevation) / 2, columns)
        panel = across[:, None] * _phases(np.sin(elevation) / 2, rows)  # (columns, rows, J)
        gains = complex_normal(rng, (len(rays.users), 1, 1, polarisations, len(azimuth)))
        gains = gains * _phases(rays.delays * delay, subbands)[:, None, None] * np.sqrt(rays.powers)
        gains = gains * _phases(np.sin(rays.arrivals) / 2, rx)[:, None, :, None]
        H[rays.users] += np.tensordot(gains, panel.reshape(columns * rows, -1), (-1, -1))
        total[rays.users] += rays.powers.sum()
    unit: Array = H.reshape(shape) / np.sqrt(total)[:, None, None, None]
    return unit


def _phases(turns: Array, count: int) -> Array:
    """exp(-2j pi n turns) for n below ``count``: (..., J) -> (..., count, J)."""
    phases: Array = np.exp(-2j * np.pi * np.arange(count)[:, None] * turns[..., None, :])
    return phases
