"""Carrying what was learned from one frame to the next."""

from dataclasses import replace

import numpy as np
import pytest

import vbl_bs
from benchmarks import channels, textbook
from tests.support.common import apart_db, inputs, small_frames


def errors_db(frames, **settings):
    estimates = vbl_bs.stream([vbl_bs.Frame(*inputs(frame)) for frame in frames], **settings)
    return np.array([vbl_bs.nmse_db(e.H_hat, f.H) for e, f in zip(estimates, frames, strict=True)])


def sound_afresh(rng, frame, variances):
    gains = channels.gaussian(rng, *frame.H.shape)
    H = channels.to_antennas(np.sqrt(variances)[:, None] * gains)
    Q = channels.draw_pilots(rng, "binary", *frame.Q.shape)
    return channels.sound(rng, H, Q, 20, frame.groups, variances)


def test_with_26_pilots_it_reaches_the_genie_and_survives_a_change():
    rng = np.random.default_rng(0)
    before, after = (channels.draw_frame(rng, channels.Scenario(pilots=26)) for _ in range(2))
    frames = [sound_afresh(rng, f, f.variances) for f in [before] * 10 + [after] * 3]
    tracked = errors_db(frames, track=True)
    assert tracked[9] < vbl_bs.nmse_db(textbook.genie(frames[9]), frames[9].H) + 0.7
    untracked = errors_db(frames[10:])
    assert tracked[10] < untracked[0] + 0.5
    assert tracked[12] < untracked[2] - 1


def test_a_few_rows_may_move_while_the_rest_stay():
    rng = np.random.default_rng(0)
    first = channels.draw_frame(rng, channels.Scenario(pilots=36))
    moved, own = first.variances.copy(), (first.variances > 1).sum(axis=0) <= 1
    moved[:, own] = np.roll(moved[:, own], 1, axis=1)
    frames = [sound_afresh(rng, first, v) for v in [first.variances] * 5 + [moved] * 3]
    tracked = errors_db(frames, track=True)
    assert tracked[-1] < vbl_bs.nmse_db(textbook.genie(frames[-1]), frames[-1].H) + 1


def test_it_gains_off_the_grid_too():
    scenario = vbl_bs.Scenario(
        channel="multipath", support_frames=0, pilots=32, users=10, clusters=2
    )
    frames = list(scenario.frames(6, 0))
    assert np.mean(errors_db(frames, track=True)[3:] - errors_db(frames[3:])) < -1


@pytest.mark.parametrize("channel", ["sparse", "multipath"])
def test_unrelated_frames_lose_little(channel):
    frames = small_frames(6, channel=channel, pilots=28)
    assert np.mean(errors_db(frames, track=True) - errors_db(frames)) < 0.5


def test_an_estimate_carries_the_memory_between_calls_and_drivers(station):
    frames = small_frames(2, support_frames=0, pilots=7)
    first, second = vbl_bs.stream(frames, track=True)
    assert apart_db(station.estimate(*inputs(frames[1]), track=first), second) < -40
    assert apart_db(vbl_bs.estimate(*inputs(frames[1])), second) > -30


def test_the_pilots_may_shorten_once_the_supports_are_known():
    (long,) = small_frames(pilots=32)
    short = replace(long, R=long.R[..., :9], Q=long.Q[:, :9])
    known = vbl_bs.estimate(*inputs(long), track=True)
    errors = [
        vbl_bs.nmse_db(vbl_bs.estimate(*inputs(short), track=t).H_hat, long.H)
        for t in (known, False)
    ]
    assert errors[0] < errors[1] - 2
