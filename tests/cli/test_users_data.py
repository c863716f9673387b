"""What has tripped users of other tools, through the API and through the command line."""

import warnings

import numpy as np
import pytest

import vbl_bs
from tests.support.common import small_frames
from tests.support.saving import SAVERS, observations, save_mat5
from vbl_bs.signal.algebra import complex_normal, user_power
from vbl_bs.signal.metrics import error_ratios

(FRAME,) = small_frames()


@pytest.fixture(params=["api", "cli"])
def estimate(request, cli):
    """Gives H_hat, error_var and events, or raises InputError."""

    def through_api(H=None, **arrays):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return vars(vbl_bs.estimate(**arrays))

    def through_cli(axes=None, pilot_axes=None, **arrays):
        np.savez("in.npz", **arrays)
        line = "estimate in.npz" + f" --axes {axes}" * bool(axes)
        line += f" --pilot-axes {pilot_axes}" * bool(pilot_axes)
        if cli(line)[0]:
            raise vbl_bs.InputError(cli.refusal(line))
        summary, result = cli.result(line)
        return result | {"events": summary["events"]}

    solve = through_api if request.param == "api" else through_cli
    return lambda **changes: solve(**observations(FRAME) | {"H": FRAME.H} | changes)


def resounded(H, Q, noise_var=0.01):
    noise = np.sqrt(noise_var) * complex_normal(
        np.random.default_rng(1), (*H.shape[:-1], Q.shape[1])
    )
    return {"H": H, "Q": Q, "R": H @ Q + noise, "noise_var": noise_var}


def test_physical_units_and_users_far_apart_keep_the_relative_error(estimate):
    gain = 1e-6 * np.logspace(0, -2.5, 8)[:, None, None]
    scaled = estimate(R=gain * FRAME.R, noise_var=gain.ravel() ** 2 * FRAME.noise_var)
    assert vbl_bs.nmse_db(scaled["H_hat"] / gain, estimate()["H_hat"]) < -40


@pytest.mark.parametrize("noise", [0, 0.1], ids=["all zeros", "noise only"])
def test_a_blocked_user_gets_about_zero_and_harms_nobody(estimate, noise):
    R = FRAME.R.copy()
    R[3] = noise * complex_normal(np.random.default_rng(0), R[3].shape)
    H_hat, others = estimate(R=R)["H_hat"], np.arange(8) != 3
    assert user_power(H_hat)[3] <= noise**2
    usual = vbl_bs.nmse_db(estimate()["H_hat"][others], FRAME.H[others])
    assert vbl_bs.nmse_db(H_hat[others], FRAME.H[others]) < usual + 0.5


@pytest.mark.parametrize("command", ["estimate", "run --channels"])
def test_a_blocked_user_is_counted_and_left_out_of_the_nmse(cli, command):
    H = FRAME.H * (np.arange(8) != 3)[:, None, None]
    np.savez("in.npz", **resounded(H, FRAME.Q), groups=FRAME.groups)
    summary, result = cli.result(f"{command} in.npz")
    ratios = np.delete(error_ratios(result["H_hat"].reshape(H.shape), H), 3)
    assert summary["blocked"] == 1
    assert summary["nmse_db"] == pytest.approx(10 * np.log10(ratios.mean()))
    assert "Blocked   1 of 8 channels" in cli.text(f"{command} in.npz")


def test_identical_users_get_one_estimate_and_zero_forcing_survives(estimate):
    from vbl_bs.signal.link import zero_forcing

    twins = [0, 0, 2, 3, 4, 5, 6, 7]
    H_hat = estimate(R=FRAME.R[twins])["H_hat"]
    assert vbl_bs.nmse_db(H_hat[0], H_hat[1]) < -40
    assert vbl_bs.nmse_db(H_hat, FRAME.H[twins]) < -12
    assert np.linalg.norm(zero_forcing(H_hat)) < 10


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("count", [1, 3])
def test_every_format_gives_what_the_api_gives(cli, name, count):
    arrays = observations(small_frames(count) if count > 1 else FRAME)
    SAVERS[name](name, **arrays)
    summary, result = cli.result(f"estimate {name}")
    H = arrays.pop("H")
    expected = vbl_bs.estimate(**arrays).H_hat
    np.testing.assert_allclose(result["H_hat"], expected, atol=1e-9)
    assert summary["nmse_db"] == pytest.approx(vbl_bs.nmse_db(expected, H))


