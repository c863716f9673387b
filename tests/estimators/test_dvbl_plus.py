"""What dvbl-plus promises, against the genie and against textbook estimators."""

from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest

import vbl_bs
from benchmarks import channels, robustness, textbook
from benchmarks.channels import Scenario, gaussian, nmse_db
from tests.support.common import apart_db, inputs

PAPER = Scenario(pilot_kind="binary")
SMALL = Scenario(users=8, clusters=2, antennas=64, pilots=24, counts=(3, 2, 1))
LUMPS = replace(SMALL, kind="lumps", counts=(1, 1, 0))
PATHS = replace(SMALL, kind="paths")


def draw(scenario, count=3, **changes):
    rng = np.random.default_rng(1)
    return [channels.draw_frame(rng, replace(scenario, **changes)) for _ in range(count)]


def ours(frames, **settings):
    return nmse_db(frames, [vbl_bs.estimate(*inputs(f), **settings).H_hat for f in frames])


def theirs(frames, *rivals):
    return min(nmse_db(frames, map(rival, frames)) for rival in rivals)


def best_sbl(frames):
    return theirs(frames, textbook.per_user_sbl, textbook.per_cluster_sbl)


@pytest.mark.parametrize(
    ("changes", "bits", "gap"),
    [
        ({}, 7, 0.5),
        ({"snr_db": 0}, 7, 1.7),
        ({"snr_db": 10}, 7, 1.0),
        ({"pilots": 36}, 7, 1.8),
        ({"wrong_groups": True}, 7, 0.8),
        ({"snr_db": 80, "leakage": 1e-6}, None, 0.5),
        ({}, 3, 6.7),  # treating the cells as noise loses 0.7 dB more
        ({}, 1, 17.0),
    ],
    ids=str,
)
def test_it_is_near_the_genie(changes, bits, gap):
    frames = draw(PAPER, 5, **changes)
    assert ours(frames, bits=bits) < theirs(frames, textbook.genie) + gap


def test_the_messages_are_worth_eight_db_with_one_user_a_pu():
    frames = draw(PAPER, pilots=36, clusters=20, counts=(20, 0, 4))
    assert ours(frames, exchange=False) > ours(frames) + 8


def test_it_sends_a_tenth_of_the_bytes_of_dvbl():
    (frame,) = draw(PAPER, 1)
    plus, printed = (vbl_bs.estimate(*inputs(frame), algorithm=a) for a in ("dvbl-plus", "dvbl"))
    assert 0 < 10 * plus.message_bytes < printed.message_bytes


def test_lost_messages_cost_little():
    frames = draw(PAPER, pilots=40, clusters=20, counts=(20, 0, 4))
    assert ours(frames, link_loss=0.3) < ours(frames) + 1


def test_it_finds_the_supports():
    (frame,) = draw(PAPER, 1)
    estimate = vbl_bs.estimate(*inputs(frame), trace=True)
    support = frame.variances > 1
    assert np.mean(estimate.support != support) < 0.002
    assert (estimate.trace["common_support"][-1] == support.all(axis=0)).all()


@pytest.mark.parametrize("scenario", [LUMPS, PATHS], ids=["lumps", "paths"])
def test_off_the_grid_it_leaves_the_grid_and_beats_sbl(scenario):
    frames = draw(scenario)
    assert ours(frames) < best_sbl(frames) - 3
    on_grid = [vbl_bs.estimate(*inputs(f), trace=True).trace["on_grid"][-1] for f in frames]
    assert np.mean(on_grid) < 0.2


def test_neighbouring_rows_on_the_grid_stay_on_it():
    frames = draw(SMALL, kind="blocks", counts=(4, 4, 0), snr_db=30)
    assert ours(frames, bits=None) < theirs(frames, textbook.genie) + 0.5


@pytest.mark.parametrize("number", range(20))
def test_in_a_slice_of_the_random_sweep_it_is_never_behind_flat_lmmse(number):
    _, frames = robustness.draw(seed=0, number=number, frames=3, work=1e6)
    assert robustness.excess_db(frames)[0] < robustness.ALLOWED_DB


def stored_frames():
    stored = np.load(files("vbl_bs") / "samples" / "uma.npz")
    noise_var = np.full(len(stored["groups"]), stored["noise_var"])
    drops = zip(stored["H"], stored["R"], strict=True)
    return [channels.Frame(H, stored["Q"], R, noise_var, stored["groups"]) for H, R in drops]


def test_on_3gpp_channels_it_beats_sbl():
    frames = stored_frames()
    assert ours(frames) < theirs(frames, textbook.per_cluster_sbl) - 2


def dft_pilot_frames():
    rng = np.random.default_rng(2)
    Q = np.fft.fft(np.eye(64), norm="ortho")[:, ::2]
    return [channels.sound(rng, f.H, Q, 20, f.groups) for f in draw(SMALL, kind="iid")]


