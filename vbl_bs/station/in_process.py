"""The driver that runs every node in the calling process."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

from vbl_bs.errors import InputError
from vbl_bs.estimators.host import solve
from vbl_bs.station.batching import batches, capacity
from vbl_bs.station.driver import Driver
from vbl_bs.station.request import Reply, Request
from vbl_bs.station.settings import Settings

# Of X in one job. Beyond this, waiting for its slowest frame costs what NumPy's calls save.
_BATCH_ENTRIES = 1 << 14

_thread_pools = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[object]:
    """The matrices are small, so more threads only contend. They also round differently."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


class InProcess(Driver):
    """One node holds all of a frame's clusters, and their messages pass through the codec."""

    def _solve(
        self, requests: Iterable[Request], settings: Settings
    ) -> Iterator[tuple[Request, Reply]]:
        if settings.faults:
            raise InputError("faults are done to real processes: use BaseStation")
        for batch in batches(requests, lambda r: capacity(r, settings.node, _BATCH_ENTRIES)):
            if isinstance(batch, Exception):
                raise batch
            sensing, clusters = batch.requests[0].pilots.sensing, len(batch.job.clusters)
            with one_blas_thread():
                answers, tallies = solve(batch.job, sensing, *batch.samples, batch.memory)
            for frame, request in enumerate(batch.requests):
                own = answers[frame * clusters : (frame + 1) * clusters]
                yield request, Reply(own, tallies[frame])


_driver = InProcess()
estimate = _driver.estimate
stream = _driver.stream
