"""For each rival, a property that a wrong implementation would break."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import digamma
from scipy.stats import beta, binom, chi2

import vbl_bs
from benchmarks import rivals as benchmark
from vbl_bs.estimators.rivals.ag_sbl import stick_breaking
from vbl_bs.estimators.rivals.detection import noise_threshold
from vbl_bs.estimators.rivals.fb_dsbl import shrink_factor
from vbl_bs.rounds import observations
from vbl_bs.rounds.host import Host
from vbl_bs.rounds.ledger import Ledger
from vbl_bs.signal.algebra import abs2, user_power
from vbl_bs.signal.metrics import nser
from vbl_bs.station import admission
from vbl_bs.station.batching import job_of
from vbl_bs.station.in_process import InProcess
from vbl_bs.station.settings import Settings

SLIDES = benchmark.JOINT["real ±1, M = 1"]
SMALL = {"antennas": 64, "pilots": 24, "leakage": 0, "common_rows": 3, "cluster_rows": 4}
CELL = vbl_bs.Scenario(**SMALL, users=9, clusters=3, user_rows=1)


def run(scenario, algorithm, frame=None, **settings):
    settings = {"sparsity": scenario.sparsity, "common_sparsity": scenario.common_rows} | settings
    frames = [frame or scenario.frame()]
    (est,) = vbl_bs.stream(frames, algorithm=algorithm, array=scenario.array, bits=None, **settings)
    return est


def rounds(scenario, algorithm, frame=None, **settings):
    """The node at the start, and again after each round."""
    frame = frame or scenario.frame()
    parsed = Settings.parse(algorithm=algorithm, array=scenario.array, bits=None, **settings)
    (frame,) = admission.admit(frame, *admission.axes_of(frame), parsed)
    job, Y, noise_var, inputs = job_of([InProcess()._request(0, frame, parsed)])
    payloads = observations.encode(job, Y, noise_var)
    host, ledger = Host(job, list(range(len(payloads))), payloads, inputs), Ledger(job, payloads)
    yield host.node
    while ledger.running:
        host.absorb(ledger.close(*host.step()))
        yield host.node


def user(node, k):
    """Phi (T, N), Y (T, M) and the noise."""
    Phi = node.problem.sensing.Phi
    return Phi[k % len(Phi), 0], node.problem.Y[k, 0].T, node.problem.noise[k]


def covariance(Phi, g, noise):
    return noise * np.eye(len(Phi)) + Phi * g @ Phi.conj().T


def energy(node, k, g):
    """The E step, by the N x N inverse."""
    Phi, Y, noise = user(node, k)
    Sigma = np.linalg.inv(Phi.conj().T @ Phi / noise + np.diag(1 / g))
    return abs2(Sigma @ Phi.conj().T @ Y / noise).mean(axis=1) + Sigma.diagonal().real


def omp(Phis, Ys, count, support=()):
    """Simultaneous OMP, with a new least-squares fit for each row."""
    support = list(support)
    while len(support) < count:
        scores = 0
        for Phi, Y in zip(Phis, Ys, strict=True):
            residual = Y - Phi[:, support] @ np.linalg.lstsq(Phi[:, support], Y)[0]
            scores += abs2(Phi.conj().T @ residual).sum(axis=1) / abs2(Phi).sum(axis=0)
        support.append(scores.argmax())
    return sorted(support)


@pytest.mark.parametrize(
    ("algorithm", "settings", "pools"),
    [("sbl", {}, 9), ("msbl", {}, 3), ("msbl", {"pool": "all"}, 1)],
)
def test_em_never_lowers_the_evidence(algorithm, settings, pools):
    costs = []
    for node in rounds(CELL, algorithm, max_rounds=25, **settings):
        costs.append(0)
        for k, g in enumerate(node.g):
            Phi, Y, noise = user(node, k)
            C = covariance(Phi, g, noise)
            costs[-1] += 2 * np.linalg.slogdet(C)[1] + np.vdot(Y, np.linalg.solve(C, Y)).real
    assert (np.diff(costs) < 0).all()
    assert len(np.unique(node.g, axis=0)) == pools


@pytest.mark.parametrize("algorithm", ["sbl", "msbl"])
def test_predicted_error_is_near_the_true_one(algorithm):
    scenario = vbl_bs.Scenario(**SMALL, user_rows=0, subbands=4, subband_pilots="same")
    est = run(scenario, algorithm, tolerance=0, max_rounds=1000)  # idle rows' variances fall slowly
    error = user_power(est.H_hat - scenario.frame().H)
    assert est.error_var.mean() == pytest.approx(error.mean(), rel=0.25)


def test_large_and_small_clusters_take_the_same_em_step():
    frame = CELL.frame()
    frame = replace(frame, groups=np.arange(9) == 4, noise_var=np.linspace(0.01, 0.1, 9))
    states = rounds(CELL, "msbl", frame)
    for _ in range(4):
        node = next(states)
    e = np.array([energy(node, k, g) for k, g in enumerate(node.g)])
    assert node.large.tolist() == [True, False]
    np.testing.assert_allclose(next(states).g[[0, 8]], [e[:8].mean(axis=0), e[8]], rtol=1e-3)


def test_pooling_all_is_one_cluster():
    frame = CELL.frame()
    settings = {"tolerance": 0, "max_rounds": 30}
    one = run(CELL, "msbl", replace(frame, groups=np.zeros(9)), **settings)
    assert vbl_bs.nmse_db(run(CELL, "msbl", pool="all", **settings).H_hat, one.H_hat) < -70


@pytest.mark.parametrize(
    "network", [{}, {"graph": "ring"}, {"graph": "random:0.2"}, {"all_bridges": True}]
)
def test_cb_dsbl_with_enough_passes_is_centralized_msbl(network):
    groups = np.array([0, 0, 0, 1, 2, 3, 3, 4, 5, 6])
    frame = replace(SLIDES.frame(), groups=groups)
    *_, central = rounds(SLIDES, "msbl", frame, pool="all", max_rounds=2)
    *_, node = rounds(SLIDES, "cb-dsbl", frame, passes=100, max_rounds=400, **network)
    np.testing.assert_allclose(node.g, central.g, rtol=2e-3)


@pytest.mark.parametrize(
    ("is_real", "columns", "tau", "eta"),
    [(True, 1, 15.1367, [2.0807, 3.2166, 6.3302]), (False, 2, 11.7564, [1.7701, 2.5489, 4.6308])],
)
def test_fb_dsbl_constants(is_real, columns, tau, eta):
    assert noise_threshold(columns, 1e-4, is_real) == pytest.approx(tau, abs=1e-4)
    assert shrink_factor(np.array([2, 3, 9]), columns, 1e-4, is_real) == pytest.approx(
        eta, abs=1e-4
    )


def test_fb_dsbl_round_follows_the_slides():
    """Steps 1 to 4 on a ring, with each row really taken out of C."""
    states = rounds(SLIDES, "fb-dsbl", graph="ring", value_bits=32, false_alarm=0.01)
    for _ in range(5):
        node = next(states)
    g = np.array([energy(node, k, node.g[k]) for k in range(10)])
    statistic, left_out = np.zeros((2, 10, 50))
    for k, n in np.ndindex(10, 50):
        Phi, Y, noise = user(node, k)
        w = np.linalg.solve(covariance(Phi, g[k] * (np.arange(50) != n), noise), Phi[:, n])
        left_out[k, n] = w @ Phi[:, n]
        statistic[k, n] = (w @ Y[:, 0]) ** 2 / left_out[k, n]
    b = statistic >= chi2.isf(0.01, 1)
    votes, sums = (np.roll(x, 1, axis=0) + np.roll(x, -1, axis=0) for x in (b * 1, b * g))
    eta = chi2.isf(0.01 * binom.sf(0, 2, 0.01), 1) / chi2.isf(0.01, 1)
    expected = np.where(votes >= 1, (g + sums) / (1 + votes), g / (eta + (eta - 1) * g * left_out))
    assert 0 < b.mean() < 0.5
    np.testing.assert_allclose(next(states).g, expected, rtol=1e-3)


@pytest.mark.parametrize("real", [True, False])
def test_fb_dsbl_false_alarms_come_at_the_rate_asked_for(real):
    scenario = vbl_bs.Scenario(
        channel="joint", antennas=100, pilots=40, common_rows=5, users=300, real=real
    )
    frame = replace(scenario.frame(), groups=np.arange(300) // 3)
    node = next(rounds(scenario, "fb-dsbl", frame, false_alarm=0.05))
    active = frame.support[0]
    statistic, _ = node.test_rows(np.tile(100.0 * active, (100, 1)))
    assert np.mean(statistic[:, ~active] >= node.tau[:, None]) == pytest.approx(0.05, rel=0.2)


def test_fb_dsbl_finds_the_support_with_k_log_n_bits():
    est = run(SLIDES, "fb-dsbl", trace=True)
    errors = nser(est.trace["common_support"], SLIDES.frame().support[0]).mean(axis=1)
    assert errors[0] > 0 == errors[-1]
    assert est.trace["message_bits"][-1].tolist() == [6 + 5 * (6 + 6)] * 10
    assert est.message_bytes == np.ceil(est.trace["message_bits"] / 8).sum()
    assert est.broadcast_bytes == 9 * est.message_bytes


def test_fb_dsbl_that_hears_nobody_is_msbl():
    settings = {"exchange": False, "tolerance": 0, "max_rounds": 20}
    alone, local = (run(CELL, name, **settings).H_hat for name in ("fb-dsbl", "msbl"))
    assert vbl_bs.nmse_db(alone, local) < -80


def test_fb_dsbl_keeps_only_the_rows_of_the_majority():
    scenario = vbl_bs.Scenario(**SMALL | {"common_rows": 8, "cluster_rows": 1}, user_rows=0)
    common = scenario.frame().support.all(axis=0)
    assert (run(scenario, "fb-dsbl").support == common).all()


@pytest.mark.parametrize(("settings", "pool"), [({}, 9), ({"variant": 1, "exchange": False}, 3)])
def test_dcomp_is_simultaneous_omp_over_those_that_it_hears(settings, pool):
    *_, node = rounds(CELL, "dcomp", sparsity=12, **settings)
    Phis, Ys, _ = zip(*(user(node, k) for k in range(pool)), strict=True)
    assert np.flatnonzero(node.support[0]).tolist() == omp(Phis, Ys, 12)


def test_dcomp_relays_proposals_round_a_ring():
    states = rounds(SLIDES, "dcomp", sparsity=5, graph="ring")
    for _ in range(1 + 1 + 4):  # the start, the correlations and four hops
        node = next(states)
    assert (node.known >= 0).sum(axis=1).tolist() == [9] * 10
    assert (next(states).known == node.proposal).all()


def voting_omp(Phis, Ys, count):
    """Variant 1 of DCOMP on a complete graph: each node's support."""
    supports = [[] for _ in Ys]
    while open_nodes := [j for j, support in enumerate(supports) if len(support) < count]:
        proposals = {}
        for j in open_nodes:
            grown = omp([Phis[j]], [Ys[j]], len(supports[j]) + 1, supports[j])
            (proposals[j],) = set(grown) - set(supports[j])
        ranked = Counter(sorted(proposals.values())).most_common()
        for j in open_nodes:
            new = [row for row, votes in ranked if votes >= 2 and row not in supports[j]]
            supports[j] = (supports[j] + (new or [proposals[j]]))[:count]
    return [sorted(support) for support in supports]


