"""The ``vbl-bs`` command. Until it can answer Ctrl-C, it imports only what Python has loaded."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class _Stopped(BaseException):
    """Raised by a signal, so that every ``with`` block cleans up on the way out."""


def main(arguments: "Sequence[str] | None" = None) -> int:
    """Run a command. The status is 0 if it is done, 2 for bad input, and 1 for anything else."""
    try:
        return _run(arguments)
    except KeyboardInterrupt:  # before the handlers were set
        return fail("stopped by SIGINT", 1)


def _run(arguments: "Sequence[str] | None") -> int:
    import _thread
    import signal

    received: list[signal.Signals] = []
    report = sys.unraisablehook

    def stop(number: int, frame: object) -> None:
        received.append(signal.Signals(number))
        raise _Stopped

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """A finalizer, such as each import has, swallows what the handler raises in it."""
        if lost.exc_type is _Stopped:  # from a thread, so that it comes after this hook
            _thread.start_new_thread(_thread.interrupt_main, (received[0],))
        else:
            report(lost)

    if "numpy" not in sys.modules:  # the matrices are small, and idle BLAS threads spin
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")  # some mounts have no locks
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        sys.unraisablehook = stop_again
        for number in handlers:
            signal.signal(number, stop)
        from vbl_bs.cli.commands import dispatch
        from vbl_bs.cli.terminal import dependable_streams

        with dependable_streams():
            return dispatch(arguments)
    except SystemExit:
        raise
    except BaseException:  # an extension that is interrupted as it loads raises its own error
        if not received:
            raise
        return fail(f"stopped by {received[0].name}", 1)
    finally:
        sys.unraisablehook = report
        for number, handler in handlers.items():
            signal.signal(number, handler)


def fail(message: str, status: int) -> int:
    print(f"vbl-bs: {printable(message)}", file=sys.stderr)
    return status


def printable(text: str) -> str:
    """One line, in which names from a file cannot act on the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
