"""``run`` and ``estimate`` in this process: what they compute, print and write."""

import json
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import scipy.io
from matplotlib.image import imread

import vbl_bs
from tests.support.common import inputs, small_frames
from tests.support.saving import observations
from vbl_bs.files.archive import Archive
from vbl_bs.files.paths import CONFIGS
from vbl_bs.signal.algebra import complex_normal


def test_the_summary_is_that_of_the_api_on_the_same_frames(cli):
    summary, result = cli.result("run small.toml --seed 5 --algorithm DVBL --bits 5")
    frames = small_frames(2, seed=5)
    estimates = list(vbl_bs.stream(frames, algorithm="dvbl", bits=5))
    H_hat, H = np.stack([e.H_hat for e in estimates]), np.stack([f.H for f in frames])
    np.testing.assert_array_equal(result["H_hat"], H_hat)
    assert summary["nmse_db"] == pytest.approx(vbl_bs.nmse_db(H_hat, H))
    assert summary["genie_nmse_db"] < summary["nmse_db"] > summary["oracle_nmse_db"]
    assert summary["rounds"] == np.mean([e.rounds for e in estimates])
    for key in ("message_bytes", "observation_bytes", "broadcast_bytes"):
        assert summary[key] == sum(getattr(e, key) for e in estimates) > 0
    text = cli.text("run small.toml --seed 5 --algorithm dvbl --bits 5")
    assert f"{summary['nmse_db']:.2f} dB  (oracle LS {summary['oracle_nmse_db']:.2f} dB" in text


def test_a_result_carries_its_version_settings_and_seed(cli):
    summary, result = cli.result("run small.toml --seed 7 --set snr_db=10 --set max_rounds=9")
    settings = json.loads(str(result["settings"]))
    assert (result["format_version"], result["seed"]) == (1, 7)
    assert (settings["scenario"]["snr_db"], settings["scenario"]["leakage"]) == (10, 0.01)
    assert (settings["estimator"]["max_rounds"], settings["estimator"]["bits"]) == (9, "auto")
    assert json.loads(str(result["summary"]))["nmse_db"] == summary["nmse_db"]


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_config_runs_by_name(cli, config):
    part = " --select user=:2 --set subbands=8" * config.stem.startswith("nr")
    assert cli.json(f"run {config.stem} --frames 1{part}")["nmse_db"] < 0


def test_the_summary_says_which_bits_were_used_and_when_they_limit_the_accuracy(cli):
    line = "run small.toml --algorithm sbl --set snr_db=40"
    chosen, text = cli.json(line)["bits"], cli.text(line)
    assert f"{chosen} bits (auto)" in text
    assert "bits-limit" not in text
    assert cli.text(f"{line} --bits 4").count("bits-limit") == 1


@pytest.mark.parametrize("output", ["out.npz", "out.mat", "out.mat --mat73", "out.h5"])
def test_the_trace_is_written(cli, output):
    cli.text(f"run small.toml --algorithm dvbl --set trace=true -o {output}")
    *_, last = vbl_bs.stream(small_frames(2), algorithm="dvbl", trace=True)
    stored = Archive(output.split()[0], {})
    assert last.trace
    for name, value in last.trace.items():
        np.testing.assert_array_equal(stored.load(f"trace_{name}"), value)


def test_a_small_full_disk_is_told_in_its_own_units(cli, monkeypatch):
    monkeypatch.setattr("vbl_bs.files.results.disk_usage", lambda _: SimpleNamespace(free=20_000))
    assert "151.6 kB, and its disk has 20.0 kB" in cli.refusal("run small.toml -o out.npz")


def test_the_3gpp_sample_runs_from_anywhere(cli):
    assert cli.json("estimate sample:uma")["nmse_db"] < -4


@pytest.mark.parametrize("output", ["out.npz", "out.mat", "out.mat --mat73", "'é out.h5'"])
@pytest.mark.parametrize(
    "changes",
    ["", "--frames 1", "--set subbands=2 --set subband_pilots=different --set fresh_pilots=true"],
)
def test_the_result_of_a_run_is_a_file_of_observations(cli, output, changes):
    ran = cli.json(f"run small.toml {changes} -o {output}")
    again = cli.json(f"estimate {output.removesuffix('--mat73')}")
    assert again["nmse_db"] == pytest.approx(ran["nmse_db"])


