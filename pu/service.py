"""A PU's life: join the CCU, work, and join afresh whenever it is cut off or fenced."""

import logging
import os
import platform
import time
from contextlib import closing
from typing import NoReturn

import zmq

from pu.pulse import Pulse
from pu.worker import Worker
from vbl_bs.estimators import registry
from vbl_bs.wire import messages as m
from vbl_bs.wire import sockets
from vbl_bs.wire.codec import encode
from vbl_bs.wire.connection import Connection, ConnectionLost
from vbl_bs.wire.keys import Keys
from vbl_bs.wire.sockets import Address, Socket

log = logging.getLogger("vbl_bs.pu")

JOIN_TIMEOUT = 10.0  # seconds, for each step of joining
RETRY_INTERVAL = 0.2  # seconds, at least, from one attempt to the next


def serve(
    address: Address, keys: Keys, number: int | None = None, allow_faults: bool = False
) -> NoReturn:
    """Run until a signal interrupts, or the CCU refuses the key."""
    join = m.Join(os.getpid(), registry.names(), number, platform.node(), registry.digests())
    while True:
        started = time.monotonic()
        try:
            with closing(Connection(address, keys)) as connection:
                _work(connection, _join(connection, join), Worker(allow_faults))
        except ConnectionLost as error:
            log.info("reconnecting", extra={"fields": {"address": str(address), "why": str(error)}})
        time.sleep(max(0, started + RETRY_INTERVAL - time.monotonic()))


def _join(connection: Connection, join: m.Join) -> Socket:
    """Join once both subscriptions have arrived: pub/sub loses whatever comes before them."""
    connection.send(m.Hello())
    if not isinstance(welcome := connection.receive(JOIN_TIMEOUT), m.Welcome):
        raise ConnectionLost("no CCU answered")
    port = connection.address.port
    up = connection.connect(zmq.XPUB, port + welcome.up_offset)
    connection.connect(zmq.SUB, port + welcome.down_offset).subscribe(connection.id)
    if {type(connection.receive(JOIN_TIMEOUT)) for _ in range(2)} != {bytes, m.Subscribed}:
        raise ConnectionLost("the two ports after the CCU's own did not answer")
    connection.send(join)
    log.info("joined", extra={"fields": {"address": str(connection.address), "pid": join.pid}})
    return up


def _work(connection: Connection, up: Socket, worker: Worker) -> None:
    def publish(message: m.Message) -> None:
        sockets.send(up, connection.id, encode(message))

    with closing(Pulse(publish)) as pulse:
        while not isinstance(message := connection.receive(m.PULSE), m.Fence):
            if not isinstance(message, m.Message):  # on a slow link, one may be on its way for long
                publish(m.Alive())
                continue
            for reply in pulse.during(worker.handle(message)):
                (publish if isinstance(reply, m.Report | m.Replayed) else connection.send)(reply)
    log.info("fenced", extra={"fields": {"reason": message.reason}})
