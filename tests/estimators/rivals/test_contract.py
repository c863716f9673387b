"""What every rival must withstand: each kind of data, any scale, and any split over nodes."""

from dataclasses import replace

import numpy as np
import pytest

import vbl_bs
from vbl_bs.estimators import registry
from vbl_bs.estimators.bounds import oracle_ls
from vbl_bs.rounds import observations
from vbl_bs.rounds.host import Host
from vbl_bs.rounds.ledger import Ledger
from vbl_bs.signal.algebra import user_power
from vbl_bs.signal.metrics import error_ratios, mean_db
from vbl_bs.station.batching import job_of
from vbl_bs.station.conclude import conclude
from vbl_bs.station.in_process import InProcess

DECENTRALIZED = {
    "sbl": {},
    "msbl": {},
    "msbl/all": {"pool": "all"},
    "fb-dsbl": {},
    "cb-dsbl": {},
    "cb-dsbl/bridges": {"all_bridges": True},
    "dcomp": {},
    "dcomp/1": {"variant": 1},
    "dcsp": {},
    "dcsp/generalized": {"generalized": True},
    "drl1": {},
}
RIVALS = DECENTRALIZED | {"jomp": {}, "vem": {}, "ag-sbl": {}, "weighted-l1": {}}
GROUPS = np.array([3, 0, 1, 0, 2, 0, 1, 4])
ROWS = {"common_rows": 4, "cluster_rows": 0, "user_rows": 0, "leakage": 0}
CELLS = {
    "real pilots": ROWS,
    "complex pilots": ROWS | {"pilot_kind": "qpsk"},
    "subbands": ROWS | {"subbands": 2},
    "subband pilots": ROWS | {"subbands": 2, "subband_pilots": "different", "pilot_kind": "qpsk"},
    "user pilots": {"channel": "joint", "common_rows": 4},
    "real": {"channel": "joint", "common_rows": 4, "real": True, "source": "rademacher"},
}
every_rival = pytest.mark.parametrize("rival", RIVALS)


def draw(cell="real pilots", **changes):
    scenario = vbl_bs.Scenario(antennas=32, pilots=18, users=8, **CELLS[cell] | changes)
    return replace(scenario.frame(seed=3), groups=GROUPS), scenario.array


def run(rival, frame, array="ula", driver=vbl_bs, **settings):
    hints = {"sparsity": 4, "common_sparsity": 4}
    settings = {"algorithm": rival.partition("/")[0], **hints, **RIVALS[rival], **settings}
    (est,) = driver.stream([frame], array=array, **settings)
    return est


def gap_db(a, b):
    return mean_db(error_ratios(a, b))


class Split(InProcess):
    """Runs a job on several hosts. Those after the first fall silent after round ``lifetime``."""

    def __init__(self, *parts, lifetime=np.inf):
        self.parts, self.lifetime = parts, lifetime

    def _solve(self, requests, settings, progress):
        (request,) = requests
        job, Y, noise_var, inputs = job_of([request])
        payloads = observations.encode(job, Y, noise_var)
        hosts = [Host(job, p, [payloads[c] for c in p], inputs.of(job, p)) for p in self.parts]
        ledger = Ledger(job, payloads)
        while ledger.running:
            hosts = hosts if ledger.closed < self.lifetime else hosts[:1]
            steps = [host.step() for host in hosts]
            messages = self.by_cluster(hosts, [said for said, _ in steps], None)
            closed = ledger.close(messages, [all(settled for _, (settled,) in steps)])
            for host in hosts:
                host.absorb(closed)
        outcomes = self.by_cluster(hosts, [host.outcomes for host in hosts], {})
        yield from conclude([request], outcomes, ledger.tallies)

    def by_cluster(self, hosts, lists, missing):
        clusters = [cluster for host in hosts for cluster in host.clusters]
        found = dict(zip(clusters, [item for items in lists for item in items], strict=True))
        return [found.get(cluster, missing) for cluster in range(sum(map(len, self.parts)))]


@every_rival
@pytest.mark.parametrize("cell", CELLS)
def test_each_kind_of_data_comes_near_the_oracle(rival, cell):
    frame, array = draw(cell)
    est = run(rival, frame, array)
    assert est.H_hat.dtype == frame.H.dtype
    margin = 5 if rival in ("sbl", "msbl", "ag-sbl") else 4  # these pool few users, and overfit
    assert gap_db(est.H_hat, frame.H) < gap_db(oracle_ls(frame, array), frame.H) + margin
    assert np.mean(est.support == frame.support) > 0.97


@every_rival
@pytest.mark.parametrize(
    ("snr_db", "bits", "enough"), [(60, None, -58), (300, None, -90), (20, 3, -12)]
)
def test_accuracy_follows_the_snr_and_the_bits(rival, snr_db, bits, enough):
    frame, _ = draw(snr_db=snr_db)
    assert gap_db(run(rival, frame, bits=bits).H_hat, frame.H) < enough


@every_rival
def test_units_and_path_loss_change_nothing(rival):
    frame, _ = draw()
    loss = np.logspace(-9, -3, 8)
    far = replace(
        frame,
        R=40 * frame.R * loss[:, None, None],
        Q=40 * frame.Q,
        noise_var=frame.noise_var * (40 * loss) ** 2,
    )
    assert gap_db(run(rival, far).H_hat / loss[:, None, None], run(rival, frame).H_hat) < -60


