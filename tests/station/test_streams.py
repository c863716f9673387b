"""What a tracked stream carries: its times, its horizons and its calibration."""

import copy
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import vbl_bs
from tests.support.soundings import sounded
from vbl_bs import limits
from vbl_bs.estimators.job import MAX_WINDOW

pytestmark = pytest.mark.usefixtures("probes")
EXACT = {"algorithm": "radio-probe", "bits": None}
PORTS = vbl_bs.Calibration(np.arange(8), np.zeros(8), np.zeros(8), np.ones((3, 8)))


@pytest.mark.parametrize("horizons", [[0, 0.5, 3], (2,), np.float32([1, 2]), range(1, 4)], ids=str)
def test_several_horizons_lead_the_predictions_axes(driver, horizons):
    frame = sounded(0)
    (found,) = driver.stream([frame], predict=horizons, **EXACT)
    np.testing.assert_allclose(found.H_ahead, np.multiply.outer(horizons, frame.H), atol=1e-12)
    np.testing.assert_allclose(found.ahead_var, np.multiply.outer(horizons, found.error_var))


def test_the_horizons_lead_the_frames_and_the_users_own_axes():
    frame = sounded(0, subbands=1)
    R = np.stack([frame.R[:, 0], 2 * frame.R[:, 0]]).T
    given = {"axes": "pilot,rx,user,frame", "predict": [1, 2, 3, 4]}
    found = vbl_bs.estimate(R, frame.Q[0, 0], 1e-3, frame.groups, **given, **EXACT)
    np.testing.assert_allclose(found.H_ahead, np.multiply.outer([1, 2, 3, 4], found.H_hat))
    np.testing.assert_allclose(found.ahead_var, np.multiply.outer([1, 2, 3, 4], found.error_var))


def test_a_node_that_predicts_for_one_horizon_is_refused_several():
    with pytest.raises(vbl_bs.InputError, match=r"probe breaks .* X_ahead .* \(3, 2, 2, 2, 8\)"):
        next(vbl_bs.stream([sounded(0)], algorithm="probe", predict=[1, 2]))


@pytest.mark.parametrize(
    "predict", [[], range(10**12), [1, -1], [[1, 2]], [np.nan], "soon", -1], ids=str
)
def test_bad_horizons_are_refused(predict):
    with pytest.raises(vbl_bs.InputError, match="predict"):
        next(vbl_bs.stream([sounded(0)], predict=predict, **EXACT))


def test_predictions_beyond_the_memory_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 2e8)
    with pytest.raises(vbl_bs.InputError, match=r"H_ahead needs .* fewer horizons"):
        next(vbl_bs.stream([sounded(0, subbands=1000)], predict=range(256), **EXACT))


def test_times_are_in_seconds_from_the_second_frame_and_lose_nothing_to_unix_time(seen):
    frames = [sounded(0, time=1.8e9 + time) for time in (0, 0.005, 0.00507)]
    list(vbl_bs.stream(frames, predict=[1, 2], uplink_ratio=0.91, **EXACT))
    assert [(p.timed, p.uplink_ratio) for p in seen] == [(False, 0.91), (True, 0.91), (True, 0.91)]
    expected = np.outer([1, 0.005, 0.00007], [1, 2])
    np.testing.assert_allclose([p.horizons for p in seen], expected, atol=5e-7)
    np.testing.assert_allclose([past.age for past in seen[2].history], [507e-5, 7e-5], atol=3e-7)
    assert seen[1].ahead == seen[1].horizons[0]


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (np.float32(1.8e9 + 0.005 * np.arange(3)), "float32, .* steps of 1.3e\\+02 s"),
        (np.float32(1.8e9 + 0.005 * np.arange(3)).astype(float), "does not advance"),
        (np.float32(5e4 + 0.005 * np.arange(3)), "too coarse"),
        ([0, 1, 1], "does not advance from 1 s"),
    ],
)
def test_stamps_that_do_not_tell_the_gaps_are_refused(times, cause):
    frame = sounded(0, subbands=1)
    given = np.stack([frame.R[:, 0]] * 3), frame.Q[0, 0], 1e-3, frame.groups
    with pytest.raises(vbl_bs.InputError, match=cause):
        vbl_bs.estimate(*given, time=times, track=True, **EXACT)
    with pytest.raises(vbl_bs.InputError, match=cause):
        list(vbl_bs.stream([replace(frame, time=time) for time in times], track=True, **EXACT))
    vbl_bs.estimate(*given, time=times, **EXACT)  # without tracking, time is of no account


