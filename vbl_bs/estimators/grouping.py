"""Forming clusters of equal size from what users have in common (the paper's Remark 1).

Each user is a point in a space of inner products: the projector onto its covariance's main
eigenvectors, whose distance is the chordal one, or the rows that its channel occupies.
"""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment

from vbl_bs.signal.algebra import Array, abs2, hermitian
from vbl_bs.signal.arrays import Grid

_MAIN = 0.01  # of a covariance's largest eigenvalue
_FLOOR = 0.02  # of a spectrum's mean
_BLUR = 0.6  # rows
_NEAR = 0.1  # a share of the best silhouette
_CLEAR = 0.15  # a silhouette
_MOST_TRIED = 16  # clusters, where their number is not given
_STARTS = 4
_MAX_PASSES = 50


def chordal_gram(covariances: Array) -> Array:
    """(K, N, N) -> (K, K) of ||U_i^H U_j||^2, where U spans the main eigenvectors."""
    projectors = np.empty(covariances.shape, np.result_type(covariances, np.float32))
    for projector, covariance in zip(projectors, covariances, strict=True):
        values, vectors = np.linalg.eigh(covariance)
        main = vectors[:, values > _MAIN * values[-1]]
        projector[:] = main @ hermitian(main)
    flat = projectors.reshape(len(projectors), -1).view(projectors.real.dtype)
    gram: Array = flat @ flat.T
    return gram


def angular_gram(X: Array, grid: Grid) -> Array:
    """(K, K) from estimates X (K, S, M, N): the overlap of their spectra, on a log scale.

    Each counts as it is and blurred, since users may see one path in neighbouring rows.
    """
    energy = abs2(X).reshape(len(X), -1, *grid[1:]).mean(axis=1)
    blurred = gaussian_filter(energy, (0, _BLUR, _BLUR), mode="wrap")
    spectra = np.stack([energy, blurred], axis=1).reshape(len(X), 2, -1)
    occupied = np.log1p(spectra / (_FLOOR * spectra.mean(axis=2, keepdims=True) + 1e-30))
    occupied /= np.maximum(np.linalg.norm(occupied, axis=2, keepdims=True), 1e-30)
    gram: Array = np.tensordot(occupied, occupied, ((1, 2), (1, 2)))
    return gram


def group(gram: Array, clusters: int | None = None) -> Array:
    """(K,) labels from 0, in order of first appearance. Sizes differ by one at most.

    Without a number of ``clusters``, it takes the most whose silhouette is near the best. To merge
    two true clusters costs more than to split one.
    """
    distance = _squared_distances(gram)
    counts = [clusters] if clusters else range(2, min(len(gram) // 2, _MOST_TRIED) + 1) or [1]
    groupings = [_balanced_means(distance, count) for count in counts]
    best = groupings[0]
    if len(groupings) > 1:
        scores = np.array([_silhouette(distance, labels) for labels in groupings])
        best = groupings[np.flatnonzero(scores >= scores.max() - _NEAR * abs(scores.max()))[-1]]
    _, first, labels = np.unique(best, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[labels]


def in_doubt(gram: Array, labels: Array) -> bool:
    """Whether the clusters hardly stand apart. One cluster, or lone users, have no such measure."""
    sizes = np.bincount(labels)
    measurable = len(sizes) > 1 and sizes.min() > 1
    return bool(measurable and _silhouette(_squared_distances(gram), labels) < _CLEAR)


def _squared_distances(gram: Array) -> Array:
    own = gram.diagonal()
    distance: Array = np.maximum(own[:, None] + own - 2 * gram, 0)
    return distance


def _balanced_means(distance: Array, clusters: int) -> Array:
    """k-means with equal loads: the tightest result from a few starts."""
    results = []
    for first in np.argsort(distance.sum(axis=1))[:: -(-len(distance) // _STARTS)]:
        labels = _assign(distance[:, _far_apart(distance, first, clusters)])
        for _ in range(_MAX_PASSES):
            cost = _to_means(distance, labels)
            labels, previous = _assign(cost), labels
            if _total(cost, labels) >= _total(cost, previous):
                break
        results.append((_total(cost, previous), previous))
    return min(results, key=lambda result: result[0])[1]


def _far_apart(distance: Array, first: int, count: int) -> list[int]:
    seeds, nearest = [first], distance[first]
    for _ in range(count - 1):
        seeds.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, distance[seeds[-1]])
    return seeds


def _assign(cost: Array) -> Array:
    """(K, L) -> (K,) the cheapest labels. Each cluster has K // L seats to fill, and one spare."""
    users, clusters = cost.shape
    seats = np.arange(-(-users // clusters) * clusters)
    spare = seats >= users // clusters * clusters
    _, taken = linear_sum_assignment(cost[:, seats % clusters] + spare * (users * np.ptp(cost) + 1))
    labels: Array = taken % clusters
    return labels


def _members(labels: Array) -> Array:
    members: Array = labels[:, None] == np.arange(labels.max() + 1)
    return members


def _to_means(distance: Array, labels: Array) -> Array:
    """(K, L) each user's squared distance to each cluster's mean."""
    weights = _members(labels) / np.bincount(labels)
    average = distance @ weights
    to_means: Array = average - np.sum(weights * average, axis=0) / 2
    return to_means


def _total(cost: Array, labels: Array) -> float:
    return float(cost[np.arange(len(cost)), labels].sum())


def _silhouette(distance: Array, labels: Array) -> float:
    """How much nearer users are to their own cluster than to the next, on average."""
    members = _members(labels)
    average = np.sqrt(distance) @ members / (members.sum(axis=0) - members)
    within, without = average[members], np.where(members, np.inf, average).min(axis=1)
    return float(np.mean((without - within) / (np.maximum(within, without) + 1e-30)))
