"""Who follows a run as it goes: the progress bar or ``--watch``, and ``--timeline``."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import time

import vbl_bs
from vbl_bs.cli.progress import progress
from vbl_bs.cli.summary import Summary
from vbl_bs.station.driver import OnRound
from vbl_bs.station.result import Estimate
from vbl_bs.wire.messages import Span

Followers = tuple[OnRound, Callable[[Estimate], None]]  # to call after each round, and each frame


@contextmanager
def followers(
    summary: Summary,
    count: int,
    station: "vbl_bs.BaseStation | None",
    watch: bool,
    timeline: Path | None,
) -> Iterator[Followers]:
    kept: list[Span] = []
    table, advance, since = None, None, time()

    def on_spans(spans: list[Span]) -> None:
        if timeline:
            kept.extend(spans)
        if table:
            table.add(spans)

    def on_round(index: int, rounds: int) -> None:
        nonlocal since
        if advance:
            advance(0, f"frame {index}, round {rounds}")
        if not station and (watch or timeline):
            start, since = since, time()
            on_spans([Span("round", start, since, index, round=rounds)])

    def on_frame(estimate: Estimate) -> None:
        nonlocal since
        since = time()
        if advance:
            advance()
        if table:
            table.finished(estimate)

    if station and (watch or timeline):
        station.on_activity = on_spans
    try:
        with ExitStack() as stack:
            if watch:
                from vbl_bs.cli.watch import Watch

                table = Watch(summary, count)
                stack.enter_context(table.showing())
            else:
                advance = stack.enter_context(progress(summary.settings.algorithm, count))
            yield on_round, on_frame
    finally:  # a run that fails, or has to be stopped, is the one most worth looking at
        if timeline and kept:
            from vbl_bs.cli.timeline import write

            write(timeline, kept, station is not None)
