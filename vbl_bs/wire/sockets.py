"""Sockets as every process opens them: encrypted, authenticated and with heartbeats."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import zmq

from vbl_bs.errors import InputError
from vbl_bs.wire.codec import BadMessage, decode
from vbl_bs.wire.keys import Keys
from vbl_bs.wire.messages import MAX_MESSAGE, Message

DEFAULT_PORT = 5750
# libzmq takes only a whole part as a sign of life, so one must cross a slow link in time.
CHUNK = 1 << 14
ID_LENGTH = 16  # of a peer's id, which is also its topic: none is a prefix of another

Socket: TypeAlias = "zmq.Socket[bytes]"
Context: TypeAlias = "zmq.Context[Socket]"

_OPTIONS = {
    zmq.HEARTBEAT_IVL: 200,
    zmq.HEARTBEAT_TIMEOUT: 1300,  # libzmq's own thread answers, however busy Python is
    zmq.CONNECT_TIMEOUT: 2000,
    zmq.RECONNECT_IVL: 50,
    # Lock-step keeps queues short. A limit would lose messages in silence, and a full receive
    # queue with heartbeats aborts libzmq.
    zmq.SNDHWM: 0,
    zmq.RCVHWM: 0,
    zmq.MAXMSGSIZE: 1 << 26,
    zmq.LINGER: 0,
}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"tcp://{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str) -> Address:
        """HOST, HOST:PORT or tcp://HOST:PORT."""
        match = re.fullmatch(r"(?:tcp://)?([A-Za-z0-9][\w.-]*)(?::(\d+))?", text.strip(), re.ASCII)
        if not match or int(match[2] or 0) > 65533:
            raise InputError(f"bad address {text!r}: write HOST:PORT, as in 127.0.0.1:5750")
        return cls(match[1], int(match[2] or DEFAULT_PORT))


def server_socket(context: Context, kind: int, keys: Keys, domain: str) -> Socket:
    """A socket that lets nobody in unless an authenticator for ``domain`` approves."""
    socket = _open(context, kind, keys)
    socket.curve_server = True
    socket.zap_domain = domain.encode()
    socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)
    return socket


def client_socket(context: Context, kind: int, keys: Keys) -> Socket:
    socket = _open(context, kind, keys)
    socket.curve_serverkey = keys.public["ccu"].encode()
    return socket


def _open(context: Context, kind: int, keys: Keys) -> Socket:
    socket = context.socket(kind)
    for option, value in _OPTIONS.items():
        socket.set(option, value)
    socket.curve_secretkey = keys.secret.encode()
    socket.curve_publickey = keys.public[keys.role].encode()
    return socket


def send(socket: Socket, peer: bytes | None, data: bytes) -> None:
    """Send an encoded message, behind a routing id or topic if there is one."""
    if peer is not None:
        socket.send(peer, zmq.SNDMORE)
    for start in range(0, len(data), CHUNK):
        socket.send(data[start : start + CHUNK], zmq.SNDMORE if start + CHUNK < len(data) else 0)


def assemble(chunks: Sequence[bytes]) -> Message:
    """The message that ``send`` cut into ``chunks``."""
    if len(chunks) * CHUNK > MAX_MESSAGE or any(len(chunk) > CHUNK for chunk in chunks):
        raise BadMessage("oversized")
    return decode(b"".join(chunks))
