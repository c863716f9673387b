"""Forming clusters of equal size."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import vbl_bs
from vbl_bs.estimators.grouping import group
from vbl_bs.station.clustering import projectors


def same_partition(a, b):
    return ((a[:, None] == a) == (b[:, None] == b)).all()


def test_the_chordal_distance_counts_the_rows_in_just_one_support():
    rng = np.random.default_rng(0)
    supports = rng.random((6, 16)) < 0.3
    A = np.fft.fft(np.eye(16), norm="ortho")
    variances = supports * rng.uniform(1, 9, supports.shape) * 1e-13
    points = projectors((A * variances[:, None]) @ A.conj().T)
    gram = points @ points.T
    distance = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    np.testing.assert_allclose(distance, (supports[:, None] ^ supports).sum(axis=2), atol=1e-4)


@pytest.mark.parametrize("clusters", [2, 3, 5, 8])
@pytest.mark.parametrize("size", [4, 150])
def test_clear_clusters_are_found_and_counted(clusters, size):
    rng = np.random.default_rng(clusters)
    truth = rng.permutation(np.arange(size * clusters + 1) % clusters)
    points = rng.normal(size=(clusters, 30))[truth] + 0.3 * rng.normal(size=(len(truth), 30))
    assert same_partition(group(points), truth)


def test_unequal_crowds_are_split_at_the_least_cost():
    points = np.array([[0.0], [0.1], [0.3], [0.7], [1.2], [9.0]])

    def cost(labels):
        return sum(points[np.equal(labels, c)].var() for c in range(2))

    best = min(set(permutations([0, 0, 0, 1, 1, 1])), key=cost)
    assert same_partition(group(points, 2), np.array(best))


@given(st.integers(1, 25) | st.integers(129, 150), st.integers(0, 3), st.data())
def test_loads_are_balanced_whatever_the_users(users, rank, data):
    clusters = data.draw(st.none() | st.integers(1, users))
    points = np.random.default_rng(users).integers(2, size=(users, rank)).astype(float)
    labels = group(points, clusters)
    sizes = np.bincount(labels)
    assert len(sizes) == (clusters or len(sizes))
    assert sizes.min() >= max(sizes.max() - 1, 1)


RAYS = {"channel": "multipath", "pilot_kind": "qpsk"}
WIDE = {"antennas": 64, "subbands": 24, "subband_pilots": "different", "pilots": 8}


@pytest.mark.parametrize(
    ("cell", "least"),
    [
        ({"pilots": 32}, 0.95),
        ({"pilots": 52}, 1),
        ({"pilots": 16, "subbands": 8}, 0.95),
        (RAYS | {"antennas": 128, "array": "upa:16x4x2", "pilots": 32}, 0.85),
        (RAYS | WIDE, 0.85),
        (RAYS | WIDE | {"comb": 3}, 0.85),
    ],
    ids=str,
)
def test_users_who_share_scatterers_are_found_from_their_samples(cell, least):
    vbl_bs.register("nothing")(lambda R, Q, noise_var: R @ Q.swapaxes(-1, -2))
    scenario, placed = vbl_bs.Scenario(**cell), []
    for frame in scenario.frames(6, seed=5):
        settings = {"algorithm": "nothing", "array": scenario.array, "grouping": "learned"}
        (found,) = vbl_bs.stream([frame], **settings)
        counts = (frame.groups == np.arange(4)[:, None]) * 1 @ np.eye(16)[found.groups]
        placed.append(counts[linear_sum_assignment(counts, maximize=True)].sum() / 20)
    assert np.mean(placed) >= least
