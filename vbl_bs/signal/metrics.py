"""How close an estimate is to the true channel."""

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
