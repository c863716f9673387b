"""The station's ports, and the evenly spaced angles on which every spectrum is computed.

A side of n ports has 2n - 1 lags. So that many even angles, with signed weights, stand in exactly
for any angular spectrum. All users can then share the pilots' responses to those angles.
"""

from functools import cached_property
from math import prod

import numpy as np
from einops import rearrange
from scipy import fft

from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array

# Ports of a line, and of a panel's polarisation, from which a matrix of angles costs more than the
# rest of a pass. Such an array keeps its spectrum on the even angles, where the FFT serves it.
_LONG_LINE, _LARGE_PANEL = 128, 192


class Aperture:
    """The ``sides`` (columns, rows) of each polarisation, with ``even`` angles along each.

    ``steerable`` says whether a spectrum has cells of angle of its own. A basis that is no array,
    such as a dictionary, has its columns for ports and for angles alike.
    """

    def __init__(self, sensing: Sensing) -> None:
        self.is_array = sensing.grid is not None
        self.polarisations, columns, rows = sensing.grid or (1, sensing.rows, 1)
        self.sides = columns, rows
        self.ports = columns * rows
        self.steerable = self.is_array and self.ports < (
            _LARGE_PANEL if min(self.sides) > 1 else _LONG_LINE
        )
        self.cells = [2 * n if self.is_array and n > 1 else n for n in self.sides]
        self.even = [2 * n - 1 for n in self.sides] if self.steerable else self.cells
        self.dictionary = sensing.dictionary
        antennas = sensing.rows if self.dictionary is None else len(self.dictionary)
        self.bins = self.ports * min(antennas / sensing.rows, 1)  # the angles that it resolves

    def turn(self, x: Array) -> Array:
        """(..., N): a row of Phi to the pilot at the ports, or a channel at the ports to X."""
        if not self.is_array:
            return x
        panel = self._as_panel(x, self.sides)
        return np.reshape(fft.ifft2(panel, norm="ortho"), x.shape)

    def responses(self, pilots: Array) -> Array:
        """What pilots (..., N) at the ports receive from each angle: (..., polarisations, A)."""
        if not self.is_array:  # all the power of a wave is then on one port
            return np.asarray(pilots[..., None, :] * self.ports**0.5)
        waves = self._transform(self._as_panel(pilots, self.sides))
        return np.asarray(rearrange(waves, "... pol column row -> ... pol (column row)"))

    def at_ports(self, waves: Array) -> Array:
        """The channel (..., N) at the ports, from its ``waves`` (..., polarisations x A)."""
        if not self.is_array:
            return np.asarray(waves * self.ports**0.5)
        if self.steerable:
            channel = waves.reshape(-1, prod(self.even)) @ self._steering.astype(waves.dtype)
        else:
            columns, rows = self.sides
            channel = self._transform(self._as_panel(waves, self.even))[..., :columns, :rows]
        return np.reshape(channel, (*waves.shape[:-1], -1))

    @cached_property
    def _steering(self) -> Array:
        """(A, ports) of one polarisation."""
        return self.responses(np.eye(self.ports, dtype=complex))[:, 0].T

    def _transform(self, panel: Array) -> Array:
        axes = [axis for axis in (-2, -1) if self.even[axis] > 1] or [-1]
        return np.asarray(fft.fftn(panel, [self.even[axis] for axis in axes], axes))

    @staticmethod
    def _as_panel(x: Array, sides: tuple[int, int] | list[int]) -> Array:
        pattern = "... (pol column row) -> ... pol column row"
        return np.asarray(rearrange(x, pattern, column=sides[0], row=sides[1]))
