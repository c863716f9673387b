"""LS, LMMSE, OMP and the codebook, against closed forms and channels that they can hold exactly."""

import numpy as np
import pytest

import vbl_bs
from vbl_bs.estimators.rivals import etype2, handset
from vbl_bs.signal import link
from vbl_bs.signal.algebra import complex_normal, hermitian
from vbl_bs.signal.metrics import error_ratios, mean_db

PANEL = {"array": "upa:4x2x2", "antennas": 16, "users": 4, "clusters": 2, "channel": "multipath"}
PANEL |= {"common_paths": 0, "cluster_paths": 0, "user_paths": 1}
CELLS = {
    "few pilots": PANEL | {"pilots": 6},
    "many pilots": PANEL | {"pilots": 24, "pilot_kind": "qpsk", "snr_db": 0},
    "subbands": PANEL | {"pilots": 8, "subbands": 4, "subband_pilots": "different", "comb": 2},
    "real": {"channel": "joint", "real": True, "antennas": 16, "pilots": 9, "common_rows": 2},
}


@pytest.fixture(params=["in process", "station"])
def driver(request):
    return vbl_bs if request.param == "in process" else request.getfixturevalue("station")


def gap_db(a, b):
    return mean_db(error_ratios(a.reshape(b.shape), b))


def run(driver, frame, array, algorithm, **settings):
    (estimate,) = driver.stream([frame], array=array, algorithm=algorithm, bits=None, **settings)
    return estimate


def draw(cell):
    scenario = vbl_bs.Scenario(**CELLS[cell])
    frame = scenario.frame(seed=1)
    return frame, scenario.array, frame.R.reshape(len(frame.R), -1, *frame.R.shape[-2:])


@pytest.mark.parametrize("cell", CELLS)
def test_ls_is_the_pseudoinverse(cell, driver):
    frame, array, R = draw(cell)
    H_hat = run(driver, frame, array, "ls", interpolation="none").H_hat
    assert gap_db(H_hat, R @ np.linalg.pinv(frame.Q)) < -100


@pytest.mark.parametrize("first", [0, 2])
def test_ls_draws_straight_lines_between_the_sounded_subbands_once_their_delay_is_out(first):
    rng, subbands = np.random.default_rng(0), np.arange(11)
    sounded = subbands[first::3]
    slow = 1 + rng.random((len(sounded), 8))  # real, so that it adds no delay of its own
    turn = np.exp(-0.8j * subbands)[:, None]
    expected = turn * np.transpose([np.interp(subbands, sounded, port) for port in slow.T])
    Q = np.eye(8) * np.isin(subbands, sounded)[:, None, None]
    frame = vbl_bs.Frame(expected[None, :, None] @ Q, Q, 1e-6, [0])
    np.testing.assert_allclose(run(vbl_bs, frame, "ula", "ls").H_hat[0, :, 0], expected, atol=1e-9)


@pytest.mark.parametrize("cell", CELLS)
def test_lmmse_with_a_flat_prior_has_its_closed_form(cell, driver):
    frame, array, R = draw(cell)
    Q, noise = np.array(frame.Q, ndmin=4), frame.noise_var[:, None, None, None]
    sounded = {"axis": (1, 2, 3), "keepdims": True, "where": Q.any((2, 3), keepdims=True)}
    pilot = np.mean(abs(Q) ** 2, **sounded) * Q.shape[-2]
    power = (np.mean(abs(R) ** 2, **sounded) - noise) / pilot
    seen = power * hermitian(Q)
    expected = R @ np.linalg.solve(seen @ Q + noise * np.eye(Q.shape[-1]), seen)
    assert gap_db(run(driver, frame, array, "lmmse").H_hat, expected) < -100


