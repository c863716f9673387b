"""How close an estimate is to the true channel and its support."""

from typing import NamedTuple

import numpy as np

from vbl_bs.signal.algebra import Array, user_power


def error_ratios(H_hat: Array, H: Array) -> Array:
    """Each user's |H_hat - H|^2 / |H|^2: (K, ...) -> (K,). NaN for a user with no channel."""
    power = user_power(H)
    ratios: Array = user_power(H_hat - H) / np.where(power > 0, power, np.nan)
    return ratios


def mean_db(ratios: Array) -> float:
    """The mean of the ratios that are not NaN, in dB. NaN if there is none."""
    scored = np.asarray(ratios)[~np.isnan(ratios)]
    return float(10 * np.log10(max(scored.mean(), 1e-30))) if scored.size else float("nan")


def nmse_db(H_hat: Array, H: Array) -> float:
    """Each user's own error ratio, averaged and then in dB. The last two axes are (M, N)."""
    matrices = (-1, *H.shape[-2:])
    return mean_db(error_ratios(H_hat.reshape(matrices), H.reshape(matrices)))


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
