"""Intervals where trials reuse a file's drops, and predictions where soundings drift."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source
from vbl_bs.lab.intervals import compare, summarise
from vbl_bs.signal.algebra import complex_normal

pytestmark = pytest.mark.usefixtures("no_plots")


def test_the_interval_is_students_over_the_means_of_the_drops():
    rng = np.random.default_rng(0)
    scores = 10 + rng.normal(size=4) + 0.1 * rng.normal(size=(25, 4))
    expected = stats.ttest_1samp(scores.mean(axis=0), 0).confidence_interval()
    assert summarise(scores.ravel(), "linear", 4) == pytest.approx((scores.mean(), *expected, 100))
    assert np.isnan(summarise(scores.ravel(), "linear", 1).low)


@pytest.mark.parametrize("trials", [10, 100])
def test_it_covers_the_mean_over_all_drops(trials):
    rng, covered = np.random.default_rng(1), np.zeros(2)
    for _ in range(400):
        scores = np.resize(10 + rng.normal(size=4), trials) + 0.2 * rng.normal(size=trials)
        found = summarise(scores, "linear", 4), compare(scores, np.full(trials, 10), "linear", 4)
        covered += [
            low < true < high for (_, low, high, _), true in zip(found, (10, 1), strict=True)
        ]
    assert covered / 400 == pytest.approx([0.95, 0.95], abs=0.04)


def test_a_sweep_counts_the_drops_of_its_file(lab):
    H = complex_normal(np.random.default_rng(0), (4, 3, 1, 8))
    np.save("H.npy", H * np.array([0.3, 1, 2, 4])[:, None, None, None])
    head = "channels = 'H.npy'\nalgorithm = 'ls'\npilots = 32\nnoise_var = 1\nmetrics = []"
    lab.write(head, cell="")
    (row,) = lab.sweep("--trials 40")
    errors = [10 ** (float(trial["nmse_db"]) / 10) for trial in lab.rows("out/trials.csv")]
    found = [float(row[key]) for key in ("mean", "ci_low", "ci_high", "trials")]
    assert (found, row["drops"]) == (pytest.approx(summarise(errors, "db", 4)), "4")
    assert "drops" not in lab.sweep("--trials 4")[0]


@pytest.mark.parametrize(("frames", "distinct"), [(1, 7), (2, 3), (3, 2), (9, 1)])
def test_trials_share_all_their_drops_or_none_and_never_their_noise(lab, frames, distinct):
    np.save("H.npy", np.ones((7, 3, 1, 8), complex))
    source = open_source(Config.parse({"channels": "H.npy"}))
    trials = [source.trial(number, frames) for number in range(12)]
    drops = [frozenset(index % 7 for index in trial) for trial in trials]
    assert source.distinct_trials(frames) == len(set(drops)) == distinct
    assert sum(map(len, set(drops))) <= 7
    assert drops[distinct:] == drops[:-distinct]
    assert len({index for trial in trials for index in trial}) == 12 * frames


def test_a_drifting_channel_is_scored_up_to_its_drift_and_the_table_says_so(lab):
    H = complex_normal(np.random.default_rng(0), (2, 6, 1, 4))
    turns = np.arange(4)[:, None, None] * (0.3 + 0.07 * np.arange(6))
    np.save("H.npy", H * np.exp(2j * np.pi * turns)[..., None, None])
    head = "channels = 'H.npy'\nalgorithm = 'perfect'\ncsi_age = 1\ntrials = 2\nmetrics = []"
    lab.write(head, "[grid]\nsounding_phase_deg = [0, 360]\n[plot]\ny = 'aged_nmse_db'", cell="")
    steady, drifting = (float(row["mean"]) for row in lab.sweep())
    assert drifting < -60 < 0 < steady
    assert "up to a phase, a timing and a gain" in Path("out/table.md").read_text()


def test_one_prediction_of_several_horizons_is_scored_at_each(lab):
    head = "channel = 'multipath'\nalgorithm = 'kalman'\nspeed_kmh = 3\nframes = 3\nmetrics = []"
    lab.write(f"trials = 1\n{head}", "[plot]\ny = 'aged_nmse_db'")
    apart = lab.sweep("--set predict=[0.5,2]", "apart")
    together = lab.sweep("--set predict=[[0.5,2]] --set csi_age=[0.5,2]", "together")
    means = ([float(row["mean"]) for row in rows] for rows in (apart, together))
    assert next(means) == pytest.approx(next(means), abs=0.01)
