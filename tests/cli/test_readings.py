"""A misreading is refused or remarked on, and the option that is offered mends it."""

import re
from functools import cache

import numpy as np
import pytest

from tests.support.saving import SAVERS, save_mat5
from vbl_bs import Scenario, nmse_db
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.inspection.checks import check_reading
from vbl_bs.files.inspection.search import best_reading
from vbl_bs.files.sources import open_source
from vbl_bs.signal.algebra import complex_normal

QUICK = "--algorithm sbl --set max_rounds=1 --set grouping=random"


@cache
def uma(frames=1, **keys):
    """H (frame, user, [subband,] rx, tx) from the shipped rays."""
    source = open_source(Config.parse({"channels": "sample:uma-rays"} | keys))
    return np.stack([frame.H for frame in source.frames(frames, 0)])


def noise(*shape):
    return complex_normal(np.random.default_rng(shape), shape)


def notes(cli, line):
    events = cli.json(f"{line} {QUICK}")["events"]
    return [event["detail"] for event in events if event["kind"] == "reading"]


def offered(cli, line):
    """The options of the first note, which must then go away."""
    options = notes(cli, line)[0].partition(": use ")[2]
    assert not [note for note in notes(cli, f"{line} {options}") if ": use " in note]
    return options


def inspected(cli, line):
    """The options that inspect adds, or None if it gives no command."""
    command = cli.json(f"inspect {line}")["command"]
    return command and command.partition(line.split()[0])[2].strip()


def first_axes(cli, line):
    return re.search(r"--axes (\S+)", cli.refusal(line))[1]


@pytest.mark.parametrize("axes", ["subband,time,rx,tx", "time,subband,rx,tx", "subband,rx,tx"])
def test_one_users_resource_grid_is_refused_with_the_right_order(cli, axes):
    keys = {"subbands": 72, "subband_mhz": 0.03, "frame_ms": 0.036, "speed_kmh": 60}
    grid = uma(14, antennas=32, **keys)[:, 7]
    orders = {"subband,time,rx,tx": grid.swapaxes(0, 1), "time,subband,rx,tx": grid}
    np.save("H.npy", orders.get(axes, grid[0]))
    assert first_axes(cli, "run --channels H.npy") == axes


def test_a_resource_grid_whose_shape_raises_no_doubt_draws_a_note(cli):
    np.save("H.npy", uma(subbands=50, subband_mhz=0.03)[0, 7])
    assert "one user's subcarriers" in notes(cli, "run --channels H.npy")[0]


@pytest.mark.parametrize(("rx", "tx"), [(16, 64), (4, 32), (8, 128)])
def test_the_drops_of_one_link_are_refused_and_draw_no_wrong_advice(cli, rx, tx):
    link = {"users": 1, "clusters": 1, "user_antennas": rx, "antennas": tx, "support_frames": 0}
    frames = Scenario(channel="multipath", **link).frames(51)
    save_mat5("a.mat", hest=np.stack([frame.H[0] for frame in frames], axis=2))
    assert "ambiguous" in cli.refusal("run --channels a.mat")
    assert inspected(cli, "a.mat") is None


