"""An uplink channel from a file reaches the estimator as it would through the API."""

from pathlib import Path

import numpy as np
import pytest

import vbl_bs
from tests.support.common import inputs, small_frames
from tests.support.saving import SAVERS, observations
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source
from vbl_bs.signal.algebra import complex_normal

RNG = np.random.default_rng(0)
H = complex_normal(RNG, (2, 3, 4, 6, 2, 16))  # frame, time, user, subband, rx, tx
UPLINK = complex_normal(RNG, H.shape)
AXES = "frame,time,user,subband,rx,tx"


def uplinks(count=6, **keys):
    source = open_source(Config.parse({"channels": "in.npz", "axes": AXES} | keys))
    return [frame.uplink for frame in source.frames(count, 0)]


@pytest.mark.parametrize("name", ["plain.npz", "v5.mat"])
def test_the_estimate_is_that_of_the_api(cli, name):
    (frame,) = small_frames(channel="multipath", antennas=32, pilots=6, users=4, clusters=2)
    uplink = frame.H[:, :1] + 0.3 * complex_normal(RNG, (4, 1, 32))
    SAVERS[name](name, **observations(frame), uplink=uplink)
    np.save("alone.npy", uplink[:, 0].T.conj())
    expected = vbl_bs.estimate(*inputs(frame), uplink=uplink).H_hat
    for options in ("", "--uplink alone.npy --uplink-axes tx,user --conjugate uplink"):
        summary, result = cli.result(f"estimate {name} {options}")
        np.testing.assert_allclose(result["H_hat"], expected, atol=1e-6)
        assert summary["prior_bytes"] > 0
    summary, result = cli.result(f"estimate {name} --var uplink=")
    assert summary["prior_bytes"] == 0
    assert not np.allclose(result["H_hat"], expected, atol=1e-3)


def test_it_follows_the_selection_and_the_ports_of_the_channels(cli):
    np.savez("in.npz", H=H, ul=UPLINK)
    keys = {"select": {"user": "1:3", "subband": "::2", "time": 2}, "variables": {"uplink": "ul"}}
    found = uplinks(3, array="upa:4x4", ports="row,col,pol", **keys)
    turned = UPLINK[[0, 1, 0], 2, 1:3, ::2].reshape(3, 2, 3, 2, 4, 4).mT
    np.testing.assert_array_equal(found, turned.reshape(3, 2, 3, 2, 16))


def test_one_snapshot_of_a_drop_serves_all_its_times_and_has_its_own_subbands(cli):
    np.savez("in.npz", H=H, uplink=UPLINK[:, :1, :, :5])
    found = uplinks(select={"subband": "::2"})
    np.testing.assert_array_equal(found, UPLINK[[0, 0, 0, 1, 1, 1], 0, :, :5])


@pytest.mark.parametrize("arrays", [{"uplink": H}, {"H": H, "uplink": True}])
def test_the_scored_channel_and_a_flag_are_no_prior_whatever_their_names(cli, arrays):
    np.savez("in.npz", **arrays)
    assert uplinks(1) == [None]


@pytest.mark.parametrize(
    ("uplink", "options", "cause"),
    [
        (UPLINK[:, :, :3], "", "3 along its user axis, and the downlink has 4"),
        (UPLINK[..., :8], "", "8 along its tx axis"),
        (UPLINK[:, :2], "", "2 along its time axis"),
        (UPLINK[0, 0], "", "--uplink-axes"),
        (UPLINK, "--uplink-axes frame,bs,user,subband,rx,tx", "3 along its bs axis"),
        (UPLINK * np.nan, "", "G[0, 0, 0, 0, 0, 0] is"),
        (UPLINK, "-o up.npz", "is an input of this run"),
    ],
)
def test_an_uplink_that_does_not_fit_is_refused(cli, uplink, options, cause):
    np.savez("in.npz", H=H)
    np.savez("up.npz", G=uplink)
    assert cause in cli.refusal(f"run --channels in.npz --axes {AXES} --uplink up.npz {options}")


def test_a_config_finds_it_beside_itself_and_a_simulation_has_no_use_for_it(cli):
    Path("site").mkdir()
    np.savez("site/in.npz", H=H)
    np.save("site/up.npy", UPLINK)
    Path("site/run.toml").write_text(f"channels = 'in.npz'\naxes = '{AXES}'\nuplink = 'up.npy'")
    assert cli.json("run site/run.toml --frames 1")["prior_bytes"] > 0
    assert "uplink would have no effect" in cli.refusal("run --uplink site/up.npy")
