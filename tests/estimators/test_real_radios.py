"""dvbl-plus on imperfect radios, against itself on an ideal one with the same rays and noise."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import vbl_bs
from benchmarks.channels import gaussian
from tests.support.common import apart_db, kinds
from vbl_bs.signal.metrics import nmse_db

ARRAY, S, N, USERS = "upa:4x2x2", 16, 16, 6
GROUPS = np.arange(USERS) // 2
ACROSS = np.arange(S)[:, None, None] - (S - 1) / 2


@cache
def scene(frames=1, pilots=3, hertz=10):
    """H (frames + 1, K, S, M, N), Q and the noise: lumps of rays, 5 ms apart and at 20 dB."""
    rng = np.random.default_rng(0)
    lumps = rng.uniform(-0.4, 0.4, (3, USERS, 4)) * [[[1]], [[0.3]], [[0.25]]]
    across, up, delay = lumps.repeat(3, axis=2) + 0.004 * rng.standard_normal((3, USERS, 12))
    gain = gaussian(rng, USERS, 12, 2, 2) * np.geomspace(1, 0.2, 12)[:, None, None]
    doppler = 0.005 * hertz * np.cos(2 * np.pi * rng.random((USERS, 12)))
    sides = zip((doppler, -abs(delay), across, up), (frames + 1, S, 4, 2), strict=True)
    waves = [np.exp(2j * np.pi * turns[..., None] * np.arange(n)) for turns, n in sides]
    H = np.einsum("kjmp,kjf,kjs,kjc,kjr->fksmpcr", gain, *waves, optimize=("greedy", 2**24))
    H = H.reshape(frames + 1, USERS, S, 2, N)
    H /= np.sqrt(np.mean(abs(H) ** 2, (0, 2, 3, 4), keepdims=True))
    Q = np.exp(2j * np.pi * rng.random((frames, S, N, pilots))) / np.sqrt(N)
    return H, Q, 0.1 * gaussian(rng, frames, USERS, S, 2, pilots)


def sounded(gains=1, spoil=lambda R: R, **sizes):
    H, Q, noise = scene(**sizes)
    H = H * gains
    R = spoil(H[:-1] @ Q[:, None] + noise)
    return [vbl_bs.Frame(r, q, 0.01, GROUPS, H=h) for r, q, h in zip(R, Q, H, strict=False)]


def run(frames, driver=vbl_bs, **settings):
    return list(driver.stream(frames, array=ARRAY, **settings))


def scores(frames, estimates, last=1):
    """The NMSE of the last frames, and error_var over the true error, both in dB."""
    H, found = (
        np.array([f.H for f in frames[-last:]]),
        np.array([e.H_hat for e in estimates[-last:]]),
    )
    claimed = np.mean([e.error_var for e in estimates[-last:]])
    return nmse_db(found, H), 10 * np.log10(claimed / np.mean(abs(found - H) ** 2))


@cache
def ideal_db(last=1, **sizes):
    frames = sounded(**sizes)
    return scores(frames, run(frames, track=len(frames) > 1), last)[0]


def ports(degrees, cycles=0.0, dead=0):
    gain, phase, delay = np.random.default_rng(1).standard_normal((3, N))
    c = 10 ** (gain / 20) * np.exp(
        1j * np.radians(degrees) * phase - 2j * np.pi * cycles * delay * ACROSS
    )
    return c * (np.arange(N) >= dead)


@pytest.mark.parametrize(
    "gains",
    [ports(20), ports(20, cycles=0.004), ports(1e4), ports(20, dead=1)],
    ids=["20 degrees", "delays", "unknown phases", "a dead port"],
)
def test_the_ports_are_learned_from_one_frame(gains):
    frames = sounded(gains)
    error, bias = scores(frames, run(frames))
    assert error < ideal_db() + 1.5
    assert abs(bias) < 3


def test_dead_ports_of_a_panel_are_named():
    panel = {"antennas": 64, "array": "upa:8x4x2", "subbands": 26, "pilots": 4, "users": 8}
    cell = vbl_bs.Scenario(channel="multipath", subband_pilots="different", **panel)
    f = cell.frame()
    dead = np.isin(np.arange(64), [4, 45])
    frame = vbl_bs.Frame(f.R - (f.H * dead) @ f.Q, f.Q, f.noise_var, f.groups)
    (estimate,) = vbl_bs.stream([frame], array=panel["array"])
    assert estimate.calibration.dead.tolist() == dead.tolist()


def test_an_ideal_array_is_left_alone_and_costs_no_bytes():
    (ideal,), (real,) = run(sounded()), run(sounded(ports(20)))
    assert not ideal.calibration.phase.any()
    assert ideal.message_bytes / ideal.rounds < real.message_bytes / real.rounds - 3 * N


def test_the_calibration_is_the_ports_own_and_serves_a_later_frame():
    gains = ports(20)
    (first,) = run(sounded(gains))
    ratio = first.calibration.gains(S).mean(axis=0) / gains[0, 0]
    beams = np.fft.fft2(ratio.reshape(2, 4, 2), (64, 64))  # a ramp cannot be learned
    assert (abs(beams).sum(axis=0).max() / abs(ratio).sum()) ** 2 > 0.97  # it is 0.88 without
    later = sounded(gains, pilots=1)
    helped, alone = (scores(later, run(later, calibration=c))[0] for c in (first.calibration, None))
    assert helped < alone - 0.5


@pytest.mark.parametrize("links", [{}, {"graph": "ring"}, {"link_loss": 0.3}], ids=str)
@pytest.mark.parametrize("degrees", [20, 1e4])
def test_the_messages_calibrate_lone_users_on_any_links(links, degrees):
    frames = [replace(f, groups=np.arange(USERS)) for f in sounded(ports(degrees))]
    heard, deaf = (scores(frames, run(frames, **how))[0] for how in (links, {"exchange": False}))
    assert heard < deaf - 0.5


def test_a_killed_pu_changes_no_calibrated_estimate(station):
    frames = sounded(ports(1e4))
    (replayed,), (whole,) = run(frames, station, faults="kill:1@6"), run(frames)
    assert apart_db(replayed, whole) < -35
    np.testing.assert_allclose(replayed.calibration.phase, whole.calibration.phase, atol=0.02)


STREAM = {"frames": 14, "pilots": 2}


def drifting(degrees, cycles=0.0, gain_db=0.0):
    gain, phase, delay = np.random.default_rng(2).standard_normal((3, 15, USERS, 1, 1, 1))
    turn = np.radians(degrees) * phase - 2 * np.pi * cycles * delay * ACROSS
    return 10 ** (gain_db * gain / 20) * np.exp(1j * turn)


@pytest.mark.parametrize(
    "gains",
    [drifting(30), drifting(1e4, 0.02, 1.5), drifting(1e4, 0.02, 1) * ports(1e4)],
    ids=["30 degrees", "phase, timing and gain", "and unknown ports"],
)
def test_tracking_survives_soundings_that_drift(gains):
    frames = sounded(gains, **STREAM)
    error, bias = scores(frames, run(frames, track=True), last=4)
    assert error < ideal_db(4, **STREAM) + 1.5
    assert abs(bias) < 3


def test_a_prediction_keeps_the_last_soundings_phase_timing_and_gain():
    gains = drifting(1e4, 0.02, 1.5)
    *_, last = run(sounded(gains, **STREAM), predict=1)
    following = scene(**STREAM)[0][-1] * gains[-2]
    assert nmse_db(last.H_ahead[None], following[None]) < -10


def test_a_stream_follows_ports_that_change():
    sizes = {"frames": 32, "pilots": 2}
    frames = sounded(np.where(np.arange(33)[:, None, None, None, None] < 8, 1, ports(20)), **sizes)
    assert scores(frames, run(frames, track=True), last=3)[0] < ideal_db(3, **sizes) + 2.5


def blanked(place, value=np.nan):
    def spoil(R):
        R[place] = value
        return R

    return spoil


def switched(R):
    R[::2, :, :, 0] = R[1::2, :, :, 1] = np.nan
    return R


@pytest.mark.parametrize(
    ("spoil", "most"),
    [
        (blanked(np.s_[7::4]), 2.5),
        (blanked(np.s_[7::4], 0), 2.5),
        (switched, 6),  # half of the samples, and one antenna is always a prediction
        (blanked(np.s_[:, :, 5:8]), 3),
        (blanked(9, gaussian(np.random.default_rng(3), USERS, S, 2, 2)), 1.5),
    ],
    ids=["lost", "zeros", "antenna switching", "some subbands", "garbled"],
)
def test_tracking_bears_missing_and_garbled_samples(spoil, most):
    frames = sounded(spoil=spoil, **STREAM)
    error, bias = scores(frames, run(frames, track=True), last=4)
    assert error < ideal_db(4, **STREAM) + most
    assert abs(bias) < 3


@pytest.mark.parametrize(
    "value", [np.nan, gaussian(np.random.default_rng(3), S, 2, 2)], ids=["lost", "junk"]
)
def test_a_tracked_user_coasts_through_a_report_that_says_nothing(value):
    frames = sounded(spoil=blanked((13, 0), value), **STREAM)
    *_, last = run(frames, track=True)
    error = np.mean(abs(last.H_hat[0] - frames[-1].H[0]) ** 2)
    assert last.estimated.all()
    assert error < 0.05
    assert 0.3 < last.error_var[0] / error < 4


def test_an_untracked_user_with_nothing_received_is_not_estimated():
    frames = sounded(spoil=blanked((0, 0)))
    (estimate,) = run(frames)
    assert estimate.estimated.tolist() == [False] + [True] * (USERS - 1)
    assert kinds(estimate)
    assert nmse_db(estimate.H_hat[None, 1:], frames[0].H[None, 1:]) < ideal_db() + 1


def test_interference_on_some_subbands_costs_what_blanking_them_would():
    hit = np.s_[:, :, [3, 11]]

    def interfered(R):
        R[hit] += 3 * gaussian(np.random.default_rng(4), *R[hit].shape)
        return R

    spoilt, blank = sounded(spoil=interfered), sounded(spoil=blanked(hit))
    assert scores(spoilt, run(spoilt))[0] < scores(blank, run(blank))[0] + 1.5


@pytest.mark.parametrize("how", ["silent pilots", "NaN"])
@pytest.mark.parametrize(("step", "first"), [(2, 1), (3, 0), (3, 2)])
def test_a_comb_of_any_size_fills_the_band(step, first, how):
    (frame,) = sounded(pilots=8)
    teeth = (np.arange(S) % step == first)[:, None, None]
    comb = replace(frame, R=np.where(teeth, frame.R, np.nan))
    comb = comb if how == "NaN" else replace(frame, R=frame.R * teeth, Q=frame.Q * teeth)
    part = replace(
        frame, R=frame.R[:, first::step], Q=frame.Q[first::step], H=frame.H[:, first::step]
    )
    error, bias = scores([comb], run([comb]))
    assert error < scores([part], run([part]))[0] + 2
    assert -3 < bias < 5


def test_users_of_one_cluster_may_be_on_different_combs():
    rng = np.random.default_rng(0)
    H, Q = gaussian(rng, 2, 12, 1, 16), gaussian(rng, 12, 16, 8) / 4
    R = H @ Q + 0.1 * gaussian(rng, 2, 12, 1, 8)
    R[0, 1::2] = np.nan
    (estimate,) = vbl_bs.stream([vbl_bs.Frame(R, Q, 0.01, [0, 0])])
    assert nmse_db(estimate.H_hat[:, ::2], H[:, ::2], "user,subband,rx,tx") < -2


def test_a_coasting_user_keeps_its_last_soundings_phase():
    gains = drifting(1e4, 0.02, 1.5)
    *_, last = run(sounded(gains, blanked((13, 0)), **STREAM), track=True)
    assert np.mean(abs(last.H_hat[0] - scene(**STREAM)[0][13, 0] * gains[12, 0]) ** 2) < 0.1


def test_a_stream_may_hop_between_the_offsets_of_a_comb():
    frames = sounded(frames=8, pilots=4)
    teeth = [(np.arange(S) % 2 == number % 2)[:, None, None] for number in range(8)]
    hopping = [replace(f, R=f.R * t, Q=f.Q * t) for f, t in zip(frames, teeth, strict=True)]
    assert scores(hopping, run(hopping, track=True))[0] < scores(hopping, run(hopping[-1:]))[0] - 3


def test_a_learned_noise_level_holds_through_a_stream():
    sizes = {"frames": 30, "pilots": 1}
    frames = [replace(f, noise_var=None) for f in sounded(**sizes)]
    estimates = run(frames, track=True)
    assert scores(frames, estimates, last=8)[0] < ideal_db(8, **sizes) + 1
    assert abs(10 * np.log10(estimates[-1].noise_var / 0.01)).max() < 3


INDEX = np.arange(14)


@pytest.mark.parametrize(
    "times",
    [
        1.8e9 + 0.005 * INDEX,
        np.cumsum(np.random.default_rng(5).exponential(0.005, 14)),
        INDEX // 2 * 0.01 + INDEX % 2 * 7e-5,
    ],
    ids=["Unix time", "random gaps", "pairs"],
)
def test_a_channel_that_stands_still_does_not_mind_the_time_stamps(times):
    frames = [replace(f, time=t) for f, t in zip(sounded(hertz=0, **STREAM), times, strict=True)]
    assert scores(frames, run(frames, track=True), last=3)[0] < ideal_db(3, hertz=0, **STREAM) + 1.5


def test_after_a_long_pause_it_is_no_worse_than_starting_afresh():
    times = 0.005 * INDEX + 60 * (INDEX > 6)
    frames = [replace(f, time=t) for f, t in zip(sounded(**STREAM), times, strict=True)]
    paused, afresh = (
        scores(frames, run(part, track=True), last=6)[0] for part in (frames, frames[7:])
    )
    assert paused < afresh + 0.3


@pytest.mark.parametrize("hertz", [10, 190])
def test_no_horizon_is_worse_than_zero_and_each_knows_its_error(hertz):
    H, Q, noise = scene(frames=80, pilots=2, hertz=hertz / 2)  # sounded in every second frame
    frames = [vbl_bs.Frame(H[n] @ Q[n] + noise[n], Q[n], 0.01, GROUPS) for n in range(0, 20, 2)]
    horizons = [0.5, 1, 2.5, 30]
    first, *_, last = run(frames, predict=horizons)
    for number, estimate in (0, first), (18, last):
        for ahead, found, claimed in zip(
            horizons, estimate.H_ahead, estimate.ahead_var, strict=True
        ):
            error = np.mean(abs(found - H[number + round(2 * ahead)]) ** 2)
            assert error < 1.1 * np.mean(abs(H[number + round(2 * ahead)]) ** 2), (number, ahead)
            assert claimed.mean() > error / 2
    assert hertz > 10 or nmse_db(last.H_ahead[:1], H[19:20]) < -15


def test_a_tracked_estimate_goes_on_after_a_pickle():
    frames = sounded(ports(20), frames=4, pilots=2)
    *_, last = run(frames[:3], track=True)
    (one,), (other,) = (run(frames[3:], track=e) for e in (last, pickle.loads(pickle.dumps(last))))
    np.testing.assert_array_equal(one.H_hat, other.H_hat)


def test_one_bit_and_huge_steps_of_power_still_give_a_prediction():
    steps = 1000.0 ** (np.arange(7) // 2 % 2)[:, None, None, None, None]
    H, Q, _ = scene(frames=6, pilots=2)
    frames = [vbl_bs.Frame(h @ q, q, 1e-12, GROUPS) for h, q in zip(H * steps, Q, strict=False)]
    for estimate in run(frames, predict=1, bits=1):
        assert np.isfinite(estimate.H_ahead).all()
        assert np.isfinite(estimate.ahead_var).all()


def test_the_spectrum_is_the_learned_one_and_puts_a_path_in_its_place():
    rng = np.random.default_rng(0)
    wave = np.exp(2j * np.pi * (-np.arange(S)[:, None] * 5 / 32 + np.arange(N) * 7 / 32))
    Q = np.exp(2j * np.pi * rng.random((S, N, 3))) / np.sqrt(N)
    R = wave[None, :, None] @ Q + 0.1 * gaussian(rng, 1, S, 1, 3)
    (estimate,) = vbl_bs.stream([vbl_bs.Frame(R, Q, 0.01, [0])], spectrum=True)
    assert estimate.spectrum.shape == (1, 32, 32, 1)
    assert estimate.spectrum[0, 5, 7, 0] > 0.7 * estimate.spectrum.sum()  # a periodogram has 0.16


def test_an_uplink_at_another_carrier_helps_once_that_is_given():
    rng = np.random.default_rng(0)
    turns = rng.uniform(0.25, 0.45, (8, 4, 1)) * rng.choice([-1, 1], (8, 4, 1)) * np.arange(64)
    H, uplink = (gaussian(rng, 8, 2, 4) @ np.exp(2j * np.pi * turns * r) / 2 for r in (1, 0.91))
    Q = np.exp(2j * np.pi * rng.random((64, 9))) / 8
    given = H @ Q + 0.1 * gaussian(rng, 8, 2, 9), Q, 0.01, np.arange(8)
    told, untold = (vbl_bs.estimate(*given, uplink=uplink, uplink_ratio=r).H_hat for r in (0.91, 1))
    assert nmse_db(told, H) < nmse_db(untold, H) - 1
