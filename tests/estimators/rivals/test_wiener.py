"""Wideband LMMSE, the Kalman filter and the genie on rays, against versions written out plainly."""

import numpy as np
import pytest
from scipy.linalg import block_diag, solve_toeplitz, toeplitz
from scipy.special import j0

import vbl_bs
from vbl_bs.estimators.bounds import RayGenie
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source
from vbl_bs.signal.algebra import abs2, complex_normal, hermitian
from vbl_bs.signal.metrics import error_ratios, mean_db

S, N, T, NOISE, DOPPLER = 4, 6, 2, 0.05, 0.17
_rng = np.random.default_rng(0)
PORTS, BAND = (hermitian(A) @ A for A in (complex_normal(_rng, (3, size)) for size in (N, S)))
PRIORS = {"covariances": PORTS, "subband_covariances": BAND, "bits": None}
WALKING = {"array": "upa:4x2x2", "subbands": 16, "pilots": 2, "pilot_kind": "random-phase"}
WALKING |= {"fresh_pilots": True, "speed_kmh": 3, "known_covariances": True}
WALKING |= {"channels": "sample:uma-rays", "select.user": "::3"}


@pytest.fixture(params=["in process", "station"])
def driver(request):
    return vbl_bs if request.param == "in process" else request.getfixturevalue("station")


def gap_db(a, b):
    return mean_db(error_ratios(a.reshape(b.shape), b))


def random_frames(count):
    """Of one user with two antennas, whose power and pilots' power differ by frame."""
    rng = np.random.default_rng(1)
    return [
        vbl_bs.Frame(
            (2 + i) * complex_normal(rng, (1, S, 2, T)),
            (3 + i) * complex_normal(rng, (S, N, T)),
            NOISE,
            [0],
        )
        for i in range(count)
    ]


def as_rows(frames):
    """Each frame as r = h Q + noise, with a row r (2, S T) for each antenna, and h's covariance."""
    rows = [frame.R[0].swapaxes(0, 1).reshape(2, -1) for frame in frames]
    pilots, C = [block_diag(*frame.Q) for frame in frames], np.kron(BAND, PORTS)
    expected = np.mean([np.diag(hermitian(Q) @ C @ Q).real for Q in pilots])
    return rows, pilots, C * (abs2(np.array(rows)).mean() - NOISE) / expected


def test_wideband_lmmse_has_its_closed_form(driver):
    frames = random_frames(1)
    (r,), (Q,), C = as_rows(frames)
    W = np.linalg.solve(hermitian(Q) @ C @ Q + NOISE * np.eye(S * T), hermitian(Q) @ C)
    (estimate,) = driver.stream(frames, algorithm="lmmse", **PRIORS)
    assert gap_db(estimate.H_hat[0].swapaxes(0, 1), r @ W) < -100
    assert estimate.error_var == pytest.approx(np.trace(C - C @ Q @ W).real / (S * N))


@pytest.mark.parametrize("lost", [None, 1, 3])
def test_kalman_is_the_recursion_of_an_autoregression_fitted_to_clarkes_model(driver, lost):
    order, size, frames = 4, S * N, random_frames(4)
    rows, pilots, _ = as_rows(frames)
    C = as_rows([frame for i, frame in enumerate(frames) if i != lost])[2]
    clarke = j0(2 * np.pi * DOPPLER * np.arange(order + 1))
    taps = solve_toeplitz(clarke[:-1], clarke[1:])
    step = np.kron(np.vstack([taps, np.eye(order)[:-1]]).T, np.eye(size))
    state, P = np.zeros((2, order * size)), np.kron(toeplitz(clarke[:-1]), C)
    for i, (r, Q) in enumerate(zip(rows, pilots, strict=True)):
        Q = np.vstack([Q, np.zeros(((order - 1) * size, S * T))]) * (i != lost)
        gain = np.linalg.solve(hermitian(Q) @ P @ Q + NOISE * np.eye(S * T), hermitian(Q) @ P)
        now, P = state + (r - state @ Q) @ gain, P - P @ Q @ gain
        error = np.trace(P[:size, :size]).real / size
        state, P = now @ step, step.T @ P @ step
        P[:size, :size] += (1 - taps @ clarke[1:]) * C

    if lost:
        frames[lost].R[:] = np.nan
    settings = {"max_doppler": DOPPLER, "drifts": False, "order": order, "predict": 1}
    *_, last = driver.stream(frames, algorithm="kalman", **settings, **PRIORS)
    assert gap_db(last.H_hat[0].swapaxes(0, 1), now[:, :size]) < -80
    assert gap_db(last.H_ahead[0].swapaxes(0, 1), state[:, :size]) < -80
    assert last.error_var == pytest.approx(error, rel=1e-5)
    assert last.ahead_var == pytest.approx(np.trace(P[:size, :size]).real / size, rel=1e-5)


def tracked(algorithm="kalman", **keys):
    """The last of eight frames, all of them, and the estimate of the last."""
    source = open_source(Config.parse(WALKING | keys))
    frames = list(source.frames(8, 0))
    *_, last = vbl_bs.stream(frames, algorithm=algorithm, track=True, **source.keywords)
    return frames[-1], frames, last


