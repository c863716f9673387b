"""The progress bar, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

_LOG_SECONDS = 10


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields ``advance(steps=1, detail="")``. Off a terminal, it prints a line now and then."""
    if not sys.stderr.isatty():
        yield _logger(label, total, done)
        return
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[detail]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total, completed=done, detail="")
        yield lambda steps=1, detail="": bar.update(task, advance=steps, detail=detail)


def _logger(label: str, total: int, done: int) -> Callable[..., None]:
    due = monotonic() + _LOG_SECONDS

    def advance(steps: int = 1, detail: str = "") -> None:
        nonlocal done, due
        done += steps
        if monotonic() > due:
            due = monotonic() + _LOG_SECONDS
            print(f"{label}: {done} of {total}" + f" ({detail})" * bool(detail), file=sys.stderr)

    return advance
