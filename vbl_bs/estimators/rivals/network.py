"""What nodes work out from the graph before the first round. All reach the same answers."""

import numpy as np
from msgspec.structs import replace

from vbl_bs.estimators.job import Job
from vbl_bs.signal.algebra import Array


def planned_links(job: Job) -> Array:
    """(L, L) bool: who hears whom when nothing is lost."""
    return replace(job, link_loss=0.0).hears(0)


def diameter(job: Job) -> int:
    """The hops that a message needs to reach every node that it can. At least one."""
    if job.graph is None:
        return 1
    from scipy.sparse.csgraph import shortest_path  # slow to import

    hops = shortest_path(planned_links(job), unweighted=True)
    return int(hops[np.isfinite(hops)].max(initial=1))


def choose_bridges(links: Array) -> Array:
    """(L,) bool: few nodes, whose links alone connect all that ``links`` (L, L) connects.

    Each next bridge touches the nodes reached so far, and reaches the most new ones.
    """
    near = links | np.eye(len(links), dtype=bool)
    bridges, reached, touching = np.zeros((3, len(links)), bool)
    gain = near.sum(axis=1)
    while not reached.all():
        bridge = np.argmax(gain * touching if gain[touching].any() else gain)
        new = near[bridge] & ~reached
        bridges[bridge] = True
        reached |= new
        touching |= near[new].any(axis=0)
        gain -= near[new].sum(axis=0)
    return bridges