@pytest.mark.parametrize(
    "shape",
    [
        (6, 2, 64),
        (100, 2, 64),
        (128, 1, 32),
        (20, 16, 64),
        (32, 2, 100),
        (24, 14, 2, 64),
        (5, 1, 8),
    ],
)
@pytest.mark.parametrize("resemblance", [0, 30])
def test_the_documented_order_runs_however_alike_the_users_are(cli, shape, resemblance):
    H = noise(*shape) + resemblance * np.exp(0.7j * np.arange(shape[-1]))
    Q = noise(shape[-1], shape[-1] // 2)
    np.savez("a.npz", R=H @ Q, Q=Q, H=H)
    np.savez("conjugate.npz", R=H @ Q.conj(), Q=Q, H=H)
    for line in ("run --channels a.npz --frames 1", "estimate a.npz"):
        assert not [note for note in notes(cli, line) if "above 0 dB" not in note]
    axes = "frame," * (len(shape) - 3) + "user,rx,pilot"
    assert offered(cli, f"estimate conjugate.npz --axes {axes}") == "--conjugate Q"


def test_named_axes_are_kept_but_remarked_on(cli):
    np.save("H.npy", uma(antennas=32)[0, :16])
    assert "station has 2 antennas" in notes(cli, "run --channels H.npy --axes user,tx,rx")[0]


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
def test_doubtful_axes_of_a_channel_are_not_guessed(cli, order):
    save_mat5("a.mat", H=uma()[0].transpose(order))
    assert inspected(cli, "a.mat") is None
    assert "cannot tell which is which" in cli.text("inspect a.mat")


@pytest.mark.parametrize("users", [1, 6])
def test_an_uplink_is_told_how_to_be_read(cli, users):
    H = uma(subbands=3)[:, :users]
    np.save("up.npy", H.transpose(0, 4, 1, 3, 2)[:, None, :, :, :, None])
    line = "run --channels up.npy --layout sionna"
    assert "looks like an uplink" in cli.refusal(line)
    assert (cli.result(f"{line} --axes {first_axes(cli, line)} {QUICK}")[1]["H"] == H).all()


def test_real_and_imaginary_parts_may_be_an_axis_of_r_and_q(cli):
    H, Q = uma()[0, :, 0], noise(64, 48)
    R = H @ Q
    np.savez("whole.npz", R=R[:, None], Q=Q)
    np.savez("R.npz", R=np.stack([R.real, R.imag], axis=1), Q=Q)
    np.savez("both.npz", R=np.stack([R.real, R.imag], axis=2), Q=np.stack([Q.real, Q.imag]))
    assert offered(cli, "estimate R.npz") == "--axes user,part,pilot"
    assert "--pilot-axes part,tx,pilot" in cli.refusal("estimate both.npz --axes user,pilot,part")
    expected = cli.result(f"estimate whole.npz {QUICK}")[1]["H_hat"][:, 0]
    line = f"estimate both.npz --axes user,pilot,part --pilot-axes part,tx,pilot {QUICK}"
    assert nmse_db(cli.result(line)[1]["H_hat"], expected) < -60


def test_real_and_imaginary_parts_may_be_two_variables_or_an_axis_of_h(cli):
    H = uma()[0]
    np.savez("a.npz", h_re=H.real, h_im=H.imag)
    assert offered(cli, "run --channels a.npz --var H=h_re") == "--var H=h_re,h_im"
    assert (cli.result(f"run --channels a.npz --var H=h_re,h_im {QUICK}")[1]["H"] == H).all()
    np.save("b.npy", np.stack([H.real, H.imag]))
    np.save("halves.npy", np.concatenate([H.real, H.imag], axis=-1))
    np.save("turns.npy", H.view(float))
    found = {
        "b": "part,user,rx,tx",
        "halves": "'user,rx,(part tx)'",
        "turns": "'user,rx,(tx part)'",
    }
    for name, axes in found.items():
        assert notes(cli, f"run --channels {name}.npy")[0].startswith(f"{name} is real")
        assert (cli.result(f"run --channels {name}.npy --axes {axes} {QUICK}")[1]["H"] == H).all()


def test_inspect_finds_the_parts_at_the_end_of_r_and_q(cli):
    Q = noise(64, 32)
    R, Q = (np.stack([x.real, x.imag], axis=-1) for x in (uma()[0] @ Q, Q))
    np.savez("a.npz", R=R, Q=Q)
    options = "--axes user,rx,pilot,part --pilot-axes tx,pilot,part"
    assert cli.json("inspect a.npz")["command"] == f"vbl-bs estimate a.npz {options}"


def test_half_of_the_pilots_is_remarked_on(cli):
    Q = noise(64, 32)
    np.savez("a.npz", R=uma()[0] @ Q, Qr=Q.real, Qi=Q.imag)
    assert offered(cli, "estimate a.npz --var Q=Qr") == "--var Q=Qr,Qi"


@pytest.mark.parametrize("user", [0, 7, 12])
def test_users_in_a_row_as_in_a_ray_traced_grid_draw_no_note(cli, user):
    np.save("H.npy", uma(48, speed_kmh=3.6, frame_ms=200)[:, user])  # 20 cm apart
    assert not notes(cli, "run --channels H.npy")
    assert not notes(cli, "run --channels H.npy --axes user,rx,tx")


@pytest.mark.parametrize("gap", [0, np.nan])
def test_a_gap_in_r_is_no_misreading(cli, gap):
    R = uma(subbands=9) @ noise(64, 32)
    R[:, :, [0, 4] if gap else 4] = gap
    np.savez("a.npz", R=R, Q=noise(64, 32))
    assert inspected(cli, "a.npz") == ""


def test_a_null_subcarrier_is_named_with_the_list_that_skips_it(cli):
    np.save("H.npy", uma(subbands=9) * (np.arange(9) != 4)[:, None, None])
    assert offered(cli, "run --channels H.npy") == "--select subband=0:4,5:9"


@pytest.mark.parametrize(("size", "mhz"), [(52, 0.36), (64, 0.03), (133, 0.12)])
@pytest.mark.parametrize("users", [1, 20])
def test_subbands_in_the_ffts_order_are_named_with_the_list_that_sorts_them(cli, size, mhz, users):
    H = uma(antennas=16, subbands=size, subband_mhz=mhz)[:, :users]
    np.save("H.npy", np.fft.ifftshift(H, axes=2))
    options = offered(cli, "run --channels H.npy")
    assert (cli.result(f"run --channels H.npy {options} {QUICK}")[1]["H"] == H).all()


@pytest.mark.parametrize("junk", [0, 0.005, 1, 30])
@pytest.mark.parametrize(
    ("order", "kept"), [(np.asarray, "6:32,33:59"), (np.fft.ifftshift, "38:64,1:27")]
)
@pytest.mark.parametrize("command", ["run --channels", "estimate"])
def test_junk_on_the_guards_is_named_with_the_list_that_skips_it(cli, junk, order, kept, command):
    H = uma(antennas=8, subbands=64, subband_mhz=0.06)[:, :3].copy()
    unused = [*range(6), 32, *range(59, 64)]
    H[:, :, unused] = junk * noise(1, 3, 12, 2, 8)
    H, Q = H[:, :, order(np.arange(64))], noise(8, 4)
    np.savez("a.npz", **({"R": H @ Q, "Q": Q} if command == "estimate" else {"H": H}))
    assert offered(cli, f"{command} a.npz") == f"--select subband={kept}"
    assert inspected(cli, "a.npz") == f"--select subband={kept}"


@pytest.mark.parametrize(
    ("made", "options"),
    [
        (lambda H, Q: H @ Q.conj(), "--conjugate Q"),
        (lambda H, Q: H.conj() @ Q, "--conjugate Q,R"),
        (lambda H, Q: H @ Q.T, "--pilot-axes pilot,tx"),
        (lambda H, Q: H @ Q.conj().T, "--conjugate Q --pilot-axes pilot,tx"),
    ],
)
def test_the_convention_of_r_is_named(cli, made, options):
    H, Q = uma()[0], np.linalg.qr(noise(64, 64))[0]
    R = made(H, Q) + 0.05 * noise(*H.shape)
    np.savez("in.npz", R=R, Q=Q, H=H, noise_var=0.0025)
    assert offered(cli, "estimate in.npz") == options
    assert "above 0 dB" in notes(cli, "estimate in.npz")[1]
    assert nmse_db(cli.result(f"estimate in.npz {options} --algorithm sbl")[1]["H_hat"], H) < -15
    np.savez("blind.npz", R=R, Q=Q)  # conj(H) is as good a channel as H
    assert inspected(cli, "blind.npz") == ("" if options == "--conjugate Q,R" else options)


def test_pilots_of_another_scale_than_in_r_are_remarked_on(cli):
    H, Q = uma()[0], noise(64, 32)
    np.savez("in.npz", R=H @ Q / 8, Q=Q, H=H)
    assert "R is 0.125 times H @ Q" in notes(cli, "estimate in.npz")[0]


@pytest.mark.parametrize("observed", [False, True])
def test_a_simulators_steering_vectors_are_told_to_be_conjugated(cli, observed):
    places = np.random.default_rng(0).uniform(-8, 8, (48, 2))
    angles = np.linspace(-1, 1, 96)
    steering = np.exp(2j * np.pi * places @ [np.cos(angles), np.sin(angles)])
    H, Q = (noise(8, 2, 96) * (abs(noise(8, 1, 96)) > 1.7)) @ steering.T, noise(48, 32)
    np.savez("in.npz", **({"Q": Q, "R": H @ Q} if observed else {"H": H}))
    np.save("a.npy", steering)
    assert inspected(cli, "in.npz --dictionary a.npy").endswith("--conjugate dictionary")


@pytest.mark.parametrize(
    ("order", "given", "options"),
    [
        ((0, 1, 2), "", "--array upa:8x4x2"),
        ((0, 2, 1), "--array upa:8x4x2", "--ports pol,row,col"),
        ((1, 2, 0), "--array upa:8x4x2", "--ports col,row,pol"),
        ((0, 2, 1), "--array upa:8x4x2 --ports row,col,pol", "--ports pol,row,col"),
    ],
)
def test_the_panel_and_its_port_order_are_found(cli, order, given, options):
    ports = np.arange(64).reshape(2, 8, 4).transpose(order).ravel()
    np.save("H.npy", uma(2, array="upa:8x4x2")[..., ports])
    assert cli.json(f"inspect H.npy {given}")["notes"][0].endswith(f"use {options}")


@pytest.mark.parametrize(
    "stored",
    [
        lambda H: np.fft.fft(H, norm="ortho"),
        lambda H: np.fft.ifft(H, axis=2, norm="ortho"),
        lambda H: H / 16 + 0.5 + 0.5j,
        lambda H: noise(*H.shape) * 10 ** (0.3 * noise(32).real),
    ],
)
def test_a_channel_that_was_transformed_draws_no_wrong_advice(cli, stored):
    np.save("H.npy", stored(uma(antennas=32, subbands=16)))
    assert inspected(cli, "H.npy") == ""


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (lambda H: np.fft.ifft(H, norm="ortho"), "--domain angle"),
        (lambda H: np.fft.ifft(H, axis=2, norm="ortho"), "--domain delay"),
        (lambda H: H + 0.5 + 0.5j, "--offset 0.5+0.5j"),
    ],
)
def test_an_option_undoes_each_transform(cli, stored, options):
    H = uma(antennas=32, subbands=16)
    np.save("H.npy", stored(H))
    summary, result = cli.result(f"run --channels H.npy {options} {QUICK}")
    np.testing.assert_allclose(result["H"], H, atol=1e-5)
    assert not [event for event in summary["events"] if "--" in event["detail"]]


