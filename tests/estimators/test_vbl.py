"""D-VBL and C-VBL against the paper's equations and an independent implementation's figures."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vbl_bs
from tests.support import literal
from tests.support.common import apart_db, inputs, small_frames
from vbl_bs.estimators.bounds import genie_lmmse, oracle_ls

PRINTED = ["dvbl", "cvbl", "sbl"]


@pytest.mark.parametrize("algorithm", ["dvbl", "cvbl"])
@pytest.mark.parametrize(("bits", "pilot_kind"), [(7, "rademacher"), (3, "qpsk")])
def test_each_round_matches_a_literal_transcription(algorithm, bits, pilot_kind):
    sizes = {"antennas": 24, "pilots": 14, "users": 9, "cluster_rows": 1}
    (frame,) = small_frames(seed=3, pilot_kind=pilot_kind, **sizes)
    frame = replace(frame, R=3 * frame.R, Q=3 * frame.Q, noise_var=9 * frame.noise_var)
    slow = literal.rounds(*inputs(frame), bits, centralized=algorithm == "cvbl")
    for number, expected in zip(range(1, 21), slow, strict=False):
        settings = {"algorithm": algorithm, "bits": bits, "max_rounds": number, "tolerance": 0}
        fast = vbl_bs.estimate(*inputs(frame), trace=True, **settings)
        assert vbl_bs.nmse_db(fast.H_hat, expected) < -80, number
    assert algorithm == "cvbl" or fast.trace["common_support"][-1].any()


# Total error over total energy in dB, from a separate NumPy transcription, at 7 bits.
REFERENCE = {
    0: {"dvbl": -0.6, "cvbl": -0.3, "oracle": -0.6, "genie": -4.1},
    10: {"dvbl": -7.9, "cvbl": -6.5, "oracle": -10.6, "genie": -11.2},
    20: {"dvbl": -19.4, "cvbl": -18.9, "oracle": -20.6, "genie": -20.7},
    30: {"dvbl": -28.7, "cvbl": -28.7, "oracle": -30.3, "genie": -30.4},
}


@pytest.mark.parametrize("snr_db", REFERENCE)
def test_the_papers_scenario_matches_the_reference_figures(snr_db):
    frames = list(vbl_bs.Scenario(snr_db=snr_db, fresh_pilots=True).frames(12, seed=0))
    H = np.array([frame.H for frame in frames])
    estimates = {
        "dvbl": [e.H_hat for e in vbl_bs.stream(frames, algorithm="dvbl", bits=7)],
        "cvbl": [e.H_hat for e in vbl_bs.stream(frames, algorithm="cvbl", bits=7)],
        "oracle": [oracle_ls(frame) for frame in frames],
        "genie": [genie_lmmse(frame) for frame in frames],
    }
    errors = {
        name: 10 * np.log10(np.sum(abs(H_hat - H) ** 2) / np.sum(abs(H) ** 2))
        for name, H_hat in estimates.items()
    }
    assert errors == pytest.approx(REFERENCE[snr_db], abs=0.4)


@pytest.mark.parametrize("algorithm", PRINTED)
@given(seed=st.integers(0, 99), exponents=st.lists(st.floats(-8, 8), min_size=9, max_size=9))
def test_scaling_the_users_or_the_pilots_only_scales_the_estimate(algorithm, seed, exponents):
    (frame,) = small_frames(seed=seed)
    gains, pilot_gain = 10 ** np.array(exponents[:8]), 10 ** exponents[8]
    settings = {"algorithm": algorithm, "max_rounds": 20}
    plain = vbl_bs.estimate(*inputs(frame), **settings)
    R, noise_var = frame.R * gains[:, None, None], frame.noise_var * gains**2
    scaled = vbl_bs.estimate(R, frame.Q * pilot_gain, noise_var, frame.groups, **settings)
    assert vbl_bs.nmse_db(scaled.H_hat * pilot_gain / gains[:, None, None], plain.H_hat) < -80
    np.testing.assert_allclose(scaled.error_var * (pilot_gain / gains) ** 2, plain.error_var, 1e-3)


@pytest.mark.parametrize("algorithm", PRINTED)
@given(seed=st.integers(0, 99), order=st.permutations(range(8)))
def test_the_order_of_users_does_not_matter(algorithm, seed, order):
    (frame,) = small_frames(seed=seed, clusters=3)
    settings = {"algorithm": algorithm, "max_rounds": 20}
    plain = vbl_bs.estimate(*inputs(frame), **settings)
    labels = 7 - 3 * frame.groups[order]
    mixed = vbl_bs.estimate(frame.R[order], frame.Q, frame.noise_var[order], labels, **settings)
    assert vbl_bs.nmse_db(mixed.H_hat, plain.H_hat[order]) < -80


@pytest.mark.parametrize("algorithm", PRINTED)
@pytest.mark.parametrize("snr_db", [80, 300])
def test_little_or_no_noise_is_stable(algorithm, snr_db):
    (frame,) = small_frames(snr_db=snr_db, leakage=0.0, pilots=28)
    noise_var = frame.noise_var * (snr_db < 300)
    found = vbl_bs.estimate(
        frame.R, frame.Q, noise_var, frame.groups, algorithm=algorithm, bits=None, tolerance=1e-6
    )
    assert vbl_bs.nmse_db(found.H_hat, frame.H) < -65


def test_a_message_is_a_bitmap_and_the_supported_alphas_alone():
    (frame,) = small_frames()
    found = vbl_bs.estimate(*inputs(frame), algorithm="dvbl", trace=True)
    supported = found.trace["cluster_support"].sum()
    assert found.message_bytes == found.rounds * 4 * 64 // 8 + supported * 2 * 4
    assert found.broadcast_bytes == 3 * found.message_bytes


def test_without_exchange_each_cluster_stands_alone():
    (frame,) = small_frames()
    settings = {"algorithm": "dvbl", "max_rounds": 25, "tolerance": 0}
    silent = vbl_bs.estimate(*inputs(frame), exchange=False, **settings)
    alone = vbl_bs.estimate(frame.R[:2], frame.Q, frame.noise_var[:2], [0, 0], **settings)
    assert silent.message_bytes == 0
    assert vbl_bs.nmse_db(silent.H_hat[:2], alone.H_hat) < -80
    assert apart_db(silent, vbl_bs.estimate(*inputs(frame), **settings)) > -60
