"""Whether a field is worth its time. On the paper's channel it would triple a frame's cost."""

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.flat import neighbour
from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.tree.tree import Tree
from vbl_bs.signal.algebra import Array

_LOOKS = 1, 3, 9  # the rounds after which a moving tree is asked: ever more rarely
_ALIKE = 0.35  # the correlation of neighbouring rows' log-energies, off the grid
_WORTH = 2.0  # nats of odds, below which a field is not worth its time
_AT_STAKE = 3.0  # nats of odds that are worth a try, for each nat of error above the noise


def may_be_off_grid(tree: Tree, among: Array) -> Array:
    """Those ``among`` (B,) the clusters in which the tree does not show that a field must lose.

    It judges by how alike neighbouring rows are, and by how far above the noise it has ended.
    """
    problem, cavity = tree.problem, tree.cavity
    if problem.Y.shape[1] > 1 or problem.sensing.overcomplete:  # it cannot judge these
        return among
    asked = among & (~tree.moving | [done in _LOOKS for done in tree.progress.rounds.tolist()])
    if not asked.any():
        return asked
    clarity = problem.cluster_sum((cavity.energy / cavity.tau).mean(axis=1))
    clarity = np.log1p(clarity / problem.sizes[:, None])
    clarity -= clarity.mean(axis=1, keepdims=True)
    beside = np.roll(clarity, neighbour(problem.sensing), axis=1)
    alike = np.vecdot(clarity, beside) / (np.vecdot(clarity, clarity) + TINY)
    odds = problem.sensing.rows * _ALIKE * (alike - _ALIKE / 2)
    stake = problem.cluster_sum(np.log1p(tree.error / tree.likelihood.noise)) / problem.sizes
    return np.asarray(asked & (odds + _AT_STAKE * stake * ~tree.moving > _WORTH))