@every_rival
def test_blocked_users_get_zeros_and_hold_nobody_back(rival):
    frame, _ = draw()
    blocked = np.isin(np.arange(8), [1, 3, 5, 6, 7])  # two whole clusters, and half of another
    est = run(rival, replace(frame, R=frame.R * ~blocked[:, None, None]))
    assert not est.H_hat[blocked].any()
    assert not est.support[blocked].any()
    assert est.converged
    assert gap_db(est.H_hat[~blocked], frame.H[~blocked]) < -20
    assert not run(rival, replace(frame, R=0 * frame.R)).H_hat.any()


@every_rival
def test_a_user_that_receives_only_noise_costs_the_others_little(rival):
    frame, _ = draw()
    R = frame.R.copy()
    R[1] -= frame.H[1] @ frame.Q
    others = np.arange(8) != 1
    harmed, usual = (run(rival, f).H_hat[others] for f in (replace(frame, R=R), frame))
    assert gap_db(harmed, frame.H[others]) < gap_db(usual, frame.H[others]) + 2


@every_rival
@pytest.mark.parametrize(("antennas", "pilots"), [(1, 1), (8, 1), (4, 9)])
def test_one_user_at_the_smallest_sizes(rival, antennas, pilots):
    rng = np.random.default_rng(0)
    Q = rng.standard_normal((antennas, pilots))
    R = np.ones((1, 1, antennas)) @ Q
    est = run(rival, vbl_bs.Frame(R, Q, 1e-6, [0]), "none", bits=None)
    assert user_power(est.H_hat @ Q - R) < 1e-3 * user_power(R)


@every_rival
def test_repeated_and_unlit_columns(rival):
    frame, array = draw("real", snr_db=40)
    Q, idle = frame.Q[0, 0].copy(), np.flatnonzero(~frame.support[0])
    Q[idle[0]], Q[idle[1]] = 0, Q[frame.support[0].argmax()]
    R = frame.H @ Q
    est = run(rival, replace(frame, R=R, Q=Q), array, sparsity=8)
    assert gap_db(est.H_hat @ Q, R) < -25
    assert np.abs(est.H_hat).max() < 2


@every_rival
def test_one_round_gives_a_finite_answer_and_a_trace(rival):
    est = run(rival, draw()[0], max_rounds=1, trace=True)
    assert np.isfinite(est.H_hat).all()
    assert all(trace.shape[:2] == (1, 5) for trace in est.trace.values())


@pytest.mark.parametrize("rival", DECENTRALIZED)
@pytest.mark.parametrize(
    ("cell", "network"),
    [
        ("real pilots", {}),
        ("user pilots", {"graph": "ring"}),
        ("subband pilots", {"graph": "random:0.3", "link_loss": 0.2, "max_rounds": 40}),
        ("real", {"exchange": False}),
    ],
)
def test_the_split_over_nodes_changes_nothing(rival, cell, network):
    frame, array = draw(cell)
    whole = run(rival, frame, array, **network)
    split = run(rival, frame, array, Split([4, 1], [0], [2, 3]), **network)
    assert gap_db(whole.H_hat, frame.H) < -17
    assert gap_db(split.H_hat, whole.H_hat) < -70
    assert np.array_equal(split.support, whole.support)
    assert (split.rounds, split.message_bytes) == (whole.rounds, whole.message_bytes)


@pytest.mark.parametrize("rival", DECENTRALIZED)
@pytest.mark.parametrize("lifetime", [1, 2])
def test_survivors_finish_without_the_dropped_clusters(rival, lifetime):
    frame, _ = draw()
    est = run(rival, frame, driver=Split([1, 2, 4], [0, 3], lifetime=lifetime))
    assert est.estimated.sum() == 4
    assert gap_db(est.H_hat[est.estimated], frame.H[est.estimated]) < -20


@every_rival
def test_real_processes_agree(rival, station):
    frame, _ = draw()
    here, there = (run(rival, frame, driver=driver) for driver in (vbl_bs, station))
    assert gap_db(there.H_hat, here.H_hat) < -70
    assert (there.rounds, there.message_bytes) == (here.rounds, here.message_bytes)
    silent = rival in ("sbl", "msbl") or registry.lookup(here.algorithm).centralized
    assert (here.message_bytes == 0) == silent


@pytest.mark.parametrize(
    ("algorithm", "hints", "message"),
    [
        ("dcomp", {}, "set sparsity"),
        ("dcsp", {"sparsity": None}, "set sparsity"),
        ("dcsp", {"sparsity": 0}, "sparsity = 0"),
        ("jomp", {"sparsity": 4}, "common_sparsity"),
        ("weighted-l1", {"sparsity": 4, "common_sparsity": 5}, "5 is above sparsity 4"),
    ],
)
def test_a_missing_sparsity_is_refused_before_any_frame(algorithm, hints, message):
    with pytest.raises(vbl_bs.InputError, match=message):
        vbl_bs.stream([], algorithm=algorithm, **hints)
