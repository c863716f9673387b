"""Start and stop a local station. This module is light, so that starting can begin early."""

import os
import signal
import socket
import subprocess
import sys
import weakref
from contextlib import suppress
from pathlib import Path

import msgspec

from vbl_bs.errors import InputError, StationError
from vbl_bs.wire.keys import Keys, generate
from vbl_bs.wire.sockets import Address

_ONE_THREAD = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Or else glibc returns each large array and message to the kernel, and faults the next one in.
_KEEP_PAGES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


class Plan(msgspec.Struct):
    """What the supervisor is told. It goes through a pipe, so the keys touch no disk."""

    owner: int
    pus: int
    patience: float
    replace: bool
    address: Address
    listener: int
    ccu_keys: Keys
    pu_keys: Keys
    plugins: list[str]
    path: list[str]


class Launcher:
    """A supervisor process with a CCU and ``pus`` PUs, on loopback with throwaway keys."""

    def __init__(self, pus: int, patience: float, replace: bool, plugins: list[str]) -> None:
        if not hasattr(os, "fork"):
            raise InputError(
                "a local station needs Linux or macOS: estimate in this process (--pus 0, "
                "vbl_bs.estimate), or connect to a standing station"
            )
        self._owner = os.getpid()
        keys = generate()
        self.keys = keys["client"]
        # The port listens before the CCU exists, and outlives each CCU: nobody has to retry.
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            listener.setblocking(False)
            self.address = Address(*listener.getsockname())
            self._process = _spawn(listener.fileno())
            self.stop = weakref.finalize(self, _stop, self._process, self._owner)
            where = self.address, listener.fileno()
        path = [str(Path(entry).resolve()) for entry in sys.path]
        plan = Plan(
            os.getpid(), pus, patience, replace, *where, keys["ccu"], keys["pu"], plugins, path
        )
        assert self._process.stdin
        self._process.stdin.write(msgspec.json.encode(plan) + b"\n")
        self._process.stdin.flush()

    def check(self) -> None:
        """Raise if the supervisor has gone, as nothing will then be restarted."""
        if os.getpid() == self._owner and (status := self._process.poll()) is not None:
            raise StationError(f"the station's launcher ended with status {status}: start anew")


def _spawn(listener: int) -> subprocess.Popen[bytes]:
    # -P and PYTHONPATH: run this very package, whatever lies in the working directory.
    path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    own = dict.fromkeys(_ONE_THREAD, "1") | {"PYTHONPATH": os.pathsep.join(path)}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "vbl_bs.station.supervisor"],
        stdin=subprocess.PIPE,
        stdout=2,  # a plug-in's prints must not spoil --json
        pass_fds=[listener],
        start_new_session=True,  # Ctrl-C is for the caller, which then stops the station
        env=_KEEP_PAGES | dict(os.environ) | own,
    )


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() != owner:  # a fork of the caller does not own the station
        return
    with suppress(subprocess.TimeoutExpired):
        process.communicate(b"stop\n", timeout=5)
    if process.returncode != 0:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
