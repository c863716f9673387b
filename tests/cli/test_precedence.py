"""What wins when an option, a config and a file each say something."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.common import small_frames

FRAMES = small_frames(3)
DATA = {"R": np.array([f.R for f in FRAMES]), "Q": FRAMES[0].Q, "groups": FRAMES[0].groups}


def test_options_override_the_estimator_table(cli):
    np.savez("in.npz", **DATA, noise_var=0.01)
    Path("e.toml").write_text('[estimator]\narray = "ula"\nclusters = 4\n')
    summary = cli.json("estimate in.npz --config e.toml --array upa:8x8 --clusters 2")
    assert (summary["array"], summary["clusters"]) == ("upa:8x8", 2)


@pytest.mark.parametrize("suffix", ["npz", "mat", "h5"])
@pytest.mark.parametrize("basis", ["--array upa:8x4x2 --ports row,col,pol", "--dictionary A.npy"])
def test_a_result_remembers_its_array(cli, suffix, basis):
    np.save("A.npy", np.fft.fft(np.eye(64), 96))
    np.savez("H.npz", H=FRAMES[0].H, groups=FRAMES[0].groups)
    first = cli.json(f"run --channels H.npz {basis} -o out.{suffix}")
    again = cli.json(f"estimate out.{suffix}")
    assert again["array"] == first["array"]
    assert again["nmse_db"] == pytest.approx(first["nmse_db"], abs=1e-3)


def test_labels_are_counted_after_the_selection(cli):
    np.savez("H.npz", H=FRAMES[0].H, groups=FRAMES[0].groups)
    for clusters, grouping in ((2, "given"), (4, "learned")):
        summary = cli.json(f"run --channels H.npz --select user=:4 --clusters {clusters}")
        assert (summary["clusters"], summary["grouping"]) == (clusters, grouping)


def test_bad_side_information_in_a_late_frame_is_named(cli):
    noise_var, Q = np.full((3, 8), 0.01), np.array([DATA["Q"]] * 3)
    noise_var[2, 5], Q[2] = np.nan, 0
    np.savez("noise.npz", **DATA, noise_var=noise_var)
    np.savez("pilots.npz", **DATA | {"Q": Q})
    assert "noise_var[2, 5] is nan" in cli.refusal("estimate noise.npz")
    assert "all zeros in frame 2" in cli.refusal("estimate pilots.npz")


def test_axes_that_read_as_well_in_reverse_must_be_named(cli):
    np.savez("H.npz", H=FRAMES[0].H.T)
    assert "ambiguous" in cli.refusal("run --channels H.npz")


def test_a_link_within_an_hdf5_file_is_a_variable(cli):
    with h5py.File("in.h5", "w") as file:
        file.update({"raw/received": DATA["R"], "Q": DATA["Q"], "noise_var": 0.01})
        file["R"] = h5py.SoftLink("/raw/received")
    assert cli.json("estimate in.h5")["frames"] == 3


def test_a_number_needs_no_leading_zero(cli):
    assert cli.json("run small.toml --frames 1 --set snr_db=-.5")["snr_db"] == -0.5


def test_a_list_survives_the_shell_eating_its_quotes(cli):
    assert "real processes" in cli.refusal("run small.toml --set faults=[kill:0@1,kill:1@1]")
    summary = cli.json("run small.toml --pus 3 --set faults=[kill:0@1,kill:1@1]")
    assert {event["pu"] for event in summary["events"] if event["kind"] == "pu-lost"} == {0, 1}
