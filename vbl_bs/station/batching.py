"""Putting frames that differ only in their observations into one job, for either driver."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from vbl_bs.estimators.job import MAX_BATCH, Job
from vbl_bs.estimators.node import Node
from vbl_bs.signal.algebra import Array
from vbl_bs.station.request import Request


@dataclass
class Batch:
    requests: list[Request]

    @property
    def job(self) -> Job:
        return replace(self.requests[0].job, frames=len(self.requests))

    @property
    def samples(self) -> tuple[Array, Array]:
        """Y (F, K, S, M, T) and noise_var (F, K)."""
        Y = np.stack([request.Y for request in self.requests])
        return Y, np.stack([request.noise_var for request in self.requests])

    @property
    def memory(self) -> list[bytes]:
        return [memory for request in self.requests for memory in request.memory]


def capacity(request: Request, node: type[Node], entries: int) -> int:
    """The frames like ``request`` that one job may hold, within ``entries`` of X in all."""
    return 1 if node.centralized else min(node.batch, MAX_BATCH, entries // request.entries)


def batches(
    requests: Iterable[Request], most: Callable[[Request], int]
) -> Iterator[Batch | Exception]:
    """Runs of up to ``most`` frames. An error in reading comes after the frames before it."""
    run: list[Request] = []
    errors = []
    try:
        for request in requests:
            if run and (request.pilots is not run[0].pilots or request.job != run[0].job):
                yield Batch(run)
                run = []
            limit = most(request)
            run.append(request)
            if len(run) >= limit:
                yield Batch(run)
                run = []
    except Exception as error:
        errors.append(error)
    if run:
        yield Batch(run)
    yield from errors
