"""Real radios and several horizons, through options, the summary and result files."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.image import imread

import vbl_bs
from tests.support.common import small_frames
from tests.support.saving import SAVERS, observations
from vbl_bs.files.archive import Archive
from vbl_bs.lab.scoring import Scored
from vbl_bs.signal.algebra import complex_normal
from vbl_bs.signal.metrics import aligned
from vbl_bs.station.in_process import InProcess

MOVING = (
    "run --channels sample:uma-rays --select user=:2 --array upa:2x2x2 --set subbands=6 "
    "--set speed_kmh=3 --set pilots=4 --frames 4"
)
SIGNS = np.resize([1.0, -1.0], 8)
PORTS = vbl_bs.Calibration(
    np.where(np.arange(8) < 2, -60, SIGNS), np.pi + SIGNS / 10, 0.00108 * SIGNS, np.zeros((3, 8))
)


@pytest.fixture
def starts(monkeypatch):
    """Every estimate has ``PORTS``. This lists the settings that each run was given."""
    seen, run = [], InProcess.run

    def calibrated(self, frames, settings, *more):
        seen.append(settings)
        for estimate in run(self, frames, settings, *more):
            estimate.calibration = PORTS
            yield estimate

    monkeypatch.setattr(InProcess, "run", calibrated)
    return seen


@pytest.mark.parametrize("name", ["result.npz", "result.mat", "result.h5"])
def test_the_ports_are_told_saved_in_the_users_order_and_taken_back(cli, starts, name):
    line = f"{MOVING} --frames 1 --ports col,row,pol"
    text = cli.text(f"{line} -o {name}")
    assert "found 6 degrees, 1.0 dB, 3.0 ns apart; dead: 0, 2" in text
    theirs = PORTS.table.reshape(6, 2, 2, 2).transpose(0, 2, 3, 1).reshape(6, 8)
    np.testing.assert_array_equal(Archive(name, {}).load("calibration"), theirs)
    cli.text(f"{line} --calibration {name}")
    cli.text(f"estimate {name} --calibration {name}")
    assert [settings.calibration for settings in starts] == [None, PORTS, PORTS]
    assert "is an input" in cli.refusal(f"{line} --calibration {name} -o {name}")
    assert "calibration of 64 ports" in cli.refusal(f"run small.toml --calibration {name}")


def test_the_plot_gains_a_row_for_the_ports(cli, starts):
    cli.text(f"{MOVING} --frames 1 --algorithm sbl --plot frame.png")
    assert imread("frame.png").shape[:2] == (9 * 130, 12 * 130)


def test_a_result_without_ports_is_no_calibration(cli):
    assert cli.result("run small.toml --algorithm sbl")[0]["ports"] is None
    assert "there is no calibration" in cli.refusal("run small.toml --calibration result.npz")


def test_the_uplinks_carrier_reaches_the_estimator(cli, starts):
    cli.text(f"{MOVING} --frames 1 --uplink-ratio 0.91")
    assert starts[0].uplink_ratio == 0.91


@pytest.mark.parametrize("name", ["plain.npz", "v73.mat"])
def test_nan_in_r_was_not_received(cli, name):
    (frame,) = small_frames(subbands=4, subband_pilots="same")
    R = frame.R.copy()
    R[0], R[1:, 2] = np.nan, np.nan
    SAVERS[name](name, **observations(frame) | {"R": R})
    line = f"estimate {name} --axes user,subband,rx,pilot --algorithm kalman"
    summary, result = cli.result(line)
    expected = vbl_bs.estimate(
        R, frame.Q, frame.noise_var, frame.groups, axes="user,subband,rx,pilot", algorithm="kalman"
    )
    np.testing.assert_allclose(result["H_hat"], expected.H_hat, atol=1e-9)
    assert (summary["missing_share"], summary["users_not_estimated"]) == (11 / 32, [0])
    assert "reading" not in {event["kind"] for event in summary["events"]}
    assert "34.4% of the samples were not received" in cli.text(line)
    assert cli.json(f"inspect {name} --axes user,subband,rx,pilot")["sizes"]["users"] == 8


@pytest.mark.parametrize("name", ["result.npz", "result.h5", "result.mat --mat73"])
def test_several_horizons_lead_the_axes_and_each_has_its_score(cli, name):
    several = cli.json(f"{MOVING} --algorithm kalman --predict 0.5,2 -o {name}")
    stored = Archive(name.split()[0], {})
    assert (several["predict"], stored.load("ahead_var").shape) == ([0.5, 2], (2, 4, 2))
    for place, horizon in enumerate([0.5, 2]):
        summary, result = cli.result(f"{MOVING} --algorithm kalman --predict {horizon}")
        if name != "result.npz":
            np.testing.assert_allclose(stored.load("H_ahead")[place], result["H_ahead"], atol=1e-4)
        for key in ("ahead_nmse_db", "held_nmse_db"):
            assert several[key][place] == pytest.approx(summary[key], abs=0.01)
    assert cli.text(f"{MOVING} --algorithm kalman --set predict=[0.5,2]").count("  Ahead") == 2


def test_a_prediction_is_scored_up_to_a_phase_a_timing_and_a_gain():
    rng = np.random.default_rng(0)
    H, error = complex_normal(rng, (2, 5, 30, 2, 8))
    error -= (
        H
        * (np.sum(H.conj() * error, (1, 2, 3)) / np.sum(abs(H) ** 2, (1, 2, 3)))[
            :, None, None, None
        ]
    )
    turns = rng.random((5, 1)) + rng.uniform(-0.4, 0.4, (5, 1)) * np.arange(30)
    drift = (rng.uniform(0.1, 9, (5, 1)) * np.exp(2j * np.pi * turns))[..., None, None]
    assert vbl_bs.nmse_db(aligned(H * drift, H)[None], H[None]) < -70
    found = vbl_bs.nmse_db(aligned((H + 0.1 * error) * drift, H)[None], H[None])
    assert found == pytest.approx(-20, abs=0.3)
    assert not aligned(0 * H, H).any()


def test_where_soundings_drift_the_summary_says_how_it_scores(cli):
    H = complex_normal(np.random.default_rng(0), (2, 6, 1, 4))
    turns = np.arange(3)[:, None, None] * (0.3 + 0.07 * np.arange(6))
    np.save("H.npy", H * np.exp(2j * np.pi * turns)[..., None, None])
    line = "run --channels H.npy --set pilots=8 --set pilot_kind=qpsk --set snr_db=60 --predict 1"
    plain, drifting = cli.json(line), cli.json(f"{line} --set sounding_phase_deg=360")
    assert (plain["up_to_drift"], drifting["up_to_drift"]) == (False, True)
    assert drifting["held_nmse_db"] < -20 < 0 < plain["held_nmse_db"]
    assert "up to a phase, a timing and a gain" in cli.text(f"{line} --set sounding_gain_db=1")


@pytest.mark.parametrize("command", ["estimate", "run --channels"])
def test_time_stamps_reach_the_tracker_and_the_result(cli, command):
    frames, seconds = small_frames(3), np.array([0, 0.004, 0.01])
    np.savez("in.npz", **observations(frames), t=seconds, coarse=np.float32(1.7e9 + seconds))
    summary, result = cli.result(f"{command} in.npz --var time=t --track")
    assert summary["time_stamps"]
    np.testing.assert_array_equal(result["time"], seconds)
    assert "time" in cli.refusal(f"{command} in.npz --var time=coarse --track")
    cli.text(f"{command} in.npz --var time=coarse")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "20 rademacher pilots a subband (different on each)"),
        ("--set subband_pilots=same --set pilot_kind=qpsk", "qpsk pilots a subband (same on each)"),
        ("--set comb=2", "on one subband in 2"),
        ("--pilots Q.npy", "4 given pilots a subband (same on each)"),
    ],
)
def test_the_summary_names_the_pilots(cli, options, words):
    np.save("Q.npy", np.eye(64, 4))
    Path("small.toml").write_text(Path("small.toml").read_text().replace("pilots = 20", ""))
    pilots = "" if "Q.npy" in options else "--set pilots=20"
    assert words in cli.text(f"run small.toml --set subbands=4 --algorithm ls {pilots} {options}")


def test_a_lost_report_is_scored_as_the_prediction_that_it_is():
    H = complex_normal(np.random.default_rng(0), (2, 6, 1, 4))
    R = np.stack([np.ones((6, 1, 3)), np.full((6, 1, 3), np.nan)])
    frame, estimate = vbl_bs.Frame(R, None, H=H), SimpleNamespace(H_hat=-H)
    steady, drifting = (Scored(frame, estimate, None, [], drifts) for drifts in (False, True))
    np.testing.assert_allclose([steady.errors, drifting.errors], [[4, 4], [4, 0]], atol=1e-6)