@pytest.mark.parametrize("shape", [(1, 8), (8, 1)])
def test_matlabs_scalars_vectors_and_labels_give_the_same(estimate, shape):
    theirs = estimate(noise_var=[[FRAME.noise_var[0]]], groups=1.0 + FRAME.groups.reshape(shape))
    np.testing.assert_allclose(theirs["H_hat"], estimate()["H_hat"], atol=1e-9)


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_matlab_may_drop_trailing_axes(cli, name):
    (frame,) = small_frames(user_antennas=1)
    R, H = (x.transpose(2, 0, 1)[..., None] for x in (frame.R, frame.H))
    SAVERS[name](name, **observations(frame) | {"R": R, "H": H})
    _, result = cli.result(f"estimate {name} --axes pilot,user,rx,frame")
    direct = vbl_bs.estimate(R, frame.Q, frame.noise_var, frame.groups, axes="pilot,user,rx,frame")
    assert result["H_hat"].shape == H.shape
    np.testing.assert_allclose(result["H_hat"], direct.H_hat, atol=1e-9)


def test_matlab_may_drop_a_pilot_axis_of_length_one(cli):
    save_mat5("in.mat", **observations(small_frames(pilots=1)[0]))
    assert cli.result("estimate in.mat")[1]["H_hat"].shape == (8, 2, 64)


@pytest.mark.parametrize("names", [[-7, 3, 40, 1000], ["a", "east", "é", "ü"]])
def test_any_labels_work(estimate, names):
    unequal = np.array([0, 0, 0, 0, 1, 2, 2, 3])
    labelled = estimate(groups=np.array(names)[unequal])["H_hat"]
    np.testing.assert_allclose(labelled, estimate(groups=unequal)["H_hat"], atol=1e-9)


_rng = np.random.default_rng(0)
_DFT = np.fft.fft(np.eye(64), norm="ortho")
PILOTS = {
    "real": _rng.standard_normal((64, 24)) / 8,
    "integer": _rng.choice([-1, 1], (64, 24)).astype(np.int8),
    "repeated": np.tile(FRAME.Q, 2),
    "rank deficient": FRAME.Q @ complex_normal(_rng, (20, 30)) / np.sqrt(20),
    "all DFT columns": _DFT,
    "more than the antennas": complex_normal(_rng, (64, 80)) / 8,
}


@pytest.mark.parametrize("kind", PILOTS)
def test_pilots_of_any_kind_work(estimate, kind):
    assert vbl_bs.nmse_db(estimate(**resounded(FRAME.H, PILOTS[kind]))["H_hat"], FRAME.H) < -12


def test_some_dft_columns_recover_the_directions_that_they_see(estimate):
    Q = _DFT[:, ::2]
    H_hat = estimate(**resounded(FRAME.H, Q))["H_hat"]
    assert user_power((H_hat - FRAME.H) @ Q).mean() < 0.02
    assert vbl_bs.nmse_db(H_hat, FRAME.H) < 0


def test_transposed_pilots_give_the_same(estimate):
    np.testing.assert_allclose(estimate(Q=FRAME.Q.T)["H_hat"], estimate()["H_hat"], atol=1e-9)


def test_pilots_that_could_be_of_frames_or_of_subbands_need_their_axes_named(estimate):
    frames = small_frames(2, subbands=2, subband_pilots="different")
    arrays = observations(frames) | {"axes": "frame,user,subband,rx,pilot"}
    with pytest.raises(vbl_bs.InputError, match="--pilot-axes"):
        estimate(**arrays)
    H_hat = estimate(**arrays, pilot_axes="subband,tx,pilot")["H_hat"]
    assert vbl_bs.nmse_db(H_hat, arrays["H"]) < -12


def test_noise_in_db_is_refused_or_remarked_on(estimate):
    with pytest.raises(vbl_bs.InputError, match="not in dB"):
        estimate(noise_var=-20)
    assert [event["kind"] for event in estimate(noise_var=20)["events"]] == ["noise-mismatch"]
    assert not estimate(noise_var=FRAME.noise_var / 2)["events"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("name", "index"), [("R", (5, 1, 7)), ("Q", (9, 2)), ("noise_var", (6,))])
def test_a_value_that_is_not_finite_is_named(estimate, name, index, value):
    value = complex(value, np.inf) if name == "R" else value  # where NaN alone is a gap
    array = np.array(getattr(FRAME, name))
    array[index] = value
    with pytest.raises(vbl_bs.InputError) as refusal:
        estimate(**{name: array})
    assert f"{name}{list(index)} is" in str(refusal.value)


@pytest.mark.parametrize("pilots", [20, 48])
def test_without_sparsity_it_matches_lmmse_and_admits_its_error(estimate, pilots):
    (frame,) = small_frames(channel="iid", pilots=pilots, users=20)
    result, Q = estimate(**observations(frame)), frame.Q
    gram = Q.conj().T @ Q + frame.noise_var[0] * np.eye(pilots)
    lmmse = frame.R @ np.linalg.solve(gram, Q.conj().T)
    assert vbl_bs.nmse_db(result["H_hat"], frame.H) < vbl_bs.nmse_db(lmmse, frame.H) + 0.5
    error = user_power(result["H_hat"] - frame.H).mean()
    assert result["error_var"].mean() == pytest.approx(error, rel=0.3)
