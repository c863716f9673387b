"""A misreading is refused or remarked on, and the option that is offered mends it."""

import re
from functools import cache

import numpy as np
import pytest

from tests.support.saving import SAVERS, save_mat5
from vbl_bs import Scenario, nmse_db
from vbl_bs.files.config import Config
from vbl_bs.files.inspection.advice import advise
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


def first_axes(cli, line):
    return re.search(r"--axes (\S+)", cli.refusal(line))[1]


@pytest.mark.parametrize("axes", ["subband,time,rx,tx", "time,subband,rx,tx", "subband,rx,tx"])
def test_one_users_resource_grid_is_refused_with_the_right_order(cli, axes):
    keys = {"subbands": 72, "subband_mhz": 0.03, "frame_ms": 0.036, "speed_kmh": 60}
    grid = uma(14, antennas=32, **keys)[:, 7]
    orders = {"subband,time,rx,tx": grid.swapaxes(0, 1), "time,subband,rx,tx": grid}
    np.save("H.npy", orders.get(axes, grid[0]))
    assert first_axes(cli, "run --channels H.npy") == axes


@pytest.mark.parametrize(("rx", "tx"), [(16, 64), (4, 32), (8, 128)])
def test_the_drops_of_one_link_are_offered_first_as_such(cli, rx, tx):
    link = {"users": 1, "clusters": 1, "user_antennas": rx, "antennas": tx, "support_frames": 0}
    frames = Scenario(channel="multipath", **link).frames(51)
    save_mat5("a.mat", hest=np.stack([frame.H[0] for frame in frames], axis=2))
    assert first_axes(cli, "run --channels a.mat") == "rx,tx,frame"


def test_named_axes_are_kept_but_remarked_on(cli):
    np.save("H.npy", uma(antennas=32)[0, :16])
    assert offered(cli, "run --channels H.npy --axes tx,rx,user") == "--axes user,rx,tx"
    assert "station has 2 antennas" in notes(cli, "run --channels H.npy --axes user,tx,rx")[1]


@pytest.mark.parametrize("users", [1, 6])
def test_an_uplink_is_told_how_to_be_read(cli, users):
    H = uma(subbands=3)[:, :users]
    np.save("up.npy", H.transpose(0, 4, 1, 3, 2)[:, None, :, :, :, None])
    line = "run --channels up.npy --layout sionna"
    assert "looks like an uplink" in cli.refusal(line)
    assert (cli.result(f"{line} --axes {first_axes(cli, line)} {QUICK}")[1]["H"] == H).all()


@pytest.mark.parametrize("real_pilots", [False, True])
def test_real_and_imaginary_parts_may_be_an_axis_of_r_and_q(cli, real_pilots):
    H, Q = uma()[0, :, 0], noise(64, 48).real if real_pilots else noise(64, 48)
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
    assert offered(cli, "run --channels b.npy") == "--axes part,user,rx,tx"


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


def test_a_null_subcarrier_is_named_with_the_list_that_skips_it(cli):
    np.save("H.npy", uma(subbands=9) * (np.arange(9) != 4)[:, None, None])
    assert offered(cli, "run --channels H.npy") == "--select subband=0:4,5:9"


@pytest.mark.parametrize("truth", ["", "--var H="])
@pytest.mark.parametrize(
    ("made", "options"),
    [
        (lambda H, Q: H @ Q.conj(), "--conjugate Q"),
        (lambda H, Q: H.conj() @ Q, "--conjugate Q,R"),
        (lambda H, Q: H @ Q.T, "--pilot-axes pilot,tx"),
        (lambda H, Q: H @ Q.conj().T, "--conjugate Q --pilot-axes pilot,tx"),
    ],
)
def test_the_convention_of_r_is_named(cli, made, options, truth):
    H, Q = uma()[0], np.linalg.qr(noise(64, 64))[0]
    np.savez("in.npz", R=made(H, Q) + 0.05 * noise(*H.shape), Q=Q, H=H, noise_var=0.0025)
    line = f"estimate in.npz {truth}"
    if truth and options == "--conjugate Q,R":  # conj(H) is as good a channel as H
        assert not notes(cli, line)
        return
    assert offered(cli, line) == options
    assert any("above 0 dB" in note for note in notes(cli, line)) != bool(truth)
    assert nmse_db(cli.result(f"{line} {options} --algorithm sbl")[1]["H_hat"], H) < -15


def test_pilots_of_another_scale_than_in_r_are_remarked_on(cli):
    H, Q = uma()[0], noise(64, 32)
    np.savez("in.npz", R=H @ Q / 8, Q=Q, H=H)
    assert "R is 0.125 times H @ Q" in notes(cli, "estimate in.npz")[0]


@pytest.mark.parametrize("command", ["run --channels in.npz", "estimate in.npz --var H="])
def test_a_simulators_steering_vectors_are_told_to_be_conjugated(cli, command):
    places = np.random.default_rng(0).uniform(-8, 8, (48, 2))
    angles = np.linspace(-1, 1, 96)
    steering = np.exp(2j * np.pi * places @ [np.cos(angles), np.sin(angles)])
    H, Q = (noise(8, 2, 96) * (abs(noise(8, 1, 96)) > 1.7)) @ steering.T, noise(48, 32)
    np.savez("in.npz", H=H, Q=Q, R=H @ Q)
    np.save("a.npy", steering)
    assert offered(cli, f"{command} --dictionary a.npy") == "--conjugate dictionary"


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
    assert offered(cli, f"run --channels H.npy {given}") == options


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (lambda H: np.fft.fft(H, norm="ortho"), "--domain angle"),
        (lambda H: np.fft.ifft(H, axis=2, norm="ortho"), "--domain delay"),
        (lambda H: H / 16 + 0.5 + 0.5j, "--offset 0.5+0.5j"),
        (lambda H: noise(*H.shape) * 10 ** (0.3 * noise(32).real), "--array none"),
    ],
)
def test_a_channel_that_was_transformed_is_remarked_on(cli, stored, options):
    np.save("H.npy", stored(uma(antennas=32, subbands=16)))
    assert offered(cli, "run --channels H.npy") == options


def test_samples_that_are_already_cut_to_one_bit_are_remarked_on(cli):
    Q = noise(64, 32)
    R = uma()[0] @ Q
    np.savez("in.npz", R=np.sign(R.real) + 1j * np.sign(R.imag), Q=Q)
    assert "cut it to 1 bit." in notes(cli, "estimate in.npz")[0]


@pytest.mark.parametrize("name", SAVERS)
def test_inspect_undoes_several_conventions_at_once(cli, name):
    H = uma(antennas=32, subbands=24)[0]
    stored = np.fft.ifft2(H, axes=(1, 3)).transpose(0, 2, 3, 1)[:, 0] + 0.5 + 0.5j
    SAVERS[name](name, x_real=stored.real, x_imag=stored.imag, speed=3.0)
    assert re.search(r"x_imag +\(20, 32, 24\) +real", cli.text(f"inspect {name}"))
    command = cli.json(f"inspect {name}")["command"]
    assert "H=x_real,x_imag" in command
    assert "--offset 0.5+0.5j" in command
    assert "--domain angle,delay" in command
    assert not notes(cli, command.removeprefix("vbl-bs"))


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
        assert not advise(open_source(Config.parse(reading), observations)), (keys, reading)
