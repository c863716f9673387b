"""Real signals to real processes."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import vbl_bs
from tests.support.common import (
    MAIN_ALGORITHMS,
    apart_db,
    eventually,
    gone,
    inputs,
    kinds,
    small_frames,
)

(FRAME,) = small_frames()
SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}
each_algorithm = pytest.mark.parametrize("algorithm", MAIN_ALGORITHMS)


@pytest.fixture
def start():
    """Makes stations, and checks that closing them leaves nothing running."""
    vbl_bs.load_plugin(Path(__file__).parents[1] / "support" / "traps.py")
    stations = []

    def make(**arguments):
        station = vbl_bs.BaseStation(**arguments)
        stations.append((station, psutil.Process(station.ccu_pid).parent()))
        return station

    yield make
    for station, supervisor in stations:
        pids = [supervisor.pid, *(child.pid for child in supervisor.children())]
        station.close()
        assert gone(*pids)


def failed_pids(estimate):
    return {event["pid"] for event in estimate.events if event["kind"] == "pu-lost"}


def restore(station, pids):
    """Wake the frozen, and wait until they or their replacements have joined."""
    for pid in pids:
        if not gone(pid):
            os.kill(pid, signal.SIGCONT)
    eventually(lambda: len(station.pu_pids) == 4)
    assert not failed_pids(station.estimate(*inputs(FRAME), algorithm="sbl", max_rounds=1))


@each_algorithm
@pytest.mark.parametrize("kind", SIGNALS)
@pytest.mark.parametrize("count", [1, 2, 3])
def test_replay_gives_the_same_answer_whenever_pus_fail(start, algorithm, kind, count):
    station = start()
    clean = vbl_bs.estimate(*inputs(FRAME), algorithm=algorithm)
    for number in ("before", 0, clean.rounds // 2, clean.rounds):
        victims = station.pu_pids[1 : 1 + count]
        faults = [f"{kind}:{pu}@{number}" for pu in range(1, 1 + count) if number != "before"]
        for pid in victims if number == "before" else ():
            os.kill(pid, SIGNALS[kind])
        found = station.estimate(*inputs(FRAME), algorithm=algorithm, faults=faults)
        assert apart_db(found, clean) < -40, number
        assert failed_pids(found) == set(victims), number
        assert number == "before" or "replay" in kinds(found)
        restore(station, victims)


@each_algorithm
@pytest.mark.parametrize("kind", SIGNALS)
@pytest.mark.parametrize("count", [2, 3])
def test_a_pu_may_fail_while_it_replays_for_another(start, algorithm, kind, count):
    station = start(replace=False)
    pids = station.pu_pids
    heirs = [(pids[1], 4), (pids[0], 2), (pids[3], 2)][:count]  # of cluster 1, in turn
    traps = ";".join(f"{pid} 1 {number} {pid} {SIGNALS[kind].value}" for pid, number in heirs)
    found = station.estimate(*inputs(FRAME), algorithm=f"trapped-{algorithm}", traps=traps)
    assert failed_pids(found) == {pid for pid, _ in heirs}
    assert apart_db(found, vbl_bs.estimate(*inputs(FRAME), algorithm=algorithm)) < -40


@each_algorithm
def test_the_ccu_is_restarted_and_the_frames_are_submitted_again(start, algorithm):
    station = start()
    ccu, pus = station.ccu_pid, station.pu_pids
    frames = small_frames(5)
    traps = f"{pus[2]} 2 3 {ccu} {signal.SIGKILL.value}"
    found = list(station.stream(frames, algorithm=f"trapped-{algorithm}", traps=traps))
    assert "ccu-lost" in kinds(found[0])
    for a, b in zip(found, vbl_bs.stream(frames, algorithm=algorithm), strict=True):
        assert apart_db(a, b) < -40
    assert station.ccu_pid != ccu
    assert station.pu_pids == pus


def test_a_fault_that_a_restarted_ccu_dropped_is_reported_with_that_cause(start):
    station = start()
    traps = f"{station.pu_pids[2]} 2 3 {station.ccu_pid} {signal.SIGKILL.value}"
    settings = {"algorithm": "trapped-dvbl", "traps": traps, "faults": ["kill:1@9"]}
    (found,) = station.stream(small_frames(1), **settings)
    (missed,) = (event for event in found.events if event["kind"] == "fault-missed")
    assert "the CCU was lost" in missed["detail"]


def test_drop_marks_the_lost_users_and_spares_the_rest(start):
    frames = small_frames(2)
    hit, next_frame = start().stream(frames, algorithm="dvbl", policy="drop", faults="kill:1@9")
    lost = frames[0].groups == 1
    np.testing.assert_array_equal(hit.estimated, ~lost)
    assert not hit.H_hat[lost].any()
    assert np.isnan(hit.error_var[lost]).all()
    assert vbl_bs.nmse_db(hit.H_hat[~lost], frames[0].H[~lost]) < -15
    assert kinds(hit)[:2] == ["pu-lost", "drop"]
    assert next_frame.estimated.all()


def test_merge_deals_the_lost_users_to_the_other_clusters(start):
    faults = ["kill:1@4", "kill:2@4"]
    merged = start().estimate(*inputs(FRAME), algorithm="dvbl", policy="merge", faults=faults)
    assert merged.groups.tolist() == [0, 0, 0, 3, 0, 3, 3, 3]
    assert kinds(merged).count("merge") == 2
    direct = vbl_bs.estimate(FRAME.R, FRAME.Q, FRAME.noise_var, merged.groups, algorithm="dvbl")
    assert apart_db(merged, direct) < -40


def test_a_slow_pu_is_not_declared_dead(start):
    slow = "slow:1@2,seconds=1.7"  # longer than a heartbeat may take
    found = start().estimate(*inputs(FRAME), algorithm="dvbl", max_rounds=2, faults=slow)
    assert found.events == []


@pytest.mark.parametrize("way", ["loop", "thread", "program"])
def test_a_plug_ins_round_may_take_far_longer_than_the_patience(start, way):
    one_user = FRAME.R[:1], FRAME.Q, FRAME.noise_var[:1]
    found = start(pus=1, patience=0.3).estimate(*one_user, algorithm="one-long-job", way=way)
    assert found.events == []


def test_a_built_in_round_may_take_far_longer_than_the_patience(start):
    frame = vbl_bs.Scenario(antennas=1024, pilots=512, users=160).frame()
    found = start(pus=1, patience=0.2).estimate(*inputs(frame), algorithm="sbl", max_rounds=1)
    assert found.events == []


@pytest.mark.parametrize("ailment", ["spin", "loop", "sleep", "raise"])
def test_a_stuck_or_raising_pu_costs_nothing(start, ailment):
    station = start(patience=0.008 if ailment in ("spin", "loop") else 1)  # 2.9 s for a round
    kind = "pu-error" if ailment == "raise" else "pu-stuck"
    victim = station.pu_pids[2]
    found = station.estimate(*inputs(FRAME), algorithm="fragile", ailment=ailment, only_on=victim)
    assert kinds(found)[:2] == [kind, "replay"]
    assert ("made no progress" in found.events[0]["detail"]) == (ailment == "sleep")
    assert apart_db(found, vbl_bs.estimate(*inputs(FRAME), algorithm="dvbl")) < -40
    eventually(lambda: len(station.pu_pids) == 4)
    assert (victim in station.pu_pids) == (ailment == "raise")


@pytest.mark.parametrize("ailment", ["crash", "raise"])
def test_a_frame_that_breaks_every_pu_fails_alone(start, ailment):
    station = start()
    frames = small_frames(8)
    frames[4] = replace(frames[4], R=1e6 * frames[4].R)
    found = list(station.stream(frames, algorithm="fragile", ailment=ailment, max_rounds=9))
    assert [e.estimated.all() for e in found] == [index != 4 for index in range(8)]
    assert kinds(found[4])[-1] == "frame-failed"
    for index, clean in enumerate(vbl_bs.stream(frames, algorithm="dvbl", max_rounds=9)):
        assert index == 4 or apart_db(found[index], clean) < -40
    with pytest.raises(vbl_bs.StationError, match="fails on every PU"):
        station.estimate(*inputs(frames[4]), algorithm="fragile", ailment=ailment)


def test_with_no_pu_left_the_finished_frames_are_kept(start):
    station = start(pus=2, replace=False, patience=2)
    R = np.array([frame.R for frame in small_frames(4)])
    faults = ["kill:0@2,frame=2", "kill:1@2,frame=2"]
    with pytest.raises(vbl_bs.StationError, match="no PU is left") as caught:
        station.estimate(R, *inputs(FRAME)[1:], algorithm="dvbl", faults=faults)
    clean = vbl_bs.estimate(R[:2], *inputs(FRAME)[1:], algorithm="dvbl")
    assert apart_db(caught.value.finished, clean) < -40


@pytest.mark.parametrize("policy", ["replay", "merge", "drop"])
def test_tracked_state_survives_a_death_under_every_policy(start, policy):
    frames = small_frames(6, pilots=12, support_frames=0, fresh_pilots=True)
    clean = list(vbl_bs.stream(frames, track=True))
    found = list(start().stream(frames, track=True, policy=policy, faults="kill:1@2,frame=4"))
    for index in (3, 5):
        np.testing.assert_array_equal(found[index].groups, frames[0].groups)
    assert "pu-lost" in kinds(found[4])
    assert all(found[4].memory.states)
    assert policy != "replay" or apart_db(found[5], clean[5]) < -40
    errors = [vbl_bs.nmse_db(run[5].H_hat, frames[5].H) for run in (found, clean)]
    assert errors[0] < errors[1] + 1


def test_a_tracked_stream_is_the_same_to_the_bit_on_any_number_of_pus(start):
    sizes = {"antennas": 16, "pilots": 4, "users": 4, "subbands": 2, "fresh_pilots": True}
    frames = list(vbl_bs.Scenario(channel="multipath", speed_kmh=10, **sizes).frames(8))
    runs = [[e.H_hat for e in start(pus=n).stream(frames, track=True)] for n in (1, 3)]
    np.testing.assert_array_equal(*runs)


@pytest.mark.skipif(sys.platform != "linux", reason="frozen processes are found on Linux alone")
@pytest.mark.parametrize("victim", ["ccu", "the only pu"])
def test_a_frozen_process_that_nothing_can_do_without_is_replaced(start, victim):
    station = start(pus=1)
    pid = station.ccu_pid if victim == "ccu" else station.pu_pids[0]
    os.kill(pid, signal.SIGSTOP)
    assert apart_db(station.estimate(*inputs(FRAME)), vbl_bs.estimate(*inputs(FRAME))) < -40
    assert gone(pid)


def test_a_fault_that_never_strikes_is_reported(start):
    station = start()
    late = station.estimate(*inputs(FRAME), max_rounds=3, faults="kill:1@50")
    idle = station.estimate(*inputs(FRAME), algorithm="cvbl", faults="slow:1@1")
    assert kinds(late) == kinds(idle) == ["fault-missed"]
    with pytest.raises(vbl_bs.InputError, match="names frame 5"):
        station.estimate(*inputs(FRAME), faults="kill:1@2,frame=5")


def test_a_frame_with_no_user_left_predicts_no_error(start):
    R = np.array([FRAME.R] * 2)
    found = start(pus=1).estimate(R, *inputs(FRAME)[1:], policy="drop", faults="kill:0@2,frame=1")
    assert np.isnan(found.error_var).all(axis=1).tolist() == [False, True]


def test_drop_does_not_hide_an_algorithm_that_always_raises(start):
    with pytest.raises(vbl_bs.StationError, match="on cue"):
        start().estimate(1e6 * FRAME.R, *inputs(FRAME)[1:], algorithm="fragile", policy="drop")


def test_replay_is_exact_even_where_rounding_would_grow(start):
    station, frame = start(), vbl_bs.Scenario(pilots=28).frame(3, 0)
    clean = station.estimate(*inputs(frame))
    hit = station.estimate(*inputs(frame), faults=["kill:0@9", "kill:1@9", "kill:3@9"])
    assert len(failed_pids(hit)) == 3
    np.testing.assert_array_equal(hit.H_hat, clean.H_hat)
