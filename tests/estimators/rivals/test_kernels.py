"""The parts that the rivals share, against direct forms."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from vbl_bs.estimators.rivals import greedy
from vbl_bs.estimators.rivals.group_lasso import GroupLasso
from vbl_bs.estimators.rivals.messages import SparseCode
from vbl_bs.estimators.rivals.network import choose_bridges
from vbl_bs.estimators.rivals.pooled import shared_evidence
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import abs2, complex_normal

K, S, M, T, N = 4, 2, 3, 12, 30
KINDS = {"real": (1, 1), "real pilots": (1, 1), "subband pilots": (1, S), "user pilots": (K, S)}


def problem_of(kind, noise=0.01):
    rng = np.random.default_rng(0)
    Phi, Y = complex_normal(rng, (*KINDS[kind], T, N)), complex_normal(rng, (K, S, M, T))
    return SimpleNamespace(
        sensing=Sensing((Phi.real if "real" in kind else Phi) / np.sqrt(N)),
        Y=Y.real.copy() if kind == "real" else Y,
        total_noise=noise * np.arange(1, K + 1),
        live=np.ones(K, bool),
        job=SimpleNamespace(is_real=kind == "real"),
    )


def matrix(problem, k, s):
    return np.broadcast_to(problem.sensing.Phi, (K, S, T, N))[k, s]


@pytest.mark.parametrize("kind", KINDS)
def test_pursuit_and_least_squares_agree_with_lstsq(kind):
    problem, rng = problem_of(kind), np.random.default_rng(1)
    pursuit = greedy.Pursuit(problem, 9)
    for step, rows in enumerate(np.array([rng.permutation(N)[:9] for _ in range(K)]).T):
        pursuit.add(rows, np.array([False, step % 3 == 1, step > 3, True]))
    X, residual = greedy.least_squares(problem, pursuit.support)
    assert pursuit.support.sum(axis=1).tolist() == [0, 3, 5, 9]
    for k, s in np.ndindex(K, S):
        expected = np.linalg.lstsq(matrix(problem, k, s) * pursuit.support[k], problem.Y[k, s].T)[0]
        np.testing.assert_allclose(X[k, s], expected.T, atol=1e-8)
    for found in (residual, pursuit.residual):
        np.testing.assert_allclose(found, problem.Y - problem.sensing.forward(X), atol=1e-8)


def test_top_breaks_ties_towards_the_lower_index():
    scores = np.tile([1, 3, 1, 3, 1], (5, 1))
    chosen = [np.flatnonzero(row).tolist() for row in greedy.top(scores, np.array([0, 1, 3, 5, 9]))]
    assert chosen == [[], [1], [0, 1, 3], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4]]


@pytest.mark.parametrize("kind", KINDS)
def test_group_lasso_meets_its_optimality_conditions(kind):
    problem = problem_of(kind)
    lasso = GroupLasso(problem, np.array([1, 3]))
    weights = np.random.default_rng(2).uniform(0.5, 2, (2, N))
    assert lasso.solve(weights).all()
    deviation = np.sqrt(problem.total_noise)[:, None, None, None]
    X = lasso.estimate() / deviation
    slope = problem.sensing.adjoint(problem.Y / deviation - problem.sensing.forward(X))
    for users, w, penalty in zip([[0], [1, 2, 3]], weights, lasso.penalty, strict=True):
        rows, pull = X[users].reshape(-1, N), slope[users].reshape(-1, N) / penalty
        on = rows.any(axis=0)
        assert 0 < on.sum() < N
        direction = rows[:, on] / np.linalg.norm(rows[:, on], axis=0)
        np.testing.assert_allclose(pull[:, on], w[on] * direction, atol=0.02)
        assert (np.linalg.norm(pull[:, ~on], axis=0) <= w[~on] + 0.02).all()


@pytest.mark.parametrize("kind", ["real", "real pilots", "subband pilots"])
@pytest.mark.parametrize("noise", [1e-2, 1e-9])
def test_shared_evidence_agrees_with_the_inverse(kind, noise):
    problem = problem_of(kind, noise)
    g = np.where(np.arange(N) < 5, 6, noise)
    s, q = shared_evidence(problem.sensing, g, problem.total_noise, problem.Y)
    for k, band in np.ndindex(K, S):
        Phi = matrix(problem, k, band)
        W = Phi.conj().T @ np.linalg.inv(
            problem.total_noise[k] * np.eye(T) + Phi * g @ Phi.conj().T
        )
        np.testing.assert_allclose(s[k, band % s.shape[1]], (W @ Phi).diagonal().real, rtol=1e-3)
        expected = problem.Y[k, band] @ W.T
        assert abs2(q[k, band] - expected).sum() < 1e-8 * abs2(expected).sum()


@pytest.mark.parametrize(("n", "value_bits"), [(1, 0), (2, 1), (50, 6), (256, 0), (4097, 32)])
def test_sparse_code_round_trip_and_length(n, value_bits):
    rng = np.random.default_rng(n)
    chosen = rng.random((3, n)) < [[0], [0.1], [1]]
    values = rng.integers(2**value_bits, size=(3, n)) * chosen
    code = SparseCode(n, value_bits)
    messages = code.encode(chosen, values)
    assert np.array_equal(code.decode(messages), (chosen, values))
    bits = np.ceil(np.log2(n + 1)) + chosen.sum(axis=1) * (np.ceil(np.log2(n)) + value_bits)
    assert [len(message) for message in messages] == np.ceil(bits / 8).tolist()


@pytest.mark.parametrize("density", [0, 0.05, 0.15, 1])
def test_bridges_connect_what_the_graph_connects(density):
    links = np.triu(np.random.default_rng(0).random((30, 30)) < density, 1)
    links |= links.T
    bridges = choose_bridges(links)
    assert (bridges | links @ bridges).all()
    assert connected_components(links & bridges)[0] == connected_components(links)[0]
    assert density < 1 or bridges.sum() == 1


def test_a_ring_takes_every_second_node_as_a_bridge():
    links = np.roll(np.eye(10, dtype=bool), 1, axis=1)
    assert choose_bridges(links | links.T).sum() == 5
