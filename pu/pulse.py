"""How a PU shows that it is making progress, however long a round takes on its processor.

Work that uses the processor is progress, since every loop of the built-in algorithms is bounded.
A plug-in's ``while`` loop may never end, so it counts only while it converges.
"""

import threading
from collections.abc import Callable, Iterator

import psutil

from pu.loops import LoopWatch
from vbl_bs.wire.messages import PULSE, Alive, Message


class Pulse:
    """Calls ``publish`` from a thread of its own, but only while the main thread has work."""

    def __init__(self, publish: Callable[[Message], None]) -> None:
        self._publish = publish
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
        used, loops = 0.0, LoopWatch()
        while not self._closed.wait(PULSE):
            with self._lock:
                if self._working:
                    main = psutil.Process().threads()[0]
                    before, used = used, main.user_time + main.system_time
                    self._publish(Alive(stalled=not (loops.advancing() and used > before)))
                else:
                    loops.reset()
