"""Events that tell the user where a frame's input limits its estimate."""

import warnings

import numpy as np

from vbl_bs.rounds.per_user import Values
from vbl_bs.signal.algebra import Array, filled
from vbl_bs.signal.quantizer import rounding_error
from vbl_bs.station.prepare import Request
from vbl_bs.wire.messages import Event

_FAR_BELOW = 16  # a learned noise also takes in what the model misses, so it may well be larger


def remarks(
    request: Request, notes: Values, noise_var: Array, learned: Array | None, users: Array
) -> list[Event]:
    """The algorithm's ``notes`` and the station's own, on the ``users`` (K,) bool that count."""
    job = request.job
    said = [
        Event(kind, detail)
        for kind, details in notes.items()
        for detail, marked in details.items()
        if marked.any()
    ]
    if request.received is not None:
        said.append(Event("samples-missing", _count_gaps(request, request.received)))
    if job.noise_known and (finding := _noise_mismatch(request, learned, users)):
        detail = (
            f"noise_var is {finding}: give the variance of one complex sample, not dB or a "
            "deviation, or leave it out to have it learned"
        )
        warnings.warn(detail, stacklevel=1)
        said.append(Event("noise-mismatch", detail))
    bits = job.bits if job.clips else None  # those that the user chose
    if bits and (4 * rounding_error(request.Y, bits, request.received) > noise_var)[users].any():
        detail = f"the rounding of bits={bits} limits the accuracy: bits=auto avoids that"
        said.append(Event("bits-limit", detail))  # it adds 1 dB or more to a user's noise
    return said


def _count_gaps(request: Request, received: Array) -> str:
    sent = np.broadcast_to(request.pilots.sounded, received.shape)
    detail = f"{(sent & ~received).sum():,} of {sent.sum():,} samples were not received"
    if lost := int(np.sum(~request.live)):
        detail += f", with the whole report of {lost:,} user{'s' * (lost > 1)}"
    return detail


def _noise_mismatch(request: Request, learned: Array | None, users: Array) -> str | None:
    """How the samples of most users contradict the given noise, if they do."""
    Y, given = request.Y, request.noise_var
    in_subband = Y[0, 0].size if request.received is None else request.received.sum(axis=(2, 3))
    samples = (filled(Y) * in_subband).sum(axis=1) * users
    if samples.sum() < 32:
        return None
    heard = samples > 0
    received = request.scale[heard] ** 2
    chance = np.exp(3 / np.sqrt(samples[heard]))  # three deviations of the power of noise alone
    if np.mean(given[heard] > chance * received) > 0.5:
        return "above the received power"
    if learned is not None and np.mean(((given > 0) & (learned > _FAR_BELOW * given))[heard]) > 0.5:
        return "far below the noise in the data"
    return None
