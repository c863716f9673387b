"""Bad input gets status 2 and one line with the cause and the remedy."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.common import small_frames
from tests.support.saving import SAVERS, observations, save_mat5

ARRAYS = observations(small_frames(3))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run --set snr=3", "did you mean 'snr_db'"),
        ("run --set scenario.algorithm=sbl", "unknown scenario key 'algorithm'"),
        ("run --set estimator.snr_db=3", "not a key of [estimator]"),
        ("run --set senario.users=3", "did you mean 'scenario'"),
        ("run --set snr_db", "KEY=VALUE"),
        ("run --set snr_db=loud", "snr_db = 'loud'"),
        ("run --set snr_db=nan", "snr_db"),
        ("run --set users=3", "4 clusters of 3 users"),
        ("run --set antennas=16", "common_rows + cluster_rows + user_rows is 24"),
        ("run --set antennas=1000000", "1 to 16,384"),
        ("run --set users=100000 --set subbands=4096", "GB"),
        ("run --frames 1000000000000 -o out.npz", "disk"),
        ("run --algorithm dvlb", "did you mean 'dvbl'"),
        ("run --algorithm dvbl --track", "cannot track"),
        ("run --bits 17", "bits"),
        ("run --frames 0", "frames"),
        ("run --frames many", "--help"),
        ("run --seed -1", "seed"),
        ("run --pus 1000", "pus"),
        ("run --array upa:4x4", "16 ports"),
        ("run --fault kill:1@5", "--pus"),
        ("run --pus 1 --fault kill:0@5,frame=10", "frame 10"),
        ("run --keys keys", "--connect"),
        ("run --layout sionna", "no file of channels"),
        ("run --plugin absent.py", "absent.py"),
        ("run --unheard-of", "--unheard-of"),
        ("run absent.toml", "one of multipath, nr, nr-moving, nr-real"),
        ("run in.npz", "not UTF-8"),
        ("run -o out.csv", ".npz, .mat"),
        ("run -o absent/out.npz", "create that folder"),
        ("run -o .", "not a regular file"),
        ("run -o out.npz --mat73", ".mat files"),
        ("run --plot out.txt", ".png"),
        ("run --channels in.npz --set users=4", "users would have no effect"),
        ("run --channels in.npz --layout sionna", "--axes"),
        ("run --channels in.npz --layout sianna", "did you mean 'sionna'"),
        ("run --channels in.npz --select user=9", "user=9 of 8"),
        ("run --channels in.npz --select subband=0", "unknown axis to select"),
        ("run --channels in.npz --ports col,row", "pol, col and row"),
        ("run --pilots in.npz", "256 antennas"),
        ("run small.toml --pilots in.npz --set pilots=10", "in.npz has 20"),
        ("estimate", "FILE"),
        ("estimate absent.npz", "no file absent.npz"),
        ("estimate sample:umi", "sample:uma"),
        ("estimate small.toml", ".npz, .npy, .mat"),
        (
            "estimate in.npz --var R=Y",
            "no Y: name it with --var R=NAME. in.npz holds R (3, 8, 2, 20)",
        ),
        ("estimate in.npz --var groups=labels", "no labels"),
        ("estimate in.npz --var Y=R", "unknown variable to name 'Y'"),
        ("estimate in.npz --axes user,rx,pilot", "--axes"),
        ("estimate in.npz --axes frame,user,pilot,rx", "R has 2 along its pilot axis"),
        ("estimate in.npz --pilot-axes user,pilot", "tx"),
        ("estimate in.npz --var H=R", "does not match R and Q"),
        ("estimate in.npz --var noise_var=Q", "there are 8 users"),
        ("estimate in.npz --var covariances=Q", "give (8, 64, 64) or (64, 64)"),
        ("estimate in.npz --dictionary in.npz", "no dictionary"),
        ("estimate in.npz --set snr_db=3", "snr_db would have no effect"),
    ],
)
def test_the_line_names_the_cause(cli, line, cause):
    np.savez("in.npz", **ARRAYS)
    assert cause in cli.refusal(line)
    assert sorted(os.listdir()) == ["in.npz", "small.toml"]  # noqa: PTH208


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.98])
def test_a_truncated_file_is_refused(cli, name, share):
    SAVERS[name](name, **ARRAYS)
    os.truncate(name, int(share * Path(name).stat().st_size))
    assert "truncated" in cli.refusal(f"estimate {name}")


def test_a_truncated_npy_file_is_refused(cli):
    np.save("H.npy", ARRAYS["H"])
    os.truncate("H.npy", 5000)
    assert "truncated" in cli.refusal("run --channels H.npy")


class Loud:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_nothing_is_unpickled(cli, save):
    save("H", np.full((4, 2, 8), Loud()))
    assert "never unpickled" in cli.refusal(f"run --channels {next(Path().glob('H.*'))}")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("shape", "cause"), [((10**6, 2, 64), "users"), ((10**9, 20, 2, 64), "100,000,000,000 values")]
)
def test_a_huge_array_is_refused_from_its_header(cli, shape, cause):
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("H.npy", "w") as file:
        header = {"descr": "<c8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    assert cause in cli.refusal("run --channels huge.npz")


def test_an_infinity_in_the_last_frame_is_named_in_matlabs_terms_and_nothing_is_written(cli):
    R = ARRAYS["R"].copy()
    R[2, 0, 1, 4] = np.inf
    save_mat5("in.mat", **ARRAYS | {"R": R})
    assert "R(3, 1, 2, 5) is" in cli.refusal("estimate in.mat -o out.mat")
    assert not Path("out.mat").exists()


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("command", ["estimate", "run --channels", "run small.toml --pilots"])
def test_an_input_is_never_written_over(cli, command, link):
    np.savez("in.npz", **ARRAYS)
    before = Path("in.npz").read_bytes()
    if link:
        link("in.npz", "link.npz")
    assert "is an input" in cli.refusal(f"{command} in.npz -o {'link' if link else './in'}.npz")
    assert Path("in.npz").read_bytes() == before


def test_names_from_a_file_cannot_act_on_the_terminal(cli):
    np.savez("in.npz", **{"a\x1b[2J\nb": np.ones(3), "c": np.ones(3)})
    assert "\x1b" not in cli.refusal("estimate in.npz")
