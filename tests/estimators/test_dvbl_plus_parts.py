"""The tree and the shared parts of dvbl-plus against a slow, direct computation."""

from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import truncnorm

from vbl_bs.estimators import lapack
from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate, average
from vbl_bs.estimators.dvbl_plus.common.flat import flat
from vbl_bs.estimators.dvbl_plus.common.likelihood import Likelihood
from vbl_bs.estimators.dvbl_plus.messages import Listener, censor
from vbl_bs.estimators.dvbl_plus.tree.cavity import Cavity
from vbl_bs.estimators.dvbl_plus.tree.tree import Tree
from vbl_bs.estimators.job import Job
from vbl_bs.estimators.node import Inbox
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.rounds import observations
from vbl_bs.signal.algebra import complex_normal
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
    layout = {"clusters": np.arange(len(clusters)), "sizes": np.array(list(map(len, clusters)))}
    samples = observations.decode(job, payloads)
    return Problem(job, sensing, **samples, **layout, memory=[], elapsed=np.zeros(users))


def log_density(Y, C):
    """Of the rows of Y, less the constant."""
    return -np.vdot(Y.T, np.linalg.solve(C, Y.T)).real - len(Y) * np.linalg.slogdet(C)[1]


def test_the_exact_cavity_leaves_each_row_out(rng):
    problem = make_problem(rng, [[0]])
    cavity = Cavity(Likelihood(problem))
    cavity.exact[:] = True
    cavity.g[:] = rng.uniform(0.1, 3, cavity.g.shape)
    cavity.m[:] = complex_normal(rng, cavity.m.shape)
    cavity.update(np.array([True]))
    Phi, Y, g, m = problem.sensing.Phi[0, 0], problem.Y[0, 0], cavity.g[0, 0], cavity.m[0, 0]
    widened = []
    for n, phi in enumerate(Phi.T):
        others = np.arange(10) != n
        C = problem.noise[0] * np.eye(6) + (Phi * g * others) @ Phi.conj().T
        w = np.linalg.solve(C, phi).conj()
        tau = 1 / (w @ phi).real
        widened.append(cavity.tau[0, 0, n] / tau)
        r = tau * (Y - (m * others) @ Phi.T) @ w
        np.testing.assert_allclose(cavity.r[0, 0, :, n], r, atol=1e-3)
    np.testing.assert_allclose(widened, max(widened[0], 1), rtol=1e-3)


@pytest.mark.parametrize("pilots", [9, 25])
def test_for_a_flat_prior_every_route_gives_the_same_cavity_and_evidence(rng, pilots):
    problem = make_problem(rng, [[0]], pilots)
    samples, everyone = Likelihood(problem), np.array([True])
    cheap, exact = Cavity(samples), Cavity(samples)
    exact.exact[:] = True
    cheap.update(everyone)
    exact.update(everyone)
    assert not cheap.exact.any()
    np.testing.assert_allclose(cheap.r, exact.r, atol=2e-3)

    Phi, Y, power = problem.sensing.Phi[0, 0], problem.Y[0, 0], samples.power[0]
    C = problem.noise[0] * np.eye(pilots) + power * Phi @ Phi.conj().T
    total = exact.tau + power
    rows = -2 * np.sum(exact.energy / total + np.log(total))
    plain = flat(problem, samples)
    assert cheap.log_evidence == pytest.approx(exact.log_evidence, rel=1e-3)
    assert exact.log_evidence[0] + rows == pytest.approx(log_density(Y, C), rel=1e-4)
    assert plain.log_evidence[0] == pytest.approx(log_density(Y, C), rel=1e-4)
    np.testing.assert_allclose(
        plain.X[0, 0, 0].T, power * Phi.conj().T @ np.linalg.solve(C, Y.T), atol=1e-4
    )


def test_belief_propagation_is_the_sum_over_all_states(rng):
    problem = make_problem(rng, [[0, 1, 2]])
    tree = Tree(problem, Likelihood(problem), 0)
    cavity = tree.cavity
    cavity.tau[:] = rng.uniform(0.2, 1, cavity.tau.shape)
    cavity.energy[:] = rng.exponential(2, cavity.tau.shape)
    heard = rng.normal(size=(1, 10)).astype(np.float32)
    tree.infer(heard)

    levels = tree.levels[0] * tree.likelihood.power[:, None]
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
        np.testing.assert_allclose(tree.gain[:, 0, n], weights @ (variances / total), atol=1e-5)
        assert tree.common[0, n] == pytest.approx(weights @ common, abs=1e-5)


def test_a_message_keeps_the_supported_rows_and_the_mean_of_the_rest():
    log_odds = np.array([[2.5, -1, -3, 40], [-2, 0.5, -2, -2]], np.float32)
    messages = censor(log_odds, np.array([1.5, -9]), [b"", b"ports"])
    assert [len(message) for message in messages] == [6, 5 + len(b"ports")]
    listener, own = Listener(2, 4), np.eye(2, dtype=bool)
    expected = [[-2, 0.5, -2, -2], [2.5, -2, -2, 255 / 16]]
    for hears in (~own, np.zeros_like(own)):  # what is not heard again is remembered
        listener.absorb(Inbox(messages, np.arange(2), hears, own))
        np.testing.assert_allclose(listener.heard, expected)
    assert listener.absorb(Inbox(messages, np.arange(2), ~own, own)) == [b"", b"ports"]
    np.testing.assert_allclose(listener.votes, [-4, 1.5])


def test_an_average_has_the_mean_and_the_variance_of_the_mixture():
    ones = np.ones(2)
    first = Candidate(np.zeros((2, 1, 1, 1, 3)), ones[:, None], ones, 0 * ones)
    second = Candidate(np.full((2, 1, 1, 1, 3), 4.0), 5 * ones[:, None], 3 * ones, -4 * ones)
    mixed = average([first, second], [np.log([3, 1]), np.zeros(2)])
    np.testing.assert_allclose(mixed.X[:, 0, 0, 0, 0], [1, 2])
    np.testing.assert_allclose(mixed.error[:, 0], [2 + 3, 3 + 4])
    np.testing.assert_allclose(mixed.noise, [1.5, 2])
    assert not first.X.any()


def test_a_failed_factorisation_is_an_error():
    with pytest.raises(np.linalg.LinAlgError, match="potrf"):
        lapack.routine("potrf", float)(-np.eye(2))


def test_truncated_moments_hold_far_into_the_tails():
    lower = np.array([-np.inf, -1, 0.5, 30, -41, -np.inf, 2])
    upper = np.array([0, 2, 0.6, np.inf, -40, np.inf, np.inf])
    log_mass, mean, variance = truncated_moments(lower, upper)
    np.testing.assert_allclose(mean, truncnorm.mean(lower, upper), atol=1e-8)
    np.testing.assert_allclose(variance, truncnorm.var(lower, upper), rtol=1e-4)
    density = -(mean**2) / 2 - np.log(2 * np.pi) / 2
    np.testing.assert_allclose(log_mass, density - truncnorm.logpdf(mean, lower, upper), atol=1e-8)
