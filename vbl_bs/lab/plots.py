"""A study's figure. The legend stands beside the panels, where it can hide nothing."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from vbl_bs.files.paths import atomic
from vbl_bs.lab.lines import Line, Panel, PlotLayout, is_number
from vbl_bs.lab.metrics import METRICS
from vbl_bs.lab.study import Plot
from vbl_bs.lab.styles import axis_label, styles_of
from vbl_bs.lab.tables import Results

_DASHES = ("-", "--", ":", "-.", (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (9, 5)))
_FILLS = ("full", "none", "left", "right", "top", "bottom")
_COLUMNS = 3  # of panels
_LEGEND_ROWS = 18  # beside one row of panels


def write_plot(results: Results, path: Path) -> None:
    figure = draw(results)
    with atomic(path) as draft:
        figure.savefig(draft, dpi=130)


def draw(results: Results) -> Figure:
    plot = results.study.plot
    layout = PlotLayout.of(plot, results.cases)
    panels = layout.panels(results)
    columns = 2 if len(panels) == 4 else min(len(panels), _COLUMNS)
    rows = -(-len(panels) // columns)
    width = 5.4 if columns == 1 else 4.0 * columns
    figure = Figure((width, 0.5 + 3.7 * rows), layout="constrained")
    looks = _looks([line for panel in panels for line in panel.lines])
    shown: set[str] = set()
    first: dict[str, Axes] = {}
    for index, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index, sharey=first.get(panel.metric))
        first.setdefault(panel.metric, axes)
        shown |= _draw_panel(axes, panel, layout, plot, looks)
    if plot.floor is not None:
        for axes in first.values():
            _cut_off(axes, plot.floor)
    figure.suptitle(_literal(results.study.title))
    if labels := [label for label in looks if label in shown]:
        legend = figure.legend(
            [Line2D([], [], **looks[label]) for label in labels],
            [_literal(label) for label in labels],
            loc="outside right center",
            ncols=-(-len(labels) // (_LEGEND_ROWS * rows)),
            fontsize=9,
            handlelength=3.6,
            frameon=False,
        )
        figure.set_figwidth(width + legend.get_window_extent().width / figure.dpi)
    return figure


def _looks(lines: list[Line]) -> dict[str, dict[str, Any]]:
    """By label. An algorithm has one colour and marker: its variants differ in dash and fill."""
    styles = styles_of(line.algorithm for line in lines)
    variants: Counter[str] = Counter()
    looks = {}
    for label, algorithm in dict.fromkeys((line.label, line.algorithm) for line in lines):
        looks[label] = {
            "color": styles[algorithm].colour,
            "marker": styles[algorithm].marker,
            "linestyle": _DASHES[variants[algorithm] % len(_DASHES)],
            "fillstyle": _FILLS[variants[algorithm] % len(_FILLS)],
            "markersize": 5.5,
            "linewidth": 1.3,
        }
        variants[algorithm] += 1
    return looks


def _draw_panel(
    axes: Axes, panel: Panel, layout: PlotLayout, plot: Plot, looks: dict[str, dict[str, Any]]
) -> set[str]:
    """Returns the labels of the lines that have something to show."""
    metric = METRICS[panel.metric]
    places = [point.x for line in panel.lines for point in line.points if point.x is not None]
    numeric = all(map(is_number, places))
    positive = any(point.y > 0 for line in panel.lines for point in line.points)
    log_y = metric.scale == "log" and positive and not layout.least
    log_x = numeric and (plot.log_x or (layout.x in METRICS and METRICS[layout.x].scale == "log"))
    log_x = log_x and any(x > 0 for x in places)
    axes.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
    drawn = {
        line.label
        for line in panel.lines
        if _draw_line(axes, line, numeric, looks[line.label] | {"zorder": _depth(line)})
    }
    axes.set_title(_literal(panel.title), fontsize=10)
    axes.set_xlabel(_literal(plot.x_label or _axis_label(layout.x)))
    axes.set_ylabel(_literal(plot.y_label or _axis_label(layout.least or panel.metric)))
    axes.grid(alpha=0.3)
    if not numeric:
        axes.tick_params(axis="x", labelrotation=30)
    elif layout.x not in METRICS:
        _tick_settings(axes, sorted(set(places)), log_x)
    return drawn


def _draw_line(axes: Axes, line: Line, numeric: bool, look: dict[str, Any]) -> bool:
    x = [point.x if numeric else _literal(str(point.x)) for point in line.points]
    y, low, high = np.array([point[1:] for point in line.points]).T
    visible = np.isfinite(y) & ((y > 0) | (axes.get_yscale() == "linear"))
    on_log = axes.get_xscale() == "log"
    level = line.points[0].x is None or (on_log and x == [0])
    if on_log and not level:
        visible &= np.array(x) > 0
    if not visible.any():
        return False
    y = np.where(visible, y, np.nan)
    if level:
        axes.axhline(y[0], **look)
        return True
    axes.plot(x, y, **look)
    limits = axes.dataLim.frozen()
    axes.vlines(x, low, high, color=look["color"], alpha=0.55, linewidth=1)
    if len(x) > 1:
        axes.dataLim.set(limits)  # a long bar must not flatten the curves
    return True


def _depth(line: Line) -> float:
    """Thin crosses go on top, where they hide nothing."""
    return 3 if line.algorithm in ("oracle-ls", "genie-lmmse") else 2


def _tick_settings(axes: Axes, places: list[float], log_x: bool) -> None:
    if len(places) <= 8:
        axes.set_xticks(places, [f"{place:g}" for place in places])
        axes.xaxis.set_minor_locator(NullLocator())
    elif log_x:
        axes.xaxis.set_major_formatter("{x:g}")
    elif all(isinstance(place, int) for place in places):
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 5, 10]))


def _cut_off(axes: Axes, floor: float) -> None:
    """The margin above the curves is then a share of the range that is shown."""
    axes.dataLim.y0 = floor
    axes.autoscale_view()
    axes.set_ylim(bottom=floor)


def _axis_label(name: str) -> str:
    return METRICS[name].label if name in METRICS else axis_label(name)


def _literal(text: str) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return text.replace("$", r"\$")
