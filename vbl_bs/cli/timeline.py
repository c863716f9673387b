"""``--timeline``: what each process did and when, as a Chrome trace or as a picture."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from vbl_bs.files.paths import write_figure, write_whole
from vbl_bs.wire.messages import Span

Rows = dict[str, list[Span]]  # by process

_WORK = {  # its name in the legend, and its colour
    "receive": ("receives observations", "#999999"),
    "round": ("a round", "#0072b2"),
    "replay": ("a replayed round", "#e69f00"),
    "finish": ("returns estimates", "#009e73"),
}
_MARKS = {  # an event's name in the legend, its marker and its colour
    "pu-lost": ("lost", "X", "#d55e00"),
    "ccu-lost": ("lost", "X", "#d55e00"),
    "pu-stuck": ("stuck", "s", "#d55e00"),
    "pu-error": ("raised an exception", "v", "#d55e00"),
    "pu-joined": ("joined", "o", "#009e73"),
}
_EDGED, _NUMBERED = 0.004, 0.012  # the shares of the width that a bar needs for edges and a number


def write(path: Path, spans: list[Span], on_station: bool) -> None:
    rows: Rows = {}
    for span in sorted(spans, key=lambda span: -1 if span.pu is None else span.pu):
        hub = "CCU" if on_station else "this process"
        name = hub if span.pu is None else f"PU {span.pu} (pid {span.pid})"
        rows.setdefault(name, []).append(span)
    origin = min(span.start for span in spans)
    if path.suffix.lower() == ".json":
        write_whole(path, json.dumps({"traceEvents": list(_trace_events(rows, origin))}))
    else:
        _draw(path, rows, origin)


def _lanes(spans: list[Span]) -> list[list[Span]]:
    """The work among ``spans``, dealt so that none overlaps. The CCU has several jobs at once."""
    lanes: list[list[Span]] = []
    work = (span for span in spans if span.kind in _WORK and not span.detail)
    for span in sorted(work, key=lambda span: span.start):
        if not (lane := next((lane for lane in lanes if lane[-1].end <= span.start), [])):
            lanes.append(lane)
        lane.append(span)
    return lanes


def _trace_events(rows: Rows, origin: float) -> Iterator[dict[str, Any]]:
    """Processes are numbered by row, since those of different hosts may share a process id."""

    def micros(seconds: float) -> int:
        return round(1e6 * (seconds - origin))

    def event(span: Span, **fields: Any) -> dict[str, Any]:
        args = {k: v for k, v in to_builtins(span).items() if k not in ("kind", "start", "end")}
        return {"cat": span.kind, "ts": micros(span.start), "args": args, **fields}

    for pid, (name, spans) in enumerate(rows.items(), 1):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for tid, lane in enumerate(_lanes(spans), 1000 * pid):
            for span in lane:
                label = span.kind + f" {span.round}" * (span.kind in ("round", "replay"))
                duration = micros(span.end) - micros(span.start)
                yield event(span, ph="X", name=label, pid=pid, tid=tid, dur=duration)
        for span in spans:
            if span.detail:
                yield event(span, ph="i", name=span.kind, pid=pid, tid=1000 * pid, s="p")


def _draw(path: Path, rows: Rows, origin: float) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(11, 1.2 + 0.4 * len(rows)), layout="constrained")
    axes, legend = figure.subplots(), dict[str, Any]()
    length = max(span.end for spans in rows.values() for span in spans) - origin

    def draw_lane(lane: list[Span], top: float, height: float) -> None:
        for kind, (label, colour) in _WORK.items():
            if work := [span for span in lane if span.kind == kind]:
                bars = [(1e3 * (s.start - origin), 1e3 * (s.end - s.start)) for s in work]
                edges = [0.5 * (s.end - s.start > _EDGED * length) for s in work]
                legend[label] = axes.broken_barh(bars, (top, height), fc=colour, ec="w", lw=edges)
        for span in lane:
            if span.kind in ("round", "replay") and span.end - span.start > _NUMBERED * length:
                middle = 1e3 * ((span.start + span.end) / 2 - origin), top + height / 2
                axes.text(*middle, str(span.round), c="w", size=7, ha="center", va="center")

    for row, spans in enumerate(rows.values()):
        lanes = _lanes(spans)
        for place, lane in enumerate(lanes):
            draw_lane(lane, row - 0.35 + 0.7 * place / len(lanes), 0.7 / len(lanes))
        for span in spans:
            if span.kind in _MARKS:
                label, marker, colour = _MARKS[span.kind]
                at = 1e3 * (span.start - origin)
                (legend[label],) = axes.plot(at, row, marker, color=colour, ms=10, mec="white")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlabel="time (ms)", ylim=(len(rows) - 0.5, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=7, frameon=False)
    write_figure(path, figure)
