"""When message passing is not good enough, and the exact posterior takes over.

Message passing is right for many pilots that look random. Its errors show as rows left in doubt,
as a residual that belies it, or as steps that do not shrink.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.progress import FIRST_ROUND, Progress
from vbl_bs.signal.algebra import Array

_DOUBT_PER_PILOT = 1e-3  # the share of the error that rows in doubt may hold
CROWDED = 0.7  # the error of a sweep is the load times that of the sweep before
_BELIED = 2.0  # tau over its prediction
_LOST = 0.03  # an error, as a share of the channel's power
_SHRINKING = 0.6  # a step over the one before
_FALLING = 0.2  # nats of error in a round
_GRACE = 7  # more rounds for a cluster that is not crowded


def guard(progress: Progress) -> Array:
    """Move the users that need it on to exact rounds. Returns the clusters that are stuck, (B,)."""
    problem, cavity = progress.problem, progress.cavity
    if progress.steady.any():
        _polish(progress)
    # The more an exact round costs, the longer the wait for it.
    _, _, columns, pilots = cavity.samples.Y.shape
    overdue = progress.rounds - min(max(FIRST_ROUND + 2, pilots // (8 * columns)), 20)
    if overdue < 0:
        return np.zeros_like(progress.steady)

    load = progress.load()
    belied = cavity.tau[:, 0, 0] > _BELIED * cavity.predicted[:, 0, 0]
    if (failing := ((load > CROWDED) | belied) & ~cavity.exact).any():
        progress.make_exact(failing)
        lost = belied | (progress.error_var > _LOST * cavity.samples.power)
        cavity.restart(failing & lost)  # the others would take rounds to get back to where they are
    stuck: Array = progress.pace > np.maximum(_SHRINKING * progress.last_pace, progress.tolerance)
    stuck &= problem.cluster_sum(progress.fall) < _FALLING * problem.sizes
    if overdue < _GRACE:
        stuck &= problem.cluster_sum(load) > CROWDED * problem.sizes
    if stuck.any():
        progress.make_exact(problem.to_users(stuck))
    return stuck


def _polish(progress: Progress) -> None:
    """Message passing's tau is off by about 1 / sqrt(T), which sways the rows in doubt."""
    problem, cavity = progress.problem, progress.cavity
    certain = np.vecdot(progress.gain, cavity.tau).mean(axis=1) / progress.gain.shape[-1]
    doubt = problem.cluster_sum(1 - certain / progress.error_var) / problem.sizes
    swayed = progress.steady & (doubt > _DOUBT_PER_PILOT * cavity.samples.sensing.pilots)
    if swayed.any():
        progress.make_exact(problem.to_users(swayed))