@pytest.mark.parametrize(
    "make",
    [
        lambda: draw(PAPER),
        lambda: draw(PAPER, snr_db=0),
        lambda: draw(SMALL, kind="iid"),
        lambda: draw(LUMPS, pilots=128),
        lambda: draw(Scenario(kind="lumps", pilots=64, counts=(2, 1, 1))),
        lambda: draw(Scenario(kind="paths", pilots=64, counts=(6, 4, 2))),
        stored_frames,
        dft_pilot_frames,
        lambda: draw(LUMPS, pilots=32, pilot_kind="beams", clusters=8, counts=(0, 0, 4)),
    ],
    ids=[
        "sparse",
        "0 dB",
        "iid",
        "T > N",
        "lumps",
        "paths",
        "3GPP",
        "rows that the pilots miss",
        "lumps under half of the beams",
    ],
)
def test_error_var_is_within_two_db(make):
    ratios = []
    for frame in make():
        estimate = vbl_bs.estimate(*inputs(frame))
        ratios.append(estimate.error_var / np.mean(abs(estimate.H_hat - frame.H) ** 2, (1, 2)))
    assert abs(10 * np.log10(np.median(ratios))) < 2


@pytest.mark.parametrize("scenario", [SMALL, LUMPS], ids=["on the grid", "off it"])
def test_units_and_the_order_of_the_users_do_not_matter(scenario):
    (frame,) = draw(scenario, 1)
    rng = np.random.default_rng(0)
    order, gain = rng.permutation(8), 10 ** rng.uniform(-9, -6, 8)
    R, noise_var = (frame.R.T * gain).T[order], (frame.noise_var * gain**2)[order]
    moved = vbl_bs.estimate(R, frame.Q, noise_var, frame.groups[order])
    expected = (vbl_bs.estimate(*inputs(frame)).H_hat.T * gain).T[order]
    assert vbl_bs.nmse_db(moved.H_hat, expected) < -40


@pytest.mark.parametrize("settings", [{}, {"bits": 2}, {"learn_noise": True}], ids=str)
@pytest.mark.parametrize("scenario", [SMALL, LUMPS, PATHS], ids=lambda s: s.kind)
def test_a_cluster_alone_on_a_pu_gets_what_it_gets_in_a_batch(station, scenario, settings):
    (frame,) = draw(scenario, 1, users=14, clusters=4)
    apart = station.estimate(*inputs(frame), **settings)
    assert apart_db(apart, vbl_bs.estimate(*inputs(frame), **settings)) < -40


def test_a_panel_is_read_as_a_panel():
    layout = {"antennas": 64, "array": "upa:8x4x2", "pilots": 20, "users": 8, "clusters": 2}
    frames = list(vbl_bs.Scenario(channel="multipath", common_paths=1, **layout).frames(2, 0))
    assert ours(frames, array=layout["array"]) < ours(frames, array="ula") - 2
    assert (
        ours(frames, array=layout["array"]) < ours(frames, array="upa:8x4x2", algorithm="sbl") - 3
    )


@pytest.mark.parametrize("sets", [1, 6], ids=["same pilots", "different pilots"])
def test_subbands_gain_from_their_delays(sets):
    rng = np.random.default_rng(0)
    angles, delays = rng.random((2, 12))
    waves = np.exp(2j * np.pi * (delays * np.arange(6)[:, None]))[:, None] * gaussian(
        rng, 4, 1, 1, 12
    )
    H = waves @ np.exp(2j * np.pi * np.outer(angles, np.arange(64)))
    Q = gaussian(rng, sets, 64, 14) / 8
    R = H @ Q + 0.3 * gaussian(rng, 4, 6, 1, 14)
    names = {"axes": "user,subband,rx,pilot", "pilot_axes": "subband,tx,pilot"}
    joint = vbl_bs.estimate(R, Q, 0.09, [0] * 4, **names).H_hat
    phases = np.exp(2j * np.pi * rng.random((6, 1, 1)))  # the same supports, but no delays
    scrambled = vbl_bs.estimate(R * phases, Q, 0.09, [0] * 4, **names).H_hat / phases
    assert vbl_bs.nmse_db(joint, H) < min(vbl_bs.nmse_db(scrambled, H) - 1, -8)


@pytest.mark.parametrize("columns", [192, 256, 512])
@pytest.mark.parametrize("scenario", [PATHS, replace(LUMPS, clusters=8)], ids=["paths", "lumps"])
def test_a_finer_dictionary_is_as_good_as_the_array_itself(scenario, columns):
    frames = draw(scenario)
    dictionary = np.exp(2j * np.pi * np.outer(np.arange(64), np.arange(columns)) / columns)
    assert ours(frames, dictionary=dictionary) < min(best_sbl(frames) - 3, ours(frames) + 1)


@pytest.mark.parametrize("scenario", [LUMPS, PATHS], ids=["lumps", "paths"])
def test_pooling_the_weak_angles_of_a_large_array_costs_little(scenario, monkeypatch):
    frames = draw(scenario, 2, antennas=512, pilots=96, users=2, clusters=1)
    pooled = ours(frames)
    monkeypatch.setattr("vbl_bs.estimators.posterior._RESOLVED", 100)
    assert 0 < abs(pooled - ours(frames)) < 0.5