def test_a_recording_of_one_user_close_to_an_uneven_line_says_nothing_of_the_array(cli):
    ports, steps = np.arange(64) / 2, np.arange(11)[:, None, None]
    distance = np.hypot(ports - 9 - 0.1 * steps, 30)
    H = np.exp(-2j * np.pi * distance * (1 + np.arange(100)[:, None] / 13000))
    H = H * np.repeat(noise(4), 16) * np.tile([1, 0.4j], 32)
    np.save("H.npy", H[:, None, :, None])
    assert inspected(cli, "H.npy") == ""
    assert "cannot tell the array" in cli.text("inspect H.npy")


def test_a_wifi_cards_subcarriers_are_not_taken_for_antennas(cli):
    H = uma(30, antennas=3, subbands=56, subband_mhz=0.3125, speed_kmh=3)[:, :1]
    np.save("H.npy", H)
    np.save("other.npy", H[:, 0].transpose(0, 3, 1, 2))
    assert (inspected(cli, "H.npy"), inspected(cli, "other.npy")) == ("", None)
    assert not notes(cli, "run --channels H.npy --frames 1")


@pytest.mark.parametrize("name", ["result.npz", "result.mat", "result.h5"])
def test_inspect_says_that_a_result_is_one(cli, name):
    np.savez("in.npz", R=uma()[0] @ noise(64, 32), Q=noise(64, 32))
    cli.text(f"estimate in.npz {QUICK} -o {name}")
    report = cli.json(f"inspect {name}")
    assert (report["command"], "is a result" in report["notes"][0]) == (None, True)
    assert "is a result" in cli.refusal(f"run --channels {name}")
    cli.text(f"run small.toml {QUICK} -o {name}")
    report = cli.json(f"inspect {name}")
    assert report["command"] == f"vbl-bs estimate {name}"
    assert "is a result" in report["notes"][0]


