"""A clustered multipath channel, whose rays fall between the DFT's directions.

A scatterer is seen by every user, by one cluster or by one user, as the paper's rows are. It
sends a bundle of plane waves. Antennas are half a wavelength apart, at both ends.
"""

import numpy as np

from vbl_bs.signal.algebra import Array, complex_normal
from vbl_bs.signal.rays import Rays

_RAYS = 20  # of each scatterer, as in 3GPP TR 38.901
_SECTOR = np.radians([[60], [15]])  # the largest azimuth and elevation of a scatterer


def draw_rays(
    scatterers: np.random.Generator,
    gains: np.random.Generator,
    owners: list[tuple[Array, int]],
    antennas: tuple[int, int],
    spread_deg: float,
    mean_delay: float,
    wavelength: float,
) -> Rays:
    """Rays with Rayleigh gains and E|h|^2 = 1. Each user moves in a direction of its own.

    ``owners`` lists each set of users with its number of scatterers, starting with all users.
    ``antennas`` are a user's antennas and the panel's polarisations.
    """
    rx, polarisations = antennas
    users = len(owners[0][0])
    count = _RAYS * sum(len(members) * number for members, number in owners) // users
    azimuth, elevation, delay, arrival = np.empty((4, users, count))
    gain = np.empty((users, count, polarisations), complex)
    filled = np.zeros((users, 1), int)
    for members, number in owners:
        new = number * _RAYS
        slots = members[:, None], filled[members] + np.arange(new)
        filled[members] += new
        centres = (_SECTOR * scatterers.uniform(-1, 1, (2, number))).repeat(_RAYS, axis=1)
        offsets = scatterers.laplace(scale=np.radians(spread_deg) / np.sqrt(2), size=(2, new))
        azimuth[slots], elevation[slots] = centres + offsets
        arrival[slots] = scatterers.uniform(-np.pi, np.pi, (len(members), new))
        delay[slots] = scatterers.exponential(size=number).repeat(_RAYS)
        gain[slots] = complex_normal(gains, (len(members), polarisations, new)).swapaxes(1, 2)
    power = np.exp(-delay)
    gain *= np.sqrt(power / power.sum(axis=1, keepdims=True))[..., None]
    at_user = np.exp(-1j * np.pi * np.sin(arrival)[..., None] * np.arange(rx))
    heading = scatterers.uniform(-np.pi, np.pi, (users, 1))
    return Rays(
        at_user[..., None] * gain[:, :, None],
        -azimuth,
        np.pi / 2 - elevation,
        delay * mean_delay,
        np.cos(arrival - heading) / wavelength,
    )
