"""Ray files and moving users, against the formula of the manual written out ray by ray."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import j0

from tests.support.saving import SAVERS
from vbl_bs import InputError, Scenario, nmse_db
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source
from vbl_bs.files.sources.ray_file import read_rays
from vbl_bs.signal.algebra import abs2, complex_normal

_rng, _SHAPE = np.random.default_rng(0), (3, 4, 5)
RAYS = {
    "gain": complex_normal(_rng, (*_SHAPE, 2, 2)),
    "azimuth": _rng.uniform(-1, 1, _SHAPE),
    "zenith": _rng.uniform(1, 2, _SHAPE),
    "delay": _rng.uniform(0, 1e-6, _SHAPE),
    "doppler": _rng.uniform(-11, 11, _SHAPE),
    "carrier_hz": 3.5e9,
}
PANEL = {"array": "upa:4x3x2", "subbands": 5, "subband_mhz": 0.2}


def formula(drop, metres=0.0):
    H = np.zeros((4, 5, 2, 24), complex)
    for user, ray, band, pol, col, row in np.ndindex(4, 5, 5, 2, 4, 3):
        gain, azimuth, zenith, delay, doppler = (RAYS[k][drop, user, ray] for k in list(RAYS)[:5])
        turns = (col * np.sin(zenith) * np.sin(azimuth) - row * np.cos(zenith)) / 2
        turns += doppler * metres - delay * band * 0.2e6
        H[user, band, :, (pol * 4 + col) * 3 + row] += gain[:, pol] * np.exp(2j * np.pi * turns)
    return H


@pytest.fixture
def source(tmp_path):
    def opened(name="plain.npz", rays=RAYS, **keys):
        SAVERS[name](tmp_path / name, **{k: v for k, v in rays.items() if v is not None})
        return open_source(Config.parse({"channels": str(tmp_path / name)} | PANEL | keys))

    return opened


@pytest.mark.parametrize("name", SAVERS)
def test_each_drop_is_a_frame(source, name):
    opened = source(name)
    assert opened.length == 3
    np.testing.assert_allclose(opened.frame(0, 2).H, formula(2), atol=1e-12)


def test_moving_users_stay_in_their_drop_and_each_trial_takes_the_next(source):
    opened = source(speed_kmh=36, frame_ms=2, carrier_ghz=7)  # 0.02 m a frame, twice the Doppler
    np.testing.assert_allclose(opened.frame(0, 5).H, formula(0, 5 * 0.04), atol=1e-12)
    index = opened.trial(4, 8)[3]
    np.testing.assert_allclose(opened.frame(0, index).H, formula(1, 3 * 0.04), atol=1e-12)
    np.testing.assert_allclose(opened.ahead(0, index, 1.5), formula(1, 4.5 * 0.04), atol=1e-12)


def test_a_part_can_be_selected_and_one_drop_needs_no_axis(source):
    expected = formula(1)[1:3, :, :, :12]
    chosen = source(array="upa:4x3", select={"drop": 1, "user": "1:3"})
    alone = source("v5.mat", {k: v[1, 1:3] for k, v in list(RAYS.items())[:4]}, array="upa:4x3")
    for opened in (chosen, alone):
        np.testing.assert_allclose(opened.frame(0, 0).H, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "keys", "cause"),
    [
        ({"azimuth": np.degrees(RAYS["azimuth"])}, {}, "azimuth .* in radians"),
        ({"delay": 1e9 * RAYS["delay"]}, {}, "delay .* in seconds"),
        ({"gain": RAYS["gain"][..., 0]}, {}, "gain has shape"),
        ({"gain": RAYS["gain"][..., :1]}, {}, "more polarisations"),
        ({"zenith": None}, {}, "no zenith"),
        ({"doppler": None}, {"speed_kmh": 3}, "no doppler"),
        ({"carrier_hz": None}, {"carrier_ghz": 28}, "carrier_hz"),
        ({}, {"users": 2}, "users would have no effect"),
    ],
)
def test_rays_that_cannot_be_right_are_refused(source, changes, keys, cause):
    with pytest.raises(InputError, match=cause):
        source(rays=RAYS | changes, **keys).scan(1)


@pytest.mark.parametrize(
    ("package", "array", "origin"),
    [("sionna-rt", "upa:4x2x2", (1.5, 0.5)), ("deepmimo", "upa:4x2", (0, 1))],
)
def test_the_manuals_recipes_give_each_tracers_own_channel(source, package, array, origin):
    rays = dict(np.load(Path(__file__).parent / f"fixtures/{package}-rays.npz"))
    theirs, (col, row) = rays.pop("theirs"), origin
    across, up = np.sin(rays["zenith"]) * np.sin(rays["azimuth"]), np.cos(rays["zenith"])
    rays["gain"] = rays["gain"] * np.exp(-1j * np.pi * (col * across - row * up))[..., None, None]
    opened = source(rays=rays, array=array, subband_mhz=1, speed_kmh=3.6, frame_ms=20)
    assert nmse_db(np.stack([frame.H for frame in opened.frames(len(theirs), 0)]), theirs) < -50
    used = rays["gain"].any(axis=(2, 3))
    assert used.sum(axis=1).min() > 3
    assert abs(rays["doppler"] - rays.get("traced_doppler", rays["doppler"]))[used].max() < 0.01


def test_a_simulated_user_fades_as_clarkes_model_says():
    cell = Scenario(channel="multipath", antennas=16, users=200, speed_kmh=30, carrier_ghz=2)
    first, *later = (frame.H for frame in cell.frames(5))
    turns = 30 / 3.6 * 0.005 * np.arange(1, 5) / 0.15
    found = [np.vdot(first, H).real / abs2(first).sum() for H in later]
    np.testing.assert_allclose(found, j0(2 * np.pi * turns), atol=0.06)
    a, b = Scenario(channel="multipath", antennas=16, speed_kmh=0).frames(2)
    assert (a.H == b.H).all()
    assert (a.R != b.R).all()


def test_a_time_axis_is_a_sequence_with_a_known_future(tmp_path):
    H = complex_normal(_rng, (2, 6, 4, 2, 16))
    np.save(tmp_path / "H.npy", H)
    keys = {"channels": str(tmp_path / "H.npy"), "axes": "frame,time,user,rx,tx"}
    opened = open_source(Config.parse(keys))
    indices = opened.trial(1, 4)
    assert all((H[1, t] == opened.frame(0, i).H).all() for t, i in enumerate(indices))
    assert (opened.ahead(0, indices[3], 2)[:, 0] == H[1, 5]).all()
    assert opened.ahead(0, 5, 1) is opened.ahead(0, 0, 0.5) is None


@pytest.mark.parametrize("name", ["plain.npz", "v5.mat"])
def test_a_scenario_of_rays_gives_the_frames_of_their_file(source, tmp_path, name):
    keys = {"speed_kmh": 10, "port_phase_deg": 20, "support_frames": 2}
    rays = RAYS | {"groups": np.array([0, 0, 1, 1])}
    expected = source(name, rays, **keys).frame(1, 3)
    for given in rays, read_rays(tmp_path / name):
        *_, frame = Scenario.from_rays(given, **PANEL, **keys).frames(4, seed=1)
        for field in "R", "Q", "H", "noise_var", "groups":
            np.testing.assert_array_equal(getattr(frame, field), getattr(expected, field))


@pytest.mark.parametrize(
    ("rays", "keys", "cause"),
    [
        (RAYS | {"delay": RAYS["delay"][0]}, {}, "and delay"),
        (RAYS | {"zenith": np.degrees(RAYS["zenith"])}, {}, "radians"),
        ({"gain": RAYS["gain"]}, {}, "no azimuth"),
        ("sample:uma-rays", {}, "read_rays"),
        (RAYS, {"subband": 4}, "subbands"),
        (RAYS, {"downtilt_deg": 4}, "set subarray"),
    ],
)
def test_a_scenario_refuses_what_are_not_rays(rays, keys, cause):
    with pytest.raises(InputError, match=cause):
        Scenario.from_rays(rays, **keys).frame()


def test_another_carrier_is_said_to_change_only_the_doppler_shifts(source):
    (note,) = source(carrier_ghz=28).notes
    assert "only the Doppler" in note
    assert "3.5 GHz" in note
    assert not source(carrier_ghz=3.5).notes


def test_known_covariances_are_the_means_over_a_long_walk(source):
    keys = {"speed_kmh": 100, "frame_ms": 37, "port_phase_deg": 40, "sounding_timing_ns": 300}
    opened = source(known_covariances=True, **keys)
    frame = opened.frame(0, 0)
    H = np.stack([opened.ahead(0, 0, step) for step in range(400)])
    of_ports = np.einsum("fksmn,fksmo->kno", H.conj(), H) / (400 * 5 * 2)
    of_band = np.einsum("fksmn,fktmn->kst", H.conj(), H) / (400 * 2 * 24)
    assert nmse_db(frame.covariances, of_ports) < -25
    assert nmse_db(frame.subband_covariances, of_band) < -25


def test_a_port_is_the_phased_sum_of_its_subarrays_elements(source):
    elements = source(array="upa:4x6x2", row_spacing=0.8).frame(0, 0).H
    ports = source(row_spacing=0.8, subarray=2, downtilt_deg=12).frame(0, 0).H
    weights = np.exp(2j * np.pi * 0.8 * np.arange(2) * np.cos(np.radians(102))) / np.sqrt(2)
    np.testing.assert_allclose(ports, elements.reshape(4, 5, 2, 24, 2) @ weights, atol=1e-12)


def test_a_panel_of_twice_the_spacing_is_every_second_element(source):
    close = source(array="upa:7x5x2").frame(0, 0).H.reshape(4, 5, 2, 2, 7, 5)
    wide = source(column_spacing=1, row_spacing=1).frame(0, 0).H
    np.testing.assert_allclose(wide, close[..., ::2, ::2].reshape(wide.shape), atol=1e-12)


@pytest.mark.parametrize("name", ["uma", "umi", "munich"])
def test_each_sample_has_four_drops_of_users_at_unit_power(name):
    gain = read_rays(f"sample:{name}-rays")["gain"]
    assert abs2(gain).sum(axis=2).mean(axis=(2, 3)) == pytest.approx(np.ones((4, 20)), rel=1e-3)
