"""Putting frames that differ only in their observations into one job, for either driver."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from vbl_bs.estimators.job import MAX_BATCH, Job
from vbl_bs.rounds import per_user
from vbl_bs.rounds.inputs import Inputs, NodeInputs
from vbl_bs.signal.algebra import Array
from vbl_bs.station.prepare import Request


def capacity(request: Request, entries: int) -> int:
    """The frames like ``request`` that one job may hold, within ``entries`` of X in all."""
    if request.job.centralized or request.priors:
        return 1
    return min(request.settings.node.batch, MAX_BATCH, entries // request.entries)


def batches(
    requests: Iterable[Request], most: Callable[[Request], int]
) -> Iterator[list[Request] | Exception]:
    """Runs of up to ``most`` frames. An error in reading comes after the frames before it."""
    run: list[Request] = []
    errors = []
    try:
        for request in requests:
            limit = most(request)
            if run and (limit < 2 or not _alike(request, run[0])):
                yield run
                run = []
            run.append(request)
            if len(run) >= limit:
                yield run
                run = []
    except Exception as error:
        errors.append(error)
    if run:
        yield run
    yield from errors


def _alike(one: Request, other: Request) -> bool:
    return one.pilots is other.pilots and one.job == other.job and one.shared == other.shared


def job_of(batch: list[Request]) -> tuple[Job, Array, Array, NodeInputs]:
    """The job, its Y (F, K, S, M, T) and noise_var (F, K), and the rest of what its nodes get."""
    first, clusters = batch[0], batch[0].job.clusters
    priors = [per_user.encode(per_user.take(r.priors, users)) for r in batch for users in clusters]
    pilots, history, states = [first.pilots.sensing], [], []
    if memory := first.memory:
        for earlier in memory.history:
            sensing, observed = earlier.dealt(memory.names, clusters)
            pilots.append(sensing)
            history.append(observed)
        known = memory.states
        states = [[known[user] for user in users] for users in clusters]
    inputs = Inputs(priors, pilots, first.shared, history, states)
    Y, noise_var = np.array([r.samples for r in batch]), np.array([r.noise_var for r in batch])
    return replace(first.job, frames=len(batch)), Y, noise_var, inputs
