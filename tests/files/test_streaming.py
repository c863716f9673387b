"""Long files pass through a few frames at a time."""

import tracemalloc

import h5py
import numpy as np
import pytest

import vbl_bs
from tests.support.saving import SAVERS
from vbl_bs.files import framed
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.formats import hdf5, npy, writers
from vbl_bs.files.paths import atomic
from vbl_bs.files.results import ResultFile
from vbl_bs.files.sources import open_source
from vbl_bs.signal.algebra import complex_normal

H = complex_normal(np.random.default_rng(0), (203, 8, 2, 128))  # 6.6 MB


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in (framed, hdf5, npy, writers):
        monkeypatch.setattr(module, "BLOCK_BYTES", 2**17)
    monkeypatch.setattr(writers, "MAT5_BYTES", 2**17)


@pytest.mark.parametrize(
    ("name", "output"),
    [("plain.npz", "o.npz"), ("packed.npz", "o.h5"), ("v73.mat", "o.mat"), ("data.h5", "o.npz")],
)
def test_a_long_file_is_read_and_written_in_a_fraction_of_its_size(tmp_path, name, output):
    SAVERS[name](tmp_path / name, H=H)
    config = Config.parse({"channels": str(tmp_path / name)})
    frame = open_source(config).frame(0, 0)
    estimate = vbl_bs.estimate(frame.R, frame.Q, 0.01, np.arange(8), algorithm="sbl", max_rounds=1)
    with atomic(tmp_path / "imports") as draft:
        draft.touch()
    tracemalloc.start()
    try:
        source = open_source(config)
        with ResultFile(tmp_path / output, source, len(H)) as result:
            for frame in source.frames(len(H), 0):
                result.add(frame, estimate)
            result.save(0, {}, {})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < H.nbytes / 4
    assert (Archive(str(tmp_path / output), {}).load("H") == H).all()


def test_fortran_order_and_any_frame_axis_are_read_in_blocks(tmp_path):
    np.savez(tmp_path / "a.npz", H=np.asfortranarray(H.transpose(1, 0, 3, 2)).astype(">c16"))
    config = Config.parse({"channels": str(tmp_path / "a.npz"), "axes": "user,frame,tx,rx"})
    source = open_source(config)
    assert all((H[trial] == source.frame(0, trial).H).all() for trial in (202, 0, 97))


def test_a_failed_write_leaves_the_earlier_file_and_no_draft(tmp_path):
    (path := tmp_path / "a.txt").write_text("earlier")
    with pytest.raises(OSError, match="full"), atomic(path) as draft:  # noqa: PT012
        draft.write_text("half")
        raise OSError("the disk is full")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_chunks_that_cut_across_frames_are_not_inflated_over_and_over(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("H", data=H, chunks=(203, 4, 1, 128), compression="gzip")
    reads, read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *a: reads.append(a) or read(*a))
    source = open_source(Config.parse({"channels": str(tmp_path / "a.h5")}))
    assert (np.stack([frame.H for frame in source.frames(len(H), 0)]) == H).all()
    assert len(reads) <= 4 + 1  # each chunk, and the read that showed the waste
