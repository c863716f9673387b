"""Streams that cannot end a run: a terminal may go away, or lack some of a label's letters."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any


@contextmanager
def dependable_streams() -> Iterator[None]:
    """Output that goes to a file or a pipe is a result, and its loss is still an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    output = _Expendable(sys.stdout) if sys.stdout.isatty() else sys.stdout
    with redirect_stdout(output), redirect_stderr(_Expendable(sys.stderr)):
        yield


class _Expendable:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:  # what is left in its buffer must go somewhere too
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)
