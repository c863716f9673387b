"""The CCU's sockets, around its ``Broker``."""

import logging
import os
import time
from socket import gethostbyname

import zmq
from zmq.auth.thread import ThreadAuthenticator

from ccu.broker import Broker, Setup
from vbl_bs.errors import InputError
from vbl_bs.wire import messages as m
from vbl_bs.wire import sockets
from vbl_bs.wire.codec import BadMessage, encode
from vbl_bs.wire.keys import Keys
from vbl_bs.wire.sockets import Address, Socket

log = logging.getLogger("vbl_bs.ccu")

TICK = 0.1  # seconds


class _Admits:
    """The authenticator's callback: it lets in the keys of some roles."""

    def __init__(self, keys: Keys, *roles: str) -> None:
        self._allowed = {keys.public[role].encode() for role in roles}

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self._allowed


class Server:
    """Control (ROUTER) on the given port, bundles (XPUB) on the next, reports (SUB) on the third.

    Port 0 picks free ports. ``listener`` is a listening descriptor to use as the control port.
    """

    def __init__(
        self, address: Address, keys: Keys, setup: Setup, listener: int | None = None
    ) -> None:
        self._now = 0.0
        self._context = zmq.Context()
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback("control", _Admits(keys, "pu", "client"))
        self._authenticator.configure_curve_callback("rounds", _Admits(keys, "pu"))
        self._roles = {public: role for role, public in keys.public.items()}
        self._control = sockets.server_socket(self._context, zmq.ROUTER, keys, "control")
        self._down = sockets.server_socket(self._context, zmq.XPUB, keys, "rounds")
        self._up = sockets.server_socket(self._context, zmq.SUB, keys, "rounds")
        self._up.subscribe(b"")
        self._control.set(zmq.ROUTER_MANDATORY, 1)  # sending to a peer that has left then fails
        if listener is not None:
            self._control.set(zmq.USE_FD, listener)
        try:
            host = gethostbyname(address.host)
            control, down, up = (
                _bind(socket, Address(host, address.port and address.port + offset))
                for offset, socket in enumerate((self._control, self._down, self._up))
            )
        except (OSError, zmq.ZMQError) as error:
            self.close()
            raise InputError(
                f"cannot listen on {address} and the next two ports ({error}): choose another"
            ) from None
        self.address = address._replace(port=control)
        self.broker = Broker(setup, m.Welcome(os.getpid(), down - control, up - control, {}))
        log.info("listening", extra={"fields": {"address": str(self.address), "pid": os.getpid()}})

    def serve(self) -> None:
        """Run until a signal interrupts."""
        readers = {self._up: self._report, self._down: self._topic, self._control: self._request}
        poller = zmq.Poller()
        for socket in readers:
            poller.register(socket, zmq.POLLIN)
        next_tick, last = 0.0, time.monotonic()
        while True:
            for socket, _ in poller.poll(int(1000 * TICK)):
                try:
                    readers[socket]()
                except BadMessage as error:
                    self.broker.drop(str(error))
            # While the CCU itself is busy it hears nobody, so that time counts against nobody.
            earlier, last = last, time.monotonic()
            self._now += min(last - earlier, 2 * TICK)
            if self._now >= next_tick:
                self.broker.tick(self._now)
                next_tick = self._now + TICK
            self._flush()

    def close(self) -> None:
        self._authenticator.stop()
        self._context.destroy(linger=0)

    def _report(self) -> None:
        peer, *chunks = self._up.recv_multipart()
        self.broker.receive(peer, "pu", sockets.assemble(chunks), self._now)

    def _topic(self) -> None:
        event = self._down.recv_multipart()[0]
        if len(event) != 1 + sockets.ID_LENGTH:
            raise BadMessage("malformed")
        if event[0]:
            self.broker.subscribed(event[1:])
        else:
            self.broker.unsubscribed(event[1:], self._now)

    def _request(self) -> None:
        peer, *frames = self._control.recv_multipart(copy=False)
        role = self._roles[str(frames[0].get("User-Id"))]
        message = sockets.assemble([frame.bytes for frame in frames])
        self.broker.receive(peer.bytes, role, message, self._now)

    def _flush(self) -> None:
        last, data = None, b""
        for peer, message in self.broker.outbox:  # which may grow meanwhile
            if message is not last:
                last, data = message, encode(message)
            published = isinstance(message, m.Bundle | m.Subscribed)
            try:
                sockets.send(self._down if published else self._control, peer, data)
            except zmq.ZMQError:
                self.broker.unreachable(peer)
        self.broker.outbox.clear()


def _bind(socket: Socket, address: Address) -> int:
    socket.bind(str(address))
    return Address.parse(socket.get_string(zmq.LAST_ENDPOINT)).port
