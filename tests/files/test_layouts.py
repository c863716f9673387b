"""Other tools' channel arrays. The fixtures are the real output of Sionna and quadriga-lib."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from tests.files.fixtures.record import USERS
from tests.support.saving import SAVERS, put_mat73, save_mat5
from vbl_bs import InputError
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source
from vbl_bs.signal.algebra import complex_normal

FIXTURES = Path(__file__).parent / "fixtures"
NAMES = {"sionna": {}, "sionna-rt": {}, "quadriga": {"H": "user_*"}}
H = complex_normal(np.random.default_rng(0), (3, 11, 5, 2, 16))  # frame, user, subband, rx, tx


def source(path, **keys):
    return open_source(Config.parse({"channels": str(path), **keys}))


def channels(path, **keys):
    opened = source(path, **keys)
    return np.stack([frame.H for frame in opened.frames(opened.length, 0)])


def recorded(layout):
    return source(
        FIXTURES / f"{layout}.npz", layout=layout, array="upa:4x2x2", variables=NAMES[layout]
    )


@pytest.mark.parametrize(("layout", "frames"), [("sionna", 2), ("sionna-rt", 1), ("quadriga", 1)])
def test_real_output_has_the_users_subbands_and_antennas_that_were_asked_for(layout, frames):
    opened = recorded(layout)
    assert (opened.length, opened.frame(0, 0).H.shape) == (frames, (3, 5, 2, 16))


@pytest.mark.parametrize("layout", ["sionna", "quadriga"])
def test_ports_stand_where_the_package_says(layout):
    with np.load(FIXTURES / f"{layout}.npz") as file:
        _, y, z = file["port_positions"][recorded(layout).ports].T.reshape(3, 2, 4, 2)
    assert (y == y[:1, :, :1]).all() and (np.diff(y, axis=1) > 0).all()  # noqa: PT018
    assert (z == z[:1, :1, :]).all() and (np.diff(z, axis=2) != 0).all()  # noqa: PT018


@pytest.mark.parametrize("layout", ["sionna-rt", "quadriga"])
def test_a_line_of_sight_turns_along_the_panel_as_the_geometry_says(layout):
    panel = recorded(layout).frame(0, 0).H[:, 0, 0].reshape(3, 2, 4, 2)
    rays = USERS - [0, 0, 25]
    _, across, up = np.pi * rays.T / np.linalg.norm(rays, axis=1)
    columns, rows = panel[:, :, 1:] / panel[:, :, :-1], panel[..., 1] / panel[..., 0]
    assert abs(np.angle(columns).T - across).max() < 0.02
    assert abs(abs(np.angle(rows)).T - abs(up)).max() < 0.02


def test_deepmimo_numbers_a_panel_along_its_rows(tmp_path):
    theirs = H.reshape(3, 11, 5, 2, 8, 2).swapaxes(-1, -2).reshape(H.shape)
    np.save(tmp_path / "a.npy", theirs.transpose(1, 3, 4, 2, 0))
    assert (channels(tmp_path / "a.npy", layout="DeepMIMO", array="upa:8x2") == H).all()


def test_quadrigas_users_may_be_cells_numbered_arrays_or_a_fifth_axis(tmp_path):
    users = list(H.transpose(1, 3, 4, 2, 0))
    cells = np.empty(len(users), object)
    cells[:] = users
    scipy.io.savemat(tmp_path / "cells.mat", {"H": cells})
    with h5py.File(tmp_path / "cells73.mat", "w", userblock_size=512) as file:
        links = [[put_mat73(file, f"#refs#/{k}", user).ref] for k, user in enumerate(users)]
        file.create_dataset("H", data=links, dtype=h5py.ref_dtype).attrs["MATLAB_class"] = b"cell"
    save_mat5(tmp_path / "cat.mat", H=np.stack(users, axis=4))
    np.savez(tmp_path / "list.npz", H=users)
    for path in tmp_path.iterdir():
        assert (channels(path, layout="quadriga") == H).all(), path.name
    np.savez(tmp_path / "each.npz", *users)
    numbered = channels(tmp_path / "each.npz", layout="quadriga", variables={"H": "arr_*"})
    assert (numbered == H).all()


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("drops", [1, 3])
def test_a_published_set_needs_its_axes_named(tmp_path, name, drops):
    single = H[:drops, :, 0, :1]
    SAVERS[name](tmp_path / name, **{"H-urban-2": single[:, :, 0].T})
    with pytest.raises(InputError, match=r"ambiguous.*--axes.*holds H-urban-2 \(16, 11"):
        source(tmp_path / name)
    assert (channels(tmp_path / name, axes="tx,user,frame") == single).all()


def test_a_field_of_a_struct_can_be_named(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"data": {"channel": H, "note": "text", "none": []}})
    assert (channels(tmp_path / "a.mat", variables={"H": "data.channel"}) == H).all()


def test_a_base_station_must_be_chosen_and_symbols_count_as_frames(tmp_path):
    h = complex_normal(np.random.default_rng(0), (2, 4, 1, 3, 8, 2, 12))
    np.savez(tmp_path / "a.npz", H=h, groups=[[0, 1, 2, 3], [4, 5, 6, 7]])
    with pytest.raises(InputError, match="3 base stations: choose one with --select bs=0"):
        source(tmp_path / "a.npz", layout="sionna")
    select = {"bs": -1, "subband": "1::4", "user": "1:3"}
    opened = source(tmp_path / "a.npz", layout="sionna", select=select)
    frame = opened.frame(0, 2)
    assert (opened.length, frame.groups.tolist()) == (4, [5, 6])
    assert (h[1, 1:3, :, 2, :, 0, 1::4].transpose(0, 3, 1, 2) == frame.H).all()


def test_trials_past_the_last_frame_start_again_with_new_noise(tmp_path):
    np.save(tmp_path / "a.npy", H)
    first, again = (source(tmp_path / "a.npy").frame(0, trial) for trial in (1, 4))
    assert (first.H == again.H).all()
    assert (first.R != again.R).all()


def test_labels_are_kept_unless_another_number_of_clusters_is_asked_for(tmp_path):
    np.savez(tmp_path / "a.npz", H=H, groups=np.arange(11) % 3)
    assert "grouping" not in source(tmp_path / "a.npz", clusters=3).keywords
    assert source(tmp_path / "a.npz", clusters=2).keywords["grouping"] == "learned"