@pytest.mark.parametrize("axes", ["user,pilot,frame,rx", "pilot,rx,user,frame"])
def test_each_format_holds_h_hat_in_the_axes_of_r(cli, axes):
    arrays = observations(small_frames(3))
    order = [["frame", "user", "rx", "pilot"].index(axis) for axis in axes.split(",")]
    del arrays["H"]
    np.savez("in.npz", **arrays | {"R": arrays["R"].transpose(order)})
    expected = vbl_bs.estimate(**arrays).H_hat.transpose(order)
    for output in ("out.npz", "out.h5", "out.mat", "out73.mat --mat73"):
        cli.text(f"estimate in.npz --axes {axes} -o {output}")
    with np.load("out.npz") as npz, h5py.File("out.h5") as h5, h5py.File("out73.mat") as mat73:
        stored = mat73["H_hat"][()].T
        found = [npz["H_hat"], h5["H_hat"][()], stored["real"] + 1j * stored["imag"]]
        assert npz["axes"] == axes.replace("pilot", "tx")
        assert npz["groups"].shape == (3, 8)
    assert scipy.io.matlab.matfile_version("out73.mat") == (2, 0)
    for H_hat in [*found, scipy.io.loadmat("out.mat")["H_hat"]]:
        np.testing.assert_allclose(H_hat, expected, atol=1e-9)


def test_npy_files_and_options_stand_in_for_one_file(cli):
    (frame,) = small_frames()
    np.save("received.npy", frame.R)
    np.save("sent.npy", frame.Q)
    summary, result = cli.result("estimate received.npy --pilots sent.npy --noise-var 0.01")
    np.testing.assert_allclose(result["H_hat"], vbl_bs.estimate(frame.R, frame.Q, 0.01).H_hat)
    assert (summary["nmse_db"], summary["grouping"]) == (None, "learned")
    actual = vbl_bs.nmse_db(result["H_hat"], frame.H)
    assert summary["predicted_nmse_db"] == pytest.approx(actual, abs=3)


def test_a_run_sounds_with_the_users_own_pilots(cli):
    Q = np.random.default_rng(0).choice([-1, 1], (30, 64))
    scipy.io.savemat("pilots.mat", {"P": Q})
    np.save("H.npy", small_frames()[0].H)
    summary, result = cli.result("run --channels H.npy --pilots pilots.mat")
    np.testing.assert_array_equal(result["Q"], Q.T)
    assert summary["pilots"] == 30
    assert vbl_bs.nmse_db(result["R"], result["H"] @ Q.T) == pytest.approx(-20, abs=1.5)


def test_a_dictionary_serves_a_channel_that_is_sparse_in_it(cli):
    (frame,) = small_frames()
    U = np.linalg.qr(complex_normal(np.random.default_rng(0), (64, 64)))[0]
    np.savez("in.npz", H=frame.H @ U, groups=frame.groups)
    np.save("basis.npy", U.conj().T @ np.fft.fft(np.eye(64)))
    line = "run --channels in.npz --set pilots=24"
    assert cli.json(f"{line} --dictionary basis.npy")["nmse_db"] < -15 < cli.json(line)["nmse_db"]


def test_blind_use_ignores_wrong_side_information(cli):
    (frame,) = small_frames()
    np.savez("in.npz", **observations(frame) | {"noise_var": 5.0, "groups": np.arange(8)})
    summary, result = cli.result("estimate in.npz --blind --clusters 2")
    assert (summary["noise_learned"], summary["clusters"]) == (True, 2)
    assert result["noise_var"].max() < 0.1
    assert summary["nmse_db"] < -12


