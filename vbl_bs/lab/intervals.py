"""Means over trials, and ratios of means, with their confidence intervals."""

from collections.abc import Iterable
from math import exp, inf, log10, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from vbl_bs.signal.algebra import Array

CONFIDENCE = 0.95


class Interval(NamedTuple):
    mean: float
    low: float
    high: float
    trials: int  # in which the metric was defined


def summarise(scores: Iterable[float], scale: str, drops: int | None = None) -> Interval:
    """The mean of the trials, with its confidence interval. They take so many ``drops`` in turn.

    It is Student's t: for the log of the mean where the scale is "log" or "db", which keeps it
    positive. Shares get Wilson's, which keeps a width when every trial succeeds.
    """
    values = np.array(list(scores), float)
    trials = np.count_nonzero(~np.isnan(values))
    mean = float(np.nanmean(values)) if trials else nan
    deviations = _by_drop(values - mean, drops)
    count, low, high = len(deviations), nan, nan
    if count > 1 and scale == "share":
        low, high = _wilson(mean, count)
    elif count > 1:
        half = _half_width(deviations)
        if scale == "linear" or mean <= 0:
            low, high = max(mean - half, 0), mean + half  # no metric is negative
        else:
            low, high = mean * exp(-half / mean), mean * exp(half / mean)
    return Interval(shown(mean, scale), shown(low, scale), shown(high, scale), int(trials))


def compare(
    scores: Iterable[float], baseline: Iterable[float], scale: str, drops: int | None = None
) -> Interval:
    """The ratio of two means over the same draws, by the delta method.

    What the draws do to both cancels, so this interval is often far narrower than either's own.
    """
    pairs = np.array([list(scores), list(baseline)], float)
    ours, theirs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if not (ours.any() and theirs.any()):
        return Interval(nan, nan, nan, len(ours))
    ratio = float(ours.mean() / theirs.mean())
    deviations = _by_drop(pairs[0] / ours.mean() - pairs[1] / theirs.mean(), drops)
    half = _half_width(deviations) if len(deviations) > 1 else nan
    mean, low, high = (shown(ratio * exp(shift), scale) for shift in (0, -half, half))
    return Interval(mean, low, high, len(ours))


def _by_drop(deviations: Array, drops: int | None) -> Array:
    """Trials on one drop are not independent, so each drop gives one deviation from the mean.

    It is weighted by the drop's share of the trials. NaN is left out.
    """
    trials = np.flatnonzero(~np.isnan(deviations))
    _, drop = np.unique(trials % (drops or len(deviations)), return_inverse=True)
    sums = np.bincount(drop, deviations[trials])
    return sums * len(sums) / max(len(trials), 1)


def _half_width(values: Array) -> float:
    quantile = stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)
    return float(quantile * values.std(ddof=1) / sqrt(len(values)))


def _wilson(share: float, count: int) -> tuple[float, float]:
    weight = float(ndtri((1 + CONFIDENCE) / 2)) ** 2 / count
    half = sqrt(weight * share * (1 - share) + weight**2 / 4)
    centre = share + weight / 2
    return max(centre - half, 0) / (1 + weight), min((centre + half) / (1 + weight), 1)


def shown(value: float, scale: str) -> float:
    """A linear value as it is reported."""
    if scale != "db":
        return value
    return 10 * log10(value) if value else -inf
