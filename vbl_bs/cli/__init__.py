"""The ``vbl-bs`` command. It imports nothing slow until it can answer Ctrl-C."""

import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType


class _Stopped(BaseException):
    """Raised by a signal, so that every ``with`` block cleans up on the way out."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 if it is done, 2 for bad input, and 1 for anything else."""
    received: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        raise _Stopped

    if "numpy" not in sys.modules:  # the matrices are small, and idle BLAS threads spin
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        from vbl_bs.cli.commands import dispatch

        return dispatch(arguments)
    except SystemExit:
        raise
    except BaseException:  # an extension that is interrupted as it loads raises its own error
        if not received:
            raise
        return fail(f"stopped by {signal.Signals(received[0]).name}", 1)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def fail(message: str, status: int) -> int:
    print(f"vbl-bs: {printable(message)}", file=sys.stderr)
    return status


def printable(text: str) -> str:
    """One line, in which names from a file cannot act on the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
