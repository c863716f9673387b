"""How a PU shows whether a long round is computing or only waiting."""

import threading
import time
from collections.abc import Callable, Iterator

import psutil

from vbl_bs.wire.messages import PULSE, Alive, Message

_IDLE = 0.01 * PULSE  # processor seconds between pulses, several times what the heartbeats take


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
        used = 0.0
        while not self._closed.wait(PULSE):
            before, used = used, time.process_time() - time.thread_time()  # by all other threads
            with self._lock:
                if self._working:
                    # A plug-in may be waiting for a program that it has started.
                    idle = used - before < _IDLE and not psutil.Process().children()
                    self._publish(Alive(stalled=idle))
