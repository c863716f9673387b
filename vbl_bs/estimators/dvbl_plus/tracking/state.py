"""What is kept of one user between frames, and its form as bytes."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from msgspec import Struct, msgpack

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.common.powers import Powers
from vbl_bs.estimators.dvbl_plus.field.lattice import widths
from vbl_bs.estimators.dvbl_plus.field.learned import Learned
from vbl_bs.estimators.dvbl_plus.tree.rows import Rows
from vbl_bs.estimators.payloads import pack, unpack
from vbl_bs.estimators.problem import NOISE_FLOOR
from vbl_bs.signal.algebra import Array

_DETAILED = 1 / 7  # of a spectrum's cells. The others hold under a hundredth of its power
_FEWEST = 512  # cells that are kept in detail however small the lattice, as they take little room


class Planes(Struct, frozen=True, array_like=True):
    """A spectrum as its sums over each of Doppler, delay and angle, which are far smaller.

    Of the first, the densest cells are kept one by one, and the others as a separable floor.
    """

    edges: list[Array]
    dense: Array  # a bitmap of those cells among (G, columns, rows)
    densities: Powers  # theirs, and then the floor's at each delay and at each angle
    dopplers: Powers  # (V,)
    doppler_by_delay: Powers  # (V, G) each delay's Doppler spectrum, over that of the whole
    doppler_by_angle: Powers  # (V, columns, rows) and each angle's

    @classmethod
    def of(cls, spectrum: Learned) -> Planes:
        g, sizes = spectrum.g / spectrum.g.sum(), widths(spectrum.edges[1:])[0]
        density = g.sum(axis=0) / sizes
        count = min(max(round(_DETAILED * density.size), _FEWEST), density.size)
        dense = density >= np.partition(density, -count, axis=None)[-count]
        floor = [
            np.ravel(
                (density * sizes).sum(axes, where=~dense) / (sizes.sum(axes, where=~dense) + TINY)
            )
            for axes in ((1, 2), 0)
        ]
        dopplers = g.sum(axis=(1, 2, 3))
        by_delay = g.sum(axis=(2, 3)) / dopplers[:, None]
        by_angle = g.sum(axis=1) / dopplers[:, None, None]
        return cls(
            [edge.astype(np.float32) for edge in spectrum.edges],
            np.packbits(dense),
            Powers.of(np.concatenate([density[dense], *floor])),
            Powers.of(dopplers),
            *(Powers.of(plane / plane.max(axis=0)) for plane in (by_delay, by_angle)),
        )

    def spectrum(self) -> Learned:
        """By proportional fitting, which assumes no more than the three sums say. It sums to 1."""
        edges = [edge.astype(float) for edge in self.edges]
        total = self._total(widths(edges[1:])[0])
        by_delay = self.doppler_by_delay.values() * self.dopplers.values()[:, None]
        by_angle = self.doppler_by_angle.values() * self.dopplers.values()[:, None, None]
        g = total * (by_delay / by_delay.sum(axis=0))[:, :, None, None]
        g *= (by_angle / by_angle.sum(axis=0) * total.sum(axis=0) / g.sum(axis=1))[:, None]
        g *= total / g.sum(axis=0)
        return Learned(edges, g)

    def _total(self, sizes: Array) -> Array:
        """(G, columns, rows) the power in cells of these ``sizes``."""
        dense = np.unpackbits(self.dense, count=sizes.size).view(bool).reshape(sizes.shape)
        own, by_delay, by_angle = np.split(
            self.densities.values(), np.cumsum([dense.sum(), len(sizes)])
        )
        mean = by_delay @ sizes.sum(axis=(1, 2), where=~dense) / (sizes.sum(where=~dense) + TINY)
        density = np.outer(by_delay / (mean + TINY), by_angle).reshape(sizes.shape)
        density[dense] = own
        total = np.maximum(density * sizes, NOISE_FLOOR**1.5)
        return np.asarray(total / total.sum())


class Track(Struct, frozen=True, array_like=True):
    """What the field keeps of a user, in the user's own units."""

    planes: Planes
    power: float
    noise: float  # of a received sample, if it is learned
    times: Array  # (W,) of the frames in its window, which end at 0
    turns: Array  # (3, W) the gain, phase and timing of each of those soundings
    excess: Array  # (W, S) their noise beyond the thermal, over the power. It is infinite for junk
    rotation: float = 0.0  # the steady part of the soundings' phase, in radians per unit of time
    steadiness: float = 0.0  # how well that rotation has foretold new soundings
    error: float = 1.0  # of the last estimate, over the power
    frames: int = 1  # that it has learned from
    misfit: float = 1.0  # of its recent predictions, over what it expected of them
    untested: float = 0.0  # the share of the power that may be misplaced where no pilot has looked
    lead_alone: float = (
        0.0  # by how much the last frame that was estimated alone led the flat prior
    )

    @property
    def junk(self) -> Array:
        """(W,) the frames that refuted what the others predicted."""
        return np.asarray(np.isinf(self.excess[:, 0]))


class State(Struct, frozen=True, array_like=True):
    rows: Rows | None = None
    track: Track | None = None

    def __bytes__(self) -> bytes:
        return zlib.compress(msgpack.encode(self, enc_hook=_encoded))

    @classmethod
    def read(cls, payload: bytes) -> State:
        if not payload:
            return cls()
        return msgpack.decode(zlib.decompress(payload), type=cls, dec_hook=_decoded)


def _encoded(value: Any) -> Any:
    return pack(value) if isinstance(value, np.ndarray) else value.item()


def _decoded(_: type, payload: bytes) -> Array:
    return unpack(payload)[0]
