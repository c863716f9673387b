"""How a PU shows that it is making progress, however long a round takes on its processor.

Work that uses the processor is progress, since every loop of the built-in algorithms is bounded.
A plug-in's ``while`` loop may never end, so time spent within one and the same does not count.
"""

import ast
import linecache
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache
from types import FrameType

import psutil

from vbl_bs.wire.messages import PULSE, Message


class Pulse:
    """Calls ``beat`` from a thread of its own, but only while the main thread computes."""

    def __init__(self, beat: Callable[[], None]) -> None:
        self._beat = beat
        self._working = False
        self._lock = threading.Lock()  # the main thread may use its sockets again once it has this
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def during(self, work: Iterator[Message]) -> Iterator[Message]:
        """The replies of ``work``, with a pulse while each is computed."""
        while True:
            self._working = True
            try:
                reply = next(work, None)
            finally:
                with self._lock:
                    self._working = False
            if reply is None:
                return
            yield reply

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        used, loop = 0.0, list[object]()
        while not self._closed.wait(PULSE):
            with self._lock:
                earlier, loop = loop, _open_loop() if self._working else []
                if self._working:
                    main = psutil.Process().threads()[0]
                    before, used = used, main.user_time + main.system_time
                    looping = loop and list(map(id, loop)) == list(map(id, earlier))
                    if used > before and not looping:
                        self._beat()


def _open_loop() -> list[object]:
    """What identifies a plug-in's outermost running ``while`` loop. Empty if there is none."""
    found: list[object] = []
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    calls: list[FrameType] = []
    while frame and frame.f_globals.get("__name__") != "pu.worker":
        calls.append(frame)
        frame = frame.f_back
    for call in reversed(calls):
        if _is_plugin(call):
            line = call.f_lineno or 0
            for loop in _loops(call.f_code.co_filename):
                if call.f_code.co_firstlineno <= loop.lineno <= line <= (loop.end_lineno or 0):
                    if isinstance(loop, ast.While):
                        return [*found, call, loop]
                    names = (n.id for n in ast.walk(loop.target) if isinstance(n, ast.Name))
                    found += map(call.f_locals.get, names)  # each turn of a `for` counts anew
    return []


def _is_plugin(call: FrameType) -> bool:
    package = call.f_globals.get("__name__", "").partition(".")[0]
    return package not in {"vbl_bs", "numpy", "scipy", *sys.stdlib_module_names}


@cache
def _loops(path: str) -> list[ast.While | ast.For]:
    """A file's loops, the outer ones first."""
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except SyntaxError:  # it is being edited
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.While | ast.For)]
