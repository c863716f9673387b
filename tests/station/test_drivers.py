"""One process and many give the same answers."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

import vbl_bs
from tests.support.common import MAIN_ALGORITHMS, apart_db, inputs, small_frames

COUNTS = ("rounds", "converged", "observation_bytes")


def assert_agree(a, b):
    assert apart_db(a, b) < -40
    assert [getattr(a, name) for name in COUNTS] == [getattr(b, name) for name in COUNTS]
    assert a.message_bytes == pytest.approx(b.message_bytes, rel=0.01)
    np.testing.assert_allclose(a.error_var, b.error_var, rtol=0.02)


@pytest.mark.parametrize("algorithm", [*MAIN_ALGORITHMS, "cvbl", "sbl"])
def test_the_drivers_agree_in_the_papers_scenario(station, algorithm):
    frame = vbl_bs.Scenario().frame(5, 0)
    found = station.estimate(*inputs(frame), algorithm=algorithm)
    assert_agree(found, vbl_bs.estimate(*inputs(frame), algorithm=algorithm))
    assert len(found.pus) == (1 if algorithm == "cvbl" else 4)
    assert sum(pu.bytes_sent for pu in found.pus) == found.message_bytes
    for pid in station.pu_pids:
        assert psutil.Process(pid).memory_info().rss < 150e6


@pytest.mark.parametrize("algorithm", MAIN_ALGORITHMS)
@pytest.mark.parametrize(
    "settings",
    [
        {"bits": 2},
        {"bits": None},
        {"graph": "ring"},
        {"graph": "random:0.3", "seed": 4},
        {"exchange": False},
        {"link_loss": 0.3},
        {"grouping": "random"},
    ],
    ids=str,
)
@pytest.mark.parametrize("groups", [[5, 5, 5, 5, 5, 1, 1, 9], list("abcdefgg")], ids=["3", "7"])
def test_the_drivers_agree_for_any_clusters_and_links(station, algorithm, settings, groups):
    frame = replace(small_frames()[0], groups=groups)
    settings = {"algorithm": algorithm, **settings}
    assert_agree(*(driver.estimate(*inputs(frame), **settings) for driver in (station, vbl_bs)))


@pytest.mark.parametrize("algorithm", MAIN_ALGORITHMS)
def test_a_stream_gives_what_its_frames_give_one_at_a_time(station, algorithm):
    frames = small_frames(19) + small_frames(7, seed=1, fresh_pilots=True)
    for frame, found in zip(frames, station.stream(frames, algorithm=algorithm), strict=True):
        assert_agree(found, vbl_bs.estimate(*inputs(frame), algorithm=algorithm))


def test_a_seed_reproduces_a_run_exactly(station):
    def run(seed):
        found = station.stream(small_frames(3, seed), link_loss=0.2, seed=seed)
        return np.array([estimate.H_hat for estimate in found])

    np.testing.assert_array_equal(run(7), run(7))
    assert not np.allclose(run(7), run(8))


def test_lost_messages_change_the_estimate_and_all_lost_is_no_exchange():
    (frame,) = small_frames()
    clean, lossy, deaf = (
        vbl_bs.estimate(*inputs(frame), algorithm="dvbl", link_loss=rate) for rate in (0, 0.5, 1)
    )
    assert apart_db(lossy, clean) > -80
    assert lossy.broadcast_bytes / lossy.message_bytes == pytest.approx(1.5, abs=0.3)
    assert apart_db(deaf, vbl_bs.estimate(*inputs(frame), algorithm="dvbl", exchange=False)) < -80


def test_pilots_travel_once_and_changed_pilots_are_noticed(station):
    (frame,), (other,) = small_frames(seed=41), small_frames(seed=42)
    Q = frame.Q.copy()
    first, second = (station.estimate(frame.R, Q, 0.01, frame.groups) for _ in range(2))
    assert first.pilot_bytes > 0 == second.pilot_bytes
    Q[:] = other.Q
    assert vbl_bs.nmse_db(station.estimate(other.R, Q, 0.01, other.groups).H_hat, other.H) < -15


def test_messages_larger_than_a_chunk_arrive_whole(station):
    frame = vbl_bs.Scenario(antennas=2048, pilots=48, users=40, pilot_kind="qpsk").frame(0, 0)
    settings = {"algorithm": "sbl", "max_rounds": 1}
    assert_agree(*(driver.estimate(*inputs(frame), **settings) for driver in (station, vbl_bs)))


def test_threads_may_share_a_station(station):
    frames = small_frames(12, fresh_pilots=True)
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda frame: station.estimate(*inputs(frame)), frames))
    for a, b in zip(found, vbl_bs.stream(frames), strict=True):
        assert_agree(a, b)


def test_an_abandoned_stream_leaves_the_station_usable(station):
    frames = small_frames(9, fresh_pilots=True)
    next(station.stream(frames))
    assert_agree(station.estimate(*inputs(frames[8])), vbl_bs.estimate(*inputs(frames[8])))


def test_the_frames_before_a_bad_one_are_delivered(station):
    frames = small_frames(4)
    frames[3] = replace(frames[3], R=frames[3].R + np.inf)
    done = []
    with pytest.raises(vbl_bs.InputError, match="inf"):
        done.extend(station.stream(frames))
    assert len(done) == 3


def test_an_algorithm_that_the_pus_lack_is_refused(station):
    vbl_bs.register("only-here")(vbl_bs.estimators.registry.lookup("sbl"))
    with pytest.raises(vbl_bs.InputError, match="no PU has the algorithm"):
        station.estimate(*inputs(small_frames()[0]), algorithm="only-here")


def test_thirty_two_pus_run():
    (frame,) = small_frames(users=32, clusters=32, cluster_rows=0)
    with vbl_bs.BaseStation(pus=32) as large:
        found = large.estimate(*inputs(frame))
    assert len({pu.pid for pu in found.pus}) == 32
    assert_agree(found, vbl_bs.estimate(*inputs(frame)))


def test_a_stream_may_reuse_its_buffer(station):
    scenario = vbl_bs.Scenario(channel="joint", real=True, antennas=30, users=3, common_rows=3)
    frames = list(scenario.frames(3))
    buffer = np.empty_like(frames[0].R)

    def refilled():
        for frame in frames:
            buffer[:] = frame.R
            yield replace(frame, R=buffer)

    for found, frame in zip(station.stream(refilled(), array="none"), frames, strict=True):
        assert vbl_bs.nmse_db(found.H_hat, frame.H) < -15


def test_endless_jobs_that_were_abandoned_do_not_block_the_station(station):
    def interrupted():
        yield from small_frames(4, fresh_pilots=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(station.stream(interrupted(), algorithm="dvbl", tolerance=0, max_rounds=100_000))
    (frame,) = small_frames()
    assert_agree(station.estimate(*inputs(frame)), vbl_bs.estimate(*inputs(frame)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_may_use_its_parents_station(station):
    (frame,) = small_frames()
    expected = station.estimate(*inputs(frame))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_agree(station.estimate(*inputs(frame)), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_agree(station.estimate(*inputs(frame)), expected)


def test_tracking_follows_labels_that_change():
    (frame,) = small_frames()
    first = vbl_bs.estimate(*inputs(frame), track=True)
    labels = np.array(list("aabbbbcc"), object)
    second = vbl_bs.estimate(frame.R, frame.Q, frame.noise_var, labels, track=first)
    assert second.groups.tolist() == list("aabbbbcc")
    assert all(second.memory.states)


@pytest.mark.parametrize("algorithm", ["dvbl-plus", "dvbl"])
def test_small_frames_that_share_a_node_in_process_get_what_they_get_alone(algorithm):
    frames = small_frames(10)
    together = vbl_bs.stream(frames, algorithm=algorithm)
    for frame, found in zip(frames, together, strict=True):
        alone = vbl_bs.estimate(*inputs(frame), algorithm=algorithm)
        assert apart_db(found, alone) < -40
        assert found.observation_bytes == alone.observation_bytes


def test_in_process_the_frames_before_a_bad_one_still_come():
    found = []
    with pytest.raises(vbl_bs.InputError, match="a frame is a str"):
        found.extend(vbl_bs.stream([*small_frames(3), "no frame"]))
    assert len(found) == 3


def test_with_few_pilots_rounding_does_not_part_the_drivers(station):
    for frame in small_frames(8, pilots=7):
        assert apart_db(station.estimate(*inputs(frame)), vbl_bs.estimate(*inputs(frame))) < -70


@pytest.mark.parametrize("shape", [(3,), (8, 1), (8, 3)], ids=str)
def test_repeated_pilots_are_the_same_problem_as_pilots_given_once(shape):
    (frame,) = small_frames(subbands=3, subband_pilots="same")
    repeated = replace(frame, Q=np.broadcast_to(frame.Q, shape + frame.Q.shape))
    once, again = (next(vbl_bs.stream([f], max_rounds=3)) for f in (frame, repeated))
    np.testing.assert_array_equal(again.H_hat, once.H_hat)
