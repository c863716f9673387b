"""Section V of the D-VBL paper, on the states of real runs. docs/dvbl.md has the findings."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax

import vbl_bs
from tests.support.common import inputs, small_frames
from vbl_bs.estimators.dvbl import Dvbl

K, M, C = 8, 2, 8.0


def states(frames):
    """The node after each round's M2 step."""
    seen = []

    class Watched(Dvbl):
        def absorb(self, inbox):
            super().absorb(inbox)
            seen.append(copy.copy(self))

    vbl_bs.register("watched-dvbl")(Watched)
    for frame in frames:
        vbl_bs.estimate(*inputs(frame), algorithm="watched-dvbl", max_rounds=40)
    return seen


@pytest.fixture(scope="module")
def rows():
    """Case A with one user a PU, as the lemmas assume: each common row of each round."""
    found = []
    for node in states(small_frames(6, clusters=K, snr_db=10, cluster_rows=0)):
        eta, limit = node.eta(), C * node.problem.noise
        for n in np.flatnonzero(node.common_support.any(axis=0)):
            inside = node.cluster_support[:, n]
            pu, gamma = inside.argmax(), 1 / node.alpha_user[:, n]
            exact = M * np.array([-np.log(gamma).sum()] * 2 + [-K * np.log(gamma.mean())])
            row = SimpleNamespace(K1=inside.sum(), K2=K - inside.sum(), z=node.z[0, inside, n])
            row.sent, row.censored = gamma[inside], gamma[~inside]
            # The lemmas take one SNR. The users' differ a little, so take the safe end of each.
            row.high, row.spread = limit.max(), limit.max() / limit.min()
            row.gamma_error = abs(gamma.mean() - 1 / node.alpha_common[pu, n])
            row.eta_error = abs(exact - eta[:, pu, n])
            row.premise = (gamma <= limit)[~inside].all()
            found.append(row)
    return found


@pytest.fixture(scope="module")
def censored(rows):
    """The rows that some PU censored, on which Proposition 1(a) holds."""
    chosen = [row for row in rows if row.K2 and row.premise]
    assert len(chosen) > 100
    return chosen


def test_without_censoring_the_updates_are_those_of_cvbl(rows):
    whole = [row for row in rows if row.K2 == 0]
    assert len(whole) > 100
    assert max(row.gamma_error / row.sent.mean() for row in whole) < 1e-6
    assert max(row.eta_error.max() for row in whole) < 1e-4


def test_lemma_1_bounds_the_common_variance(rows):
    for row in rows:
        assert row.gamma_error <= row.K2 / K * max(row.sent.max(), row.high) + 1e-6 * row.sent.max()


def test_lemma_2a_bounds_the_common_eta(censored):
    for row in censored:
        share = np.log(row.K1 / K)
        bound = M * K * max(-share, np.log(1 + row.spread * row.K2 / row.z.sum()) + share)
        assert row.eta_error[2] <= bound + 1e-4


def lemma_2b(row, extreme):
    gap = np.log(extreme(row.sent) / row.censored.min())
    return M * row.K2 * max(gap, np.log(row.spread) - np.log(row.z).mean()) + 1e-4


def test_lemma_2b_holds_with_the_maximum_that_its_proof_gives(censored):
    assert all(row.eta_error[:2].max() <= lemma_2b(row, np.max) for row in censored)


def test_lemma_2b_fails_with_a_minimum_in_its_numerator(censored):
    assert any(row.eta_error[0] > lemma_2b(row, np.min) for row in censored)


def test_proposition_1a_can_fail_before_convergence(rows):
    """Eq. 28 still uses the last round's common precision, which the proof overlooks."""
    assert 0 < sum(not row.premise for row in rows) < len(rows) / 10


def test_lemma_3_gives_the_prior_of_eq_44_with_weights_sharpened_by_the_number_of_pus():
    *_, before, after = states(small_frames())
    local = ~before.common_support & ~after.common_support
    z_user, z_cluster, z_common = after.z
    np.testing.assert_array_equal(z_common[local], z_cluster[local])  # eq. 62
    precision = z_user.repeat(2, 0) * after.alpha_user
    precision += (2 * z_cluster * after.alpha_cluster).repeat(2, 0)  # eq. 63
    users = local.repeat(2, 0)
    np.testing.assert_allclose(1 / after.prior_variance()[users], precision[users])

    pooled = 2 * np.log(before.alpha_cluster)
    standalone = M * np.array([np.log(before.alpha_user).reshape(4, 2, -1).sum(1), pooled, pooled])
    np.testing.assert_allclose(after.z[:, local], softmax(4 * standalone, 0)[:, local], atol=1e-12)
    assert abs(after.z - softmax(standalone, 0))[:, local].max() > 0.1
