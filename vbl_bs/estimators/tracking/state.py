"""What is kept of one user between frames, and its form as bytes.

Powers travel as one byte each, on a logarithmic scale, and the whole is compressed.
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

import numpy as np

from vbl_bs.estimators.dvbl_plus.lattice import Lattice, widths
from vbl_bs.estimators.payloads import pack, unpack
from vbl_bs.estimators.tracking.record import Record
from vbl_bs.signal.algebra import Array

_STEP = 0.25  # nats, about 1 dB
_IDLE = 2e-3  # of the mean density: below it all points are kept alike, and so take no room
MISSED = 0.1  # the power that a single frame may have put in the wrong place, over the whole
# Cycles a frame, with equal power between them: a speed is as likely to be of any magnitude.
_DOPPLERS = np.array([-16, -4, -1, 1, 4, 16]) / 32
_NOTHING = np.zeros(0, np.float32)


class Rows(NamedTuple):
    """The tree's knowledge, for a channel of unit power."""

    levels: Array  # (J,)
    log_fits: Array  # (J, N) each level's log-likelihood over the frames so far, at most 0
    variances: Array  # (N,)
    noise: float  # over the received power


class Spectrum(NamedTuple):
    """The field's knowledge, in the user's units."""

    edges: list[Array]  # of the points along Doppler, delay, column and row, as in a Lattice
    g: Array  # (V, G, columns, rows), which sums to 1
    power: float
    noise: float  # of a received sample
    interval: float  # the unit of time of the Doppler side; 0 before there is one
    span: float  # how far back the user's samples belong to this spectrum
    misfit: float  # of its recent predictions, over what it expected of them
    untested: float  # the share of the power that it may have misplaced where no pilot has looked
    leads: bool  # whether it beat the frame's own estimate, when there last was one
    record: Record


class State(NamedTuple):
    rows: Rows | None = None
    spectrum: Spectrum | None = None

    def __bytes__(self) -> bytes:
        """Of g it keeps the sums over each of Doppler, delay and angle, which are far smaller."""
        rows, spectrum = [_NOTHING] * 4, []
        if self.rows:
            levels, log_fits, variances, noise = self.rows
            steps = np.rint(-log_fits / _STEP).astype(np.uint8)
            rows = [levels, steps, _to_bytes(variances), np.array(noise)]
        if self.spectrum:
            edges, g, *numbers, record = self.spectrum
            total = np.maximum(g.sum(axis=0) / widths(edges[1:]), _IDLE)
            by_delay, by_angle = (g.sum(axis=sides) for sides in ((2, 3), (1,)))
            planes = total, by_delay / by_delay.sum(axis=0), by_angle / by_angle.sum(axis=0)
            spectrum = [np.array(numbers), *map(_to_bytes, planes), *record]
            spectrum += [edge.astype(np.float32) for edge in edges]
        return zlib.compress(pack(*rows, *spectrum))

    @classmethod
    def read(cls, payload: bytes) -> State:
        if not payload:
            return cls()
        levels, log_fits, variances, noise, *rest = unpack(zlib.decompress(payload))
        log_fits = np.float32(-_STEP) * log_fits
        rows = Rows(levels, log_fits, _from_bytes(variances), float(noise)) if len(levels) else None
        if not rest:
            return cls(rows)
        total, by_delay, by_angle = map(_from_bytes, rest[1:4])
        total = total * widths(rest[7:])
        total /= total.sum()
        g = total * (by_delay / by_delay.sum(axis=0))[:, :, None, None]
        # Proportional fitting, which assumes no more than the three sums say.
        g *= (by_angle / by_angle.sum(axis=0) * total.sum(axis=0) / g.sum(axis=1))[:, None]
        g *= total / g.sum(axis=0)
        *numbers, leads = rest[0].tolist()
        edges, record = [edge.astype(float) for edge in rest[6:]], Record(*rest[4:6])
        return cls(rows, Spectrum._make([edges, g, *numbers, bool(leads), record]))


def first_spectrum(
    lattice: Lattice, g: Array, power: float, noise: float, error: float
) -> Spectrum:
    """From one frame's g, which may have missed paths and says nothing about Doppler.

    The ``error`` is that frame's, beyond the noise and over the power. About that share of g is
    misplaced, and it misleads in the same share of the channel.
    """
    g = (g / g.sum() + np.float32(MISSED) * lattice.widths).repeat(len(_DOPPLERS) - 1, axis=0)
    edges = [_DOPPLERS, *lattice.edges[1:]]
    return Spectrum(
        edges, g / g.sum(), power, noise, 0.0, 0.0, 1.0, error**2, False, Record.blank()
    )


def _to_bytes(x: Array) -> Array:
    steps = np.log(x.max() / np.maximum(x, np.finfo(np.float32).tiny ** 0.5)) / _STEP
    return np.asarray(np.minimum(np.rint(steps), 255), np.uint8)


def _from_bytes(steps: Array) -> Array:
    x = np.exp(np.float32(-_STEP) * steps)
    return np.asarray(x / x.mean())
