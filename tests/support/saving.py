"""Files as users' own tools write them, made without the package's writers."""

import h5py
import numpy as np
import scipy.io


def as_matlab(value):
    """Doubles, at least two axes, and no trailing axes of length 1 beyond those."""
    value = np.atleast_2d(value)
    while value.ndim > 2 and value.shape[-1] == 1:
        value = value[..., 0]
    return value.astype(np.result_type(value, float))


def save_mat5(path, **arrays):
    arrays = {name: as_matlab(value) for name, value in arrays.items()}
    scipy.io.savemat(path, arrays, do_compression=True)


def put_mat73(group, name, value):
    value = as_matlab(value).T
    if np.iscomplexobj(value):
        value = np.rec.fromarrays([value.real, value.imag], names="real,imag")
    dataset = group.create_dataset(name, data=value, compression="gzip")
    dataset.attrs["MATLAB_class"] = np.bytes_("double")
    return dataset


def save_mat73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in arrays.items():
            put_mat73(file, name, value)


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


SAVERS = {
    "plain.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "v5.mat": save_mat5,
    "v73.mat": save_mat73,
    "data.h5": save_hdf5,
}


def observations(frames):
    """The variables of a file of observations. A list of frames gives a frame axis."""
    if not isinstance(frames, list):
        return {name: getattr(frames, name) for name in ("R", "Q", "H", "noise_var", "groups")}
    stacked = {name: np.stack([getattr(frame, name) for frame in frames]) for name in "RH"}
    return observations(frames[0]) | stacked
