"""Axes that name a panel, hold several things, or have time stamps."""

import numpy as np
import pytest

from tests.support.saving import SAVERS, save_mat5
from vbl_bs import InputError
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source
from vbl_bs.signal.algebra import complex_normal

RNG = np.random.default_rng(0)
PANEL = complex_normal(RNG, (3, 5, 2, 2, 4, 3))  # frame, user, rx, pol, col, row
H = PANEL.reshape(3, 5, 2, 24)
PARTS = np.stack([H.real, H.imag])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def source(name="a.npz", **keys):
    return open_source(Config.parse({"channels": name, **keys}))


def stacked(opened, field="H", count=None):
    return np.array([getattr(f, field) for f in opened.frames(count or opened.length, 0)])


@pytest.mark.parametrize("name", SAVERS)
def test_three_axes_of_ports_give_the_array(name):
    SAVERS[name](name, H=PANEL.transpose(0, 1, 2, 4, 5, 3))
    opened = source(name, axes="frame,user,rx,col,row,pol")
    assert opened.array == "upa:4x3x2"
    assert opened.port_names == ("pol,row,col" if name.endswith(".mat") else "col,row,pol")
    np.testing.assert_array_equal(stacked(opened), H)


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        (np.concatenate(PARTS, axis=-1), {"axes": "frame,user,rx,(part tx)"}),
        (H.view(float), {"axes": "Frame User RX [tx, part]"}),
        (H.reshape(3, 10, 24), {"axes": "frame,(user rx = 2),tx"}),
        (H.reshape(15, 48), {"axes": "(frame user=5),(rx tx=24)"}),
        (PANEL.transpose(5, 0, 1, 4, 2, 3), {"axes": "row,frame,user,col,rx,pol"}),
        (H, {"axes": "frame,user,rx,(pol=2 col row=3)"}),
        (H, {"axes": "frame,user,rx,(pol col row)", "array": "upa:4x3x2"}),
        (PANEL.reshape(3, 5, 4, 12), {"axes": "frame,user,(rx pol=2),(col=4 row)"}),
    ],
)
def test_an_axis_may_hold_several(stored, keys):
    np.savez("a.npz", H=stored)
    np.testing.assert_array_equal(stacked(source(**keys)), H)


def test_a_part_of_a_group_or_of_the_panel_can_be_selected():
    np.savez("a.npz", H=PANEL.reshape(15, 2, 2, 4, 3))
    select = {"pol": 0, "col": "1:3", "user": "4,0", "frame": "1:"}
    opened = source(axes="(frame user=5),rx,pol,col,row", select=select)
    assert opened.array == "upa:2x3"
    expected = PANEL[1:, [4, 0]][:, :, :, 0, 1:3].reshape(2, 2, 2, 6)
    np.testing.assert_array_equal(stacked(opened), expected)


@pytest.mark.parametrize("Q_has_panel", [False, True])
def test_observations_take_the_panel_from_h_or_from_q(Q_has_panel):
    theirs = PANEL.transpose(0, 1, 2, 4, 5, 3)
    Q = complex_normal(RNG, (4, 3, 2, 7))
    R = theirs.reshape(H.shape) @ Q.reshape(24, 7)
    np.savez("a.npz", R=R, H=theirs, Q=Q if Q_has_panel else Q.reshape(24, 7), uplink=theirs)
    keys = (
        {"pilot_axes": "col,row,pol,pilot"}
        if Q_has_panel
        else {"axes": "frame,user,rx,col,row,pol"}
    )
    opened = open_source(Config.parse(keys), "a.npz")
    frame = opened.frame(0, 1)
    assert opened.array == "upa:4x3x2"
    np.testing.assert_array_equal([frame.H[:, 0], frame.uplink[:, 0]], [H[1], H[1]])
    np.testing.assert_allclose(frame.R, frame.H @ frame.Q)


def test_observations_may_all_be_in_halves():
    Q = complex_normal(RNG, (24, 7))
    R, Q2, H2 = (np.concatenate([x.real, x.imag], axis=-1) for x in (H @ Q, Q, H))
    np.savez("a.npz", R=R, Q=Q2, H=H2)
    keys = {"axes": "frame,user,rx,(part pilot)", "pilot_axes": "tx,(part pilot)"}
    frame = open_source(Config.parse(keys), "a.npz").frame(0, 2)
    np.testing.assert_array_equal(frame.H[:, 0], H[2])
    np.testing.assert_allclose(frame.R, frame.H @ frame.Q)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"axes": "frame,user,rx,(col row)"}, r"cannot be split as \(col row\)"),
        ({"axes": "frame,user,rx,(pol=5 col)"}, "cannot be split"),
        ({"axes": "frame,user,rx,(col row=x)"}, "cannot be split"),
        ({"axes": "frame,user,pol,tx"}, "in place of tx"),
        ({"axes": "frame,user,rx,(part tx"}, "does not fit"),
        ({"axes": "frame,user,rx,column"}, "unknown axis 'column'"),
        ({"axes": "frame,user,pol,col", "array": "upa:8x3x2"}, "make the array upa:24x1x2"),
    ],
)
def test_names_that_do_not_fit_are_refused(keys, cause):
    np.savez("a.npz", H=H)
    with pytest.raises(InputError, match=cause):
        source(**keys)


def test_a_bad_value_is_named_by_its_place_in_the_file():
    stored = H.view(float).copy()
    stored[2, 1, 0, 31] = np.inf
    np.savez("a.npz", H=stored)
    with pytest.raises(InputError, match=r"H\[2, 1, 0, 31\] is inf"):
        source(axes="frame,user,rx,(tx part)").scan(3)


def observed(name="a.npz", **keys):
    return open_source(Config.parse(keys), name)


ARRAYS = {"R": H @ np.eye(24, 7), "Q": np.eye(24, 7), "H": H}


@pytest.mark.parametrize("name", SAVERS)
def test_time_stamps_follow_the_selection_and_go_on_past_the_end(name):
    SAVERS[name](name, **ARRAYS, seconds=[10.0, 11.0, 13.0])
    assert stacked(observed(name), "time").tolist() == [None] * 3
    named = {"variables": {"time": "seconds"}}
    assert stacked(observed(name, **named), "time", 5).tolist() == [10, 11, 13, 14.5, 15.5]
    assert stacked(observed(name, **named, select={"frame": "1:"}), "time").tolist() == [11, 13]


def test_a_variable_called_time_counts_only_if_it_fits():
    save_mat5("a.mat", **ARRAYS, time=[1.0, 2.0])
    assert observed("a.mat").frame(0, 0).time is None
    with pytest.raises(InputError, match="give the seconds of each frame"):
        observed("a.mat", variables={"time": "time"})


def test_a_prediction_is_scored_only_by_a_frame_that_comes_on_time():
    np.savez(
        "a.npz",
        **{k: np.concatenate([v, v]) if k != "Q" else v for k, v in ARRAYS.items()},
        time=[0, 1, 2, 5, 6, 7.05],
    )
    known = [observed().ahead(0, index, 1) is not None for index in range(6)]
    assert known == [True, True, False, False, True, False]