def test_covariances_in_the_file_form_the_clusters(cli):
    (frame,) = small_frames()
    labels = np.array([0, 1, 1, 0, 1, 0, 0, 1])
    covariances = np.stack([np.diag(1.0 * (np.arange(64) // 8 == label)) for label in labels])
    np.savez("in.npz", R=frame.R, Q=frame.Q, covariances=covariances)
    groups = cli.result("estimate in.npz --clusters 2")[1]["groups"]
    np.testing.assert_array_equal(groups == groups[0], labels == 0)


def test_tracking_gains_where_the_scatterers_stay(cli):
    line = "run small.toml --frames 8 --set support_frames=0 --set pilots=9 --set fresh_pilots=true"
    assert cli.json(f"{line} --track")["nmse_db"] < cli.json(line)["nmse_db"] - 1


@pytest.mark.parametrize("truth", [True, False])
@pytest.mark.parametrize("scenario", ["", "--array upa:8x4x2", "--set subbands=4"])
def test_the_plot_is_drawn(cli, truth, scenario):
    cli.text(f"run small.toml --frames 1 {scenario} --algorithm sbl --set max_rounds=2 -o in.npz")
    cli.text("estimate in.npz --set max_rounds=3 --plot plot.png" + " --var H=" * (not truth))
    assert imread("plot.png").std() > 0.1
    assert not list(Path().glob(".*"))


def test_options_override_set_and_set_overrides_the_file(cli):
    summary = cli.json("run small.toml --set frames=1 --set bits=3 --bits none")
    assert (summary["frames"], summary["bits"]) == (1, None)
    (frame,) = small_frames()
    H_hat = vbl_bs.estimate(*inputs(frame), bits=None).H_hat
    assert summary["nmse_db"] == pytest.approx(vbl_bs.nmse_db(H_hat, frame.H))


def test_results_and_pilots_are_in_the_users_own_port_order(cli):
    (frame,) = small_frames(array="upa:8x4x2")
    theirs = np.arange(64).reshape(2, 8, 4).transpose(1, 2, 0).ravel()
    H, Q = frame.H[..., theirs], frame.Q[theirs]
    np.savez("in.npz", **observations(frame) | {"H": H, "Q": Q})
    options = "in.npz --array upa:8x4x2 --ports col,row,pol"
    expected = vbl_bs.estimate(*inputs(frame), array="upa:8x4x2").H_hat[..., theirs]
    np.testing.assert_allclose(cli.result(f"estimate {options}")[1]["H_hat"], expected, atol=1e-9)
    _, ran = cli.result(f"run --pilots in.npz --channels {options}")
    assert (ran["H"] == H).all() and (ran["Q"] == Q).all()  # noqa: PT018
    assert vbl_bs.nmse_db(ran["H_hat"], H) < -12


def test_a_long_frame_shows_its_rounds(cli, monkeypatch):
    monkeypatch.setattr("vbl_bs.cli.progress._LOG_SECONDS", 0)
    assert "dvbl: 0 of 1 (frame 0, round 3)" in cli("run small.toml --frames 1 --algorithm dvbl")[2]


@pytest.mark.parametrize("given", ["--train site.mat --train-axes tx,user", "--var covariances=C"])
def test_one_covariance_serves_all_users_as_in_the_formula_for_lmmse(cli, given):
    rng = np.random.default_rng(0)
    rows = complex_normal(rng, (408, 4)) @ complex_normal(rng, (4, 32))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    C = rows[8:].conj().T @ rows[8:]
    scipy.io.savemat("site.mat", {"past": rows[8:].T * np.logspace(0, 3, 400)})
    np.savez("in.npz", H=rows[:8, None], C=C, groups=np.arange(8))
    line = f"run --channels in.npz --array upa:8x4 --ports row,col,pol --algorithm lmmse {given}"
    _, result = cli.result(f"{line} --set snr_db=40")
    R, Q, C = result["R"], result["Q"], C / 400
    gram = Q.conj().T @ C @ Q + result["noise_var"].mean() * np.eye(8)
    assert vbl_bs.nmse_db(result["H_hat"], R @ np.linalg.solve(gram, Q.conj().T @ C)) < -35


def test_training_on_the_scored_channels_is_remarked_on(cli):
    line = "run --channels sample:uma-rays --frames 1 --algorithm lmmse"
    assert "flatters" in cli.text(f"{line} --train sample:uma-rays")
    assert cli.json(f"{line} --train sample:uma-rays")["nmse_db"] < cli.json(line)["nmse_db"]
    assert "64 antennas, not 256" in cli.refusal(f"{line} --train sample:uma")


MOVING = "run nr-moving --frames 6 --select user=:4 --set subbands=8 --set speed_kmh=30"


def test_a_prediction_is_written_and_scored_beside_the_last_estimate(cli):
    summary, result = cli.result(f"{MOVING} --set pilots=16 --predict 1")
    later = cli.result(f"{MOVING} --frames 7 --set pilots=1")[1]["H"][1:]
    assert summary["ahead_nmse_db"] == pytest.approx(vbl_bs.nmse_db(result["H_ahead"], later))
    assert summary["held_nmse_db"] == pytest.approx(vbl_bs.nmse_db(result["H_hat"], later))
    assert summary["ahead_nmse_db"] < summary["held_nmse_db"]
    assert result["ahead_var"].shape == (6, 4)
    assert (result["ahead_var"] > 0).all()


@pytest.mark.parametrize("kind", ["designed", "designed-phase"])
def test_designed_pilots_are_those_of_the_last_estimate(cli, kind, monkeypatch):
    designs, design = [], vbl_bs.design_pilots
    monkeypatch.setattr(
        vbl_bs, "design_pilots", lambda *a, **k: designs.append(design(*a, **k)) or designs[-1]
    )
    summary, result = cli.result(f"{MOVING} --set pilot_kind={kind}")
    assert len(designs) == 5
    assert all((sent == Q).all() for sent, Q in zip(result["Q"][1:], designs, strict=True))
    assert (np.ptp(abs(result["Q"])) < 1e-6) == (kind == "designed-phase")
    again = cli.json("estimate result.npz --track")
    assert again["nmse_db"] == pytest.approx(summary["nmse_db"], abs=0.1)