@pytest.mark.parametrize(
    ("radio", "loss_db"),
    [
        ({"sounding_phase_deg": 360, "sounding_timing_ns": 30, "sounding_gain_db": 1}, 1.5),
        ({"port_phase_deg": 360}, 1),
        ({"missing_subbands": 0.1}, 1.5),
        ({"antenna_switching": True}, 4),
    ],
)
def test_kalman_finds_its_way_through_a_real_radio(radio, loss_db):
    (frame, _, ideal), (impaired, _, real) = tracked(), tracked(**radio)
    assert gap_db(ideal.H_hat, frame.H) < -11
    assert gap_db(real.H_hat, impaired.H) < gap_db(ideal.H_hat, frame.H) + loss_db


@pytest.mark.parametrize("bits", [1, 2, "auto"])
def test_kalman_knows_its_error_whatever_the_quantizer(bits):
    frame, _, last = tracked(bits=bits)
    errors = abs2(last.H_hat - frame.H).mean(axis=(1, 2, 3))
    assert abs(10 * np.log10(np.median(last.error_var / errors))) < 2


def test_covariances_in_single_precision_do_for_noiseless_samples():
    single = {name: PRIORS[name].astype(np.complex64) for name in list(PRIORS)[:2]}
    Q = complex_normal(np.random.default_rng(0), (N, N))
    H = np.einsum("s,n->sn", BAND[0], PORTS[0])[None, :, None]
    estimate = vbl_bs.estimate(
        H @ Q, Q, 0, [0], axes="user,subband,rx,pilot", algorithm="lmmse", bits=None, **single
    )
    assert gap_db(estimate.H_hat, H) < -60


def test_training_rays_are_given_the_runs_own_panel():
    keys = WALKING | {"train": "sample:umi-rays", "subbands": 1}
    usual = open_source(Config.parse(keys | {"array": "upa:7x2x2"})).keywords["covariances"]
    wide = open_source(Config.parse(keys | {"column_spacing": 1})).keywords["covariances"]
    every_second = np.arange(28).reshape(2, 7, 2)[:, ::2].ravel()
    assert gap_db(wide, usual[np.ix_(every_second, every_second)]) < -25


def test_training_gives_lmmse_the_delays_too():
    keys = WALKING | {"known_covariances": False, "train": "sample:umi-rays", "pilots": 4}
    source = open_source(Config.parse(keys | {"channels": "sample:munich-rays"}))
    frame = source.frame(0, 0)
    wide, alone = (
        next(vbl_bs.stream([frame], algorithm="lmmse", **source.keywords | changes))
        for changes in ({}, {"subband_covariances": None})
    )
    assert gap_db(wide.H_hat, frame.H) < gap_db(alone.H_hat, frame.H) - 2


def test_the_genie_is_lmmse_on_the_channels_of_single_rays():
    rng, shape = np.random.default_rng(2), (1, 5)
    rays = {name: rng.uniform(0, 2, shape) for name in ("azimuth", "zenith", "doppler")}
    rays |= {"gain": complex_normal(rng, (*shape, 2, 2)), "delay": rng.uniform(0, 1e-6, shape)}
    keys = {"array": "upa:2x2x2", "subbands": 3, "pilots": 1, "speed_kmh": 50, "snr_db": 0}
    keys |= {"port_phase_deg": 30, "sounding_phase_deg": 30, "missing_subbands": 0.3}
    frames = list(vbl_bs.Scenario.from_rays(rays, **keys).frames(3))
    genie = RayGenie()
    for frame in frames:
        genie.hear(frame)

    singles = [
        vbl_bs.Scenario.from_rays({k: v[:, [ray]] for k, v in rays.items()}, **keys)
        for ray in range(5)
    ]
    r = np.ravel([frame.R for frame in frames])
    A = np.array([np.ravel([f.H @ f.Q for f in one.frames(3)]) for one in singles]).T
    A, r = A[~np.isnan(r)], r[~np.isnan(r)]
    noise = frames[0].noise_var * np.eye(len(r))
    amplitudes = hermitian(A) @ np.linalg.solve(A @ hermitian(A) + noise, r)
    for ahead in 0, 1.5:
        expected = np.tensordot(amplitudes, [one.ahead(0, 2, ahead) for one in singles], 1)
        assert gap_db(genie.channel(frames[-1], ahead), expected) < -100


@pytest.mark.parametrize("snr_db", [0, 20, 300])
@pytest.mark.parametrize("algorithm", ["dvbl-plus", "kalman"])
def test_the_genie_is_not_beaten(algorithm, snr_db):
    frame, frames, last = tracked(algorithm, snr_db=snr_db)
    (first,) = vbl_bs.stream(frames[:1], algorithm=algorithm, array=WALKING["array"])
    genie = RayGenie()
    genie.hear(frames[0])
    assert gap_db(genie.channel(frames[0]), frames[0].H) < gap_db(first.H_hat, frames[0].H)
    for later in frames[1:]:
        genie.hear(later)
    assert gap_db(genie.channel(frame), frame.H) < gap_db(last.H_hat, frame.H)
