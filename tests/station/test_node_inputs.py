"""What reaches the nodes besides the samples, and what comes back besides X."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest

import vbl_bs
from tests.support.common import kinds, small_frames
from tests.support.soundings import sounded
from vbl_bs.signal.algebra import complex_normal, hermitian, user_power
from vbl_bs.station.settings import Settings

EXACT = {"algorithm": "probe", "bits": None}
pytestmark = pytest.mark.usefixtures("probes")


def test_memory_follows_the_names_and_waits_for_those_who_skip(driver):
    visits = {0.0: "abc", 0.5: "cd", 2.0: "dab"}
    frames = [sounded(0, users, time=time) for time, users in visits.items()]
    *_, last = driver.stream(frames, predict=2, **EXACT)
    assert last.memory.states == [b"0/1/0.5;1.5/3/2;", b"0/2/0;2/3/2;", b"0/2/0;2/3/2;"]


def test_without_times_and_names_frames_and_positions_count(driver):
    frames = [replace(sounded(0, users), users=None) for users in ("ab", "a", "abc")]
    *_, last = driver.stream(frames, predict=0.5, window=0, **EXACT)
    assert [state[-8:] for state in last.memory.states] == [b"1/0.5/0;", b"2/0.5/0;", b"0/0.5/0;"]


@pytest.mark.parametrize("own_pilots", [False, True])
def test_history_holds_the_earlier_frames_of_the_present_users(driver, own_pilots):
    users = "abc", "abc", "bc", "cdb"
    frames = [sounded(seed, names, own_pilots=own_pilots) for seed, names in enumerate(users)]
    *_, last = driver.stream(frames, predict=1, **EXACT)
    np.testing.assert_allclose(last.H_hat, frames[3].H, atol=1e-9)
    b, c = frames[1].H[1:]
    np.testing.assert_allclose(last.H_ahead, [c, 0 * c, b], atol=1e-9)
    np.testing.assert_allclose(last.ahead_var, 2 * last.error_var)


@pytest.mark.parametrize("change", [{"subbands": 3}, {"time": 7.0}, {"array": "upa:4x2"}], ids=str)
def test_a_frame_of_another_form_starts_afresh(change):
    (first,) = vbl_bs.stream([sounded(0)], track=True, **EXACT)
    fields = dict(change)
    array = fields.pop("array", "ula")
    (second,) = vbl_bs.stream([sounded(1, **fields)], track=first, array=array, **EXACT)
    assert second.memory.states == [b"0/0/0;"] * 3


def test_memory_stays_bounded_as_users_come_and_go():
    frames = (sounded(0, range(100 * f, 100 * f + 100)) for f in range(20))
    *_, last = vbl_bs.stream(frames, track=True, window=99, **EXACT)
    assert (len(last.memory.users), len(last.memory.history)) == (1124, 20)


def test_learned_clusters_follow_the_users():
    frames = list(vbl_bs.Scenario(support_frames=0).frames(3))
    orders = [np.random.default_rng(seed).permutation(20) for seed in range(3)]
    orders[0] = orders[0][1:]  # one of them joins late
    shuffled = [
        vbl_bs.Frame(f.R[order], f.Q, f.noise_var[order], users=order)
        for f, order in zip(frames, orders, strict=True)
    ]
    found = vbl_bs.stream(shuffled, track=True, algorithm="probe", window=0)
    truth = frames[0].groups[np.concatenate(orders)]
    labels = np.concatenate([estimate.groups for estimate in found])
    assert len(set(zip(labels, truth, strict=True))) == len(set(labels)) == 4


@pytest.mark.parametrize("matrices", [(), (3,)], ids=["shared", "own"])
@pytest.mark.parametrize("basis", ["ula", "upa:2x2x2", "dictionary"])
def test_covariances_arrive_in_the_nodes_basis_and_units(driver, matrices, basis):
    rng, frame = np.random.default_rng(1), sounded(3)
    root = complex_normal(rng, (*matrices, 8, 8))
    C, R, Q = root @ hermitian(root), frame.R[:, 0, :, :5], frame.Q[0, 0, :, :5]
    settings = (
        {"dictionary": complex_normal(rng, (8, 12))} if basis == "dictionary" else {"array": basis}
    )
    found = driver.estimate(R, Q, 0.3, frame.groups, covariances=C, **settings, **EXACT)
    seen = hermitian(Q) @ C
    np.testing.assert_allclose(found.H_hat, R @ np.linalg.solve(seen @ Q + 0.3 * np.eye(5), seen))


def test_a_shared_covariance_travels_once(driver):
    frames = [sounded(seed) for seed in range(2)]
    first, second = driver.stream(frames, covariances=np.stack([7 * np.eye(8)] * 3), **EXACT)
    pus = 2 * isinstance(driver, vbl_bs.BaseStation)
    assert (first.prior_bytes, second.prior_bytes) == (pytest.approx(pus * 64 * 16, abs=40), 0)


def test_the_uplink_arrives_in_the_basis_of_x(driver):
    frame, uplink = sounded(0), 1e-5 * sounded(1).H
    (found,) = driver.stream([replace(frame, uplink=uplink)], **EXACT)
    ratio = np.sqrt(user_power(frame.R) / user_power(uplink))
    np.testing.assert_allclose(found.H_hat, (uplink.T * ratio).T)


def test_a_nodes_remark_becomes_one_event(driver):
    frame = sounded(0)
    quiet, loud = driver.stream([frame, replace(frame, R=1e3 * frame.R)], **EXACT)
    assert quiet.events == []
    assert loud.events == [{"frame": 1, "kind": "loud", "detail": "a user is loud"}]


def test_a_nodes_spectrum_comes_only_on_request_and_holds_the_users_power(driver):
    (asked,), (plain,) = (driver.stream([sounded(0)], spectrum=s, **EXACT) for s in (True, False))
    assert asked.spectrum.shape == (3, 3, 500, 1)
    np.testing.assert_allclose(asked.spectrum.sum(axis=(1, 2, 3)), user_power(asked.H_hat))
    assert plain.spectrum is plain.H_ahead is plain.memory is None


def test_a_plane_wave_peaks_where_the_manual_says():
    subband, _, column, row = np.ogrid[:6, :2, :4, :3]
    wave = np.exp(2j * np.pi * (-2 * subband / 6 + 1 * column / 4 + 2 * row / 3))
    H = np.broadcast_to(wave, (6, 2, 4, 3)).reshape(1, 6, 1, 24)
    vbl_bs.register("as-received")(lambda R, Q, noise_var: R)
    frame = vbl_bs.Frame(H, np.eye(24), 0.0, [0])
    (found,) = vbl_bs.stream([frame], algorithm="as-received", array="upa:4x3x2", spectrum=True)
    assert found.spectrum.shape == (1, 6, 4, 3)
    assert found.spectrum[0, 2, 1, 2] == pytest.approx(1)


def test_several_frames_in_the_users_axes_carry_their_predictions():
    frames = [sounded(0, subbands=1)] * 3
    R = np.stack([f.R[:, 0] for f in frames]).transpose(3, 2, 1, 0)
    given = {"axes": "pilot,rx,user,frame", "time": [0, 1, 3], "users": list("abc"), "predict": 1}
    found = vbl_bs.estimate(R, frames[0].Q[0, 0], 1e-3, [0, 0, 1], **given, **EXACT)
    np.testing.assert_allclose(found.H_ahead, found.H_hat)
    assert (found.H_ahead.shape, found.ahead_var.shape) == (R.shape, (3, 3))
    assert found.memory.states[0].endswith(b"2/2/3;")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"time": -1.0}, "time goes back from 0 s to -1 s"),
        ({"time": [1, 2]}, "time has 2 values"),
        ({"time": np.nan}, "time is nan"),
        ({"users": list("aab")}, "users repeats a name"),
        ({"users": list("ab")}, r"users has shape \(2,\)"),
        ({"uplink": np.ones((3, 2, 9))}, "uplink has shape"),
        ({"covariances": np.ones((9, 9))}, r"give \(8, 8\) for all users"),
        ({"covariances": np.tri(8)}, "not Hermitian"),
    ],
)
def test_a_bad_field_of_a_frame_is_named(fields, cause):
    frame = sounded(0, time=0.0)
    with pytest.raises(vbl_bs.InputError, match=cause):
        list(vbl_bs.stream([frame, replace(frame, **fields)], track=True, **EXACT))


def test_progress_is_told_of_the_rounds_within_a_frame(driver):
    told, slow = [], isinstance(driver, vbl_bs.BaseStation)
    faults = ["slow:0@1,frame=1,seconds=0.15"] * slow
    settings = Settings.parse(algorithm="sbl", max_rounds=5, tolerance=0, faults=faults)
    list(driver.run(small_frames(2), settings, lambda *news: told.append(news)))
    assert len({rounds for frame, rounds in told if frame == 1}) >= 3


@pytest.mark.parametrize(("factor", "events"), [(1, []), (10, ["noise-mismatch"])])
@pytest.mark.parametrize("snr_db", [5, -30])
@pytest.mark.filterwarnings("ignore:noise_var")
def test_a_noise_above_all_that_was_received_is_an_event(factor, events, snr_db):
    (frame,) = small_frames(snr_db=snr_db, subbands=8)
    Q = frame.Q * (np.arange(8) == 0)[:, None, None]  # a comb, whose gaps the user fills with zeros
    comb = replace(frame, R=frame.R * Q.any(axis=(1, 2))[:, None, None], Q=Q)
    for each in (frame, comb):
        each = replace(each, noise_var=factor * frame.noise_var)
        (found,) = vbl_bs.stream([each], algorithm="sbl", max_rounds=1)
        assert kinds(found) == events


def test_history_and_memory_survive_the_death_of_a_pu_and_of_the_ccu():
    frames, settings = [sounded(seed) for seed in range(6)], {"predict": 1, "window": 3, **EXACT}
    with vbl_bs.BaseStation(pus=2) as station:
        found = station.stream(frames, faults="kill:1@1,frame=2", **settings)
        for index, clean in enumerate(vbl_bs.stream(frames, **settings)):
            if index == 4:
                os.kill(station.ccu_pid, signal.SIGKILL)
            hit = next(found)
            np.testing.assert_allclose(hit.H_ahead, clean.H_ahead)
            assert hit.memory.states == clean.memory.states
            assert {2: "replay", 4: "ccu-lost"}.get(index) in [None, *kinds(hit)]
