"""From the CCU's samples to a node's problem: quantize, pack, unpack and normalise (eq. 27)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vbl_bs.estimators.job import Job
from vbl_bs.estimators.payloads import pack, unpack
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal import quantizer
from vbl_bs.signal.algebra import Array, as_real, user_power

NOISE_FLOOR = 1e-10  # of the received power: it keeps noiseless problems well posed


def encode_observations(job: Job, Y: Array, noise_var: Array) -> list[bytes]:
    """Y (F, K, S, M, T) and noise_var (F, K) -> one payload for each cluster of each frame.

    A payload holds its users' packed codes, and for each its rms, noise variance and step.
    """
    samples = Y.reshape(noise_var.size, -1)
    rms = np.sqrt(user_power(samples))
    if job.bits:
        codes, steps = quantizer.digitise(samples, job.bits, job.clips)
        data = quantizer.pack_codes(codes, job.bits)
    else:
        data, steps = as_real(samples) / np.where(rms > 0, rms, 1)[:, None], np.zeros(len(rms))
    data = data.reshape(*noise_var.shape, -1)
    scales = np.column_stack([rms, noise_var.ravel(), steps]).reshape(*noise_var.shape, 3)
    return [pack(data[f, k], scales[f, k]) for f in range(job.frames) for k in job.clusters]


@dataclass(frozen=True)
class Problem:
    """Y = Phi X + noise for the K users of a node's B clusters, in the order of the clusters.

    Each user is scaled to unit received power, so physical units and path loss do not matter.
    A user that received nothing has Y = 0 and noise 1.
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
    memory: list[bytes]  # (B,) what each kept from its last frame; empty if nothing

    @classmethod
    def decode(
        cls,
        job: Job,
        sensing: Sensing,
        clusters: list[int],
        observations: list[bytes],
        memory: list[bytes],
    ) -> Problem:
        """From the payloads of ``clusters``, for every frame of the job."""
        data, scales = map(np.concatenate, zip(*map(unpack, observations), strict=True))
        rms, noise_var, step = scales.T
        codes = None
        if job.bits:
            count = math.prod(job.shape) * (1 if job.is_real else 2)
            codes = quantizer.unpack_codes(data, count, job.bits)
            data = quantizer.levels(codes, step[:, None], job.bits) * (rms > 0)[:, None]
            codes = codes.reshape(len(rms), *job.shape[:2], -1)
        Y = data.view(float if job.is_real else complex).reshape(-1, *job.shape)
        noise = np.divide(noise_var, rms**2, out=np.ones(len(rms)), where=rms > 0)
        members = [job.clusters[c] for c in clusters] * job.frames
        return cls(
            job,
            sensing.of_users([user for users in members for user in users]),
            Y,
            np.clip(noise, NOISE_FLOOR, 1 / NOISE_FLOOR),
            rms,
            step,
            codes,
            np.array(clusters * job.frames),
            np.array([len(users) for users in members]),
            memory,
        )

    @property
    def live(self) -> Array:
        """(K,) whether each user received anything at all."""
        return self.scale > 0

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
