"""MATLAB's workspaces and HDF5's oddities, built here from the formats' descriptions."""

import io
import struct

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from tests.support.saving import SAVERS, put_mat73, save_mat73
from vbl_bs import InputError
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.formats.writers import write_mat73
from vbl_bs.files.sources import open_source
from vbl_bs.signal.algebra import complex_normal

H = complex_normal(np.random.default_rng(0), (3, 11, 2, 16))  # frame, user, rx, tx
HANDLE = np.array([[0xDD000000, 2, 1, 1, 1, 1]], np.uint32)  # all that a file says of an object


def channels(path, **keys):
    opened = open_source(Config.parse({"channels": str(path), **keys}))
    return np.stack([frame.H for frame in opened.frames(opened.length, 0)])


def element(kind, data):
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)


def with_objects(path, objects, **arrays):
    """A workspace in which each of the ``objects`` has the class that it names."""
    if path.name == "v73.mat":
        save_mat73(path, **arrays)
        with h5py.File(path, "a") as file:
            for name, kind in objects.items():
                file[name] = HANDLE
                file[name].attrs.update(MATLAB_class=np.bytes_(kind), MATLAB_object_decode=3)
        return
    scipy.io.savemat(path, arrays)
    scipy.io.savemat(handle := io.BytesIO(), {"x": HANDLE.T})
    with path.open("ab") as file:
        for name, kind in objects.items():
            texts = b"".join(element(1, text.encode()) for text in (name, "MCOS", kind))
            flags = element(6, struct.pack("<II", 17, 0))
            file.write(element(14, flags + texts + handle.getvalue()[128:]))


@pytest.mark.parametrize("name", ["v7.mat", "v73.mat"])
def test_objects_are_listed_and_refused_only_where_they_are_needed(tmp_path, name):
    path, objects = tmp_path / name, {"note": "string", "log": "table", "when": "datetime"}
    with_objects(path, objects, G=H)
    assert Archive(str(path), {}).variables["log"].kind == "MATLAB table"
    assert (channels(path) == H).all()
    with_objects(path, {"array": "string"}, H=H)
    with pytest.raises(InputError, match=r"array is a MATLAB string.*single quotes.*--array"):
        channels(path)
    assert (channels(path, array="upa:4x4") == H).all()


def save_nested(path, value):
    """A dict is a struct, a list is a row of cells, and a tuple of dicts is an array of structs."""

    def for_scipy(value):
        if isinstance(value, dict):
            return {key: for_scipy(entry) for key, entry in value.items()}
        if not isinstance(value, list | tuple):
            return value
        is_cell = isinstance(value, list)
        array = np.empty((1, len(value)), object if is_cell else [(k, object) for k in value[0]])
        for k, entry in enumerate(map(for_scipy, value)):
            array[0, k] = entry if is_cell else tuple(entry.values())
        return array

    def refer(group, name, values):
        pool = group.file.require_group("#refs#")
        links = [[put(pool, f"{len(pool)}", value).ref] for value in values]
        return group.create_dataset(name, data=links, dtype=h5py.ref_dtype)

    def put(group, name, value):
        if isinstance(value, list):
            node, kind = refer(group, name, value), "cell"
        elif isinstance(value, dict | tuple):
            node, kind = group.create_group(name), "struct"
            for key in value if isinstance(value, dict) else ():
                put(node, key, value[key])
            for key in value[0] if isinstance(value, tuple) else ():
                refer(node, key, [entry[key] for entry in value])
        else:
            return put_mat73(group, name, value)
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    if path.name == "v7.mat":
        scipy.io.savemat(path, for_scipy(value))
        return
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, entry in value.items():
            put(file, key, entry)


@pytest.mark.parametrize("name", ["v7.mat", "v73.mat"])
def test_arrays_of_structs_and_cells_of_structs_are_stacked(tmp_path, name):
    path, axes = tmp_path / name, "user,rx,tx"
    sites = [{"ue": [{"h": h} for h in site]} for site in H]
    uneven = [{"ue": [{"h": h} for h in users]} for users in (H[0], H[1, :4])]
    ue = tuple({"h": h, "place": np.ones(3)} for h in H[0])
    save_nested(path, {"ue": ue, "sites": sites, "uneven": uneven})
    assert {key: v.shape for key, v in Archive(str(path), {}).variables.items()} == {
        "ue.h": (11, 2, 16),
        "ue.place": (11, 1, 3),
        "sites.ue.h": (3, 11, 2, 16),
        "uneven{1}.ue.h": (11, 2, 16),
        "uneven{2}.ue.h": (4, 2, 16),
    }
    assert (channels(path, variables={"H": "ue.h"}) == H[:1]).all()
    assert (channels(path, variables={"H": "sites.ue.h"}) == H).all()
    assert (channels(path, variables={"H": "uneven{2}.ue.h"}, axes=axes) == H[1, :4]).all()


def test_a_sparse_matrix_of_version_73_is_read(tmp_path):
    dense = H[0, :, 0] * (abs(H[0, :, 0]) > 1)
    sparse = scipy.sparse.csc_array(dense)
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        group = file.create_group("Q")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(11))
        group["data"] = np.rec.fromarrays([sparse.data.real, sparse.data.imag], names="real,imag")
        group.update(ir=sparse.indices.astype("u8"), jc=sparse.indptr.astype("u8"))
    assert (Archive(str(tmp_path / "a.mat"), {}).load("Q") == dense).all()


def test_a_virtual_data_set_is_read_unless_a_part_is_missing(tmp_path):
    layout = h5py.VirtualLayout(H.shape, H.dtype)
    for k, frame in enumerate(H):
        SAVERS["data.h5"](tmp_path / f"part{k}.h5", h=frame)
        layout[k] = h5py.VirtualSource(f"part{k}.h5", "h", frame.shape)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("H", layout)
    assert (channels(tmp_path / "all.h5") == H).all()
    (tmp_path / "part1.h5").unlink()
    with pytest.raises(InputError, match=r"virtual data set.*part1.h5 is missing"):
        channels(tmp_path / "all.h5")


def test_the_class_in_a_version_73_result_is_null_terminated(tmp_path):
    write_mat73(tmp_path / "a.mat", {"H": H})
    with h5py.File(tmp_path / "a.mat") as file:
        attributes = file["H"].attrs
        assert attributes["MATLAB_class"] == b"double"
        assert attributes.get_id("MATLAB_class").get_type().get_strpad() == h5py.h5t.STR_NULLTERM


@pytest.mark.parametrize("name", [*SAVERS, "bare.npy"])
def test_a_pattern_stacks_one_file_for_each_user_in_the_order_of_their_numbers(tmp_path, name):
    for k in range(11):
        if name in SAVERS:
            SAVERS[name](tmp_path / f"{k}{name}", H=H[:, k], groups=k // 6, speed=3)
        else:
            np.save(tmp_path / f"{k}{name}", H[:, k])
    assert (channels(tmp_path / f"*{name}", axes="user,frame,rx,tx") == H).all()


def test_a_list_selects_around_a_gap_along_any_axis(tmp_path):
    np.save(tmp_path / "a.npy", H)
    found = channels(tmp_path / "a.npy", select={"frame": [2, 0], "user": ":3,5,-2:"})
    assert (found == H[[2, 0]][:, [0, 1, 2, 5, 9, 10]]).all()


@pytest.mark.parametrize("name", ["a.mat", "a.npz", "a.npy", "a.h5"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 812345\n"
    (tmp_path / name).write_text(pointer)
    with pytest.raises(InputError, match="Git LFS pointer"):
        channels(tmp_path / name)