@pytest.mark.parametrize("index", range(5))
def test_dcomp_adds_every_row_with_two_votes(index):
    *_, node = rounds(SLIDES, "dcomp", SLIDES.frame(index=index), sparsity=5, variant=1)
    Phis, Ys, _ = zip(*(user(node, k) for k in range(10)), strict=True)
    assert [np.flatnonzero(row).tolist() for row in node.support] == voting_omp(Phis, Ys, 5)


def test_dcsp_votes_rescue_nodes_and_never_worsen_a_fit():
    misfits = [node.misfit.copy() for node in rounds(SLIDES, "dcsp", sparsity=5)]
    assert (np.diff(misfits[1:], axis=0) <= 0).all()
    right = SLIDES.frame().support
    assert (run(SLIDES, "dcsp").support == right).all()
    assert (run(SLIDES, "dcsp", exchange=False).support == right).all(axis=1).mean() < 0.5


def test_drl1_tracks_the_mean_of_the_row_norms_on_a_ring():
    *_, node = rounds(SLIDES, "drl1", graph="ring", passes=150, max_rounds=150)
    np.testing.assert_allclose(node.u, np.tile(node.norms.mean(axis=0), (10, 1)), atol=1e-3)


def test_drl1_reweighting_lowers_the_error():
    H = SLIDES.frame().H
    plain, reweighted = (
        vbl_bs.nmse_db(run(SLIDES, "drl1", iterations=n).H_hat, H) for n in (1, 10)
    )
    assert reweighted < plain - 10


