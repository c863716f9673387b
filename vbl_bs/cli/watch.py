"""``--watch``: a live table of the PUs on a terminal, and otherwise a line for each event."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import click
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from vbl_bs.cli import printable
from vbl_bs.cli.summary import Summary
from vbl_bs.limits import in_units
from vbl_bs.station.result import Estimate
from vbl_bs.wire.messages import Span

_EVENTS = 8  # the latest, under the table
_GONE = {"pu-lost": "lost", "pu-stuck": "stuck"}
_STYLES = {"computing": "green", "replaying": "yellow", "lost": "bold red", "stuck": "bold red"}
_AFTER = {"receive": "computing", "replay": "replaying", "round": "waiting"}


@dataclass
class _Pu:
    """A row of the table. A PU that replaces another has its own."""

    # What it does with each share of a job, known by the job's first frame and the clusters.
    seats: dict[tuple[int | None, tuple[int, ...]], str] = field(default_factory=dict)
    last: Span | None = None  # its latest work
    gone: str = ""
    sent: int = 0
    received: int = 0

    @property
    def state(self) -> str:
        states = list(self.seats.values())
        busiest = (state for state in ("replaying", "computing", "waiting") if state in states)
        return self.gone or next(busiest, "idle")

    @property
    def clusters(self) -> list[int]:
        held = {cluster for _, clusters in self.seats.copy() for cluster in clusters}
        return sorted(held) or (self.last.clusters if self.last else [])


class Watch:
    """The station's state, as its spans tell it."""

    def __init__(self, summary: Summary, count: int) -> None:
        self._summary, self._count = summary, count
        self._live, self._console = sys.stderr.isatty(), Console(stderr=True)
        self._pus: dict[tuple[int, int | None], _Pu] = {}  # by number and process id
        self._events = deque[str](maxlen=_EVENTS)
        self._remarks: set[str] = set()
        self._round = self._error = ""

    @contextmanager
    def showing(self) -> Iterator[None]:
        if not self._live:
            yield
            return
        with Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=8,
            redirect_stdout=False,
        ):
            yield

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            if span.detail:
                self._tell(span.frame, span.round, span.kind, span.detail)
            if span.pu is not None:
                _update(self._pus.setdefault((span.pu, span.pid), _Pu()), span)
            elif span.kind == "round":
                self._round = f", frame {span.frame} in round {span.round}"
                for pu in self._pus.values():
                    pu.seats |= {seat: "computing" for seat in pu.seats if seat[0] == span.frame}

    def finished(self, estimate: Estimate) -> None:
        """Take a frame that the summary has just taken. Remarks on the input are told once."""
        self._round = ""
        for pu in self._pus.values():
            pu.seats = {
                k: state for k, state in pu.seats.items() if k[0] != self._summary.frames - 1
            }
        for event in estimate.events:
            kind, detail = event["kind"], event["detail"]
            if "pid" not in event and kind != "ccu-lost" and kind not in self._remarks:
                self._tell(event["frame"], None, kind, detail)
                self._remarks |= {kind} - {"frame-failed", "fault-missed"}
        scores = self._summary.record()
        if scores["nmse_db"] is not None:
            self._error = f", NMSE so far {scores['nmse_db']:.2f} dB"
        elif scores["predicted_nmse_db"] is not None:
            self._error = f", predicted NMSE so far {scores['predicted_nmse_db']:.1f} dB"

    def _tell(self, frame: int | None, number: int | None, kind: str, detail: str) -> None:
        when = {"frame": frame, "round": number}
        place = ", ".join(f"{name} {value}" for name, value in when.items() if value is not None)
        self._events.append(printable(": ".join(filter(None, (place, kind, detail)))))
        if not self._live:
            click.echo(self._events[-1], err=True)

    def _render(self) -> Group:
        """It runs in rich's thread, so it loops over copies."""
        done = f"{self._summary.frames} of {self._count} frames done"
        head = f"{self._summary.settings.algorithm}: {done}{self._error}{self._round}"
        numbers = (Column(name, justify="right") for name in ("frame", "round", "sent", "received"))
        table = Table("PU", "pid", Column("state", min_width=9), "clusters", *numbers, box=None)
        for column in table.columns:
            column.no_wrap = column.header != "clusters"  # which so gives way on a narrow screen
        # A short screen keeps the latest events, and gives up the rows of dead PUs first.
        lines = self._console.height - 3  # beside the head, the titles and the cursor
        events = list(self._events.copy())[-max(1, lines // 3, lines - len(self._pus)) :]
        rows = sorted(self._pus.copy().items(), key=lambda row: (bool(row[1].gone), row[0][0]))
        room = max(1, lines - len(events))
        if len(rows) > room:
            rows, events = rows[: room - 1], [f"and {len(rows) - room + 1} more PUs", *events]
        for (number, pid), pu in sorted(rows, key=lambda row: row[0][0]):
            last, work = pu.last, ["", ""]
            if last:
                work = [str(last.frame), str(last.round)]
            state = Text(pu.state, _STYLES.get(pu.state, ""))
            clusters = _line(", ".join(map(str, pu.clusters)))
            traffic = map(in_units, (pu.sent, pu.received))
            table.add_row(str(number), str(pid), state, clusters, *work, *traffic)
        tables = [table] if self._pus else []
        return Group(_line(printable(head), "bold"), *tables, *map(_line, events))


def _line(text: str, style: str = "") -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")


def _update(pu: _Pu, span: Span) -> None:
    if span.detail:
        pu.gone = _GONE.get(span.kind, "")
        if pu.gone:
            pu.seats.clear()
    elif span.kind != "member":
        pu.last, pu.gone = span, ""
        pu.seats[span.frame, tuple(span.clusters)] = _AFTER.get(span.kind, "idle")
        pu.sent += span.bytes_sent
        pu.received += span.bytes_received
