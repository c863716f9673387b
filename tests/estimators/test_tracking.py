"""Carrying what was learned from one frame to the next."""

from dataclasses import replace

import numpy as np
import pytest

import vbl_bs
from benchmarks import channels, textbook
from benchmarks.tracking import closed_loop, mean_db, turning_scene
from tests.support.common import apart_db, inputs, small_frames


def errors_db(frames, named=False, **settings):
    given = frames if named else [vbl_bs.Frame(*inputs(frame)) for frame in frames]
    estimates = vbl_bs.stream(given, **settings)
    return np.array(
        [channels.nmse_db([f], [e.H_hat]) for e, f in zip(estimates, frames, strict=True)]
    )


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


@pytest.mark.parametrize(("subbands", "pilots"), [(1, 8), (8, 2)])
@pytest.mark.parametrize(("speed_kmh", "gain"), [(0, 8), (3, 5), (30, 1), (120, 1)])
def test_at_any_speed_it_gains_and_predicts_no_worse_than_nothing_or_the_last_estimate(
    speed_kmh, gain, subbands, pilots
):
    frames = turning_scene(speed_kmh, 20, subbands, pilots)
    tracked = list(vbl_bs.stream(frames[:-1], track=True, predict=1))[10:]
    now, ahead = ([f.H for f in frames[part]] for part in (slice(10, -1), slice(11, None)))
    last, alone = [e.H_hat for e in tracked], [e.H_hat for e in vbl_bs.stream(frames[10:-1])]
    assert mean_db(last, now) < mean_db(alone, now) - gain
    predicted = [e.H_ahead for e in tracked]
    assert mean_db(predicted, ahead) < min(0, mean_db(last, ahead)) + 0.3
    claimed = np.mean([(e.error_var, e.ahead_var) for e in tracked], axis=(0, 2))
    true = np.mean(abs(np.array([last, predicted]) - [now, ahead]).reshape(2, -1) ** 2, axis=1)
    assert abs(10 * np.log10(claimed / true)).max() < 3


def test_users_may_come_go_and_change_places_at_uneven_times_and_pilot_powers():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.uniform(0.002, 0.008, 14))
    frames, whole = [], turning_scene(3, times=times)
    for number, (f, time) in enumerate(zip(whole, times, strict=True)):
        users, gain = rng.permutation(4)[: 3 + (number % 4 != 2)], rng.uniform(0.8, 2)
        pilots = slice(rng.integers(6, 9))
        R = (f.R + (gain - 1) * f.H @ f.Q)[users][..., pilots]
        known = f.noise_var[users], f.groups[users]
        frames.append(
            vbl_bs.Frame(R, gain * f.Q[..., pilots], *known, H=f.H[users], users=users, time=time)
        )
    assert np.mean(errors_db(frames, named=True, track=True)[8:] - errors_db(frames[8:])) < -4


def test_unnamed_users_who_change_places_start_afresh():
    frames = turning_scene(3, 10)
    frames[8:] = [
        replace(f, R=f.R[::-1], H=f.H[::-1], noise_var=f.noise_var[::-1]) for f in frames[8:]
    ]
    assert errors_db(frames, track=True)[8] == pytest.approx(errors_db(frames[8:9])[0], abs=0.1)


def test_a_frozen_channel_on_the_grid_is_tracked_too():
    frames = small_frames(8, pilots=8, support_frames=0, fresh_pilots=True)
    frozen = [replace(f, H=frames[0].H, R=f.R + (frames[0].H - f.H) @ f.Q) for f in frames]
    assert errors_db(frozen, track=True)[-1] < errors_db(frames, track=True)[-1] - 5


def user_errors_db(estimates, frames):
    """(frames, K), over each user's mean power."""
    H, found = np.array([f.H for f in frames]), np.array([e.H_hat for e in estimates])
    return 10 * np.log10(
        np.mean(abs(found - H) ** 2, (2, 3, 4)) / np.mean(abs(H) ** 2, (0, 2, 3, 4))
    )


@pytest.mark.parametrize("seed", [505, 507, 511])
def test_a_path_that_the_first_frame_misses_is_soon_found(seed):
    frames = turning_scene(30, 7, seed=seed)
    assert user_errors_db(vbl_bs.stream(frames, track=True), frames)[5:].mean(axis=0).max() < -12


def with_a_newcomer(seed):
    """From frame 10 on, the last user is a stranger."""
    frames = turning_scene(30, 15, seed=seed)
    for number, new in enumerate(turning_scene(30, 15, seed=seed + 1)[10:], 10):
        old = frames[number]
        H = np.r_[old.H[:3], new.H[:1]]
        frames[number] = replace(old, H=H, R=old.R + (H - old.H) @ old.Q)
    return frames


@pytest.mark.parametrize("phase_only", [False, True])
def test_designed_pilots_gain_on_random_ones_and_still_find_a_new_user(phase_only):
    errors = []
    for frames in map(with_a_newcomer, range(0, 10, 2)):
        pilots, designed = zip(*closed_loop(frames, phase_only), strict=True)
        np.testing.assert_allclose(np.linalg.norm(pilots, axis=2), 1)
        assert not phase_only or np.allclose(np.abs(pilots), 32**-0.5)
        both = designed, vbl_bs.stream(frames, track=True)
        errors.append([user_errors_db(estimates, frames) for estimates in both])
    designed, random = np.median(errors, axis=0)
    assert designed[5:10].mean() < random[5:10].mean() - 1
    assert designed[-2:, 3].mean() < min(random[-2:, 3].mean() + 1, -12)


def test_designed_pilots_do_not_keep_missing_what_the_first_frame_missed():
    scenes = [turning_scene(speed_kmh, 14, 8, 2) for speed_kmh in (30, 60, 75, 120)]
    worst = [user_errors_db([e for _, e in closed_loop(f)], f)[10:].mean(0).max() for f in scenes]
    assert np.sort(worst)[-2] < -15


@pytest.mark.parametrize("speed_kmh", [0, 3, 30])
def test_pilots_that_never_change_do_not_make_it_sure_of_what_they_miss(speed_kmh):
    sizes = {"antennas": 32, "pilots": 8, "users": 4, "clusters": 2}
    cell, pairs = vbl_bs.Scenario(channel="multipath", speed_kmh=speed_kmh, **sizes), []
    for frames in (list(cell.frames(8, seed)) for seed in range(5)):
        pairs += list(zip(vbl_bs.stream(frames, track=True), frames, strict=True))[4:]
    claimed, true = np.mean(
        [(e.error_var.mean(), np.mean(abs(e.H_hat - f.H) ** 2)) for e, f in pairs], 0
    )
    assert 0.5 < claimed / true < 2


def test_pilots_are_designed_only_from_a_tracked_estimate():
    with pytest.raises(vbl_bs.InputError, match="track=True"):
        vbl_bs.design_pilots(vbl_bs.estimate(*inputs(small_frames()[0])), 4)