def test_jomp_goes_on_by_omp_from_the_common_rows():
    *_, node = rounds(CELL, "jomp", sparsity=8, common_sparsity=3, eta2=0)
    common = np.flatnonzero(CELL.frame().support.all(axis=0))
    for k, support in enumerate(node.result().support):
        Phi, Y, _ = user(node, k)
        assert np.flatnonzero(support).tolist() == omp([Phi], [Y], 8, common)


def test_jomp_stops_at_the_noise():
    assert run(CELL, "jomp", sparsity=20).support.sum(axis=1).max() == 8


def test_weighted_l1_leaves_the_common_rows_unbiased():
    *_, node = rounds(CELL, "weighted-l1", sparsity=8, common_sparsity=3)
    truth, problem = CELL.frame().support, node.problem
    assert ((node.weights == 0) == truth.all(axis=0)).all()
    residual = problem.Y - problem.sensing.forward(node.result().X)
    slope = np.linalg.norm(problem.sensing.adjoint(residual)[:, 0], axis=1)
    slope /= (node.lasso.penalty * np.sqrt(problem.noise))[:, None]
    np.testing.assert_allclose(slope[truth], node.weights[truth], atol=0.03)
    assert set(node.weights[truth]) == {0, 0.5}


@pytest.mark.parametrize("method", ["drl1", "weighted-l1"])
def test_the_lasso_converges_at_high_snr_in_a_full_cell(method):
    assert benchmark.measure(method, benchmark.paper(8, 12, 12, 0, 80), trials=1).nmse_db < -70


