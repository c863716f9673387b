"""The metrics and the reference with which a sweep compares us with 5G NR."""

import numpy as np
import pytest

import vbl_bs
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source
from vbl_bs.signal import link

pytestmark = pytest.mark.usefixtures("no_plots")

RAYS = {"channels": "sample:uma-rays", "array": "upa:8x4x2", "subbands": 52}
SMALL = RAYS | {"array": "upa:4x2x2", "subbands": 4, "pilots": 16, "select.user": ":3"}


def sweep(lab, cell, head, tables=""):
    """Each metric's means, in the order of the cases."""
    lab.write(head, tables, cell="".join(f"{key} = {value!r}\n" for key, value in cell.items()))
    means = {}
    for row in lab.sweep():
        means.setdefault(row["metric"], []).append(float(row["mean"] or "nan"))
    return means


def test_the_codebook_on_urban_macrocells(lab):
    """A model of it that was written apart gave these figures, on other drops too."""
    head = "trials = 4\nalgorithm = 'etype2'\ncombination = [2, 4, 6]\nbundle = 4"
    means = sweep(lab, RAYS, f"{head}\nmetrics = ['sgcs', 'feedback_bits', 'pilot_overhead']")
    assert means["sgcs"] == pytest.approx([0.81, 0.85, 0.89], abs=0.03)
    assert means["feedback_bits"] == [96, 177, 289]
    assert means["pilot_overhead"] == pytest.approx([0.064] * 3)
    assert np.isnan(means["nmse_db"]).all()


def test_only_the_pilots_that_are_sent_count(lab):
    head = "trials = 1\nalgorithm = 'ls'\nmetrics = ['feedback_bits', 'pilot_overhead']"
    means = sweep(lab, SMALL, f"{head}\ncoherence = 100", "[along]\ncomb = [1, 4]\nbits = [3, 5]")
    assert means["feedback_bits"] == [4 * 2 * 16 * 2 * 3, 1 * 2 * 16 * 2 * 5]
    assert means["pilot_overhead"] == pytest.approx([0.16, 0.04])


def test_old_csi_meets_the_channel_of_a_later_frame(lab):
    cell = SMALL | {"speed_kmh": 30}
    head = "trials = 1\nframes = 3\nskip_frames = 2\nalgorithm = 'perfect'\ncsi_age = [0, 1.5]"
    means = sweep(lab, cell, f"{head}\nmetrics = ['sgcs', 'sum_rate', 'aged_nmse_db']")
    source = open_source(Config.parse(cell | {"fresh_pilots": True}))
    frame, later = source.frame(0, 2), source.ahead(0, 2, 1.5)
    rates = [link.sum_rate(frame.H, H, 1, frame.noise_var, 0.016) for H in (frame.H, later)]
    assert means["sum_rate"] == pytest.approx(rates)
    assert means["sgcs"] == pytest.approx([1, link.sgcs(frame.H, later)])
    assert means["aged_nmse_db"][1] == pytest.approx(vbl_bs.nmse_db(frame.H[None], later[None]))


def test_a_prediction_with_designed_pilots_is_that_of_a_loop_written_out(lab):
    cell = SMALL | {"speed_kmh": 10, "pilots": 4, "pilot_kind": "designed"}
    means = sweep(
        lab, cell, "trials = 1\nframes = 3\nskip_frames = 2\npredict = 1\nmetrics = 'aged_nmse_db'"
    )
    source, Q, last = open_source(Config.parse(cell)), None, True
    for index in range(3):
        frame = source.frame(0, index, Q)
        (last,) = vbl_bs.stream([frame], array=cell["array"], track=last, predict=1)
        Q = vbl_bs.design_pilots(last, 4)
    expected = vbl_bs.nmse_db(last.H_ahead[None], source.ahead(0, 2, 1)[None])
    assert means["aged_nmse_db"] == pytest.approx([expected], abs=0.01)


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ("skip_frames = 1", "none to score"),
        ("predict = 1\ncsi_age = 2", "predict and csi_age differ"),
        ("csi_age = 0.5", "not known 0.5 frames later"),
        ("algorithm = 'etype2'\ncombination = 9", "combination = 9"),
        ("algorithm = ['etype2', 'ls']\ncombination = 2", "another algorithm's option"),
    ],
)
def test_what_cannot_be_scored_is_refused(lab, head, cause):
    lab.write(head)
    assert cause in lab.refusal()
