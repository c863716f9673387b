"""Eqs. 45-48 against closed forms and a symbol-by-symbol simulation."""

import numpy as np
import pytest
from scipy.special import comb, erfc, expn

from vbl_bs.signal import link
from vbl_bs.signal.algebra import complex_normal
from vbl_bs.signal.metrics import nmse_db, nser, support_recovery


def channels(shape, seed=0):
    return complex_normal(np.random.default_rng(seed), shape)


@pytest.mark.parametrize("users", [3, 8])
def test_perfect_knowledge_gives_the_closed_forms(users):
    H, noise = channels((users, 2, 20)), np.linspace(0.5, 2, users)
    rows = H.reshape(-1, 20)
    snr = 5 / len(rows) / noise.repeat(2) / np.linalg.inv(rows @ rows.conj().T).diagonal().real
    assert link.bit_error_rate(H, H, 5, noise) == pytest.approx(erfc(np.sqrt(snr)).mean() / 2)
    assert link.spectral_efficiency(H, H, 5, noise, pilots=52) == pytest.approx(
        0.948 * np.log2(1 + snr).sum()
    )


def test_rayleigh_averages_have_the_diversity_of_zero_forcing():
    """Each stream's gain is Gamma(N - K + 1), as for maximum-ratio combining."""
    H, order, snr = channels((4, 5000, 1, 6)), np.arange(3), 1.0
    mu = np.sqrt(snr / (1 + snr))
    ber = ((1 - mu) / 2) ** 3 * (comb(2 + order, order) * ((1 + mu) / 2) ** order).sum()
    rate = np.exp(1 / snr) * expn(order + 1, 1 / snr).sum() / np.log(2)
    assert link.bit_error_rate(H, H, 4 * snr) == pytest.approx(ber, rel=0.04)
    assert link.spectral_efficiency(H, H, 4 * snr) == pytest.approx(4 * rate, rel=0.01)


@pytest.mark.parametrize("users", [2, 7])
def test_ber_with_interference_matches_sending_symbols(users):
    rng = np.random.default_rng(1)
    H = channels((users, 2, 16))
    H_hat = H + 0.6 * channels(H.shape, seed=2)
    G = np.sqrt(20 / (2 * users)) * H.reshape(-1, 16) @ link.zero_forcing(H_hat.reshape(-1, 16))
    sent = rng.choice([-1, 1], (2 * users, 50_000))
    received = (G @ sent + 4 * complex_normal(rng, sent.shape)) / G.diagonal()[:, None]
    counted = np.mean(np.sign(received.real) != sent)
    assert link.bit_error_rate(H_hat, H, 20, 16) == pytest.approx(counted, rel=0.03)


def test_a_real_channel_gets_real_noise():
    H = np.eye(2).reshape(2, 1, 2)
    assert link.bit_error_rate(H, H, 2) == pytest.approx(erfc(np.sqrt(0.5)) / 2)


def test_path_loss_does_not_cost_a_user_its_beam():
    H = channels((3, 2, 16))
    loss = np.array([1, 1e-7, 1e-14])
    far = H * loss[:, None, None]
    assert link.spectral_efficiency(far, far, 9, loss**2) == pytest.approx(
        link.spectral_efficiency(H, H, 9)
    )


def test_blocked_and_identical_users_leave_the_others_served():
    H = channels((4, 1, 16))
    H[1], H[3] = H[0], 0
    gains = np.abs(H[:, 0] @ link.zero_forcing(H[:, 0]))
    assert gains[2, 2] > 1
    assert gains[2, :2] == pytest.approx(0, abs=1e-9)
    assert not gains[:, 3].any()
    # Twins cancel each other half of the time, and then guess.
    assert link.bit_error_rate(H, H, 100) == pytest.approx((0.25 + 0.25 + 0) / 3, abs=1e-6)
    assert link.bit_error_rate(0 * H, H, 100) == 0.5
    assert link.spectral_efficiency(0 * H, H, 100) == 0


def test_power_model_of_the_papers_cell():
    model = link.PowerModel(antennas=256, users=20, user_antennas=2, pilots=52)
    circuit = 5 + 53.3 + 0.776602 + 0.001092 + 0.051275
    assert model.circuit_power() == pytest.approx(circuit, abs=1e-5)
    operations = link.bayesian_operations(256, 52, 40, 150)
    total = 10 / 0.5 + 20 * 0.1 / 0.4 + circuit + 4 * 20e6 / (1000 * 750e9) * operations
    assert model.energy_efficiency(100, 10, operations, 0.1) == pytest.approx(2e9 / total)


def test_nmse_weighs_users_alike_and_subbands_by_their_energy():
    H = np.ones((2, 2, 1, 3)) * np.reshape([1, 3, 10, 30], (2, 2, 1, 1))  # user, subband, rx, tx
    H_hat = H * np.reshape([0, 1], (2, 1, 1))  # the weak subband is lost
    assert nmse_db(H_hat[None], H[None]) == pytest.approx(-10)
    assert nmse_db(H_hat, H, "user,subband,rx,pilot") == pytest.approx(-10)
    assert nmse_db(H_hat, H, "user,subband,rx,tx") == pytest.approx(-10)  # a result file's axes
    assert nmse_db(H_hat.T, H.T, "pilot,rx,subband,user") == pytest.approx(-10)
    assert nmse_db(H_hat, H) == pytest.approx(10 * np.log10(0.5))  # frame, user, rx, tx
    with pytest.raises(ValueError, match="same axes"):
        nmse_db(H_hat.T, H)


def test_support_metrics():
    support = np.array([1, 1, 0, 0], bool)
    found = np.array([[1, 1, 0, 0], [1, 0, 1, 1]], bool)
    assert nser(found[None], support).tolist() == [[0, 0.75]]
    assert support_recovery(found, support) == (0.5, 0.75, 0.5)


def eigenvector(H):
    """The leading one of sum H^H H, over all axes but the last."""
    rows = H.reshape(-1, H.shape[-1])
    return np.linalg.eigh(rows.conj().T @ rows).eigenvectors[:, -1]


@pytest.mark.parametrize("bundle", [1, 2])
def test_sgcs_and_the_sum_rate_match_their_formulas(bundle):
    H, noise = channels((3, 5, 2, 8)), np.array([0.5, 1, 2])
    H_hat = H + 0.5 * channels(H.shape, seed=1)
    cosines, rate = [], 0
    for first in range(0, 5, bundle):
        part = slice(first, first + bundle)
        V, true = (np.column_stack([eigenvector(h[part]) for h in x]) for x in (H_hat, H))
        cosines += list(abs(np.diag(V.conj().T @ true)) ** 2)
        W = V @ np.linalg.inv(V.conj().T @ V)
        W *= np.sqrt(6 / 3) / np.linalg.norm(W, axis=0)
        for k in range(3):
            for G in H[k, part] @ W:
                others = np.delete(G, k, axis=1)
                disturbance = others @ others.conj().T + noise[k] * np.eye(2)
                rate += np.log2(1 + (G[:, k].conj() @ np.linalg.solve(disturbance, G[:, k])).real)
    assert link.sgcs(H_hat, H, bundle) == pytest.approx(np.mean(cosines))
    assert link.sum_rate(H_hat, H, 6, noise, 0.1, bundle) == pytest.approx(0.9 * rate / 5)


def test_sgcs_leaves_out_a_blocked_user_and_fails_a_lost_one():
    H = channels((3, 2, 8)) * np.reshape([1, 1, 0], (3, 1, 1))
    assert link.sgcs(H * np.reshape([2j, 0, 1], (3, 1, 1)), H) == pytest.approx(0.5)
