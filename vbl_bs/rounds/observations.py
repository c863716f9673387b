"""A frame's samples as a PU gets them: scaled to unit power, quantized (eq. 27) and packed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from vbl_bs.estimators.job import Job
from vbl_bs.estimators.payloads import pack, unpack
from vbl_bs.estimators.problem import NOISE_FLOOR
from vbl_bs.signal import quantizer
from vbl_bs.signal.algebra import Array, as_real, sounded_power


class Reports(NamedTuple):
    """What K users fed back. One who received nothing has an rms of 0, and needs no bitmap."""

    data: Array  # (K, ...) packed codes, or real samples if they are unquantized
    scales: Array  # (K, 3) the rms, the noise variance and the quantizer's step
    gaps: Array  # (K, ...) a bitmap of the missing samples, or (K, 0) if none is missing

    @classmethod
    def of(cls, job: Job, Y: Array, noise_var: Array) -> Reports:
        """From Y (K, S, M, T), which is NaN where nothing was received, and noise_var (K,)."""
        missing, received = np.isnan(Y), None
        if missing.any():
            Y, received = np.where(missing, 0, Y), ~missing
        rms = np.sqrt(sounded_power(Y, received))
        if job.bits:
            codes, steps = quantizer.digitise(Y, job.bits, job.clips, received)
            data = quantizer.pack_codes(codes, job.bits)
        else:
            data = as_real(Y.reshape(len(Y), -1)) / np.where(rms > 0, rms, 1)[:, None]
            steps = np.zeros(len(rms))
        gaps = np.zeros((len(Y), 0), np.uint8)
        if received is not None:
            gaps = np.packbits(missing.reshape(len(Y), -1) & (rms > 0)[:, None], axis=1)
        return cls(data, np.column_stack([rms, noise_var, steps]), gaps)

    def rearranged(self, rows: Array) -> Reports:
        """In the order of ``rows``. A user whose row is -1 received nothing."""
        return Reports(*(part[rows] * (rows >= 0)[:, None] for part in self))

    def payload(self, users: Sequence[int] | Array) -> bytes:
        """The form in which a cluster's reports travel."""
        data, scales, gaps = (part.take(users, axis=0) for part in self)
        return pack(data, scales, gaps) if gaps.any() else pack(data, scales)


class Observed:
    """A cluster's payload of an earlier frame. It is decoded once, for all later frames."""

    def __init__(self, payload: bytes) -> None:
        self.payload = payload
        self._decoded: dict[tuple[object, ...], dict[str, Any]] = {}

    @cached_property
    def digest(self) -> bytes:
        return sha256(self.payload).digest()

    def decoded(self, job: Job) -> dict[str, Any]:
        form = job.shape, job.is_real, job.bits  # reports of nothing look alike in many forms
        if form not in self._decoded:
            self._decoded[form] = decode(job, [self.payload])
        return self._decoded[form]


def encode(job: Job, Y: Array, noise_var: Array) -> list[bytes]:
    """Y (F, K, S, M, T) and noise_var (F, K) -> one payload for each cluster of each frame."""
    reports = Reports.of(job, Y.reshape(-1, *job.shape), noise_var.ravel())
    firsts = range(0, noise_var.size, noise_var.shape[1])
    return [reports.payload(np.add(users, first)) for first in firsts for users in job.clusters]


def decode(job: Job, payloads: Sequence[bytes], last_scale: Array | None = None) -> dict[str, Any]:
    """A ``Problem``'s Y, received, noise, scale, step and codes.

    A user who received nothing takes its ``last_scale`` (K,), if that is given.
    """
    parts = list(map(unpack, payloads))
    data = np.concatenate([part[0] for part in parts])
    rms, noise_var, step = np.concatenate([part[1] for part in parts]).T
    codes = None
    if job.bits:
        count = math.prod(job.shape) * (1 if job.is_real else 2)
        codes = quantizer.unpack_codes(data, count, job.bits)
        data = quantizer.levels(codes, step[:, None], job.bits)
        codes = codes.reshape(len(rms), *job.shape[:2], -1)
    Y = data.view(float if job.is_real else complex).reshape(-1, *job.shape)
    received = None
    if not rms.all() or any(part[2:] for part in parts):
        received = np.concatenate([_received(job, *part[1:]) for part in parts])
        Y *= received
    scale = rms if last_scale is None else np.where(rms > 0, rms, last_scale)
    noise = np.divide(noise_var, scale**2, out=np.ones(len(rms)), where=scale > 0)
    return {
        "Y": Y,
        "received": received,
        "noise": np.clip(noise, NOISE_FLOOR, 1 / NOISE_FLOOR),
        "scale": scale,
        "step": step,
        "codes": codes,
    }


def recall(job: Job, clusters: Sequence[Observed]) -> dict[str, Any]:
    """As ``decode``, for an earlier frame. The arrays are copies, which a node may change."""
    parts = [cluster.decoded(job) for cluster in clusters]
    if any(part["received"] is not None for part in parts):
        parts = [part if part["received"] is not None else _all_received(part) for part in parts]
    return {
        name: None if value is None else np.concatenate([part[name] for part in parts])
        for name, value in parts[0].items()
    }


def _all_received(samples: dict[str, Any]) -> dict[str, Any]:
    return samples | {"received": np.ones(samples["Y"].shape, bool)}


def _received(job: Job, scales: Array, gaps: Array | None = None) -> Array:
    """(K, S, M, T) bool, for one cluster."""
    count = math.prod(job.shape)
    received = np.repeat(scales[:, :1] > 0, count, axis=1)
    if gaps is not None:
        received &= np.unpackbits(gaps, axis=1, count=count) == 0
    return received.reshape(-1, *job.shape)