@pytest.mark.parametrize("cell", ["few pilots", "many pilots", "subbands"])
@pytest.mark.parametrize("matrices", [(), (4,)])
def test_lmmse_with_covariances_has_its_closed_form(cell, matrices, driver):
    frame, array, R = draw(cell)
    past = complex_normal(np.random.default_rng(0), (*matrices, 5, 16))
    C, noise = hermitian(past) @ past / 5, frame.noise_var[:, None, None, None]
    seen = hermitian(frame.Q) @ C.reshape(-1, 1, 16, 16)
    on = np.array(frame.Q, ndmin=4).any((2, 3), keepdims=True)
    sounded = {"axis": (1, 2, 3), "keepdims": True, "where": on}
    predicted = np.mean(np.einsum("kstt->kst", seen @ frame.Q).real[:, :, None], **sounded)
    seen = seen * (np.mean(abs(R) ** 2, **sounded) - noise) / predicted
    expected = R @ np.linalg.solve(seen @ frame.Q + noise * np.eye(R.shape[-1]), seen)
    assert gap_db(run(driver, frame, array, "lmmse", covariances=C).H_hat, expected) < -100


@pytest.mark.parametrize("algorithm", ["lmmse", "dvbl-plus"])
@pytest.mark.parametrize("unit", [1e-10, 0.1, 1e10])
def test_the_units_of_a_covariance_do_not_matter(algorithm, unit):
    frame = vbl_bs.Scenario(antennas=32, pilots=16, users=4, clusters=2, snr_db=0).frame()
    C = hermitian(frame.H) @ frame.H
    usual, other = (run(vbl_bs, frame, "ula", algorithm, covariances=c) for c in (C, unit * C))
    assert gap_db(other.H_hat, usual.H_hat) < -60
    np.testing.assert_allclose(other.error_var, usual.error_var, rtol=1e-3)


@pytest.mark.parametrize("unit", [1, 1e-12])
def test_lmmse_gains_from_a_covariance_even_in_other_units(unit):
    rng = np.random.default_rng(0)
    directions, Q = complex_normal(rng, (4, 16)), complex_normal(rng, (16, 8)) / 4
    H = complex_normal(rng, (100, 4, 4)) @ directions
    frame = vbl_bs.Frame(H @ Q + 0.1 * complex_normal(rng, (100, 4, 8)), Q, 0.01, [0] * 100)
    C = unit * hermitian(directions) @ directions
    estimate = run(vbl_bs, frame, "ula", "lmmse", covariances=C)
    assert gap_db(estimate.H_hat, H) < -20
    error = np.mean(abs(estimate.H_hat - H) ** 2)
    assert estimate.error_var.mean() == pytest.approx(error, rel=0.15)


@pytest.mark.parametrize("algorithm", ["ls", "lmmse"])
@pytest.mark.parametrize("pilots", [8, 32])
def test_the_linear_estimators_predict_their_error(algorithm, pilots):
    cell = {"channel": "iid", "antennas": 16, "users": 200, "snr_db": 5}
    frame = vbl_bs.Scenario(**cell, pilots=pilots).frame()
    estimate = run(vbl_bs, frame, "ula", algorithm)
    error = np.mean(abs(estimate.H_hat - frame.H) ** 2)
    assert estimate.error_var.mean() == pytest.approx(error, rel=0.1)


def paths_on_a_grid(rng, users, subbands, paths):
    """H (K, S, 2, 64) on an 8 x 4 x 2 panel, whose paths lie on the 4 times oversampled grid."""
    waves = [
        np.exp(2j * np.pi * rng.integers(4 * n, size=(users, paths, 1)) * np.arange(n) / (4 * n))
        for n in (subbands, 8, 4)
    ]
    gains = complex_normal(rng, (users, paths, 2, 2))
    return np.einsum("kjs,kjc,kjr,kjmp->ksmpcr", *waves, gains).reshape(users, subbands, 2, 64)


def test_omp_finds_a_few_paths_from_two_pilots_and_no_sparsity_level(driver):
    rng = np.random.default_rng(0)
    H, Q = paths_on_a_grid(rng, 3, 32, paths=2), complex_normal(rng, (32, 64, 2)) / 8
    H[2] = 0
    R = H @ Q + 0.01 * complex_normal(rng, (3, 32, 2, 2))
    estimate = run(driver, vbl_bs.Frame(R, Q, 1e-4, [0, 1, 1]), "upa:8x4x2", "omp")
    assert gap_db(estimate.H_hat[:2], H[:2]) < -45
    assert np.mean(abs(estimate.H_hat[2]) ** 2) < 1e-4
    assert estimate.converged


