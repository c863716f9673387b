"""A study's figure. The legend stands beside the panels, where it can hide nothing."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import MaxNLocator, NullLocator

from vbl_bs.errors import InputError
from vbl_bs.estimators.registry import DEFAULT
from vbl_bs.files.paths import write_figure
from vbl_bs.lab.cases import Case
from vbl_bs.lab.drawing.lines import Line, Panel, PlotLayout, is_number
from vbl_bs.lab.drawing.styles import styles_of
from vbl_bs.lab.labels import axis_label
from vbl_bs.lab.metrics import METRICS
from vbl_bs.lab.results import Results
from vbl_bs.lab.study import Plot, Study

_DASHES = ("-", "--", ":", "-.", (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (9, 5)))
_FILLS = ("full", "none", "left", "right", "top", "bottom")
_COLUMNS = 3  # of panels
_LEAST_PANEL_INCHES = 2.2
# Our curve lies above the bounds, and those above the rivals.
_DEPTHS = {DEFAULT: 4, "oracle-ls": 3, "genie-lmmse": 3}
_LEGEND_ROWS = 18  # beside one row of panels


def write_plot(results: Results, paths: Iterable[Path]) -> None:
    """Each path's suffix gives its format."""
    plot = results.study.plot
    with rc_context(_style(plot)):
        figure = draw(results)
        for path in paths:
            write_figure(path, figure, 300 if plot.width else 130)


def check_drawable(study: Study, cases: list[Case]) -> None:
    """Refuse now what would be refused after the last trial."""
    PlotLayout.of(study.plot, cases)
    for label, look in {case.label: case.look for case in cases}.items():
        try:
            to_rgba(Line2D([], [], **look).get_color())
        except ValueError as error:
            raise InputError(f"{label} cannot be drawn: {error}") from None
    texts = {study.title, study.plot.x_label, study.plot.y_label, *(c.label for c in cases)}
    for text in sorted(texts) if study.plot.math else ():
        try:
            MathTextParser("path").parse(text)
        except ValueError:
            raise InputError(
                f"{text!r} is not mathematics that matplotlib reads: mend it, or unset plot.math"
            ) from None


def _style(plot: Plot) -> dict[Any, Any]:
    """Fonts are embedded as TrueType, as publishers refuse matplotlib's usual Type 3."""
    style: dict[str, Any] = {"pdf.fonttype": 42, "text.parse_math": True, "text.usetex": False}
    if plot.font == "serif":
        style |= {"font.family": "STIXGeneral", "mathtext.fontset": "stix"}
    if plot.width:
        return style | {"font.size": 8, "lines.markersize": 4.5, "lines.linewidth": 1}
    return style | {"lines.markersize": 6.5, "lines.linewidth": 1.3}


def draw(results: Results) -> Figure:
    plot = results.study.plot
    layout = PlotLayout.of(plot, results.cases)
    panels = layout.panels(results)
    columns = 2 if len(panels) == 4 else min(len(panels), _COLUMNS)
    if plot.width:
        columns = min(columns, max(int(plot.width / _LEAST_PANEL_INCHES), 1))
    rows = -(-len(panels) // columns)
    width = plot.width or (5.4 if columns == 1 else 4.0 * columns)
    height = 0.75 * width / columns * rows if plot.width else 0.5 + 3.7 * rows
    figure = Figure((width, height), layout="constrained")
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
    if plot.title:
        figure.suptitle(_text(results.study.title, plot.math), wrap=bool(plot.width))
    if entries := {label: look for label, look in looks.items() if label in shown}:
        _add_legend(figure, entries, plot, rows)
    return figure


def _add_legend(figure: Figure, looks: dict[str, dict[str, Any]], plot: Plot, rows: int) -> None:
    """The figure grows to hold it: to the right, or downwards if its width is given."""
    add = partial(
        figure.legend,
        [Line2D([], [], **look) for look in looks.values()],
        [_text(label, plot.math) for label in looks],
        fontsize=0.9 * rcParams["font.size"],
        handlelength=3.6,
        frameon=False,
    )
    if not plot.width:
        legend = add(loc="outside right center", ncols=-(-len(looks) // (_LEGEND_ROWS * rows)))
        figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
        return
    for columns in range(min(len(looks), 5), 0, -1):
        legend = add(loc="outside lower center", ncols=columns, columnspacing=1)
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def _looks(lines: list[Line]) -> dict[str, dict[str, Any]]:
    """By label. An algorithm has one colour and marker: its variants differ in dash and fill."""
    styles = styles_of(line.algorithm for line in lines)
    variants: Counter[str] = Counter()
    looks = {}
    for line in {line.label: line for line in lines}.values():
        algorithm = line.algorithm
        looks[line.label] = {
            **styles[algorithm],
            "linestyle": _DASHES[variants[algorithm] % len(_DASHES)],
            "fillstyle": _FILLS[variants[algorithm] % len(_FILLS)],
            "zorder": _DEPTHS.get(algorithm, 2),
            "linewidth": rcParams["lines.linewidth"] * (1.5 if algorithm == DEFAULT else 1),
            **line.look,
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
        line.label for line in panel.lines if _draw_line(axes, line, numeric, looks[line.label])
    }
    axes.set_title(_text(panel.title), fontsize="medium")
    axes.set_xlabel(_text(plot.x_label or axis_label(layout.x), plot.math))
    axes.set_ylabel(_text(plot.y_label or axis_label(layout.least or panel.metric), plot.math))
    axes.grid(alpha=0.3)
    if not numeric:
        axes.tick_params(axis="x", labelrotation=30)
    elif layout.x not in METRICS:
        _tick_settings(axes, sorted(set(places)), log_x)
    return drawn


def _draw_line(axes: Axes, line: Line, numeric: bool, look: dict[str, Any]) -> bool:
    x = [point.x if numeric else _text(str(point.x)) for point in line.points]
    y, low, high = np.array([point[1:4] for point in line.points]).T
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


def _text(text: str, math: bool = False) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return text if math else text.replace("$", r"\$")
