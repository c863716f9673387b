"""What a PU, or the calling process, keeps of a tracked stream from one frame to the next."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

import vbl_bs
from tests.support.soundings import sounded
from vbl_bs.rounds import observations

pytestmark = pytest.mark.usefixtures("probes")
STATE = 5000
TRACKED = {"algorithm": "radio-probe", "track": True, "state_bytes": STATE}
USERS = "abcdefgh"


def frames(count, first=0):
    """With four times as many clusters as the station has PUs."""
    seeds = range(first, first + count)
    return [replace(sounded(seed, USERS, subbands=40), groups=range(8)) for seed in seeds]


def test_states_only_come_up_and_earlier_samples_and_pilots_never_travel_again(driver):
    given = frames(6)
    *_, last = driver.stream(given, **TRACKED)
    assert last.observation_bytes > 8 * 1200
    assert 8 * STATE < last.memory_bytes < 8 * (STATE + 600)  # a calibration, and names
    pus = 2 * isinstance(driver, vbl_bs.BaseStation)
    assert last.pilot_bytes == pytest.approx(pus * given[0].Q.nbytes, abs=150)


def test_two_streams_may_share_the_pus(driver):
    streams = [driver.stream(frames(5, first), **TRACKED) for first in (10, 20)]
    *_, both = zip(*streams, strict=True)
    assert max(last.memory_bytes for last in both) < 8 * (STATE + 600)


def test_any_estimate_continues_its_stream_on_pus_that_have_forgotten_it(driver):
    given = frames(9, first=30)
    found = list(driver.stream(given, **TRACKED))
    (again,) = driver.stream(given[3:4], **TRACKED | {"track": found[2]})
    np.testing.assert_array_equal(again.H_hat, found[3].H_hat)
    assert again.memory.states == found[3].memory.states
    if isinstance(driver, vbl_bs.BaseStation):
        resent = 8 * STATE + 3 * again.observation_bytes
        assert again.memory_bytes - found[3].memory_bytes == pytest.approx(resent, rel=0.02)


def test_clusters_return_to_the_pus_that_hold_their_states():
    given = [sounded(seed, "ab", subbands=40) for seed in range(3)]
    given[2] = replace(given[2], groups=[1, 0])
    with vbl_bs.BaseStation(pus=2) as station:
        *_, last = station.stream(given, **TRACKED)
    assert [usage.clusters for usage in last.pus] == [[1], [0]]


@pytest.mark.parametrize("own_pilots", [False, True])
def test_an_earlier_frame_is_decoded_and_prepared_once(seen, monkeypatch, own_pilots):
    decoded, decode = [], observations.decode
    monkeypatch.setattr(observations, "decode", lambda *a: decoded.extend(a[1]) or decode(*a))
    list(vbl_bs.stream([sounded(seed, own_pilots=own_pilots) for seed in range(5)], **TRACKED))
    assert max(map(decoded.count, decoded)) == 2  # as the present frame, and as an earlier one
    assert [past.sensing for past in seen[4].history] == [now.sensing for now in seen[1:4]]


def test_kept_estimates_do_not_keep_what_nodes_derived_from_old_pilots(seen):
    kept = list(vbl_bs.stream([sounded(seed) for seed in range(8)], **TRACKED))
    pilots = [weakref.ref(problem.sensing) for problem in seen]
    seen.clear()
    gc.collect()
    assert [ref() is not None for ref in pilots] == [False] * 5 + [True] * 3
    (again,) = vbl_bs.stream([sounded(3)], **TRACKED | {"track": kept[2]})
    np.testing.assert_array_equal(again.H_hat, kept[3].H_hat)