def test_vem_mixes_precisions_by_the_evidence_for_a_common_row():
    states = rounds(CELL, "vem")
    for _ in range(4):
        node = next(states)
    e = np.array([energy(node, k, g) for k, g in enumerate(node.g)])
    common = np.prod(np.exp(-e / e.mean(axis=0)) / e.mean(axis=0), axis=0) ** 2
    own = np.prod(np.exp(-1) / e, axis=0) ** 2
    precision = (common / e.mean(axis=0) + own / e) / (common + own)
    np.testing.assert_allclose(next(states).g, 1 / precision, rtol=1e-3)


def test_ag_sbl_finds_the_clusters_without_being_told():
    frame = CELL.frame()
    est = run(CELL, "ag-sbl", replace(frame, groups=np.arange(9) % 2), trace=True)
    found = est.trace["groups"][-1, 0]
    assert ((found == found[:, None]) == (frame.groups == frame.groups[:, None])).all()
    assert vbl_bs.nmse_db(est.H_hat, frame.H) < vbl_bs.nmse_db(run(CELL, "sbl").H_hat, frame.H)


def test_stick_breaking_weights():
    first, second = beta(1 + 5, 2 + 4), beta(1 + 3, 2 + 1)
    left = [stick.expect(lambda v: np.log1p(-v)) for stick in (first, second)]
    expected = [digamma(6) - digamma(12), left[0] + second.expect(np.log), sum(left)]
    assert stick_breaking(np.array([5.0, 3, 1]), 2) == pytest.approx(expected)


# NMSE in dB from independent transcriptions of the algorithms, over 50 to 200 trials of the
# slides' setting and 5 of the clustered one. Their scatter is about 1 dB.
JOINT_REFERENCE = {
    "sbl": [-3.3, -10.2, -21.6],
    "msbl, pool=all": [-22.1, -21.9, -22.1],
    "fb-dsbl": [-23.3, -15.7, -23.2],
    "fb-dsbl, ring": [-23.2, -17.0, -23.2],
    "cb-dsbl": [-22.1, -21.7, -21.9],
    "drl1": [-22.8, -22.3, -23.0],
    "dcomp, variant=1": [-10.4, -22.9, -23.1],
    "dcomp": [-23.2, -22.9, -23.1],
    "dcsp": [-23.2, -19.8, -23.1],
}
CLUSTERED_REFERENCE = {
    "sbl": [-18.8, -6.6],
    "msbl": [-19.5, -9.0],
    "fb-dsbl": [-7.1, -3.5],
    "jomp": [-9.3, -3.3],
    "weighted-l1": [-15.7, -6.1],
    "vem": [-19.3, -8.4],
    "ag-sbl": [-19.4, -8.5],
}


@pytest.mark.parametrize("method", JOINT_REFERENCE)
def test_slides_setting_matches_the_reference(method):
    for scenario, reference in zip(benchmark.JOINT.values(), JOINT_REFERENCE[method], strict=True):
        assert benchmark.measure(method, scenario, trials=20).nmse_db < reference + 1


@pytest.mark.parametrize("method", CLUSTERED_REFERENCE)
def test_clustered_setting_matches_the_reference(method):
    for name, reference in zip(["A, 20 dB", "A, 10 dB"], CLUSTERED_REFERENCE[method], strict=True):
        assert (
            benchmark.measure(method, benchmark.CLUSTERED[name], trials=4).nmse_db < reference + 1
        )
