"""Channels as sums of plane waves, for any panel, band and time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from einops import rearrange

from vbl_bs.signal.algebra import Array, hermitian
from vbl_bs.signal.arrays import Grid


class Rays(NamedTuple):
    """The J rays that leave the base station for each of K users."""

    gain: Array  # (K, J, M, P) for each of a user's antennas and of the panel's polarisations
    azimuth: Array  # (K, J) of departure, in radians from broadside
    zenith: Array  # (K, J) likewise, from straight up
    delay: Array  # (K, J) in seconds
    doppler: Array  # (K, J) in Hz at 1 m/s, which is turns of phase for each metre moved


class Panel(NamedTuple):
    """Where the ports stand."""

    grid: Grid
    column_pitch: float = 0.5  # in wavelengths
    row_pitch: float = 0.5


class Waves(NamedTuple):
    """One user's J rays, as the two factors of each one's channel."""

    over_band: Array  # (J, S, M, P)
    over_panel: Array  # (J, ports of a polarisation)

    def channel(self, amplitudes: Array | None = None) -> Array:
        """H (S, M, N): their sum, with each ray times its entry of ``amplitudes`` (J,)."""
        _, subbands, rx, _ = self.over_band.shape
        panel = self.over_panel if amplitudes is None else amplitudes[:, None] * self.over_panel
        H = rearrange(self.over_band, "ray s m pol -> (s m pol) ray") @ panel
        return np.asarray(rearrange(H, "(s m pol) port -> s m (pol port)", s=subbands, m=rx))

    def covariances(self) -> tuple[Array, Array]:
        """The mean of h^H h as the rays' phases turn, for h over the ports and over the band.

        They are (N, N) and (S, S).
        """
        rx, polarisations = self.over_band.shape[2:]
        at_ports = self.over_band[:, 0, :, :, None] * self.over_panel[:, None, None]
        at_ports = rearrange(at_ports, "ray m pol port -> (ray m) (pol port)")
        in_band = rearrange(self.over_band, "ray s m pol -> (ray m pol) s")
        over_ports = hermitian(at_ports) @ at_ports / rx
        return over_ports, hermitian(in_band) @ in_band / (rx * polarisations)

    def samples(self, Q: Array) -> Array:
        """What each ray adds to R (S, M, T) under the pilots Q (S or 1, N, T): (J, S, M, T)."""
        by_polarisation = rearrange(
            Q, "s (pol port) t -> s pol port t", port=self.over_panel.shape[1]
        )
        beams = rearrange(self.over_panel @ by_polarisation, "s pol ray t -> ray s pol t")
        return np.asarray(self.over_band @ beams)


def waves(
    rays: Rays, panel: Panel, subbands: int, spacing_hz: float, metres: float
) -> Iterator[Waves]:
    """Each user's, once it has moved by ``metres``. All at once would be J times the channel.

    With x and z a port's place to the side of and below the first, in wavelengths, a ray adds
    gain * exp(j 2 pi (x sin(zenith) sin(azimuth) - z cos(zenith)))
         * exp(j 2 pi (doppler metres - delay subband spacing_hz)).
    """
    _, columns, rows = panel.grid
    gain = rays.gain * np.exp(2j * np.pi * metres * rays.doppler)[..., None, None]
    across = np.exp(2j * np.pi * panel.column_pitch * np.sin(rays.zenith) * np.sin(rays.azimuth))
    down = np.exp(-2j * np.pi * panel.row_pitch * np.cos(rays.zenith))
    along = np.exp(-2j * np.pi * spacing_hz * rays.delay)
    for k in range(len(gain)):
        over_band = _powers(along[k], subbands)[:, :, None, None] * gain[k, :, None]
        over_panel = _powers(across[k], columns)[:, :, None] * _powers(down[k], rows)[:, None]
        yield Waves(over_band, rearrange(over_panel, "ray column row -> ray (column row)"))


def through_subarray(rays: Rays, elements: int, spacing: float, downtilt_deg: float) -> Rays:
    """The rays of a port that shares its power among ``elements``, one above the other.

    They are ``spacing`` wavelengths apart, and phased for a beam below the horizon (the TXRU
    virtualization of 3GPP TR 36.897).
    """
    off_beam = np.cos(rays.zenith) + np.sin(np.radians(downtilt_deg))
    step = np.exp(-2j * np.pi * spacing * off_beam)
    factor = np.polyval(np.ones(elements), step) / np.sqrt(elements)
    return rays._replace(gain=rays.gain * factor[..., None, None])


def _powers(step: Array, count: int) -> Array:
    """step ** (0, 1, ..., count - 1): (J,) -> (J, count)."""
    return np.vander(step, count, increasing=True)
