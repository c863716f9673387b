"""The paper's channel, with common, cluster and user rows in the angular domain (eqs. 5-6)."""

import numpy as np

from vbl_bs.signal.algebra import Array, complex_normal


def share(groups: Array, common: int, cluster: int, own: int) -> list[tuple[Array, int]]:
    """The three levels of eq. 6: each set of users, and how many scatterers it has to itself."""
    owners = [(np.arange(len(groups)), common)]
    owners += [(np.flatnonzero(groups == label), cluster) for label in np.unique(groups)]
    return owners + [(np.array([user]), own) for user in range(len(groups))]


def draw_support(
    rng: np.random.Generator, groups: Array, antennas: int, common: int, cluster: int, own: int
) -> Array:
    """Eq. 6, as (K, N) bool. Rows are disjoint while they fit in N, and are then reused."""
    support = np.zeros((len(groups), antennas), bool)
    unused = rng.permutation(antennas)
    for users, count in share(groups, common, cluster, own):
        if count <= len(unused):
            rows, unused = unused[:count], unused[count:]
        else:
            rows = rng.choice(np.flatnonzero(~support[users[0]]), count, replace=False)
        support[np.ix_(users, rows)] = True
    return support


def draw_gains(
    rng: np.random.Generator, support: Array, columns: tuple[int, ...], leakage: float
) -> tuple[Array, Array]:
    """X (K, *columns, N) with mean |x|^2 = 1, and its row variances (K, N).

    Active entries are Gaussian. The others have a magnitude uniform in [0, leakage].
    """
    users, antennas = support.shape
    shape = (users, *columns, antennas)
    power = antennas / support.sum(axis=1, keepdims=True)
    X = leakage * rng.random(shape) * np.exp(2j * np.pi * rng.random(shape))
    user, row = np.nonzero(support)
    gains = np.sqrt(power[user, 0]) * complex_normal(rng, (*columns, len(user)))
    X[user, ..., row] = np.moveaxis(gains, -1, 0)
    return X, np.where(support, power, leakage**2 / 3)
