"""Samples that were not received."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest

import vbl_bs
from tests.support.common import kinds
from tests.support.soundings import sounded
from vbl_bs.signal.algebra import user_power

pytestmark = pytest.mark.usefixtures("probes")
EXACT = {"algorithm": "radio-probe", "bits": None}
GAPS = {"report": np.s_[1], "subband": np.s_[1, 0], "antenna": np.s_[1, :, 1]}
SAMPLES = np.s_[1:, 1, 0, ::3]


def holed(frame, where, value=np.nan):
    R = frame.R.copy()
    R[where] = value
    return replace(frame, R=R)


def mask(frame, where):
    return np.isnan(holed(frame, where).R)


def by_user(problem, values):
    return values[np.argsort(np.concatenate(problem.job.clusters))]


@pytest.mark.parametrize("where", [*GAPS.values(), SAMPLES], ids=[*GAPS, "samples"])
def test_a_node_gets_the_received_samples_at_their_own_power(seen, where):
    frame = sounded(0)
    (found,) = vbl_bs.stream([holed(frame, where)], **EXACT)
    (problem,), missing = seen, mask(frame, where)
    Y, scale, received = (by_user(problem, x) for x in (problem.Y, problem.scale, problem.received))
    np.testing.assert_array_equal(received, ~missing)
    np.testing.assert_allclose((Y.T * scale).T, frame.R.conj() * ~missing)
    for k in np.flatnonzero(found.estimated):
        assert np.mean(abs(Y[k][received[k]]) ** 2) == pytest.approx(1)
    (event,) = found.events
    assert event["kind"] == "samples-missing"
    assert event["detail"].startswith(f"{missing.sum()} of 96 samples")


@pytest.mark.parametrize("where", GAPS.values(), ids=GAPS)
@pytest.mark.parametrize("bits", [None, "auto", 3])
def test_nan_masks_and_zeros_mean_the_same_on_both_drivers(driver, where, bits):
    frame, settings = sounded(0), EXACT | {"bits": bits}
    masked = np.ma.masked_array(holed(frame, where, np.inf).R, mask(frame, where))
    half = holed(frame, where, complex(1, np.nan))
    forms = [replace(frame, R=masked), replace(frame, R=list(masked)), holed(frame, where, 0), half]
    (expected,) = vbl_bs.stream([holed(frame, where)], **settings)
    for found in driver.stream(forms, **settings):
        np.testing.assert_allclose(found.H_hat, expected.H_hat, atol=1e-12)
        assert found.estimated.tolist() == [True, where != GAPS["report"], True]
        assert kinds(found) == kinds(expected)
    if bits is None:
        gaps = np.broadcast_to(mask(frame, where)[..., :1], frame.H.shape)
        np.testing.assert_allclose(expected.H_hat, frame.H * ~gaps, atol=1e-12)


@pytest.mark.parametrize(
    ("where", "noise_var", "is_gap"),
    [
        (GAPS["report"], None, True),
        (GAPS["report"], 0.0, False),
        (GAPS["subband"], 0.0, False),
        (GAPS["antenna"], None, False),
        (SAMPLES, 0.1, False),
    ],
)
def test_zeros_are_gaps_only_where_noise_rules_them_out(where, noise_var, is_gap):
    frame = replace(holed(sounded(0), where, 0), noise_var=noise_var)
    (found,) = vbl_bs.stream([frame], **EXACT)
    assert ("samples-missing" in kinds(found)) == is_gap
    assert found.estimated[1] != is_gap


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_subband_without_pilots_is_no_gap(seen, value):
    frame = sounded(0)
    comb = replace(holed(frame, np.s_[:, 1], value), Q=frame.Q * [[[1]], [[0]]])
    (found,) = vbl_bs.stream([comb], **EXACT)
    assert (seen[0].received, found.events) == (None, [])


@pytest.mark.parametrize("bits", ["auto", 2, 6])
def test_the_quantizer_is_that_of_the_received_samples_alone(seen, bits):
    frame = sounded(0, subbands=9)
    one_antenna = replace(frame, R=frame.R[:, :, :1])
    frames = [holed(frame, np.s_[:, :, 1]), one_antenna]
    found, alone = vbl_bs.stream(frames, algorithm="radio-probe", bits=bits)
    assert (found.bits, kinds(found)) == (alone.bits, ["samples-missing", *kinds(alone)])
    np.testing.assert_allclose(found.H_hat[:, :, :1], alone.H_hat)
    np.testing.assert_allclose(seen[0].noise, seen[1].noise)


def test_the_mask_takes_a_bit_a_sample_in_the_clusters_that_have_gaps():
    frame = sounded(0, subbands=64)
    frames = [frame, holed(frame, GAPS["report"]), holed(frame, GAPS["antenna"])]
    whole, lost, switched = (e.observation_bytes for e in vbl_bs.stream(frames, **EXACT))
    assert lost == whole
    assert switched - whole == pytest.approx(frame.R[1].size / 8, abs=12)


def test_an_algorithm_without_a_way_with_gaps_refuses_them_by_name():
    frame = sounded(0)
    for R in holed(frame, SAMPLES).R, np.ma.masked_array(frame.R, mask(frame, SAMPLES)):
        with pytest.raises(vbl_bs.InputError, match=r"R\[1, 1, 0, 0\] is NaN .* ls cannot"):
            next(vbl_bs.stream([replace(frame, R=R)], algorithm="ls"))
    (found,) = vbl_bs.stream([holed(frame, GAPS["report"], 0)], algorithm="ls")
    assert (found.estimated.all(), found.H_hat[1].any(), found.events) == (True, False, [])


@pytest.mark.parametrize("value", [np.inf, complex(np.nan, -np.inf)])
def test_infinities_are_refused_beside_gaps(value):
    frame = holed(holed(sounded(0), GAPS["subband"]), np.s_[2, 0, 1, 3], value)
    with pytest.raises(vbl_bs.InputError, match=r"R\[2, 0, 1, 3\] is .*inf"):
        next(vbl_bs.stream([frame], **EXACT))


def test_the_uplink_keeps_the_users_antennas_apart_too():
    frame, uplink = sounded(0), sounded(1).H
    (found,) = vbl_bs.stream([replace(frame, uplink=uplink)], **EXACT)
    ratio = np.sqrt(user_power(frame.R) / user_power(uplink))
    np.testing.assert_allclose(found.H_hat, (uplink.T * ratio).T)


def test_a_known_user_coasts_in_its_last_units_and_a_newcomer_is_not_estimated(driver):
    first, later = sounded(0, "ab"), holed(sounded(1, "abc"), np.s_[1:])
    nobody = holed(sounded(0, "abc"), np.s_[:])
    before, *found = driver.stream([first, later, nobody], predict=2, **EXACT)
    for estimate in found:
        assert estimate.estimated.tolist() == [True, True, False]
        np.testing.assert_allclose(estimate.H_hat, [later.H[0], first.H[1], 0 * first.H[1]])
        np.testing.assert_allclose(estimate.H_ahead, 2 * estimate.H_hat)
    assert found[1].error_var[1] == pytest.approx(before.error_var[1])
    assert np.isnan(found[1].error_var[2])


@pytest.mark.parametrize("noise_var", [1e-3, None])
def test_the_problem_of_a_user_who_coasts_is_usable(seen, noise_var):
    frames = [sounded(0, "ab"), holed(sounded(1, "ab"), 1), sounded(2, "abc")]
    frames = [replace(frame, noise_var=noise_var) for frame in frames]
    first, second, _ = vbl_bs.stream(frames, track=True, algorithm="radio-probe")
    assert seen[1].live.tolist() == [True, False]
    assert not seen[1].Y[1].any()
    assert (seen[1].scale[1], seen[1].noise[1]) == (seen[0].scale[1], seen[0].noise[1])
    assert second.noise_var[1] == first.noise_var[1]
    past = [by_user(frame, frame.received.all(axis=(1, 2, 3))) for frame in seen[2].history]
    assert np.array(past).tolist() == [[True, True, False], [True, False, False]]


@pytest.mark.parametrize("settings", [{}, {"track": True}, {"bits": 4, "spectrum": True}], ids=str)
def test_a_frame_in_which_nobody_received_anything(driver, settings):
    frame = replace(holed(sounded(0, "abcdef"), np.s_[:]), groups=None)
    (found,) = driver.stream([frame], algorithm="radio-probe", **settings)
    assert not found.estimated.any()
    assert not found.H_hat.any()
    assert found.events[0]["detail"].endswith("the whole report of 6 users")


def same_partition(labels, truth):
    return len(set(zip(labels, truth, strict=True))) == len(set(labels)) == len(set(truth))


@pytest.mark.parametrize("kind", ["samples", "antenna"])
def test_clusters_are_formed_from_the_received_samples(kind):
    frame = vbl_bs.Scenario(pilots=120).frame(seed=3)
    scattered = np.random.default_rng(0).random(frame.R.shape) < 0.4
    R = holed(frame, scattered if kind == "samples" else np.s_[:, 0]).R
    found = vbl_bs.estimate(R, frame.Q, frame.noise_var, algorithm="radio-probe")
    assert same_partition(found.groups, frame.groups)


def test_a_user_who_coasts_keeps_its_cluster():
    frames = [replace(f, groups=None) for f in vbl_bs.Scenario(support_frames=0).frames(4)]
    frames[1:3] = holed(frames[1], np.s_[::3]), holed(frames[2], np.s_[:])
    first, *later = vbl_bs.stream(frames, track=True, algorithm="radio-probe")
    for estimate in later:
        np.testing.assert_array_equal(estimate.groups, first.groups)


def test_gaps_and_the_calibration_survive_the_death_of_a_pu_and_of_the_ccu():
    gaps = [*GAPS.values(), SAMPLES]
    frames = [holed(sounded(seed), gaps[(seed + 1) % 4]) for seed in range(7)]
    settings = {"algorithm": "radio-probe", "predict": [1, 2]}
    with vbl_bs.BaseStation(pus=2) as station:
        found = station.stream(frames, faults="kill:1@2,frame=3", **settings)
        for index, clean in enumerate(vbl_bs.stream(frames, **settings)):
            if index == 5:
                os.kill(station.ccu_pid, signal.SIGKILL)
            hit = next(found)
            np.testing.assert_allclose(hit.H_ahead, clean.H_ahead)
            assert (hit.calibration, hit.memory.states) == (clean.calibration, clean.memory.states)
            assert {3: "replay", 5: "ccu-lost"}.get(index) in [None, *kinds(hit)]


@pytest.mark.parametrize("kind", ["real", "own pilots"])
def test_frames_with_and_without_gaps_share_a_batch(seen, monkeypatch, kind):
    frame = replace(sounded(0, "abcdef", own_pilots=kind == "own pilots"), groups=None)
    frame = replace(frame, R=frame.R.real, Q=frame.Q.real) if kind == "real" else frame
    frames = [frame, holed(frame, SAMPLES), holed(frame, GAPS["report"])]
    settings = {"algorithm": "radio-probe", "array": "none", "clusters": 1}
    alone = list(vbl_bs.stream(frames, **settings))
    monkeypatch.setattr(vbl_bs.estimators.registry.lookup("radio-probe"), "batch", 3)
    for one, other in zip(vbl_bs.stream(frames, **settings), alone, strict=True):
        np.testing.assert_allclose(one.H_hat, other.H_hat)
        assert (one.calibration, one.events) == (other.calibration, other.events)
    assert seen[-1].job.frames == 3
