"""A frame's samples as a PU gets them: scaled to unit power, quantized (eq. 27) and packed."""

import math
from collections.abc import Sequence

import numpy as np

from vbl_bs.estimators.job import Job
from vbl_bs.estimators.payloads import pack, unpack
from vbl_bs.estimators.problem import NOISE_FLOOR
from vbl_bs.signal import quantizer
from vbl_bs.signal.algebra import Array, as_real, sounded_power


def rows(job: Job, Y: Array, noise_var: Array) -> tuple[Array, Array]:
    """For each user of Y (K, S, M, T): its packed codes, and its rms, noise variance and step."""
    samples = Y.reshape(len(Y), -1)
    rms = np.sqrt(sounded_power(Y))
    if job.bits:
        codes, steps = quantizer.digitise(Y, job.bits, job.clips)
        data = quantizer.pack_codes(codes, job.bits)
    else:
        data, steps = as_real(samples) / np.where(rms > 0, rms, 1)[:, None], np.zeros(len(rms))
    return data, np.column_stack([rms, noise_var, steps])


def encode(job: Job, Y: Array, noise_var: Array) -> list[bytes]:
    """Y (F, K, S, M, T) and noise_var (F, K) -> one payload for each cluster of each frame."""
    flat = rows(job, Y.reshape(-1, *job.shape), noise_var.ravel())
    data, scales = (part.reshape(*noise_var.shape, -1) for part in flat)
    return [pack(data[f, k], scales[f, k]) for f in range(job.frames) for k in job.clusters]


def decode(job: Job, payloads: Sequence[bytes]) -> tuple[Array, Array, Array, Array, Array | None]:
    """A ``Problem``'s Y, noise, scale, step and codes."""
    data, scales = map(np.concatenate, zip(*map(unpack, payloads), strict=True))
    rms, noise_var, step = scales.T
    codes = None
    if job.bits:
        count = math.prod(job.shape) * (1 if job.is_real else 2)
        codes = quantizer.unpack_codes(data, count, job.bits)
        data = quantizer.levels(codes, step[:, None], job.bits) * (rms > 0)[:, None]
        codes = codes.reshape(len(rms), *job.shape[:2], -1)
    Y = data.view(float if job.is_real else complex).reshape(-1, *job.shape)
    noise = np.divide(noise_var, rms**2, out=np.ones(len(rms)), where=rms > 0)
    return Y, np.clip(noise, NOISE_FLOOR, 1 / NOISE_FLOOR), rms, step, codes