def test_short_floats_serve_where_they_are_fine_enough(seen):
    frames = [sounded(0, time=time) for time in np.float32([60, 60.005])]
    list(vbl_bs.stream(frames, predict=1, **EXACT))
    assert seen[1].ahead == pytest.approx(0.005, rel=1e-3)


def test_the_window_is_bounded():
    *_, last = vbl_bs.stream([sounded(0)] * 40, track=True, algorithm="probe", window=99)
    assert len(last.memory.history) == MAX_WINDOW == 32


def test_the_surest_clusters_calibration_is_returned_and_starts_the_next_frame(driver):
    frames = [sounded(seed) for seed in range(3)]
    tracked = list(driver.stream(frames, track=True, calibration=PORTS, **EXACT))
    assert [each.calibration.gain_db[:2].tolist() for each in tracked] == [
        [96, 1],
        [192, 1],
        [288, 1],
    ]
    assert (tracked[-1].calibration.delay == 1).all()
    untracked = driver.stream(frames, calibration=tracked[0], **EXACT)
    assert [each.calibration.gain_db[0] for each in untracked] == [192] * 3
    R = np.stack([frames[0].R[:, 0]] * 2)
    both = driver.estimate(R, frames[0].Q[0, 0], 1e-3, [0, 1, 2], track=True, **EXACT)
    assert both.calibration.gain_db[0] == 2 * 48


def test_a_calibration_that_is_given_travels_once(driver):
    ports = replace(PORTS, phase=np.ones(8))
    first, second = driver.stream([sounded(0), sounded(1)], calibration=ports, **EXACT)
    pus = 2 * isinstance(driver, vbl_bs.BaseStation)
    assert (first.prior_bytes, second.prior_bytes) == (pytest.approx(pus * 192, abs=60), 0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: np.ones(8), "needs a vbl_bs.Calibration"),
        (lambda: next(vbl_bs.stream([sounded(0)], algorithm="ls")), "that has one"),
        (lambda: vbl_bs.Calibration.from_table(np.ones((6, 9))), "of 9 ports, but Q has 8"),
        (lambda: replace(PORTS, phase=np.ones(7)), "give .N,. for each"),
        (lambda: replace(PORTS, delay=np.full(8, np.nan)), "delay must hold finite"),
        (lambda: replace(PORTS, deviation=-np.ones((3, 8))), "negative"),
    ],
)
def test_a_bad_calibration_is_named(make, cause):
    with pytest.raises(vbl_bs.InputError, match=cause):
        next(vbl_bs.stream([sounded(0)], calibration=make(), **EXACT))


def test_a_ports_gains_are_those_of_a_cable():
    seconds, spacing = 5e-9, 360e3
    ports = vbl_bs.Calibration([6, 0, -25], [1, 0, 0], [seconds * spacing, 0, 0], np.zeros((3, 3)))
    hertz = np.array([-1.5, -0.5, 0.5, 1.5]) * spacing
    cable = 10**0.3 * np.exp(1j) * np.exp(-2j * np.pi * hertz * seconds)
    np.testing.assert_allclose(ports.gains(4)[:, :2], np.column_stack([cable, np.ones(4)]))
    assert ports.dead.tolist() == [False, False, True]
    assert pickle.loads(pickle.dumps(ports)) == ports != replace(ports, phase=np.zeros(3))


def test_a_pickled_estimate_continues_its_stream_in_another_process():
    keys = {"antennas": 16, "pilots": 4, "users": 2, "clusters": 2, "fresh_pilots": True}
    *frames, final = vbl_bs.Scenario(channel="multipath", speed_kmh=3, **keys).frames(4)
    *_, last = vbl_bs.stream(frames, track=True)
    program = (
        "import pickle, sys, vbl_bs; last, frame = pickle.load(sys.stdin.buffer); "
        "pickle.dump(next(vbl_bs.stream([frame], track=last)), sys.stdout.buffer)"
    )
    sent = pickle.dumps((last, final))
    elsewhere = pickle.loads(subprocess.check_output([sys.executable, "-c", program], input=sent))
    (copied,), (here,) = (vbl_bs.stream([final], track=e) for e in (copy.deepcopy(last), last))
    np.testing.assert_allclose([elsewhere.H_hat, copied.H_hat], [here.H_hat] * 2, atol=1e-6)
