"""Means with confidence intervals, and the CSV files."""

import csv
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import exp, inf, isnan, log10, nan, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from vbl_bs.errors import InputError, unknown
from vbl_bs.files.paths import atomic
from vbl_bs.lab.cases import Case, is_named
from vbl_bs.lab.folder import Scores
from vbl_bs.lab.metrics import METRICS
from vbl_bs.lab.study import Study
from vbl_bs.signal.algebra import Array

CONFIDENCE = 0.95


class Interval(NamedTuple):
    mean: float
    low: float
    high: float
    trials: int  # in which the metric was defined


def summarise(scores: Iterable[float], scale: str) -> Interval:
    """The mean of independent trials, with its confidence interval.

    It is Student's t: for the log of the mean where the scale is "log" or "db", which keeps it
    positive. Shares get Wilson's, which keeps a width when every trial succeeds.
    """
    values = np.array([score for score in scores if not isnan(score)])
    count = len(values)
    mean = float(values.mean()) if count else nan
    low = high = nan
    if count > 1 and scale == "share":
        low, high = _wilson(mean, count)
    elif count > 1:
        half = _half_width(values)
        if scale == "linear" or mean <= 0:
            low, high = max(mean - half, 0), mean + half  # no metric is negative
        else:
            low, high = mean * exp(-half / mean), mean * exp(half / mean)
    return Interval(_shown(mean, scale), _shown(low, scale), _shown(high, scale), count)


def compare(scores: Iterable[float], baseline: Iterable[float], scale: str) -> Interval:
    """The ratio of two means over the same draws, by the delta method.

    What the draws do to both cancels, so this interval is often far narrower than either's own.
    """
    pairs = np.array([list(scores), list(baseline)], float)
    ours, theirs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if not (ours.any() and theirs.any()):
        return Interval(nan, nan, nan, len(ours))
    ratio = float(ours.mean() / theirs.mean())
    half = _half_width(ours / ours.mean() - theirs / theirs.mean()) if len(ours) > 1 else nan
    mean, low, high = (_shown(ratio * exp(shift), scale) for shift in (0, -half, half))
    return Interval(mean, low, high, len(ours))


def _half_width(values: Array) -> float:
    quantile = stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)
    return float(quantile * values.std(ddof=1) / sqrt(len(values)))


def _wilson(share: float, count: int) -> tuple[float, float]:
    weight = float(ndtri((1 + CONFIDENCE) / 2)) ** 2 / count
    half = sqrt(weight * share * (1 - share) + weight**2 / 4)
    centre = share + weight / 2
    return max(centre - half, 0) / (1 + weight), min((centre + half) / (1 + weight), 1)


def _shown(value: float, scale: str) -> float:
    if scale != "db":
        return value
    return 10 * log10(value) if value else -inf


def find_baselines(name: str, cases: list[Case]) -> dict[str, Case]:
    """By each case's key, its match on the curve ``name``: equal in all that this curve varies."""
    curve = [case for case in cases if case.label == name]
    curve = curve or [case for case in cases if is_named(name, case.label, case.algorithm)]
    if not curve:
        raise unknown("baseline curve", name, {case.label for case in cases})
    if len(labels := {case.label for case in curve}) > 1:
        raise InputError(f"baseline {name!r} is several curves: use one of {sorted(labels)}")
    varied = {key for case in curve for key in case.point} - {"algorithm"}

    def spot(case: Case) -> str:
        return repr([case.settings.get(key, case.point.get(key)) for key in varied])

    spots = {spot(case): case for case in curve}
    return {case.key: spots[spot(case)] for case in cases if spot(case) in spots}


@dataclass(frozen=True)
class Results:
    """A finished study."""

    study: Study
    cases: list[Case]
    baselines: dict[str, Case]  # by a case's key
    scores: Scores

    def interval(self, case: Case, metric: str) -> Interval:
        found = summarise(self._series(case, metric), METRICS[metric].scale)
        return found._replace(high=min(found.high, METRICS[metric].most))

    def ratio(self, case: Case, metric: str) -> Interval:
        """To the baseline curve at the same point."""
        other = self.baselines.get(case.key)
        if other is None:
            return Interval(nan, nan, nan, 0)
        series = self._series(case, metric), self._series(other, metric)
        return compare(*series, METRICS[metric].scale)

    def write_summary(self, path: Path) -> None:
        """A row for each metric of each case."""
        header = [*self._columns, "metric", "mean", "ci_low", "ci_high", "trials"]
        header += ["ratio", "ratio_low", "ratio_high"] if self.study.baseline else []
        rows = (
            [*self._place(case), metric, *self.interval(case, metric), *self.ratio(case, metric)]
            for case in self.cases
            for metric in self.study.measured
        )
        _write(path, header, (row[: len(header)] for row in rows))

    def write_trials(self, path: Path) -> None:
        """A row for each trial of each case."""
        _write(path, [*self._columns, "trial", *self.study.measured], self._trial_rows())

    def _trial_rows(self) -> Iterator[list[Any]]:
        scales = {name: METRICS[name].scale for name in self.study.measured}
        for case in self.cases:
            place = self._place(case)
            for trial in range(self.study.trials):
                scores = self.scores[case.key, trial]
                yield [*place, trial, *(_shown(scores[name], s) for name, s in scales.items())]

    def _series(self, case: Case, metric: str) -> list[float]:
        return [self.scores[case.key, trial][metric] for trial in range(self.study.trials)]

    @cached_property
    def _columns(self) -> list[str]:
        varied = (key for case in self.cases for key in case.point)
        return list(dict.fromkeys(["label", "algorithm", *varied]))

    def _place(self, case: Case) -> list[Any]:
        known = case.settings | case.point | {"label": case.label}
        return [known.get(column, "") for column in self._columns]


def _write(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    with atomic(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, float):
        return "" if isnan(value) else f"{value:.10g}"
    if not isinstance(value, str):
        return json.dumps(value, default=str)
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
