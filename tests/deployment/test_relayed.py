"""A station that is reached through forwarded ports on loopback, as with ``ssh -L``."""

import socket
import threading
import time
from contextlib import ExitStack, closing, suppress

import pytest

import vbl_bs
from tests.support.common import VBL_BS, Service, apart_db, inputs
from vbl_bs.cli import main
from vbl_bs.wire.sockets import Address


def three_listeners():
    """On neighbouring ports, as the CCU's are."""
    for _ in range(20):
        with suppress(OSError), ExitStack() as stack:
            found = [stack.enter_context(socket.create_server(("127.0.0.1", 0)))]
            for port in (found[0].getsockname()[1] + offset for offset in (1, 2)):
                found.append(stack.enter_context(socket.create_server(("127.0.0.1", port))))
            stack.pop_all()
            return found
    pytest.fail("no three ports in a row are free")


class Relay:
    """Forwards three ports to those from ``target``, at ``rate`` bit/s on each connection."""

    def __init__(self, target, rate):
        self.rate, self.reached, self._sockets = rate, set(), three_listeners()
        self.address = f"127.0.0.1:{self._sockets[0].getsockname()[1]}"
        for offset, listener in enumerate(list(self._sockets)):
            self._spawn(self._accept, listener, target + offset)

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _spawn(self, work, *arguments):
        def quietly():
            with suppress(OSError):
                work(*arguments)

        threading.Thread(target=quietly, daemon=True).start()

    def _accept(self, listener, port):
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            self._sockets += ends
            self.reached.add(port)
            self._spawn(self._pump, *ends)
            self._spawn(self._pump, *reversed(ends))

    def _pump(self, source, sink):
        while data := source.recv(4096):
            time.sleep(8 * len(data) / self.rate)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


def test_a_pu_and_a_client_work_through_other_ports_at_one_megabit(tmp_path):
    main(["keygen", str(tmp_path)])
    frame = vbl_bs.Scenario(users=40, pilots=8).frame()  # its estimate takes 2.6 s on each hop
    settings = {"algorithm": "sbl", "max_rounds": 1}
    with ExitStack() as stack:

        def start(*arguments):
            command = [*VBL_BS, *arguments, "--keys", tmp_path]
            return stack.enter_context(closing(Service(command, tmp_path / f"{arguments[0]}.log")))

        with ExitStack() as reserved:
            port = min(reserved.enter_context(s).getsockname()[1] for s in three_listeners())
        ccu = start("ccu", "--bind", f"127.0.0.1:{port}", "--patience", "1")
        assert Address.parse(ccu.wait_for("listening")["address"]).port == port
        relay = stack.enter_context(closing(Relay(port, 1e6)))
        start("pu", "--connect", relay.address)
        ccu.wait_for("pu-joined")
        with vbl_bs.BaseStation(connect=relay.address, keys=tmp_path) as station:
            found = station.estimate(*inputs(frame), **settings)
    assert relay.reached == {port, port + 1, port + 2}
    assert found.events == []
    assert apart_db(found, vbl_bs.estimate(*inputs(frame), **settings)) < -40
