"""A plot's numbers as tables for a paper, in Markdown and in LaTeX."""

import re
from collections.abc import Callable
from math import isfinite, isnan
from typing import Any, NamedTuple

from vbl_bs.lab.drawing.lines import Line, Panel, PlotLayout, is_number
from vbl_bs.lab.labels import axis_label
from vbl_bs.lab.metrics import METRICS
from vbl_bs.lab.results import Results

_LATEX = {letter: "\\" + letter for letter in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "√": r"$\surd$",
    # These would join the line break before them, or a ligature.
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
}


class WideTable(NamedTuple):
    """One panel. Each row is a label and then numbers."""

    heading: str
    header: list[str]
    rows: list[list[str]]


def wide_tables(results: Results) -> list[WideTable]:
    """A row for each line and a column for each x. Where x is a metric, a row for each point."""
    plot = results.study.plot
    layout = PlotLayout.of(plot, results.cases)
    across = plot.x_label or axis_label(layout.x)
    tables = []
    for panel in layout.panels(results):
        quantity = plot.y_label or axis_label(layout.least or panel.metric)
        heading = ", ".join(filter(None, (quantity, panel.title)))
        digits = layout.least or panel.metric
        if layout.x in METRICS:
            rows = [
                [
                    ", ".join(filter(None, (line.label, p.step))),
                    _cell(p.x, layout.x),
                    _cell(p.y, digits),
                ]
                for line in panel.lines
                for p in line.points
            ]
            tables.append(WideTable(heading, ["Curve", across, quantity], rows))
        elif layout.x in ("label", "algorithm"):
            rows = [[line.label, _cell(p.y, digits)] for line in panel.lines for p in line.points]
            tables.append(WideTable(heading, ["Curve", quantity], rows))
        else:
            places = _places(panel)
            drawn = [line for line in panel.lines if any(isfinite(p.y) for p in line.points)]
            rows = [[line.label, *_along(line, places, digits)] for line in drawn]
            tables.append(WideTable(heading, [across, *map(str, places)], rows))
    return tables


def _places(panel: Panel) -> list[Any]:
    found = [point.x for line in panel.lines for point in line.points if point.x is not None]
    places = [x for index, x in enumerate(found) if x not in found[:index]]
    return sorted(places) if all(map(is_number, places)) else places


def _along(line: Line, places: list[Any], metric: str) -> list[str]:
    """A line that does not vary x has its one value everywhere."""
    return [
        next((_cell(point.y, metric) for point in line.points if point.x in (x, None)), "")
        for x in places
    ]


def _cell(value: float, metric: str) -> str:
    if isnan(value):
        return ""
    if metric in METRICS and METRICS[metric].scale == "db":
        return f"{value:.1f}"
    whole = abs(value) >= 99.95 or (value > 1 and value % 1 == 0)
    return f"{value:,.0f}" if whole else f"{value:#.3g}"


def markdown(tables: list[WideTable], math: bool = False) -> str:
    """Its columns are aligned, so that it reads well in a terminal too."""

    def text(words: str) -> str:
        escaped = _escape(words, math, lambda part: re.sub(r"[\\`*_\[\]<>&~$#@]", r"\\\g<0>", part))
        return escaped.replace("|", r"\|")

    blocks = []
    for table in tables:
        rows = [[text(cell) for cell in row] for row in (table.header, *table.rows)]
        first, *rest = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
        rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
        lines = ([row[0].ljust(first), *map(str.rjust, row[1:], rest)] for row in rows)
        body = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
        blocks.append(f"**{text(table.heading)}**\n\n{body}")
    return "\n".join(blocks)


def latex(tables: list[WideTable], math: bool = False) -> str:
    """Floats that need no package."""

    def text(words: str) -> str:
        return _escape(words, math, lambda part: part.translate(str.maketrans(_LATEX)))

    def row(cells: list[str]) -> str:
        rest = (re.sub(r"^-(?=\d)", "$-$", text(cell)) for cell in cells[1:])
        return " & ".join([text(cells[0]), *rest]) + r" \\"

    lines = []
    for table in tables:
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{text(table.heading)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\hline"]
        lines += [row(table.header), r"\hline", *map(row, table.rows), r"\hline"]
        lines += [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _escape(words: str, math: bool, escape: Callable[[str], str]) -> str:
    """On one line. With ``math``, what stands between dollar signs is left as it is."""
    line = "".join(letter if letter.isprintable() else " " for letter in words).strip()
    parts = re.split(r"(\$[^$]+\$)", line) if math else [line]
    return "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))