@pytest.mark.parametrize("name", SAVERS)
def test_inspect_joins_the_parts_of_a_set_made_for_a_neural_network(cli, name):
    H = uma(antennas=32, subbands=24)[0]
    stored = np.fft.ifft2(H, axes=(1, 3)).transpose(0, 2, 3, 1)[:, 0] + 0.5 + 0.5j
    SAVERS[name](name, x_real=stored.real, x_imag=stored.imag, speed=3.0)
    assert re.search(r"x_imag +\(20, 32, 24\) +real", cli.text(f"inspect {name}"))
    command = cli.json(f"inspect {name} --axes user,tx,subband")["command"]
    assert "H=x_real,x_imag" in command
    assert not notes(
        cli, command.removeprefix("vbl-bs") + " --domain angle,delay --offset 0.5+0.5j"
    )


def test_inspect_finds_a_matlab_users_observations(cli):
    H, Q = uma(array="upa:8x4x2")[0], noise(64, 40)
    save_mat5("my data.mat", G=H.transpose(1, 2, 0), P=Q, Y=(H @ Q.conj()).transpose(1, 2, 0))
    assert cli.json("inspect 'my data.mat'")["command"] == (
        "vbl-bs estimate 'my data.mat' --var R=Y --var Q=P --var H=G --axes rx,pilot,user "
        "--conjugate Q --array upa:8x4x2"
    )


