"""A finished study's results, and its CSV files."""

import csv
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import inf, isnan, nan
from pathlib import Path
from typing import Any

from vbl_bs.errors import InputError, unknown
from vbl_bs.estimators.registry import canonical
from vbl_bs.files.paths import atomic
from vbl_bs.lab.cases import Case
from vbl_bs.lab.folder import Scores
from vbl_bs.lab.intervals import Interval, compare, shown, summarise
from vbl_bs.lab.metrics import METRICS
from vbl_bs.lab.study import Study


def find_baselines(name: str, cases: list[Case]) -> dict[str, Case]:
    """By each case's key, its match on the curve ``name``: equal in all that this curve varies."""
    curve = [case for case in cases if case.label == name]
    curve = curve or [case for case in cases if case.algorithm == canonical(name)]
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
    closed: dict[str, str]  # by a case's key, the other release whose trials its curve holds

    def lacks_trials(self, case: Case) -> bool:
        """This release may add none to a curve of another's."""
        trials = (self.scores.get((case.key, trial), {}) for trial in range(self.study.trials))
        return not all(scores.keys() >= set(self.study.measured) for scores in trials)

    def interval(self, case: Case, metric: str) -> Interval:
        found = summarise(self._series(case, metric), METRICS[metric].scale, case.drops)
        return found._replace(high=min(found.high, METRICS[metric].most))

    def ratio(self, case: Case, metric: str) -> Interval:
        """To the baseline curve at the same point."""
        other = self.baselines.get(case.key)
        if other is None:
            return Interval(nan, nan, nan, 0)
        series = self._series(case, metric), self._series(other, metric)
        return compare(*series, METRICS[metric].scale, case.drops)

    def write_summary(self, path: Path) -> None:
        """A row for each metric of each case."""
        header = [*self._columns, "metric", "mean", "ci_low", "ci_high", "trials"]
        header += ["ratio", "ratio_low", "ratio_high"] if self.study.baseline else []
        reused = any((case.drops or inf) < self.study.trials for case in self.cases)
        rows = []
        for case, metric in product(self.cases, self.study.measured):
            row = [*self._place(case), metric, *self.interval(case, metric)]
            row += self.ratio(case, metric)[:3] if self.study.baseline else []
            rows.append(row + [min(case.drops or inf, self.study.trials)] * reused)
        _write(path, header + ["drops"] * reused, rows)

    def write_trials(self, path: Path) -> None:
        """A row for each trial of each case."""
        _write(path, [*self._columns, "trial", *self.study.measured], self._trial_rows())

    def _trial_rows(self) -> Iterator[list[Any]]:
        scales = {name: METRICS[name].scale for name in self.study.measured}
        for case in self.cases:
            place = self._place(case)
            for trial in range(self.study.trials):
                if scores := self.scores.get((case.key, trial)):
                    yield [*place, trial, *(shown(scores.get(m, nan), scales[m]) for m in scales)]

    def _series(self, case: Case, metric: str) -> list[float]:
        trials = (self.scores.get((case.key, trial), {}) for trial in range(self.study.trials))
        return [scores.get(metric, nan) for scores in trials]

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
