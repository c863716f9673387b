"""The connection of a PU or a client to the CCU."""

import logging
import secrets

import zmq

from vbl_bs.errors import InputError
from vbl_bs.wire import sockets
from vbl_bs.wire.codec import BadMessage, encode
from vbl_bs.wire.keys import Keys
from vbl_bs.wire.messages import Message
from vbl_bs.wire.sockets import Address, Socket

log = logging.getLogger("vbl_bs.connection")


class ConnectionLost(Exception):
    """A connection broke, and messages may have gone with it."""


class Connection:
    """Sockets under one random id, which live and die together.

    TCP loses a message only when its connection breaks. So nothing is ever patched up or sent
    again within a connection: at the first break, its owner drops it and makes a new one.
    """

    def __init__(self, address: Address, keys: Keys) -> None:
        self.id = secrets.token_hex(sockets.ID_LENGTH // 2).encode()
        self.address = address
        self.dropped = 0
        self._keys = keys
        self._answered = False
        self._context = zmq.Context()
        self._poller = zmq.Poller()
        self._monitors: list[Socket] = []
        self._control = self.connect(zmq.DEALER, address.port)

    def connect(self, kind: int, port: int) -> Socket:
        """Add a socket, whose messages and breaks ``receive`` then reports."""
        socket = sockets.client_socket(self._context, kind, self._keys)
        if kind == zmq.DEALER:
            socket.routing_id = self.id
        monitor = socket.get_monitor_socket(
            zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        )
        self._monitors.append(monitor)
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(monitor, zmq.POLLIN)
        socket.connect(str(self.address._replace(port=port)))
        return socket

    def send(self, message: Message) -> None:
        sockets.send(self._control, None, encode(message))

    def receive(self, seconds: float | None = None) -> Message | bytes | None:
        """The next message, or a subscription as bytes, or None if nothing came in time."""
        while ready := self._poller.poll(None if seconds is None else int(1000 * seconds)):
            socket = min((socket for socket, _ in ready), key=self._monitors.__contains__)
            parts: list[bytes] = socket.recv_multipart()
            if socket in self._monitors:
                raise self._failure(int.from_bytes(parts[0][:2], "little"))
            self._answered = True
            if socket is not self._control and parts[0] != self.id:
                return parts[0]
            try:
                return sockets.assemble(parts if socket is self._control else parts[1:])
            except BadMessage as error:
                self.dropped += 1
                log.info("dropped", extra={"fields": {"why": str(error), "count": self.dropped}})
        return None

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _failure(self, event: int) -> Exception:
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return InputError(
                f"the CCU at {self.address} refused this {self._keys.role} key: "
                "use the keys that were made with the CCU's"
            )
        if self._answered:
            return ConnectionLost("the connection broke")
        return ConnectionLost(
            "the CCU hung up without a word: check that these keys were made with its own"
        )
