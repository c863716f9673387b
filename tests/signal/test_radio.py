"""Each impairment has the size that its key gives, on every kind of source."""

import numpy as np
import pytest

from vbl_bs import InputError, Scenario
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source
from vbl_bs.signal.algebra import abs2

CELL = {"channel": "iid", "antennas": 400, "users": 400, "subbands": 3, "pilots": 2}
SMALL = {"channel": "iid", "antennas": 8, "users": 400, "subbands": 10, "pilots": 8}
EVERYTHING = {
    "port_phase_deg": 20,
    "port_gain_db": 1,
    "port_delay_ns": 3,
    "dead_ports": 1,
    "sounding_phase_deg": 360,
    "sounding_timing_ns": 30,
    "sounding_gain_db": 1,
    "lost_reports": 0.3,
    "subband_mhz": 1,
}


def factor(index=0, **keys):
    """What the radio multiplied the channel by: (K, S, M, N)."""
    return Scenario(**CELL, **keys).frame(0, index).H / Scenario(**CELL).frame(0, index).H


def spreads(responses):
    """Of the phase in degrees, the gain in dB and the delay in ns, over responses (count, 3)."""
    centre = responses[:, 1]
    delay = np.angle(responses[:, 2] / centre) / (2 * np.pi * 2.5e-3)
    return [np.angle(centre, deg=True).std(), (20 * np.log10(abs(centre))).std(), delay.std()]


def test_ports_have_the_spreads_asked_for_and_are_the_same_for_all_users_and_frames():
    keys = {"port_phase_deg": 20, "port_gain_db": 1, "port_delay_ns": 3}
    first = factor(**keys)
    assert spreads(first[0, :, 0].T) == pytest.approx([20, 1, 3], rel=0.1)
    np.testing.assert_allclose(factor(7, **keys), np.broadcast_to(first[:1, :, :1], first.shape))
    assert not np.isclose(factor(**keys, port_draw=1), first).any()
    assert (factor(dead_ports=5) == 0).all(axis=(0, 1, 2)).sum() == 5


def test_each_sounding_of_each_user_has_its_own_phase_gain_and_timing():
    keys = {"sounding_phase_deg": 30, "sounding_gain_db": 2, "sounding_timing_ns": 10}
    first = factor(**keys)
    assert spreads(first[:, :, 0, 0]) == pytest.approx([30, 2, 10], rel=0.1)
    np.testing.assert_allclose(first, np.broadcast_to(first[:, :, :1, :1], first.shape))
    assert not np.isclose(factor(1, **keys), first).any()
    assert all(Scenario(**{key: 1}).drifts for key in keys)
    assert not Scenario(port_phase_deg=20, lost_reports=0.1).drifts


@pytest.mark.parametrize("fault", ["lost_reports", "garbled_reports"])
def test_a_sounding_that_nobody_saw_keeps_the_drift_of_the_last_that_arrived(fault):
    keys = SMALL | {"sounding_phase_deg": 360, "sounding_timing_ns": 30}
    expected = Scenario(**keys).frame().drift
    for own, frame in zip(
        *(Scenario(**keys, **{fault: p}).frames(4) for p in (0, 0.5)), strict=True
    ):
        arrived = np.isfinite(frame.R[:, 0, 0, 0] + frame.disturbance[:, 0])
        expected[arrived] = own.drift[arrived]
        np.testing.assert_array_equal(frame.drift, expected)


def test_gaps_are_nan_and_leave_the_other_samples_as_they_were():
    whole = Scenario(**SMALL).frame(0, 1).R
    lost, missing, switched = (
        Scenario(**SMALL, **keys).frame(0, 1).R
        for keys in ({"lost_reports": 0.2}, {"missing_subbands": 0.2}, {"antenna_switching": True})
    )
    for R, axes in (lost, (1, 2, 3)), (missing, (2, 3)):
        assert np.isnan(R).all(axis=axes).mean() == np.isnan(R).mean() == pytest.approx(0.2, 0.2)
        assert (whole == R)[~np.isnan(R)].all()
    assert np.isnan(switched[:, :, 0]).all()
    assert (switched[:, :, 1] == whole[:, :, 1]).all()


