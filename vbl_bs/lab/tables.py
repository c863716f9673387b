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

from vbl_bs.files.paths import atomic
from vbl_bs.lab.cases import Case
from vbl_bs.lab.folder import Scores
from vbl_bs.lab.metrics import METRICS
from vbl_bs.lab.study import Study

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
        half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * values.std(ddof=1) / sqrt(count))
        if scale == "linear" or mean <= 0:
            low, high = mean - half, mean + half
        else:
            low, high = mean * exp(-half / mean), mean * exp(half / mean)
    return Interval(_shown(mean, scale), _shown(low, scale), _shown(high, scale), count)


def _wilson(share: float, count: int) -> tuple[float, float]:
    weight = float(ndtri((1 + CONFIDENCE) / 2)) ** 2 / count
    half = sqrt(weight * share * (1 - share) + weight**2 / 4)
    centre = share + weight / 2
    return max(centre - half, 0) / (1 + weight), min((centre + half) / (1 + weight), 1)


def _shown(value: float, scale: str) -> float:
    if scale != "db":
        return value
    return 10 * log10(value) if value else -inf


@dataclass(frozen=True)
class Results:
    """A finished study."""

    study: Study
    cases: list[Case]
    scores: Scores

    def interval(self, case: Case, metric: str) -> Interval:
        scores = (self.scores[case.key, trial][metric] for trial in range(self.study.trials))
        return summarise(scores, METRICS[metric].scale)

    def write_summary(self, path: Path) -> None:
        """A row for each metric of each case."""
        rows = (
            [*self._place(case), metric, *self.interval(case, metric)]
            for case in self.cases
            for metric in self.study.measured
        )
        _write(path, [*self._columns, "metric", "mean", "ci_low", "ci_high", "trials"], rows)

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
