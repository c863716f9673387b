"""What a sweep reports, against direct calls and independent statistics."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import vbl_bs
from vbl_bs.lab.drawing.lines import crossing
from vbl_bs.lab.intervals import compare, summarise
from vbl_bs.lab.references import TOLD

pytestmark = pytest.mark.usefixtures("no_plots")

CELL = {"antennas": 32, "users": 4, "clusters": 2, "pilots": 16, "fresh_pilots": True}
CELL |= {"common_rows": 2, "cluster_rows": 1, "user_rows": 1}


def means(rows, metric):
    return [float(row["mean"]) for row in rows if row["metric"] == metric]


def test_every_curve_gets_the_frames_of_a_run_with_that_seed(lab):
    lab.write("trials = 3\nseed = 5", "[grid]\nalgorithm = ['DVBL', 'jomp']\nsnr_db = [10, 25]")
    rows = [row for row in lab.sweep() if row["metric"] == "nmse_db"]
    assert len(rows) == 4
    for row in rows:
        frames = list(vbl_bs.Scenario(**CELL, snr_db=float(row["snr_db"])).frames(3, seed=5))
        found = vbl_bs.stream(frames, algorithm=row["algorithm"], sparsity=4, common_sparsity=2)
        H_hat, H = np.array([e.H_hat for e in found]), np.array([f.H for f in frames])
        assert float(row["mean"]) == pytest.approx(vbl_bs.nmse_db(H_hat, H), abs=1e-6)
        assert float(row["ci_low"]) < float(row["mean"]) < float(row["ci_high"])
    assert len(lab.rows("out/trials.csv")) == 12


def test_lists_go_together_and_a_curve_outranks_the_grid(lab):
    curves = "curves = [{ algorithm = 'sbl' }, { algorithm = 'dvbl', bits = 'none' }]"
    tables = "[grid]\nbits = [3, 5]\n[along]\nantennas = [32, 48]\npilots = [16, 24]"
    lab.write(f"trials = 1\nmetrics = []\n{curves}", tables)
    assert [(r["algorithm"], r["bits"], r["antennas"], r["pilots"]) for r in lab.sweep()] == [
        ("sbl", "3", "32", "16"),
        ("sbl", "3", "48", "24"),
        ("sbl", "5", "32", "16"),
        ("sbl", "5", "48", "24"),
        ("dvbl", "none", "32", "16"),
        ("dvbl", "none", "48", "24"),
    ]


@pytest.mark.parametrize("lifetime", [0, 5])
def test_frames_of_a_trial_share_their_scatterers_and_trials_do_not(lab, monkeypatch, lifetime):
    supports = []

    def note(frame, array):
        supports.append(frame.support.tobytes())
        return frame.H

    monkeypatch.setitem(TOLD, "perfect", ("H", note))
    lab.write(f"trials = 3\nframes = 2\nsupport_frames = {lifetime}\nalgorithm = 'perfect'")
    lab.sweep()
    assert supports[::2] == supports[1::2]
    assert len(set(supports)) == 3


def test_set_replaces_an_axis_of_the_grid(lab):
    lab.write("trials = 1\nmetrics = []\nalgorithm = 'sbl'", "[grid]\nsnr_db = [0, 10]")
    assert [row["snr_db"] for row in lab.sweep("--set scenario.snr_db=7")] == ["7"]


@pytest.mark.parametrize(
    ("head", "tables", "options"),
    [
        ("algorithm = ['sbl', 'vem']\nsnr_db = [0, 9]", "", ""),
        ("curves = [{ algorithm = ['sbl', 'vem'], snr_db = [0, 9] }]", "", ""),
        ("", "", """--set 'algorithm=["sbl","vem"]' --set snr_db=[0,9]"""),
        ("Metrics = 'NMSE-dB'", "[Grid]\nAlgorithm = ['SBL', 'vem']\nSNR-dB = [0, 9]", ""),
        (
            "[[Curves]]\nAlgorithm = ['sbl', 'vem']\nAlong.snr_db = [0, 9]",
            "[Plot]\nLog-X = false",
            "",
        ),
    ],
)
def test_a_grid_is_the_same_however_it_is_typed(lab, head, tables, options):
    common = "--trials 1 --set Metrics=nmse_db --set Plot.Y=NMSE_dB"
    lab.write("", "[grid]\nalgorithm = ['sbl', 'vem']\nsnr_db = [0, 9]")
    expected = lab.sweep(common, "plain")
    lab.write(head, tables)
    assert lab.sweep(f"{common} {options}") == expected
    assert len(expected) == 4


def test_a_matrix_is_one_graph_and_names_are_several(lab):
    lab.write("trials = 1\nmetrics = []\nalgorithm = 'fb-dsbl'\ngraph = [[0, 1], [1, 0]]")
    (given,) = means(lab.sweep(), "nmse_db")
    rows = lab.sweep("""--set 'graph=["ring","complete"]'""", "named")
    assert means(rows, "nmse_db") == [given, given]


def test_link_metrics_of_one_stream_have_their_closed_forms(lab):
    cell = {"channel": "iid", "antennas": 8, "users": 1, "clusters": 1, "user_antennas": 1}
    keys = "".join(f"{key} = {value!r}\n" for key, value in cell.items())
    head = "trials = 1\nalgorithm = 'perfect'\nmetrics = ['ber', 'sum_se', 'energy_efficiency']"
    lab.write(f"{head}\npilots = 10\nsnr_db = 13\ndata_snr_db = -6\n{keys}", cell="")
    rows, power = lab.sweep(), 10**-0.6
    snr = power * np.linalg.norm(vbl_bs.Scenario(**cell).frame().H) ** 2
    efficiency = 0.99 * np.log2(1 + snr)
    watts = power / 0.5 + 5 + 8 * 0.2 + 0.1 + 0.1  # computing adds under a milliwatt
    assert means(rows, "ber") == pytest.approx([stats.norm.sf(np.sqrt(2 * snr))])
    assert means(rows, "sum_se") == pytest.approx([efficiency])
    assert means(rows, "energy_efficiency") == pytest.approx([20 * efficiency / watts], rel=1e-3)


def test_nser_follows_the_trace_and_is_empty_without_one(lab):
    grid = "[grid]\nalgorithm = ['dvbl', 'oracle-ls']\nat_round = [2, 9999]"
    lab.write("trials = 1\nmetrics = ['nser']", grid)
    frame = vbl_bs.Scenario(**CELL).frame()
    (estimate,) = vbl_bs.stream([frame], algorithm="dvbl", trace=True)
    wrong = (estimate.trace["common_support"] != frame.support.all(axis=0)).mean(axis=(1, 2))
    rows = [row for row in lab.sweep() if row["metric"] == "nser"]
    assert means(rows[:2], "nser") == pytest.approx([wrong[1], wrong[-1]])
    assert [(row["mean"], row["trials"]) for row in rows[2:]] == [("", "0")] * 2


def test_killed_pus_cost_their_users_or_nothing(lab):
    grid = "[grid]\npolicy = ['drop', 'replay']\nfailed_pus = [0, 1]"
    lab.write("trials = 2\npus = 2\nalgorithm = 'dvbl'\nmetrics = ['survivor_nmse_db']", grid)
    rows = lab.sweep()
    whole, dropped, _, replayed = means(rows, "nmse_db")
    assert dropped == pytest.approx(10 * np.log10(0.5), abs=0.2)
    assert replayed == pytest.approx(whole, abs=0.01)
    assert max(means(rows, "survivor_nmse_db")) < whole + 3


def test_a_file_of_channels_is_known_by_its_contents(lab):
    H = np.array([frame.H for frame in vbl_bs.Scenario(**CELL).frames(2)])
    Path("my data").mkdir()
    np.savez("my data/H.npz", H=H, groups=[0, 0, 1, 1])
    head = "trials = 2\nalgorithm = 'sbl'\npilots = 20\nchannels = 'my data/H.npz'"
    lab.write(head, cell="")
    rows = lab.sweep()
    assert means(rows, "nmse_db")[0] < -15
    Path("my data").rename("moved")
    assert lab.sweep("--set channels=moved/H.npz") == rows
    np.savez("moved/H.npz", H=H[::-1], groups=[0, 0, 1, 1])
    assert "channels was sha256" in lab.refusal("--set channels=moved/H.npz")


def test_a_glob_is_known_by_the_contents_of_all_its_files(lab):
    H = vbl_bs.Scenario(**CELL).frame().H
    for user in range(2):
        np.savez(f"user{user}.npz", H=H[user])
    lab.write("trials = 1\nalgorithm = 'ls'\nchannels = 'user*.npz'", cell="")
    lab.sweep()
    np.savez("user1.npz", H=H[2])
    assert "channels was sha256" in lab.refusal()


def test_paths_are_relative_to_where_they_are_written(lab):
    Path("configs").mkdir()
    for seed, path in enumerate(("configs/H.npz", "H.npz")):
        np.savez(path, H=vbl_bs.Scenario(**CELL).frame(seed).H, groups=[0, 0, 1, 1])
    for name in ("configs/study.toml", "study.toml"):
        lab.write("trials = 1\nalgorithm = 'sbl'\nchannels = 'H.npz'", name=name, cell="")
    assert lab.status("sweep configs/study.toml -o beside")[0] == 0
    assert lab.status("sweep configs/study.toml -o here --set channels=H.npz")[0] == 0
    assert lab.rows("here/results.csv") == lab.sweep() != lab.rows("beside/results.csv")


def test_an_estimate_that_is_not_finite_is_never_averaged_away(lab, write_plugin):
    write_plugin("float('nan')")
    lab.write("algorithm = 'mine'\nplugins = ['mine.py']")
    status, err = lab.status("sweep study.toml -o out")
    assert status == 1
    assert "mine, trial 0" in err


def test_the_baseline_is_the_curve_at_the_same_point(lab):
    grid = "[grid]\nalgorithm = ['sbl', 'oracle-ls']\nsnr_db = [5, 25]"
    lab.write("trials = 3\nmetrics = []\nbaseline = 'Oracle LS'", grid)
    rows = lab.sweep()
    nmse = np.array(means(rows, "nmse_db"))
    assert [float(row["ratio"]) for row in rows] == pytest.approx(nmse - nmse[[2, 3, 2, 3]])


def test_a_baseline_serves_every_value_that_it_does_not_vary(lab):
    curves = "curves = [{ label = 'coarse' }, { algorithm = 'vem', bits = 'none' }]"
    grid = "[grid]\nalgorithm = ['sbl']\nbits = [2, 3]\nsnr_db = [5, 25]"
    lab.write(f"trials = 2\nmetrics = []\nbaseline = 'vem'\n{curves}", grid)
    rows = lab.sweep()
    nmse = np.array(means(rows, "nmse_db"))
    assert [float(row["ratio"]) for row in rows] == pytest.approx(nmse - nmse[[4, 5] * 3])


def test_an_interval_holds_only_values_that_the_metric_can_take(lab):
    lab.write("trials = 2\nalgorithm = 'sbl'\n", "[plot]\ny = 'ber'")
    assert lab.sweep()[0]["ci_high"] == "1"
    assert summarise([0.0, 0.1], "linear").low == 0


def test_intervals_are_students_and_wilsons():
    values = [1.0, 4.0, 2.5, 3.0]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert summarise([*values, np.nan], "linear") == pytest.approx((2.625, *expected, 4))
    for hits in (0, 3, 10):
        expected = stats.binomtest(hits, 10).proportion_ci(method="wilson")
        assert summarise([1] * hits + [0] * (10 - hits), "share")[1:3] == pytest.approx(expected)


def test_intervals_in_db_cover_the_truth_as_often_as_they_say():
    rng = np.random.default_rng(0)
    alone = paired = 0
    for _ in range(1000):
        shared = rng.gamma(8, 1 / 8, 20)
        ours, theirs = shared * rng.gamma(50, 1 / 50, (2, 20)) * [[0.1], [1]]
        own, ratio = summarise(ours, "db"), compare(ours, theirs, "db")
        alone += own.low < -10 < own.high
        paired += ratio.low < -10 < ratio.high
    assert 925 < alone < 975
    assert 925 < paired < 975


def test_a_crossing_is_the_last_one():
    assert crossing([(1, 0), (2, -12), (3, -5), (5, -15)], -10) == 4
    assert crossing([(1, -11), (2, -12)], -10) == 1
    assert np.isnan(crossing([(1, -11), (2, -9)], -10))