def test_interference_raises_the_noise_on_its_share_of_the_subbands():
    frame = Scenario(**SMALL, interfered_subbands=0.25, interference_db=30).frame()
    noise = abs2(frame.R - frame.H @ frame.Q).mean(axis=(2, 3))
    assert (noise > 0.3).mean() == pytest.approx(0.25, rel=0.1)
    assert noise[noise > 0.3].mean() == pytest.approx(10.01, rel=0.05)
    assert frame.noise_var == pytest.approx(0.01)


def test_a_garbled_report_is_as_strong_as_a_good_one_and_unlike_it():
    frame = Scenario(**SMALL, garbled_reports=0.25).frame()
    errors = abs2(frame.R - frame.H @ frame.Q).mean(axis=(1, 2, 3))
    assert (errors > 0.1).mean() == pytest.approx(0.25, rel=0.2)
    assert errors[errors > 0.1].mean() == pytest.approx(2, rel=0.1)
    assert abs2(frame.R[errors > 0.1]).mean() == pytest.approx(1, rel=0.1)


def test_a_config_gives_each_subband_its_own_pilots_and_a_program_must_ask(channel_file):
    assert Scenario(**SMALL).frame().Q.shape == (8, 8)
    for keys in SMALL, channel_file, {"channels": "sample:uma-rays", "subbands": 10}:
        Q = open_source(Config.parse(keys)).frame(0, 0).Q
        assert len(Q) == 10
        assert not np.allclose(Q[0], Q[1])


def test_an_ideal_radio_sets_every_impairment_aside():
    ideal = Scenario(**SMALL, **EVERYTHING, ideal_radio=True)
    assert (ideal.frame().R == Scenario(**SMALL).frame().R).all()
    assert not ideal.drifts


def test_a_hopping_comb_sounds_every_subband_in_turn():
    frames = Scenario(**SMALL, comb=4, comb_hopping=True).frames(5)
    sounded = [np.flatnonzero(frame.Q.any(axis=(1, 2))).tolist() for frame in frames]
    assert sounded == [[0, 4, 8], [1, 5, 9], [2, 6], [3, 7], [0, 4, 8]]
    assert open_source(Config.parse(SMALL | {"comb": 4, "comb_hopping": True})).pilots_vary


def test_the_genie_of_rows_is_told_only_what_is_true():
    assert Scenario(port_gain_db=1).frame().support is None
    assert Scenario(lost_reports=0.1).frame().variances is None
    ideal, drifting = Scenario().frame(), Scenario(sounding_gain_db=3).frame()
    gains = abs2(drifting.H / ideal.H)[:, 0]
    np.testing.assert_allclose(drifting.variances, ideal.variances * gains)


@pytest.fixture
def channel_file(tmp_path):
    H = Scenario(**SMALL | {"users": 20}).frame().H
    np.savez(tmp_path / "h.npz", H=[H, H], axes="frame,user,subband,rx,tx")
    return {"channels": str(tmp_path / "h.npz")}


@pytest.mark.parametrize("kind", ["simulated", "rays", "channels"])
def test_every_source_is_impaired_and_its_later_channel_keeps_the_soundings_drift(
    kind, channel_file
):
    still = {"array": "upa:2x2x2", "antennas": 8, "subbands": 4, "speed_kmh": 0}
    keys = {
        "simulated": still | {"channel": "multipath"},
        "rays": still | {"channels": "sample:uma-rays"},
        "channels": channel_file,
    }[kind]
    source = open_source(Config.parse(keys | EVERYTHING | {"noise_var": 0}))
    frame = source.frame(0, 0)
    received = ~np.isnan(frame.R)
    assert 0 < received.mean() < 1
    np.testing.assert_allclose(frame.R[received], (frame.H @ frame.Q)[received])
    np.testing.assert_allclose(source.ahead(0, 0, 1), frame.H)
    assert not np.allclose(source.frame(0, 1).H, frame.H)


def test_a_delay_on_a_channel_file_needs_the_spacing_of_its_subbands(channel_file):
    with pytest.raises(InputError, match="set subband_mhz"):
        open_source(Config.parse(channel_file | {"port_delay_ns": 3}))
    with pytest.raises(InputError, match="no effect"):
        open_source(Config.parse(channel_file | {"subband_mhz": 1}))


@pytest.mark.parametrize("keys", [{"lost_reports": 10}, {"port_gain_db": -1}, {"dead_ports": 256}])
def test_an_impossible_radio_is_refused(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        Scenario(**keys).frame()
