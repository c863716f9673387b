"""How close an estimate is to the true channel and its support."""

from math import prod
from typing import NamedTuple

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array, user_power
from vbl_bs.signal.axes import OBSERVATION_AXES, parse_axes, split_names

_DELAYS = 16  # that are tried for each tap
_TINY = np.finfo(float).tiny


def error_ratios(H_hat: Array, H: Array) -> Array:
    """Each user's |H_hat - H|^2 / |H|^2: (K, ...) -> (K,). NaN for a user with no channel."""
    power = user_power(H)
    ratios: Array = user_power(H_hat - H) / np.where(power > 0, power, np.nan)
    return ratios


def aligned(guess: Array, H: Array) -> Array:
    """``guess`` (K, [S,] M, N) with the phase, timing and gain that bring each user nearest H."""
    bands = guess.reshape(len(H), -1, H.shape[-2] * H.shape[-1])
    match = np.vecdot(bands, H.reshape(bands.shape))
    subbands = np.arange(match.shape[1])
    # The best delay is the peak of a spectrum: found on a grid, and then on a parabola.
    spectrum = abs(np.fft.fft(match, _DELAYS * len(subbands)))
    peak = spectrum.argmax(axis=1, keepdims=True)
    around = (peak + np.arange(-1, 2)) % spectrum.shape[1]
    before, at, after = np.take_along_axis(spectrum, around, axis=1).T
    shift = (after - before) / np.maximum(2 * (2 * at - before - after), _TINY)
    ramp = np.exp(2j * np.pi * np.outer(peak[:, 0] + shift, subbands) / spectrum.shape[1])
    gain = np.vecdot(ramp, match) / np.maximum(np.vecdot(bands, bands).real.sum(axis=1), _TINY)
    return np.reshape(bands * (gain[:, None] * ramp)[..., None], guess.shape)


def mean_db(ratios: Array) -> float:
    """The mean of the ratios that are not NaN, in dB. NaN if there is none."""
    scored = np.asarray(ratios)[~np.isnan(ratios)]
    return float(10 * np.log10(max(scored.mean(), 1e-30))) if scored.size else float("nan")


def nmse_db(H_hat: Array, H: Array, axes: str | None = None) -> float:
    """Each user's own error ratio in each frame, averaged and then in dB.

    ``axes`` is as in ``estimate``, or as a result file has it, with tx in place of pilot. Without
    it, the axes are ([frame,] user, [subband,] M, N), and only five of them include the subband.
    """
    if H_hat.squeeze().shape != H.squeeze().shape:
        raise InputError(f"H_hat has shape {H_hat.shape} and H {H.shape}: give them the same axes")
    if axes is None:
        apart = list(range(min(H.ndim - 2, 2)))
    else:
        named = ["tx" if name == "pilot" else name for name in split_names(axes)]
        names = parse_axes(named, (*OBSERVATION_AXES[:-1], "tx"), "H", H.shape, "axes")
        apart = [place for place, name in enumerate(names) if name in ("frame", "user")]
    count = prod(H.shape[place] for place in apart)
    pair = (np.moveaxis(x.reshape(H.shape), apart, range(len(apart))) for x in (H_hat, H))
    return mean_db(error_ratios(*(x.reshape(count, -1) for x in pair)))


def nser(found: Array, support: Array) -> Array:
    """The normalized support error rate: the share of the N rows that are wrong.

    A trace (rounds, L, N) against the common support (N,) gives (rounds, L).
    """
    rates: Array = np.not_equal(found, support).mean(axis=-1)
    return rates


class SupportRecovery(NamedTuple):
    exact: float  # the share of users whose support is right in every row
    detection: float  # the share of active rows that were found
    false_alarm: float  # the share of inactive rows that were declared active


def support_recovery(found: Array, support: Array) -> SupportRecovery:
    """For boolean supports (..., N). A share of no rows is NaN."""
    found, support = np.broadcast_arrays(np.asarray(found, bool), np.asarray(support, bool))
    shares = ((found == support).all(axis=-1), found[support], found[~support])
    return SupportRecovery(*(float(s.mean()) if s.size else float("nan") for s in shares))
