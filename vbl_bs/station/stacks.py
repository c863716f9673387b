"""How a local CCU looks into a PU that has fallen silent.

SciPy holds the interpreter's lock during a call, so a PU within a long one cannot send its pulse.
A signal still makes it write where it is, as ``faulthandler`` needs no lock.
"""

import faulthandler
import os
import re
import signal
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

_BOUNDED = ("numpy", "scipy", "vbl_bs")  # the packages whose calls all return
_LOOKS, _PAUSE = 100, 0.01  # seconds between looks for an answer


class Stacks:
    """A pipe from the PUs to the CCU. It must be made before they fork."""

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._reader, False)

    def offer(self) -> None:
        """In a PU: answer when asked."""
        faulthandler.register(signal.SIGUSR1, self._writer, all_threads=False)

    def in_library(self, pid: int) -> bool:
        """In the CCU: whether a PU is computing within NumPy, SciPy or this package."""
        self._read()  # what is left of an earlier answer
        with suppress(psutil.Error):
            process, text = psutil.Process(pid), b""
            if process.ppid() != os.getppid() or process.status() != psutil.STATUS_RUNNING:
                return False
            process.send_signal(signal.SIGUSR1)
            for _ in range(_LOOKS):
                time.sleep(_PAUSE)
                text += self._read()
                if innermost := re.search(rb'first\):\n  File "(.*?)", line', text):
                    return _is_bounded(Path(innermost[1].decode("unicode_escape")))
        return False

    def _read(self) -> bytes:
        with suppress(BlockingIOError):
            return os.read(self._reader, 1 << 16)
        return b""


def _is_bounded(source: Path) -> bool:
    specs = filter(None, map(find_spec, _BOUNDED))
    return any(source.is_relative_to(Path(spec.origin or "").parent) for spec in specs)
