"""Estimating with no noise level, no clusters, or neither."""

from dataclasses import replace

import numpy as np
import pytest

import vbl_bs
from tests.support.common import inputs, kinds, small_frames


def nmse_db(frames, **settings):
    H_hat = [estimate.H_hat for estimate in vbl_bs.stream(frames, **settings)]
    return vbl_bs.nmse_db(np.concatenate(H_hat), np.concatenate([frame.H for frame in frames]))


@pytest.mark.parametrize("channel", ["sparse", "multipath"])
def test_knowing_neither_costs_less_than_one_db(channel):
    frames = list(vbl_bs.Scenario(channel=channel).frames(3, 0))
    blind = [replace(frame, noise_var=None, groups=None) for frame in frames]
    assert nmse_db(blind) < nmse_db(frames) + 1


def test_with_barely_enough_pilots_the_clusters_are_still_found():
    frames = list(vbl_bs.Scenario(pilots=32).frames(4, 0))
    assert nmse_db([replace(frame, groups=None) for frame in frames]) < nmse_db(frames) + 1


@pytest.mark.parametrize("algorithm", ["dvbl-plus", "sbl"])
def test_each_users_noise_is_learned_in_its_own_units(algorithm):
    (frame,) = small_frames(pilots=48, snr_db=300)
    rng = np.random.default_rng(0)
    noise_var = np.geomspace(1e-16, 1e-13, 8)
    noise = rng.normal(size=(*frame.R.shape, 2)).view(complex)[..., 0]
    R = 1e-6 * frame.R + (noise.T * np.sqrt(noise_var / 2)).T
    learned = vbl_bs.estimate(R, frame.Q, None, frame.groups, algorithm=algorithm, bits=None)
    assert abs(10 * np.log10(learned.noise_var / noise_var)).max() < 2.5


def test_the_clusters_are_found_from_the_samples():
    (frame,) = vbl_bs.Scenario().frames(1, 0)
    order = np.random.default_rng(0).permutation(20)
    found = vbl_bs.estimate(frame.R[order], frame.Q, frame.noise_var[order]).groups
    assert len(set(zip(found, frame.groups[order], strict=True))) == len(set(found)) == 4


def test_the_number_of_clusters_may_be_set():
    (frame,) = small_frames()
    found = vbl_bs.estimate(*inputs(frame)[:3], clusters=3).groups
    assert sorted(np.bincount(found)) == [2, 3, 3]


def test_covariances_decide_the_clusters():
    (frame,) = small_frames()
    wanted = np.arange(8) % 2
    covariances = np.stack([np.diag(np.arange(64) % 2 == label) * 1.0 for label in wanted])
    found = vbl_bs.estimate(*inputs(frame)[:3], covariances=covariances).groups
    assert found.tolist() == wanted.tolist()
    with pytest.raises(vbl_bs.InputError, match=r"covariances has shape \(7, 64, 64\)"):
        vbl_bs.estimate(*inputs(frame)[:3], covariances=covariances[1:])


@pytest.mark.parametrize("bits", [2, 7])
def test_blocked_users_stay_near_zero(bits):
    (frame,) = small_frames(pilots=32)
    R = frame.R.copy()
    R[0], R[1] = 0, (frame.R - frame.H @ frame.Q)[1]
    H_hat = vbl_bs.estimate(R, frame.Q, bits=bits).H_hat
    assert not H_hat[0].any()
    assert np.mean(abs(H_hat[1]) ** 2) < 0.2 * frame.noise_var[1]
    assert vbl_bs.nmse_db(H_hat[2:], frame.H[2:]) < -10


def test_with_as_many_pilots_as_antennas_a_rich_channel_is_not_taken_for_noise():
    (frame,) = small_frames(channel="iid", pilots=64, snr_db=30)
    Q = np.fft.fft(np.eye(64), norm="ortho")
    R = frame.H @ Q + frame.R - frame.H @ frame.Q
    estimate = vbl_bs.estimate(R, Q)
    assert vbl_bs.nmse_db(estimate.H_hat, frame.H) < -29
    assert kinds(estimate) == ["noise-unclear"]


def test_nor_is_real_noise_then_taken_for_a_channel():
    (frame,) = small_frames(pilots=64, snr_db=0)
    Q = np.fft.fft(np.eye(64), norm="ortho")
    R = frame.H @ Q + frame.R - frame.H @ frame.Q
    blind, told = vbl_bs.estimate(R, Q), vbl_bs.estimate(R, Q, frame.noise_var)
    assert vbl_bs.nmse_db(blind.H_hat, frame.H) < vbl_bs.nmse_db(told.H_hat, frame.H) + 1
    assert not blind.events
