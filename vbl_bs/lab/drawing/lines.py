"""Which cases make which line of which panel."""

from dataclasses import dataclass
from itertools import pairwise
from math import nan
from typing import Any, NamedTuple

from vbl_bs.errors import InputError, unknown
from vbl_bs.lab.cases import Case
from vbl_bs.lab.labels import describe, display_name
from vbl_bs.lab.metrics import METRICS
from vbl_bs.lab.results import Results
from vbl_bs.lab.study import Plot, Table, column


class Point(NamedTuple):
    x: Any  # None on a curve that does not vary x
    y: float
    low: float = nan
    high: float = nan
    step: str = ""  # its place on its curve's last axis, in words


class Line(NamedTuple):
    label: str
    algorithm: str
    points: list[Point]
    look: dict[str, str]


class Panel(NamedTuple):
    title: str
    metric: str
    lines: list[Line]


@dataclass(frozen=True)
class PlotLayout:
    """A plot's settings, checked against the cases."""

    x: str  # a setting, a metric, or "label" if nothing is varied but the curves
    split: str | None
    least: str | None

    @classmethod
    def of(cls, plot: Plot, cases: list[Case]) -> "PlotLayout":
        varied = list(dict.fromkeys(key for case in cases for key in case.point))
        x, split, least = (key and column(key) for key in (plot.x, plot.panels, plot.least))
        for name, key, others in (
            ("x", x, [*METRICS, "label"]),
            ("panels", split, ["algorithm"]),
            ("least", least, []),
        ):
            if key and key not in (*varied, *others):
                raise unknown(f"plot.{name}", key, [*varied, *others])
        if least and not all(is_number(case.point.get(least)) for case in cases):
            raise InputError(f"plot.least is {least}: every curve must vary it over numbers")
        free = [key for key in varied if key not in ("algorithm", split, least)]
        if not plot.metrics:
            raise InputError("plot.y is empty: name a metric, such as nmse_db")
        return cls(x or next(iter(free), "label"), split, least)

    def panels(self, results: Results) -> list[Panel]:
        """One for each metric and each value of ``split``. A case with no value is in them all."""
        titles = [self._title(case) for case in results.cases]
        return [
            Panel(title, metric, self._lines(results, title, metric))
            for metric in results.study.plot.metrics
            for title in list(dict.fromkeys(filter(None, titles))) or [""]
        ]

    def _title(self, case: Case) -> str:
        point = case.point | {"algorithm": case.algorithm}
        return describe(self.split, point[self.split]) if self.split in point else ""

    def _lines(self, results: Results, title: str, metric: str) -> list[Line]:
        members: dict[tuple[str, str], list[Case]] = {}
        for case in results.cases:
            if self._title(case) in (title, ""):
                members.setdefault((self._label(case), case.algorithm), []).append(case)
        return [
            Line(*name, self._points(results, cases, metric), cases[0].look)
            for name, cases in members.items()
        ]

    def _label(self, case: Case) -> str:
        """The curve's label, and the settings that vary neither along the line nor by panel."""
        steps = case.steps[:-1] if self.x in METRICS else case.steps
        drawn = {self.x, self.split, self.least, "algorithm"}
        rest = [_describe(step) for step in steps if not drawn & step.keys()]
        return ", ".join([case.label, *rest])

    def _points(self, results: Results, cases: list[Case], metric: str) -> list[Point]:
        points = [self._point(results, case, metric) for case in cases]
        if self.least:
            scans: dict[Any, list[tuple[float, float]]] = {}
            for case, point in zip(cases, points, strict=True):
                scans.setdefault(point.x, []).append((case.point[self.least], point.y))
            level = results.study.plot.level
            points = [Point(x, crossing(sorted(scan), level)) for x, scan in scans.items()]
        in_order = self.x in METRICS or not all(is_number(point.x) for point in points)
        return points if in_order else sorted(points)

    def _point(self, results: Results, case: Case, metric: str) -> Point:
        mean, low, high, _ = results.interval(case, metric)
        last = [_describe(step) for step in case.steps[-1:] if "algorithm" not in step]
        return Point(self._x(results, case), mean, low, high, "".join(last))

    def _x(self, results: Results, case: Case) -> Any:
        if self.x in METRICS:
            return results.interval(case, self.x).mean
        names = {"label": case.label, "algorithm": display_name(case.algorithm)}
        return (case.point | names).get(self.x)


def crossing(scan: list[tuple[float, float]], level: float) -> float:
    """The setting from which the metric stays at or below ``level``, interpolated. Else NaN."""
    if not scan[-1][1] <= level:
        return nan
    for (after, passed), (before, failed) in pairwise(reversed(scan)):
        if failed > level:
            return before + (after - before) * (failed - level) / (failed - passed)
    return scan[0][0]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _describe(step: Table) -> str:
    return ", ".join(describe(key, value) for key, value in step.items())
