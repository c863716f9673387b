"""The codebook and the genie over a trial's frames, and the tutorial's comparison."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from vbl_bs import InputError, Scenario, nmse_db, read_rays
from vbl_bs.cli import main
from vbl_bs.estimators import registry
from vbl_bs.lab.references import reference_estimates
from vbl_bs.signal import link

ROOT = Path(__file__).parents[2]
RAYS = {k: v[:, ::5] for k, v in read_rays("sample:uma-rays").items() if v.ndim > 2}
PANEL = {"array": "upa:4x2x2", "subbands": 24, "pilots": 2, "fresh_pilots": True}


def estimates(keys, scored, **keywords):
    """The scenario, and a reference's estimates of the ``scored`` frames."""
    cell = Scenario.from_rays(RAYS, **PANEL, **keys)
    keywords |= {"array": PANEL["array"], "seed": 0}
    found = reference_estimates(lambda i: cell.frame(0, i), range(scored.stop), scored, keywords)
    return cell, list(found)


@pytest.mark.parametrize("fault", ["lost_reports", "garbled_reports"])
def test_the_station_keeps_the_last_report_that_arrived(fault):
    _, whole = estimates({"speed_kmh": 30}, range(6), algorithm="etype2")
    cell, held = estimates({"speed_kmh": 30, fault: 0.5}, range(6), algorithm="etype2")
    expected = np.zeros_like(whole[0].H_hat)
    for frame, sent, kept in zip(cell.frames(6), whole, held, strict=True):
        arrived = np.isfinite(frame.R[:, 0, 0, 0] + frame.disturbance[:, 0])
        expected[arrived] = sent.H_hat[arrived]
        np.testing.assert_array_equal(kept.H_hat, expected)
    assert (held[-1].H_hat != whole[-1].H_hat).any()


@pytest.mark.parametrize("drift", [{}, {"sounding_phase_deg": 360, "sounding_timing_ns": 30}])
def test_a_predictor_makes_up_for_most_of_a_reports_age(drift):
    keys, last = {"speed_kmh": 15} | drift, range(9, 10)
    cell, (stale,) = estimates(keys, last, algorithm="etype2", predict=1)
    _, (predicted,) = estimates(keys, last, algorithm="etype2", predict=1, predictor_taps=4)
    fresh = link.sgcs(stale.H_hat, cell.frame(0, 9).H, 4)
    old, new = (link.sgcs(report.H_hat, cell.ahead(0, 9, 1), 4) for report in (stale, predicted))
    assert old < fresh - 0.1
    assert new > fresh - 0.05


@pytest.mark.parametrize("horizon", [{}, {"predict": 0.5}])
def test_the_predictor_needs_a_whole_horizon(horizon):
    with pytest.raises(InputError, match="set predict"):
        estimates({}, range(1), algorithm="etype2", predictor_taps=4, **horizon)


def test_the_genie_uses_earlier_frames_only_if_it_tracks_and_they_show_the_same_scene():
    def error(keys, **keywords):
        cell, (last,) = estimates(keys, range(3, 4), algorithm="genie-lmmse", **keywords)
        return nmse_db(last.H_hat[None], cell.frame(0, 3).H[None])

    assert error({"speed_kmh": 3}, track=True) < error({"speed_kmh": 3}) - 3
    assert error({}, track=True) == error({})


def test_the_tutorials_comparison_gives_a_pdf(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    for state in "_registered", "_sources", "plugins":
        monkeypatch.setattr(registry, state, getattr(registry, state).copy())
    (line,) = re.findall(r"^vbl-bs (sweep .*)", Path("docs/tutorial.md").read_text("utf-8"), re.M)
    line = line.replace("umi.npz", "sample:umi-rays")
    small = ["--trials", "1", "--set", "pilots=[2]", "--workers", "1", "-o", str(tmp_path)]
    assert main([*shlex.split(line), *small]) == 0
    assert (tmp_path / "plot.pdf").read_bytes().startswith(b"%PDF")
    assert re.search(r"\| smooth +\| +-\d", capsys.readouterr().out)
