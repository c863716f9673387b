"""Resuming, extending and refusing."""

import json
from pathlib import Path

import pytest

from tests.lab.conftest import CELL

pytestmark = pytest.mark.usefixtures("no_plots")

HEAD = "trials = 2\nalgorithm = 'sbl'"
GRID = "[grid]\nsnr_db = [10, 20]"


def test_a_sweep_grows_without_repeating_a_trial(lab, write_plugin):
    write_plugin()
    lab.write("trials = 2\nalgorithm = 'mine'", GRID)
    lab.sweep("--plugin mine.py")
    more = "--trials 3 --set snr_db=[10.0,20,30] --set title=New"
    lab.sweep(more)
    assert Path("calls").stat().st_size == 9
    lab.sweep(more, "fresh")
    assert lab.tables("out") == lab.tables("fresh")


def test_a_new_metric_is_filled_in(lab):
    lab.write(HEAD, GRID)
    lab.sweep()
    assert lab.sweep("--set metrics=sum_se") == lab.sweep("--set metrics=sum_se", "fresh")


@pytest.mark.parametrize("lost", [1, 7, 100])
def test_a_journal_that_was_cut_short_is_completed(lab, lost):
    lab.write(HEAD, GRID)
    rows, journal = lab.sweep(), Path("out/journal.jsonl")
    journal.write_bytes(journal.read_bytes()[:-lost])
    assert lab.sweep() == rows
    complete = journal.read_bytes()
    assert lab.sweep() == rows
    assert journal.read_bytes() == complete


@pytest.mark.parametrize("spellings", [("16", "'16'"), ("'16'", "16.0")])
def test_a_number_in_quotes_is_the_same_setting(lab, spellings):
    trials = []
    for pilots in spellings:
        lab.write(HEAD, GRID, cell=CELL.replace("pilots = 16", f"pilots = {pilots}"))
        lab.sweep()
        trials.append(Path("out/journal.jsonl").read_bytes())
    assert trials[0] == trials[1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("pilots=20", "pilots was 16 and is now 20"),
        ("seed=1", "seed was unset and is now 1"),
        ("max_rounds=3", "max_rounds was unset and is now 3"),
        ("snr_db=[10,30]", "snr_db was 20"),
        ("algorithm=dvbl", "algorithm was sbl and is now dvbl"),
    ],
)
def test_other_settings_are_refused_and_the_folder_is_untouched(lab, change, cause):
    lab.write(HEAD, GRID)
    lab.sweep()
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert cause in lab.refusal(f"--set {change}")
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_curve_that_was_removed_can_be_discarded(lab):
    lab.write(HEAD)
    lab.sweep()
    assert "--redo 'Per-user SBL'" in lab.refusal("--set algorithm=dvbl")
    rows = lab.sweep("--set algorithm=dvbl --redo 'Per-user SBL'")
    assert {row["algorithm"] for row in rows} == {"dvbl"}


def test_an_edited_plugin_is_refused_until_its_curve_is_redone(lab, write_plugin):
    write_plugin()
    lab.write(
        "trials = 2\nmetrics = []\nplugins = 'mine.py'", "[grid]\nalgorithm = ['sbl', 'mine']"
    )
    sbl, mine = lab.sweep()
    assert mine["mean"] == sbl["mean"]
    write_plugin("0.0")
    assert "--redo 'mine'" in lab.refusal()
    assert "did you mean 'mine'" in lab.refusal("--redo mien")
    kept, mine = lab.sweep("--redo MINE")
    assert (kept, float(mine["mean"])) == (sbl, 0)


def test_an_edited_function_is_refused_too(lab):
    code = "import vbl_bs\nvbl_bs.register('f')(lambda R, Q, noise_var: {} * R @ Q.conj().T)"
    Path("f.py").write_text(code.format(1))
    lab.write("trials = 1\nalgorithm = 'f'\nplugins = 'f.py'")
    lab.sweep()
    Path("f.py").write_text(code.format(0.5))
    assert "code was sha256" in lab.refusal()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [({"format": 2}, "has format 2"), ({"cases": 1}, "damaged")],
)
def test_a_folder_of_another_format_is_refused(lab, edit, cause):
    lab.write(HEAD)
    lab.sweep()
    manifest = Path("out/sweep.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | edit))
    assert cause in lab.refusal()


def test_an_empty_config_is_refused(lab):
    lab.write(cell="")
    assert "no settings" in lab.refusal()


def test_a_users_own_file_is_not_overwritten(lab):
    lab.write(HEAD)
    Path("results.csv").write_text("mine")
    assert "would be lost" in lab.refusal(folder=".")
    assert Path("results.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("head", "tables", "cause"),
    [
        ("", "[grid]\nsnr = [1]", "did you mean 'snr_db'"),
        ("trails = 3", "", "did you mean 'trials'"),
        ("", "[grid]\nalgorithm = ['oracle']", "did you mean 'oracle-ls'"),
        ("", "[grid]\npilots = [16, 0]", "T = 0"),
        ("", "[grid]\npilots = []", "pilots has 0"),
        ("", "[grid]\npilots = [16, 16]", "comes twice"),
        ("", "[along]\npilots = [8, 16]\nbits = [3]", "pilots has 2, bits has 1"),
        ("", "[plot]\nx = 'pilots'", "unknown plot.x"),
        ("", "[plot]\ny = 'nmse'", "did you mean 'nmse_db'"),
        ("grid = [1]", "", "are tables"),
        ("curves = ['sbl']", "", "curves"),
        ("", "[grid]\ntrials = 3", "above the first"),
        ("curves = [{ bits = 3 }]", "[grid]\nbits = [4]", "no effect"),
        ("pilots = 20", "", "pilots is set twice"),
        ("", "[grid]\nbits = [3]\nestimator.bits = [4]", "bits is set twice"),
        ("trials = 1\nTrials = 2", "", "trials is set twice"),
        ("bits = [3, 4]", "[grid]\nbits = [5]", "two lists"),
        ("curves = [{ algorithm = 'oracle-ls', snr = 3 }]", "", "did you mean 'snr_db'"),
        ("false_alarm = 0.1\nalgorithm = ['sbl', 'fb-dsbl']", "", "another algorithm's option"),
        ("baseline = 'dvbl-plus'\ncurves = [{ label = 'a' }, { label = 'b' }]", "", "several"),
        ("", "[plot]\nfloor = nan", "floor"),
        ("trials = 0", "", "trials = 0"),
        ("baseline = 'x'", "", "unknown baseline"),
        ("failed_pus = 1", "", "set pus"),
        ("curves = [{ bits = 3 }, { bits = 4 }]", "", "label each curve"),
        ("", f"[grid]\nseed = {[*range(200)]}\nsnr_db = {[*range(200)]}", "too large"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_config_is_refused_before_any_work(lab, head, tables, cause):
    lab.write(head, tables)
    assert cause in lab.refusal()
    assert not Path("out").exists()
