"""The client's part in failures: the merge policy, and staged faults that never struck."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from vbl_bs.estimators.job import members_of
from vbl_bs.station.prepare import Request
from vbl_bs.station.result import BYTE_COUNTS
from vbl_bs.wire import messages as m


def merge(request: Request, lost: list[int]) -> None:
    """The paper's case ii: deal the lost clusters' users to the others, to start again."""
    job = request.job
    kept = [cluster for cluster in range(len(job.clusters)) if cluster not in lost]
    if not kept:
        return
    labels = request.groups[[job.clusters[cluster][0] for cluster in kept]]
    orphans = [user for cluster in sorted(lost) for user in job.clusters[cluster]]
    request.groups = request.groups.copy()
    request.groups[orphans] = np.resize(labels, len(orphans))
    graph = job.graph and [[kept.index(j) for j in job.graph[i] if j in kept] for i in kept]
    request.job = replace(job, clusters=members_of(request.groups), graph=graph)


def after(attempt: m.Result, result: m.Result) -> m.Result:
    """``result``, with what an abandoned ``attempt`` saw and cost."""
    for spent, tally in zip(attempt.tallies, result.tallies, strict=False):
        for name in BYTE_COUNTS:
            setattr(tally, name, getattr(tally, name) + getattr(spent, name))
    return replace(
        result, events=attempt.events + result.events, usage=attempt.usage + result.usage
    )


def missed(faults: list[m.Fault], result: m.Result) -> Iterator[m.Event]:
    """Nobody should believe that a frame survived a fault which never struck."""
    struck = {event.pu for event in result.events if event.kind == "pu-lost"}
    working, rounds = {usage.pu for usage in result.usage}, result.tallies[0].rounds
    restarted = any(event.kind == "ccu-lost" for event in result.events)
    for f in faults:
        hit = working if f.kind == "slow" and f.round <= rounds else struck
        if restarted or f.pu not in hit:
            why = f"the frame took {rounds} rounds" if f.pu in working else "it had no cluster"
            why = "the frame ran again after the CCU was lost" if restarted else why
            detail = f"{f.kind}:{f.pu}@{f.round} did not strike PU {f.pu}, as {why}"
            yield m.Event("fault-missed", detail, pu=f.pu)