@pytest.mark.parametrize("cell", CELLS)
def test_omp_beats_least_squares_on_each_kind_of_data(cell):
    frame, array, _ = draw(cell)
    omp, ls = (run(vbl_bs, frame, array, name).H_hat for name in ("omp", "ls"))
    assert omp.dtype == frame.H.dtype
    assert gap_db(omp, frame.H) < gap_db(ls, frame.H) - 1


@pytest.mark.parametrize("algorithm", ["ls", "lmmse", "omp"])
def test_a_blocked_user_gets_zeros(algorithm):
    frame, array, _ = draw("few pilots")
    frame.R[1] = 0
    H_hat = run(vbl_bs, frame, array, algorithm).H_hat
    assert H_hat.any(axis=(1, 2)).tolist() == [True, False, True, True]


@pytest.mark.parametrize(("combination", "bits"), [(2, 96), (4, 177), (6, 289)])
def test_the_length_of_a_report(combination, bits):
    """Counted field by field, for 64 ports and 13 subbands."""
    assert etype2.Codebook((2, 8, 4), 52, etype2.COMBINATIONS[combination]).bits == bits


@pytest.mark.parametrize(
    ("blocks", "size"), [(24, 4), (38, 4), (72, 4), (73, 8), (144, 8), (145, 16), (275, 16)]
)
def test_a_subband_has_the_smaller_size_that_the_standard_allows(blocks, size):
    assert etype2.Codebook((2, 4, 4), blocks, etype2.COMBINATIONS[8]).bundle == size


@pytest.mark.parametrize(
    ("grid", "blocks", "combination", "cause"),
    [
        ((2, 8, 4), 23, 1, "24 to 275"),
        ((2, 8, 4), 276, 1, "24 to 275"),
        ((1, 8, 4), 52, 1, "no codebook"),
        ((2, 32, 1), 52, 1, "no codebook"),
        ((2, 2, 1), 52, 3, "8 ports"),
        ((2, 4, 3), 52, 7, "32 ports"),
    ],
)
def test_what_the_standard_does_not_allow_is_refused(grid, blocks, combination, cause):
    with pytest.raises(vbl_bs.InputError, match=cause):
        etype2.Codebook(grid, blocks, etype2.COMBINATIONS[combination])


@pytest.mark.parametrize("ahead", [1, 3])
def test_the_handsets_predictor_is_exact_for_as_many_doppler_shifts_as_it_has_taps(ahead):
    rng = np.random.default_rng(0)
    paths, shifts = complex_normal(rng, (3, 6, 2, 8)), np.array([-0.3, 0.1, 0.2])
    H = np.tensordot(np.exp(2j * np.pi * np.arange(10)[:, None] * shifts), paths, 1)
    np.testing.assert_allclose(handset.extrapolate(H[:7], 3, ahead), H[6 + ahead], atol=1e-9)
    assert (handset.extrapolate(H[:ahead], 3, ahead) == H[ahead - 1]).all()


@pytest.mark.parametrize("subbands", [24, 52])
def test_a_single_path_costs_only_the_rounding_of_one_coefficient(subbands):
    H = paths_on_a_grid(np.random.default_rng(1), 20, subbands, paths=1)
    codebook = etype2.Codebook((2, 8, 4), subbands, etype2.COMBINATIONS[2])
    assert 0.99 < link.sgcs(codebook.precoders(H)[:, :, None], H, codebook.bundle) < 1


def test_a_report_has_no_more_beams_than_its_combination():
    H = complex_normal(np.random.default_rng(2), (1, 52, 2, 64))
    W = etype2.Codebook((2, 8, 4), 52, etype2.COMBINATIONS[2]).precoders(H)[0, ::4]
    assert np.linalg.matrix_rank(W.reshape(26, 32)) <= 2
    assert np.count_nonzero(np.linalg.norm(np.fft.fft(W, axis=0), axis=1) > 1e-9) <= 4