@pytest.mark.parametrize("seed", range(10))
def test_samples_without_noise_draw_no_note(cli, seed):
    H, Q = noise(2 + seed, 1, 16), noise(16, 2 + seed)
    np.savez("a.npz", R=H @ Q, Q=Q, H=H)
    assert not [note for note in notes(cli, "estimate a.npz") if "above 0 dB" not in note]


@pytest.mark.parametrize("seed", range(40))
def test_a_right_reading_draws_no_note(tmp_path, seed):
    rng = np.random.default_rng(seed)
    arrays = {"ula": 32, "upa:8x4x2": 64, "upa:4x2x2": 16, "upa:16x4": 64, "upa:8x1x2": 16}
    choices = {
        "channel": ["sparse", "multipath", "iid"],
        "array": list(arrays),
        "users": [1, 4, 20],
        "user_antennas": [1, 2, 4],
        "subbands": [1, 1, 4, 16],
        "pilots": [4, 16, 64],
        "pilot_kind": ["rademacher", "qpsk", "ports", "dft"],
        "snr_db": [-5, 10, 40],
        "support_frames": [0, 1],
    }
    keys = {key: rng.choice(values).item() for key, values in choices.items()}
    rows = {"common_rows": 2, "cluster_rows": 1, "user_rows": 1, "clusters": 1}
    frames = list(
        Scenario(**keys, **rows, antennas=arrays[keys["array"]]).frames(1 + seed % 5, seed)
    )
    R, H = (np.stack([getattr(frame, name) for frame in frames]) for name in "RH")
    axes = "frame,user,subband,rx,tx" if keys["subbands"] > 1 else "frame,user,rx,tx"
    np.savez(
        path := str(tmp_path / "a.npz"), R=R, H=H, Q=frames[0].Q, axes=axes, array=keys["array"]
    )
    readings = [({"channels": path}, None), ({}, path), ({"variables.H": ""}, path)]
    for reading, observations in readings:
        assert not check_reading(open_source(Config.parse(reading), observations)), (keys, reading)
    for given in ({}, {"variables.H": ""}, {"variables.R": ""}):
        assert best_reading(Archive(path, {}), given, [])[1] == given, keys
