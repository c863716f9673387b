"""A PU's life: join the CCU, work, and join afresh whenever the link breaks or it is fenced."""

import logging
import os
import time
from contextlib import closing
from typing import NoReturn

import zmq

from pu.worker import Worker
from vbl_bs.estimators import registry
from vbl_bs.wire import messages as m
from vbl_bs.wire import sockets
from vbl_bs.wire.codec import encode
from vbl_bs.wire.keys import Keys
from vbl_bs.wire.link import Link, LinkLost
from vbl_bs.wire.sockets import Address, Socket

log = logging.getLogger("vbl_bs.pu")

JOIN_TIMEOUT = 10.0  # seconds, for each step of joining
RETRY_INTERVAL = 0.2  # seconds, at least, from one attempt to the next


def serve(
    address: Address, keys: Keys, number: int | None = None, allow_faults: bool = False
) -> NoReturn:
    """Run until a signal interrupts, or the CCU refuses the key."""
    join = m.Join(os.getpid(), registry.names(), number)
    while True:
        started = time.monotonic()
        try:
            with closing(Link(address, keys)) as link:
                _work(link, _join(link, join), Worker(allow_faults))
        except LinkLost as error:
            log.info("reconnecting", extra={"fields": {"address": str(address), "why": str(error)}})
        time.sleep(max(0, started + RETRY_INTERVAL - time.monotonic()))


def _join(link: Link, join: m.Join) -> Socket:
    """Join once both subscriptions have arrived: pub/sub loses whatever comes before them."""
    link.send(m.Hello())
    if not isinstance(welcome := link.receive(JOIN_TIMEOUT), m.Welcome):
        raise LinkLost("no CCU answered")
    up = link.connect(zmq.XPUB, welcome.up_port)
    link.connect(zmq.SUB, welcome.down_port).subscribe(link.id)
    if {type(link.receive(JOIN_TIMEOUT)) for _ in range(2)} != {bytes, m.Subscribed}:
        raise LinkLost("the two ports after the CCU's own did not answer")
    link.send(join)
    log.info("joined", extra={"fields": {"address": str(link.address), "pid": join.pid}})
    return up


def _work(link: Link, up: Socket, worker: Worker) -> None:
    while not isinstance(message := link.receive(), m.Fence):
        for reply in worker.handle(message) if isinstance(message, m.Message) else ():
            if isinstance(reply, m.Report | m.Progress):
                sockets.send(up, link.id, encode(reply))
            else:
                link.send(reply)
    log.info("fenced", extra={"fields": {"reason": message.reason}})
