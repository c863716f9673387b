"""The driver that runs the nodes on a CCU process and PU processes."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Self

from msgspec import Meta, Struct

from vbl_bs import limits
from vbl_bs.errors import InputError, StationError
from vbl_bs.estimators import registry
from vbl_bs.station.client import Client, OnActivity
from vbl_bs.station.driver import Driver, OnRound
from vbl_bs.station.launcher import Launcher
from vbl_bs.station.pipeline import REJOIN, Pipeline
from vbl_bs.station.prepare import Request
from vbl_bs.station.result import Estimate
from vbl_bs.station.settings import Settings
from vbl_bs.validation import validated
from vbl_bs.wire import keys as key_files
from vbl_bs.wire.messages import Welcome
from vbl_bs.wire.sockets import Address

START = 120.0  # seconds for a local station's processes to start


class _Arguments(Struct):
    pus: int
    patience: Annotated[float, Meta(gt=0, le=1e6)]


class BaseStation(Driver):
    """A CCU and its PUs, kept warm. ``estimate`` and ``stream`` are those of ``vbl_bs``.

    Args:
        pus: how many PU processes to start.
        connect: the HOST:PORT of a standing station to use, in place of starting one.
        keys: the folder that ``vbl-bs keygen`` made for that station.
        replace: whether to start a new PU when one dies.
        patience: seconds to wait for a PU that makes no progress, for a PU when none is
            left, and for the CCU to come back. A plug-in's round may compute for 360 times as long.
    """

    on_activity: OnActivity | None = None  # if set, it is told what each process does, as spans

    def __init__(
        self,
        pus: int = 4,
        *,
        connect: str | None = None,
        keys: str | os.PathLike[str] | None = None,
        replace: bool = True,
        patience: float = 10.0,
    ) -> None:
        checked = validated({"pus": pus, "patience": patience}, _Arguments, "argument")
        self._patience = checked.patience
        # Idle clients, by process: sockets can be shared with neither a thread nor a fork.
        self._clients: defaultdict[int, list[Client]] = defaultdict(list)
        self._started = self._closed = False
        self._launcher: Launcher | None = None
        if connect is None:
            limits.check_count("PUs", checked.pus)
            self._launcher = Launcher(checked.pus, self._patience, replace, registry.plugins)
            self._address, self._keys = self._launcher.address, self._launcher.keys
        else:
            self._address = Address.parse(connect)
            self._keys = key_files.load(Path(keys or "keys"), "client")
        self._pus = checked.pus if self._launcher else 0  # that were started here
        self._expected = self._pus if replace else 0  # that are worth waiting for after a failure

    @property
    def ccu_pid(self) -> int:
        return self._members(0).pid

    @property
    def pu_pids(self) -> list[int]:
        """In the order of the PUs' numbers. It waits briefly for any that is being replaced."""
        pids = self._members(self._expected).pu_pids
        return [pids[number] for number in sorted(pids, key=int)]

    def close(self) -> None:
        """End the processes, if they were started here."""
        self._closed = True
        for client in self._clients.pop(os.getpid(), []):
            client.close()
        if self._launcher:
            self._launcher.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _solve(
        self, requests: Iterable[Request], settings: Settings, progress: OnRound
    ) -> Iterator[Estimate]:
        for fault in settings.faults:
            if self._launcher and fault.pu >= self._pus:
                raise InputError(f"a fault names PU {fault.pu}: use 0 to {self._pus - 1}")
        with self._client() as client:
            yield from Pipeline(client, settings, self._expected, progress).run(requests)

    def _members(self, pus: int) -> Welcome:
        with self._client() as client:
            return client.greet(pus, REJOIN if pus else 0)

    @contextmanager
    def _client(self) -> Iterator[Client]:
        if self._closed:
            raise StationError("this station is closed: make a new BaseStation")
        check = self._launcher.check if self._launcher else lambda: None
        try:
            client = self._clients[os.getpid()].pop()
        except IndexError:
            client = Client(self._address, self._keys, self._patience, check)
        client.on_activity = self.on_activity
        try:
            if self._launcher and not self._started:
                client.greet(self._pus, START)
                self._started = True
            yield client
        except BaseException:
            client.close()  # the CCU then abandons its jobs
            raise
        self._clients[os.getpid()].append(client)
