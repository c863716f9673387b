"""The arrays in .npy, .npz, .mat and HDF5 files, read in parts where the format allows it."""

from collections.abc import Iterator
from pathlib import Path

from vbl_bs.files.formats.hdf5 import read_hdf5
from vbl_bs.files.formats.mat5 import read_mat5
from vbl_bs.files.formats.npy import read_npy, read_npz
from vbl_bs.files.formats.variable import Variable


def read_mat(path: Path) -> Iterator[Variable]:
    """Version 7.3 is HDF5."""
    import h5py

    return read_hdf5(path) if h5py.is_hdf5(path) else read_mat5(path)


READERS = {
    ".npz": read_npz,
    ".npy": read_npy,
    ".mat": read_mat,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
}
