"""A wideband folder of release 0.2.0, whose default was the same pilots on every subband."""

import shutil
from pathlib import Path

import pytest

from vbl_bs.lab import manifest

OLD = Path(__file__).parent / "fixtures/release-0.2.0"
pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(autouse=True)
def old_folder(lab, monkeypatch):
    monkeypatch.setattr(manifest, "this_release", lambda: "9.0")
    shutil.copytree(OLD, ".", dirs_exist_ok=True)


def means(rows, label):
    return [
        float(row["mean"]) for row in rows if (row["label"], row["metric"]) == (label, "nmse_db")
    ]


@pytest.mark.parametrize("options", ["", "--set subband_pilots=same"])
def test_it_opens_whole(lab, options):
    for _ in range(2):
        status, err = lab.status(f"sweep study.toml -o out {options}")
        assert (status, "vbl-bs 0.2.0" in err) == (0, True), err
        assert lab.tables("out") == lab.tables(OLD / "out")


def test_todays_default_is_another_case(lab):
    refusal = lab.refusal("--set subband_pilots=different")
    assert "subband_pilots was same and is now different" in refusal


def test_redone_curves_keep_the_pilots_of_their_folder_and_a_new_folder_has_todays(lab):
    then = means(lab.rows("out/results.csv"), "LS")
    every_curve = "--redo dvbl-plus --redo ls --redo perfect"
    for options in ("--redo ls", every_curve, every_curve):
        assert means(lab.sweep(options), "LS") == pytest.approx(then, abs=1e-3)
    assert means(lab.sweep(folder="new"), "LS") != pytest.approx(then, abs=1e-3)
