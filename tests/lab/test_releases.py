"""Folders that another release wrote."""

import shutil
from pathlib import Path

import pytest

from vbl_bs.lab import manifest

OLD = Path(__file__).parent / "fixtures/release-0.1.0"
LABELS = ["D-VBL+", "D-VBL", "On PUs", "scaled", "Oracle LS", "Coarse"]


@pytest.fixture(autouse=True)
def old_folder(lab, monkeypatch):
    shutil.copytree(OLD, ".", dirs_exist_ok=True)
    monkeypatch.setattr(manifest, "this_release", lambda: "9.0")


def edit(old, new):
    Path("study.toml").write_text(Path("study.toml").read_text().replace(old, new))


def stored_trials():
    return Path("out/journal.jsonl").read_text().splitlines()


@pytest.mark.parametrize("options", ["", "--set bits=7"])
def test_it_opens_whole_with_a_former_default_written_out_or_not(lab, options, no_plots):
    before = stored_trials()
    for _ in range(2):
        status, err = lab.status(f"sweep study.toml -o out {options}")
        assert status == 0, err
        assert "vbl-bs 0.1.0" in err
        assert stored_trials() == before
        assert lab.tables("out") == lab.tables(OLD / "out")


def test_another_value_of_a_former_default_is_another_case(lab):
    assert "bits was 7 and is now 5" in lab.refusal("--set bits=5")


def test_it_takes_new_curves_and_draws_them_all(lab):
    before = stored_trials()
    edit("curves = [", "curves = [{ algorithm = 'dvbl', bits = 7, label = 'New' },")
    rows = lab.sweep()
    assert [row for row in rows if row["label"] != "New"] == lab.rows(OLD / "out/results.csv")
    assert stored_trials()[: len(before)] == before
    assert len(stored_trials()) == len(before) + 4
    assert Path("out/plot.png").exists()


@pytest.mark.parametrize("more", ["--trials 3", "--set snr_db=[10,20,30]", "--set metrics=ber"])
def test_a_curve_never_mixes_releases(lab, more):
    before = stored_trials()
    status, err = lab.status(f"sweep study.toml -o out {more}")
    assert status == 2
    assert " ".join(f"--redo {label!r}" for label in LABELS) in err
    assert stored_trials() == before
    assert len(lab.rows("out/trials.csv")) == len(before)


def test_a_curve_that_is_redone_grows_again(lab, no_plots):
    lab.sweep("--redo Coarse")
    status, err = lab.status("sweep study.toml -o out --trials 3")
    assert status == 2
    assert "Coarse" not in err
    trials = {row["label"]: row["trials"] for row in lab.rows("out/results.csv")}
    assert trials == dict.fromkeys(LABELS, "2") | {"Coarse": "3"}


def test_relabelling_cannot_join_two_releases(lab, no_plots):
    edit("curves = [", "curves = [{ algorithm = 'dvbl', snr_db = [5], label = 'New' },")
    lab.sweep()
    edit("'New'", "'D-VBL'")
    assert "would mix trials of vbl-bs 9.0 and 0.1.0" in lab.refusal()


@pytest.mark.parametrize("option", [', gain_file = "gain.txt"', ""])
@pytest.mark.parametrize("redo", [False, True])
def test_a_file_that_a_plugins_option_names_is_known_by_its_contents(lab, no_plots, option, redo):
    edit(', gain_file = "gain.txt"', option)
    lab.sweep("--redo scaled" if redo or not option else "")
    Path("gain.txt").write_text("0")
    assert "the contents of gain_file was sha256" in lab.refusal()
    rows = lab.sweep("--redo scaled")
    assert {r["mean"] for r in rows if (r["label"], r["metric"]) == ("scaled", "nmse_db")} == {"0"}