def test_a_real_problem_has_a_real_answer():
    sizes = {"antennas": 50, "pilots": 20, "common_rows": 5, "users": 10, "user_antennas": 1}
    (frame,) = vbl_bs.Scenario(channel="joint", real=True, **sizes).frames(1, 0)
    (estimate,) = vbl_bs.stream([frame], array="none", bits=None)
    assert estimate.H_hat.dtype == float
    assert vbl_bs.nmse_db(estimate.H_hat, frame.H) < -20


@pytest.mark.parametrize(("antennas", "pilots"), [(1, 1), (2, 5), (3, 3), (64, 24), (64, 150)])
def test_without_noise_it_is_exact(antennas, pilots):
    (frame,) = draw(SMALL, 1, antennas=antennas, pilots=pilots, leakage=0)
    estimate = vbl_bs.estimate(frame.H @ frame.Q, frame.Q, 0, frame.groups, bits=None)
    assert vbl_bs.nmse_db(estimate.H_hat, frame.H) < -70


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_repeated_pilots_do_not_fool_the_cells(bits):
    (frame,) = draw(SMALL, 1, kind="iid", pilots=80)
    Q = np.tile(frame.Q, 2)
    estimate = vbl_bs.estimate(frame.H @ Q, Q, 1e-6, frame.groups, bits=bits)
    assert vbl_bs.nmse_db(estimate.H_hat, frame.H) < -1.5 * bits


def test_noise_that_spare_pilots_prove_is_remarked_on():
    (frame,) = draw(SMALL, 1, pilots=100, snr_db=10)
    with pytest.warns(UserWarning, match="far below"):
        vbl_bs.estimate(frame.R, frame.Q, frame.noise_var / 100, frame.groups)


@pytest.mark.filterwarnings("error")
def test_a_subband_without_pilots_raises_no_false_alarm_about_the_noise():
    (frame,) = draw(SMALL, 1, pilots=72, subbands=2, pattern="guard")
    (estimate,) = vbl_bs.stream([vbl_bs.Frame(*inputs(frame))])
    assert not estimate.events


def test_a_few_rows_among_very_many_do_not_unsettle_it():
    for frame in draw(PAPER, antennas=1024, pilots=64, counts=(4, 2, 1)):
        estimate = vbl_bs.estimate(*inputs(frame))
        assert estimate.rounds <= 12
        assert nmse_db([frame], [estimate.H_hat]) < theirs([frame], textbook.genie) + 0.5


def test_with_spare_pilots_at_high_snr_it_still_gains_on_least_squares():
    frames = draw(LUMPS, pilots=80, snr_db=50)
    assert ours(frames, bits=None) < theirs(frames, textbook.flat_lmmse) - 3
    frames = draw(SMALL, antennas=24, pilots=32, snr_db=58, leakage=0)
    assert ours(frames, bits=None) < theirs(frames, textbook.genie) + 0.5


def test_the_spectrum_converges_with_many_pilots_at_high_snr():
    frames = draw(LUMPS, 1, users=4, antennas=200, pilots=160, counts=(1, 5, 2), snr_db=55)
    assert ours(frames, bits=None) < -45


def test_a_noise_level_above_all_that_was_received_is_set_aside():
    (frame,) = draw(PAPER, 1, snr_db=5)
    with pytest.warns(UserWarning, match="above the received"):
        estimate = vbl_bs.estimate(frame.R, frame.Q, 10 * frame.noise_var, frame.groups)
    error = np.mean(abs(estimate.H_hat - frame.H) ** 2)
    assert error < 0.6
    assert 0.5 < estimate.error_var.mean() / error < 2


def test_sixteen_antennas_that_see_the_same_paths_beat_four_at_a_time():
    cell = {"antennas": 64, "pilots": 16, "users": 4, "clusters": 1, "user_antennas": 16}
    rng = np.random.default_rng(0)
    (few,) = vbl_bs.Scenario(
        channel="multipath", common_paths=0, cluster_paths=2, user_paths=0, **cell
    ).frames(1)
    f = channels.sound(rng, gaussian(rng, 4, 16, 2) @ few.H[:, :2], few.Q, 10, few.groups)
    parts = [vbl_bs.estimate(f.R[:, m : m + 4], *inputs(f)[1:]).H_hat for m in range(0, 16, 4)]
    assert ours([f]) < nmse_db([f], [np.hstack(parts)]) - 0.5


def test_a_covariance_counts_as_far_as_it_is_right():
    rng = np.random.default_rng(0)
    root = gaussian(rng, 6, 64) * np.sqrt(np.geomspace(1, 0.01, 6))[:, None]
    C, Q = root.conj().T @ root, channels.draw_pilots(rng, "phase", 64, 10)
    f = channels.sound(rng, gaussian(rng, 24, 1, 6) @ root, Q, 15, np.arange(24))
    lmmse = [
        r @ np.linalg.solve(Q.conj().T @ C @ Q + v * np.eye(10), Q.conj().T @ C)
        for r, v in zip(f.R, f.noise_var, strict=True)
    ]
    assert ours([f], covariances=C) < nmse_db([f], [np.stack(lmmse)]) + 0.5
    assert ours([f], covariances=np.roll(C, 5, (0, 1))) < ours([f]) + 0.3
