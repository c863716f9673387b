"""Forming clusters of equal size from points, one for each user, by k-means (the paper's Remark 1).

The time is linear in the users: what would be quadratic is done on a sample of them.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from vbl_bs.signal.algebra import Array

_SAMPLE = 128  # users
_NEAR = 0.1  # a share of the best cohesion
_MOST_TRIED = 16  # clusters, where their number is not given
_STARTS = 4


def group(points: Array, clusters: int | None = None, earlier: Array | None = None) -> Array:
    """(K, D) -> (K,) labels from 0, in order of first appearance. Sizes differ by one at most.

    The ``earlier`` labels (K,), which are -1 for newcomers, stand if they are balanced and about
    as good as new ones. Otherwise each new cluster takes the label that most of its users had.
    """
    sample = np.random.default_rng(0).permutation(len(points))[:_SAMPLE]
    points = points - points.mean(axis=0)
    points = _in_span(points, points[sample])
    given = clusters
    if clusters is None:
        counts = range(2, min(len(points) // 2, _MOST_TRIED) + 1) or [1]
        few = points[sample] - points[sample].mean(axis=0)
        clusters = max(counts, key=lambda count: _cohesion(few, _k_means(few, count, _STARTS // 2)))
    labels = _k_means(points, clusters, _STARTS)
    if earlier is None or earlier.max() < 0:
        return np.argsort(np.argsort(np.unique(labels, return_index=True)[1]))[labels]
    if earlier.min() >= 0:
        old, sizes = np.unique(earlier, return_inverse=True, return_counts=True)[1:]
        fits = np.ptp(sizes) <= 1 and len(sizes) == (given or len(sizes))
        if fits and _cohesion(points, old) >= (1 - _NEAR) * _cohesion(points, labels):
            return earlier
    shared = np.zeros((clusters, max(clusters, earlier.max() + 1)))
    np.add.at(shared, (labels, earlier), earlier >= 0)
    renamed: Array = linear_sum_assignment(shared, maximize=True)[1][labels]
    return renamed


def _in_span(points: Array, sample: Array) -> Array:
    """The points' principal coordinates within the span of a sample, the leading ones last."""
    values, vectors = np.linalg.eigh((sample @ sample.T).astype(float))
    kept = values > 1e-6 * values[-1]
    coordinates: Array = points @ sample.T @ (vectors[:, kept] / np.sqrt(values[kept]))
    return coordinates


def _k_means(points: Array, clusters: int, starts: int) -> Array:
    """With equal loads: the best of a few starts, made in the leading coordinates alone."""
    leading, lengths = points[:, -clusters:], np.vecdot(points, points)[:, None]
    best, best_score = np.empty(0, int), -np.inf
    for first in np.argsort(np.vecdot(leading, leading))[:: -(-len(points) // starts)]:
        labels, reached = _assign(_to_seeds(leading, first, clusters)), -np.inf
        while (score := _cohesion(points, labels)) > reached + 1e-3 * abs(score):
            if (reached := score) > best_score:
                best, best_score = labels, score
            # A user is compared with a cluster's other members, or it would never leave its own.
            members = labels[:, None] == np.arange(clusters)
            products = points @ (points.T @ members) - members * lengths
            labels = _assign(-products / np.maximum(members.sum(axis=0) - members, 1))
    return best


def _to_seeds(points: Array, first: int, count: int) -> Array:
    """(K, count) squared distances to seeds, each of which is the farthest from those before."""
    columns: list[Array] = []
    nearest = np.full(len(points), np.inf)
    for _ in range(count):
        offsets = points - points[nearest.argmax() if columns else first]
        columns.append(np.vecdot(offsets, offsets))
        nearest = np.minimum(nearest, columns[-1])
    return np.column_stack(columns)


def _assign(cost: Array) -> Array:
    """(K, L) -> (K,) the cheapest labels. Each cluster has K // L seats to fill, and one spare."""
    users, clusters = cost.shape
    if users > _SAMPLE:
        return _assign_greedily(cost)
    seats = np.arange(-(-users // clusters) * clusters)
    spare = seats >= users // clusters * clusters
    _, taken = linear_sum_assignment(cost[:, seats % clusters] + spare * (users * np.ptp(cost) + 1))
    labels: Array = taken % clusters
    return labels


def _assign_greedily(cost: Array) -> Array:
    """Users choose in turn among the clusters with room, those with the most to lose first."""
    users, clusters = cost.shape
    popularity = np.bincount(cost.argmin(axis=1), minlength=clusters)
    seats = users // clusters + (np.argsort(np.argsort(-popularity)) < users % clusters)
    labels, full = np.empty(users, int), np.zeros(clusters)
    for user in np.argsort(cost.min(axis=1) - cost.mean(axis=1)):
        labels[user] = choice = (cost[user] + full).argmin()
        seats[choice] -= 1
        if not seats[choice]:
            full[choice] = np.inf
    return labels


def _cohesion(points: Array, labels: Array) -> float:
    """The inner products of users who share a cluster, summed, over the deviation of such a sum.

    Merging two true clusters adds pairs that are unlike, and a split loses pairs that are alike.
    """
    members = labels == np.arange(labels.max() + 1)[:, None]
    sizes = members.sum(axis=1)
    pairs, lengths = sizes @ (sizes - 1), np.sum(points**2)
    by_chance = -pairs * lengths / max(len(points) * (len(points) - 1), 1)  # as the points sum to 0
    return float((np.sum((members @ points) ** 2) - lengths - by_chance) / np.sqrt(max(pairs, 1)))
