"""A plot's numbers as tables for a paper, in Markdown and in LaTeX."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial
from math import isfinite, isnan, nan
from pathlib import Path
from typing import Any, NamedTuple

from vbl_bs.files.paths import write_whole
from vbl_bs.lab.drawing.lines import Line, Panel, PlotLayout, Point, is_number
from vbl_bs.lab.folder import LATEX, MARKDOWN
from vbl_bs.lab.intervals import CONFIDENCE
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
    # These would join the line break before them, or a ligature.
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
}
_SIGNS = r"\pm \times \cdot \surd \leq \geq \neq \approx \infty \to \ell ^\circ ^2 ^3 - \mu"
_MATHS = dict(zip("±×·√≤≥≠≈∞→ℓ°²³−µ", _SIGNS.split(), strict=True))  # noqa: RUF001
_AS_LATIN = str.maketrans("ΑΒΕΖΗΙΚΜΝΟΡΤΧο–—‘’“”", "ABEZHIKMNOPTXo--''''")  # noqa: RUF001
_NOT_IN_OT1 = re.compile("ETH|THORN|OGONEK|[DHT] WITH STROKE|KRA|ENG|MIDDLE DOT|APOSTROPHE")


class WideTable(NamedTuple):
    """One panel. Each row is a label and then numbers."""

    heading: str
    header: list[str]
    rows: list[list[str]]


def write_tables(results: Results, folder: Path) -> None:
    math = results.study.plot.math
    write_whole(folder / MARKDOWN, markdown(wide_tables(results), math))
    write_whole(folder / LATEX, latex(wide_tables(results, True), math, folder.resolve().name))


def wide_tables(results: Results, intervals: bool = False) -> list[WideTable]:
    """A row for each line and a column for each x. Where x is a metric, a row for each point."""
    plot = results.study.plot
    layout = PlotLayout.of(plot, results.cases)
    across = plot.x_label or axis_label(layout.x)
    drifts = any(case.scoring.csi_age and case.keywords.get("drifts") for case in results.cases)
    tables = []
    for panel in layout.panels(results):
        quantity = plot.y_label or axis_label(layout.least or panel.metric)
        heading = ", ".join(filter(None, (quantity, panel.title)))
        if drifts and panel.metric == "aged_nmse_db":
            heading += ", up to a phase, a timing and a gain for each user"
        if intervals and not layout.least:
            heading += f". Means of {results.study.trials} trials ± {CONFIDENCE:.0%} intervals"
        cell = partial(_cell, metric=layout.least or panel.metric, interval=intervals)
        points = [(line.label, point) for line in panel.lines for point in line.points]
        if layout.x in METRICS:
            header = ["Curve", across, quantity]
            rows = [
                [", ".join(filter(None, (label, p.step))), _cell(Point(0, p.x), layout.x), cell(p)]
                for label, p in points
            ]
        elif layout.x in ("label", "algorithm"):
            header, rows = ["Curve", quantity], [[label, cell(point)] for label, point in points]
        else:
            places = _places(panel)
            header = [across, *map(str, places)]
            drawn = [line for line in panel.lines if any(isfinite(p.y) for p in line.points)]
            rows = [[line.label, *(cell(_at(line, x)) for x in places)] for line in drawn]
        tables.append(WideTable(heading, header, rows))
    return tables


def _places(panel: Panel) -> list[Any]:
    found = [point.x for line in panel.lines for point in line.points if point.x is not None]
    places = [x for index, x in enumerate(found) if x not in found[:index]]
    return sorted(places) if all(map(is_number, places)) else places


def _at(line: Line, x: Any) -> Point:
    """A line that does not vary x has its one value everywhere."""
    return next((point for point in line.points if point.x in (x, None)), Point(x, nan))


def _cell(point: Point, metric: str, interval: bool = False) -> str:
    """An interval is given by its longer side."""
    value, half = point.y, max(point.high - point.y, point.y - point.low)
    if metric in METRICS and METRICS[metric].scale == "db":
        forms = ".1f", ".1f"
    elif abs(value) >= 99.95 or (value > 1 and value % 1 == 0):
        forms = ",.0f", ",.0f" if half >= 10 else ".2g"
    else:
        forms = "#.3g", ".2g"
    margin = f" ± {half:{forms[1]}}" * (interval and isfinite(half))
    return "" if isnan(value) else f"{value:{forms[0]}}{margin}"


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


def latex(tables: list[WideTable], math: bool = False, name: str = "sweep") -> str:
    """Floats that need no package, with the labels tab:NAME, tab:NAME-2 and so on."""

    def text(words: str) -> str:
        words = unicodedata.normalize("NFC", words).translate(_AS_LATIN)
        escaped = _escape(words, math, lambda part: part.translate(str.maketrans(_LATEX)))
        return re.sub(r"[^ -~]", lambda letter: _beyond_ascii(letter[0]), escaped)

    def row(cells: list[str]) -> str:
        rest = (re.sub(r"^-(?=\d)", "$-$", text(cell)) for cell in cells[1:])
        return " & ".join([text(cells[0]), *rest]) + r" \\"

    lines = []
    for number, table in enumerate(tables, 1):
        label = re.sub(r"[^a-zA-Z0-9]+", "-", name) + f"-{number}" * (number > 1)
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{text(table.heading)}}}"]
        lines += [rf"\label{{tab:{label}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\hline"]
        lines += [row(table.header), r"\hline", *map(row, table.rows), r"\hline"]
        lines += [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _beyond_ascii(letter: str) -> str:
    """pdflatex stops at a character that it does not know, so such a one is given by its number."""
    name = unicodedata.name(letter, "").replace("LAMDA", "LAMBDA")
    if "Α" <= letter <= "Ω" or "α" <= letter <= "ω":  # noqa: RUF001
        word = name.split()[-1].title()
        return rf"\ensuremath{{\{word.lower() if letter.islower() else word}}}"
    if letter in _MATHS:
        return rf"\ensuremath{{{_MATHS[letter]}}}"
    is_western = name.startswith("LATIN") and letter <= "ž" and not _NOT_IN_OT1.search(name)
    return rf"\mbox{{{letter}}}" if is_western else f"(U+{ord(letter):04X})"


def _escape(words: str, math: bool, escape: Callable[[str], str]) -> str:
    """On one line. With ``math``, what stands between dollar signs is left as it is."""
    line = "".join(letter if letter.isprintable() else " " for letter in words).strip()
    parts = re.split(r"(\$[^$]+\$)", line) if math else [line]
    return "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))
