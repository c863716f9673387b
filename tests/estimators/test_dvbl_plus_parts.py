"""Each part of dvbl-plus against a slow, direct computation."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import truncnorm

from vbl_bs.estimators.dvbl_plus import angles
from vbl_bs.estimators.dvbl_plus.beam import Beam
from vbl_bs.estimators.dvbl_plus.cavity import Cavity
from vbl_bs.estimators.dvbl_plus.fit import Fit, blend
from vbl_bs.estimators.dvbl_plus.messages import Listener, censor
from vbl_bs.estimators.dvbl_plus.plain import flat_fit
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.dvbl_plus.solver import Solver
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.job import Job
from vbl_bs.estimators.node import Inbox
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.rounds import observations
from vbl_bs.signal.algebra import complex_normal
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.quantizer import truncated_moments


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_problem(rng, clusters, pilots=6, rows=10):
    users = sum(map(len, clusters))
    sensing = Sensing(complex_normal(rng, (1, 1, pilots, rows)) / np.sqrt(rows))
    job = Job(algorithm="dvbl-plus", clusters=clusters, shape=(1, 2, pilots), max_rounds=1)
    Y = complex_normal(rng, (1, users, 1, 2, pilots))
    payloads = observations.encode(job, Y, np.full((1, users), 0.1))
    layout = np.arange(len(clusters)), np.array(list(map(len, clusters))), [], np.zeros(users)
    return Problem(job, sensing, *observations.decode(job, payloads), *layout)


def log_density(Y, C):
    """Of the rows of Y, less the constant."""
    return -np.vdot(Y.T, np.linalg.solve(C, Y.T)).real - len(Y) * np.linalg.slogdet(C)[1]


def test_the_exact_cavity_leaves_each_row_out(rng):
    problem = make_problem(rng, [[0]])
    cavity = Cavity(Samples(problem))
    cavity.exact[:] = True
    cavity.g[:] = rng.uniform(0.1, 3, cavity.g.shape)
    cavity.m[:] = complex_normal(rng, cavity.m.shape)
    cavity.update(np.array([True]), sweeps=1)
    Phi, Y, g, m = problem.sensing.Phi[0, 0], problem.Y[0, 0], cavity.g[0, 0], cavity.m[0, 0]
    for n, phi in enumerate(Phi.T):
        others = np.arange(10) != n
        C = problem.noise[0] * np.eye(6) + (Phi * g * others) @ Phi.conj().T
        w = np.linalg.solve(C, phi).conj()
        tau = 1 / (w @ phi).real
        assert cavity.predicted[0, 0, n] == pytest.approx(tau, rel=1e-3)
        r = tau * (Y - (m * others) @ Phi.T) @ w
        np.testing.assert_allclose(cavity.r[0, 0, :, n], r, atol=1e-3)


@pytest.mark.parametrize("pilots", [6, 25])
def test_for_a_flat_prior_every_route_gives_the_same_cavity_and_evidence(rng, pilots):
    problem = make_problem(rng, [[0]], pilots)
    samples, everyone = Samples(problem), np.array([True])
    cheap, exact = Cavity(samples), Cavity(samples)
    exact.exact[:] = True
    cheap.update(everyone, sweeps=1)
    exact.update(everyone, sweeps=1)
    np.testing.assert_allclose(cheap.r, exact.r, atol=2e-3)

    Phi, Y, power = problem.sensing.Phi[0, 0], problem.Y[0, 0], samples.power[0]
    C = problem.noise[0] * np.eye(pilots) + power * Phi @ Phi.conj().T
    total = exact.tau + power
    rows = -2 * np.sum(exact.energy / total + np.log(total))
    flat = flat_fit(samples)
    assert exact.log_evidence[0] + rows == pytest.approx(log_density(Y, C), rel=1e-4)
    assert flat.log_evidence[0] == pytest.approx(log_density(Y, C), rel=1e-4)
    np.testing.assert_allclose(
        flat.X[0, 0].T, power * Phi.conj().T @ np.linalg.solve(C, Y.T), atol=1e-4
    )


def test_belief_propagation_is_the_sum_over_all_states(rng):
    problem = make_problem(rng, [[0, 1, 2]])
    cavity = Cavity(Samples(problem))
    cavity.tau[:] = rng.uniform(0.2, 1, cavity.tau.shape)
    cavity.energy[:] = rng.exponential(2, cavity.tau.shape)
    tree, heard = Tree(problem, cavity), rng.normal(size=(1, 10)).astype(np.float32)
    gain, _ = tree.infer(heard)

    levels = tree.levels[0] * cavity.samples.power[:, None]
    states = np.array(list(product(range(2), *[range(tree.levels.shape[1])] * 4)))
    common, cluster, users = states[:, 0], states[:, 1], states[:, 2:]
    variances = levels[np.arange(3), users]
    for n in range(10):
        odds = tree.common_rate[0, 0] / (1 - tree.common_rate[0, 0]) * np.exp(heard[0, n])
        total = cavity.tau[:, 0, n] + variances
        logs = common * np.log(odds) + np.log(tree.cluster_given_common[0, common, cluster])
        logs += np.log(tree.user_given_cluster[0, cluster[:, None], users]).sum(axis=1)
        logs -= 2 * np.sum(cavity.energy[:, 0, n] / total + np.log(total), axis=1)
        weights = np.exp(logs - logsumexp(logs))
        np.testing.assert_allclose(gain[:, 0, n], weights @ (variances / total), atol=1e-5)
        assert tree.common[0, n] == pytest.approx(weights @ common, abs=1e-5)


def test_a_beam_that_is_wide_enough_holds_every_support_once(rng):
    problem = make_problem(rng, [[0, 1]], pilots=4, rows=5)
    samples = Samples(problem)
    beam, Phi = Beam(samples, samples.sensing, size=2, leakage=0), problem.sensing.Phi[0, 0]
    for rows in (1, 2, 3):
        beam.grow()
        places = np.flatnonzero(beam.log_prior[0] == 0)
        held = [tuple(np.flatnonzero(beam.on[0, w])) for w in places]
        assert sorted(held) == list(combinations(range(5), rows))
        for k, w in product(range(2), places):
            C = np.eye(4) + (Phi * beam.v[0, k] * beam.on[0, w]) @ Phi.conj().T
            Y = problem.Y[k, 0] / np.sqrt(problem.noise[k])
            density = -beam.misfit[0, k, w] - 2 * beam.log_det[0, k, w]
            assert density == pytest.approx(log_density(Y, C), rel=1e-4)
            q = Phi.conj().T @ np.linalg.solve(C, Y.T)
            np.testing.assert_allclose(beam.q[0, k, w], q.T, atol=1e-4)


def test_favoured_rows_weigh_each_support_by_the_product_of_their_odds(rng):
    samples = Samples(make_problem(rng, [[0, 1]], pilots=4, rows=5))
    favour = rng.normal(size=(1, 5))
    plain, favoured = (Beam(samples, samples.sensing, 2, 0, favour=f) for f in (0, favour))
    for without, fit in zip(plain.fits(3), favoured.fits(3), strict=True):
        odds = np.exp(plain.on[0] @ favour[0])[np.isfinite(plain.log_prior[0])]
        ratio = plain.shares[0][np.isfinite(plain.log_prior[0])] @ odds / odds.mean()
        gain = fit.log_evidence.sum() - without.log_evidence.sum()
        assert gain == pytest.approx(np.log(ratio))


def test_a_blend_has_the_mean_and_variance_of_the_mixture():
    ones = np.ones(2)
    first = Fit(np.zeros((2, 1, 1, 3)), ones, ones, np.log([3, 1]))
    second = Fit(np.full((2, 1, 1, 3), 4.0), 5 * ones, ones, np.zeros(2))
    together, apart = (blend([first, second], size, doubt=1) for size in (2, 1))
    np.testing.assert_allclose(together.X[:, 0, 0, 0], [1, 1])
    np.testing.assert_allclose(apart.X[:, 0, 0, 0], [1, 2])
    np.testing.assert_allclose(apart.error_var, [2 + 3, 3 + 4])


def test_a_message_keeps_the_supported_rows_and_the_mean_of_the_rest():
    log_odds = np.array([[2.5, -1, -3, 40], [-2, 0.5, -2, -2]], np.float32)
    messages = censor(log_odds, votes=np.array([[0, -1.5], [-3, 0]]))
    assert [len(message) for message in messages] == [6, 5]
    listener, own = Listener(2, 4, votes=2), np.eye(2, dtype=bool)
    expected = [[-2, 0.5, -2, -2], [2.5, -2, -2, 255 / 16]]
    for hears in (~own, np.zeros_like(own)):  # what is not heard again is remembered
        listener.absorb(Inbox(messages, np.arange(2), hears, own))
        np.testing.assert_allclose(listener.heard, expected)
        np.testing.assert_allclose(listener.opinion, [[-3, 0], [0, -1.5]])


@pytest.mark.parametrize("array", ["ula", "upa:4x3", "upa:3x2x2"])
def test_the_finer_dictionary_describes_the_same_channel(rng, array):
    basis, Q = Basis.parse(array, 12), complex_normal(rng, (1, 1, 12, 5))
    sensing = Sensing(basis.sensing_matrix(Q), basis.grid)
    fine = angles.oversampled(sensing, shape := angles.fine_grid(sensing))
    x = complex_normal(rng, (1, 1, 2, fine.rows))
    X = angles.to_grid(x, sensing, shape)
    np.testing.assert_allclose(fine.forward(x), sensing.forward(X), atol=1e-12)
    probed = abs(x[0, 0, 0] @ angles.probes(sensing).conj().T)
    assert np.isclose(probed[:, None], abs(basis.synthesise(X)[0, 0, 0]), atol=1e-5).any(1).all()


@pytest.mark.parametrize("sets", [1, 3])
def test_one_shared_factorisation_solves_every_column(rng, sets):
    Phi = complex_normal(rng, (1, sets, 8, 20)) / np.sqrt(20)
    g, noise = rng.exponential(size=(4, sets, 2, 20)), 1e-6 * rng.uniform(1, 2, 4)
    Y = complex_normal(rng, (4, sets, 2, 8))
    solver = Solver(Sensing(Phi), Y, delays=sets > 1)
    solver.factorise(g, noise, size=4)
    solver.converge(Y, g, noise)
    to_subbands = np.fft.ifft(np.eye(sets), norm="ortho")
    A = np.einsum("pd,ptn->ptdn", to_subbands, Phi[0]).reshape(sets * 8, -1)
    for k, c in product(range(4), range(2)):
        C = (A * g[k, :, c].ravel()) @ A.conj().T + noise[k] * np.eye(len(A))
        q = A.conj().T @ np.linalg.solve(C, Y[k, :, c].ravel())
        np.testing.assert_allclose(solver.q[k, :, c].ravel(), q, atol=5e-3)


def test_truncated_moments_hold_far_into_the_tails():
    lower = np.array([-np.inf, -1, 0.5, 30, -41, -np.inf, 2])
    upper = np.array([0, 2, 0.6, np.inf, -40, np.inf, np.inf])
    log_mass, mean, variance = truncated_moments(lower, upper)
    np.testing.assert_allclose(mean, truncnorm.mean(lower, upper), atol=1e-8)
    np.testing.assert_allclose(variance, truncnorm.var(lower, upper), rtol=1e-4)
    density = -(mean**2) / 2 - np.log(2 * np.pi) / 2
    np.testing.assert_allclose(log_mass, density - truncnorm.logpdf(mean, lower, upper), atol=1e-8)
