"""What a node is given: its users' samples in the angular domain, and what is known of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vbl_bs.estimators.job import Job
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal import quantizer
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.calibration import Calibration

NOISE_FLOOR = 1e-10  # of the received power: it keeps noiseless problems well posed


@dataclass(frozen=True)
class Problem:
    """Y = Phi X + noise for the K users of a node's B clusters, in the order of the clusters.

    Each user is scaled to unit received power, so physical units and path loss do not matter.
    Subbands without pilots count neither in that power nor in the pilots', and their Y is 0 but
    for rounding. Where a sample was not ``received``, Y is 0 and its cell means nothing. A user
    who received nothing has scale 0 and noise 1, unless it coasts on its last scale.
    """

    job: Job
    sensing: Sensing
    Y: Array  # (K, S, M, T): the quantizer's output levels
    noise: Array  # (K,) variance of a sample; only a first guess unless job.noise_known
    scale: Array  # (K,) what each user was divided by
    step: Array  # (K,) the width of a cell, for each real part of Y; 0 when unquantized
    codes: Array | None  # as_real(Y)'s shape; None when unquantized
    clusters: Array  # (B,) each one's number within its frame
    sizes: Array  # (B,) users in each
    memory: list[bytes]  # (K,) what each user's last frame left; empty for a newcomer
    elapsed: Array  # (K,) the time since that frame, in the unit of ``horizons``
    received: Array | None = None  # (K, S, M, T) bool; None if all were
    calibration: Calibration | None = None  # the start: as given, or the last frame's
    covariances: Array | None = None  # (1 or K, N, N): E[x x^H] of a row of X, times unit^2
    subband_covariances: Array | None = None  # (1 or K, S, S): E[x x^H] of a bin's S entries of X
    uplink: Array | None = None  # (K, S', M', N): another carrier's X, at unit power
    history: list[Problem] = field(default_factory=list)  # earlier frames, the oldest first
    age: float = 0.0  # of an earlier frame

    @property
    def timed(self) -> bool:
        """Whether times are in seconds, or else in frames, as they are in a stream's first."""
        return self.job.timed

    @property
    def horizons(self) -> Array:
        """(A,) how far ahead to predict. It is empty if no prediction is wanted."""
        return np.array(self.job.horizons, float)

    @property
    def ahead(self) -> float:
        """The first horizon, or 0."""
        return next(iter(self.job.horizons), 0.0)

    @property
    def uplink_ratio(self) -> float:
        """The carrier of ``uplink`` over that of Y."""
        return self.job.uplink_ratio

    @property
    def unit(self) -> Array:
        """(K,) what X is multiplied by to be in the user's units."""
        unit: Array = self.scale / self.sensing.gain
        return unit

    @cached_property
    def live(self) -> Array:
        """(K,) whether each user received anything at all."""
        if self.received is None:
            return self.scale > 0
        return np.asarray(self.received.any(axis=(1, 2, 3)))

    @property
    def total_noise(self) -> Array:
        """(K,) thermal plus quantization noise, for estimators that ignore the cells."""
        total: Array = self.noise + self.step**2 / (12 if self.job.is_real else 6)
        return total

    @cached_property
    def cells(self) -> tuple[Array, Array] | None:
        """The edges (y_l, y_u] around ``as_real(Y)``, or None when unquantized."""
        if self.codes is None or self.job.bits is None:
            return None
        return quantizer.cell_edges(self.codes, self.step[:, None, None, None], self.job.bits)

    @cached_property
    def starts(self) -> Array:
        """(B,) each cluster's first user."""
        starts: Array = np.cumsum(self.sizes) - self.sizes
        return starts

    @cached_property
    def members(self) -> list[slice]:
        """Each cluster's users."""
        return [slice(a, a + n) for a, n in zip(self.starts, self.sizes, strict=True)]

    @cached_property
    def _equal_sizes(self) -> bool:
        return bool((self.sizes == self.sizes[0]).all())

    def cluster_sum(self, x: Array) -> Array:
        """Sum over each cluster's users: (K, ...) -> (B, ...). Booleans are counted."""
        if self._equal_sizes:  # several times quicker than reduceat
            total: Array = x.reshape(len(self.sizes), -1, *x.shape[1:]).sum(axis=1)
            return total
        return np.add.reduceat(x, self.starts, axis=0, dtype=int if x.dtype == bool else None)

    def to_users(self, x: Array) -> Array:
        """Give each user its cluster's entry: (B, ...) -> (K, ...)."""
        return x.repeat(self.sizes, axis=0)
