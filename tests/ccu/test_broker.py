"""The CCU's state machine, with real workers over a network that the tests control."""

import zlib
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import vbl_bs
from ccu.broker import Broker, Setup
from ccu.members import LONGEST_ROUND
from ccu.run import MAX_STRIKES
from pu.worker import Worker
from vbl_bs.estimators.job import Job
from vbl_bs.estimators.node import Node, Outcome, Step
from vbl_bs.estimators.payloads import pack
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.rounds import per_user
from vbl_bs.rounds.host import solve
from vbl_bs.rounds.inputs import Inputs
from vbl_bs.wire import messages as m
from vbl_bs.wire.cache import digest_of
from vbl_bs.wire.codec import decode, encode

SENSING = Sensing(np.ones((1, 1, 2, 1)))
CLIENT = b"client"


@vbl_bs.register("checksum")
class Checksum(Node):
    """Hashes everything that a cluster sees, so that any slip in the protocol shows."""

    def __init__(self, problem, options):
        super().__init__(problem, options)
        self.sums = [zlib.crc32(problem.Y[users].tobytes()) for users in problem.members]

    def step(self):
        return Step(np.array(self.sums) % 3 > 0, [b"%d" % value for value in self.sums])

    def absorb(self, inbox):
        for b, hears in enumerate(inbox.hears):
            heard = [message for message, ok in zip(inbox.messages, hears, strict=True) if ok]
            self.sums[b] = zlib.crc32(b",".join([b"", *heard]), self.sums[b])

    def result(self):
        return Outcome(self.problem.to_users(np.array(self.sums)).reshape(-1, 1, 1, 1))


def submission(ticket, frames=1, policy="replay", **changes):
    """A job, and what it gives in one process."""
    clusters = [[0, 4], [1], [2], [3, 5]]
    fields = {"algorithm": "checksum", "clusters": clusters, "max_rounds": 6, "frames": frames}
    job = Job(**fields, shape=(1, 1, 2), is_real=True, bits=7, **changes)
    Y, noise = np.random.default_rng(ticket).normal(size=(frames, 6, 1, 1, 2)), np.ones((frames, 6))
    inputs = Inputs([per_user.encode({})] * 4 * frames, [SENSING])
    named = inputs.swapped(lambda sensing: digest_of(sensing.payload))
    submit = m.Submit(ticket, job, pack(Y, noise), named, [SENSING.payload], policy)
    return submit, solve(job, Y, noise, inputs)


def with_pilots(payload):
    inputs = replace(submission(0)[0].inputs, pilots=[digest_of(payload)])
    return {"inputs": inputs, "parts": [payload]}


class Network:
    def __init__(self, pus=0, **setup):
        self.broker = Broker(Setup(**setup), m.Welcome(1, 2, 3, {}))
        self.now = 0.0
        self.workers, self.results, self.flying, self.sent = {}, {}, [], []
        self._ids = count()
        for _ in range(pus):
            self.join()

    def join(self):
        peer = b"pu%d" % next(self._ids)
        self.workers[peer] = Worker()
        self.broker.subscribed(peer)
        self.say(peer, m.Join(len(self.workers), ["checksum"]))

    def leave(self, peer):
        self.broker.unsubscribed(peer, self.now)
        self._collect()

    def say(self, peer, message):
        role = "client" if peer == CLIENT else "pu"
        self.broker.receive(peer, role, decode(encode(message)), self.now)
        self._collect()

    def wait(self, seconds):
        self.now += seconds
        self.broker.tick(self.now)
        self._collect()

    def deliver(self, up, peer, message):
        if up:
            self.say(peer, message)
        else:  # even a PU that was expelled works on, and answers late
            self.flying += [(True, peer, reply) for reply in self.workers[peer].handle(message)]

    def drain(self, limit=10_000):
        for _ in range(limit):
            if self.flying:
                self.deliver(*self.flying.pop(0))

    def _collect(self):
        for peer, message in self.broker.outbox:
            self.sent.append((peer, message))
            if isinstance(message, m.Result):
                assert message.ticket not in self.results
                self.results[message.ticket] = message
            elif peer != CLIENT:
                self.flying.append((False, peer, decode(encode(message))))
        self.broker.outbox.clear()
        for run in self.broker.runs:  # no cluster is in two places, or on a PU that has left
            seated = [cluster for seat in run.seats for cluster in seat.clusters]
            places = seated + run.orphans + run.lost
            assert len(set(places)) == len(places)
            assert len(places) == 4 or not run.ledger.running
            assert all(seat.member in self.broker.members.values() for seat in run.seats)


def assert_same(result, expected):
    outcomes, tallies = expected
    assert result.status == "done"
    assert [replace(tally, pilot_bytes=0) for tally in result.tallies] == tallies
    assert [per_user.decode(a)["X"].tolist() for a in result.outcomes] == [
        a["X"].tolist() for a in outcomes
    ]


JOBS = [
    {},
    {"frames": 3},
    {"graph": [[1], [0, 2], [1, 3], [2]], "frames": 2},
    {"link_loss": 0.4},
    {"centralized": True},
]
ACTIONS = ["deliver"] * 30 + ["delay"] * 8 + ["duplicate"] * 4 + ["join", "leave", "lose", "stall"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(JOBS), min_size=1, max_size=5), st.integers(0, 2**32))
def test_any_interleaving_gives_the_answer_of_one_process(jobs, seed):
    rng = np.random.default_rng(seed)
    network = Network(pus=rng.integers(1, 6))
    submissions = [submission(ticket, **job) for ticket, job in enumerate(jobs)]
    for submit, _ in submissions:
        network.say(CLIENT, submit)
    harms = 0
    for action in rng.choice(ACTIONS, 200):
        if action == "join":
            network.join()
        elif action in ("deliver", "delay", "duplicate") and network.flying:
            place = 0 if action == "deliver" else rng.integers(len(network.flying))
            if not network.flying[place][0]:  # a PU's jobs arrive in order, on one connection
                peer = network.flying[place][1]
                place = [item[:2] for item in network.flying].index((False, peer))
            network.deliver(*network.flying[place])
            if action != "duplicate":
                del network.flying[place]
        elif harms < MAX_STRIKES - 1 and network.broker.members and network.flying:
            harms += 1
            if action == "leave":
                network.leave(
                    list(network.broker.members)[rng.integers(len(network.broker.members))]
                )
            elif action == "stall":
                network.wait(11 * LONGEST_ROUND)
            elif not any(getattr(network.flying[0][2], "parts", ())):
                del network.flying[0]
    for _ in range(MAX_STRIKES):
        network.join()
        network.drain()
        network.wait(11 * LONGEST_ROUND * bool(network.broker.runs))
    for ticket, (_, expected) in enumerate(submissions):
        assert_same(network.results[ticket], expected)
    assert not network.broker.runs


def test_a_pu_is_sent_only_its_own_observations_and_its_neighbours_messages():
    network = Network(pus=4)
    network.say(CLIENT, submission(0, graph=[[1], [0], [3], [2]])[0])
    network.drain()
    homes = {peer: a.clusters for peer, a in network.sent if isinstance(a, m.Assign)}
    assert sorted(homes.values()) == [[0], [1], [2], [3]]
    assert all(len(a.observations) == 1 for _, a in network.sent if isinstance(a, m.Assign))
    bundles = [(peer, b) for peer, b in network.sent if isinstance(b, m.Bundle)]
    assert bundles
    for peer, bundle in bundles:
        heard = [cluster for cluster, said in enumerate(bundle.round.messages) if said]
        assert heard == ([0, 1] if homes[peer][0] < 2 else [2, 3])


def test_a_pu_that_joins_takes_its_share_of_the_next_job():
    network = Network(pus=1)
    network.say(CLIENT, submission(0)[0])
    network.drain(4)
    network.join()
    network.drain()
    network.say(CLIENT, submission(1)[0])
    network.drain()
    assert [usage.clusters for usage in network.results[1].usage] == [[0, 1], [2, 3]]


def test_a_slow_pu_stays_and_a_stuck_one_is_fenced():
    network = Network(pus=1)
    network.drain()
    submit, expected = submission(0)
    network.say(CLIENT, submit)
    while 0 not in network.results:
        network.wait(4.9)  # each way, so that a round takes just under the patience
        network.drain(1)
    assert_same(network.results[0], expected)
    assert not network.results[0].events
    network.wait(10_000)  # idle
    network.say(CLIENT, submission(1)[0])
    for _ in range(20):  # one long round, with long calls that hold up the pulse and short sleeps
        network.wait(100)
        network.say(b"pu0", m.Alive())
        network.wait(9)
        network.say(b"pu0", m.Alive(stalled=True))
    network.wait(2)
    assert network.broker.members
    network.say(b"pu0", m.Alive(stalled=True))
    network.wait(0)
    assert network.sent[-1] == (b"pu0", m.Fence("made no progress within the patience of 10 s"))
    network.wait(11)
    assert network.results[1].status == "no-pus"


@pytest.mark.parametrize("plug_ins", [[], ["checksum"]])
def test_only_a_pu_with_plug_ins_has_a_limit_on_its_rounds(plug_ins):
    network = Network()
    network.broker.subscribed(b"pu")
    network.say(b"pu", m.Join(1, ["dvbl", *plug_ins]))
    submit = submission(0)[0]
    network.say(CLIENT, replace(submit, job=replace(submit.job, algorithm="dvbl")))
    network.wait(3599)
    assert network.broker.members
    network.say(b"pu", m.Alive())
    network.wait(2)
    assert bool(network.broker.members) == (not plug_ins)


def test_the_queue_is_bounded():
    network = Network(pus=1, queue=2)
    for ticket in range(3):
        network.say(CLIENT, submission(ticket)[0])
    network.drain()
    assert [network.results[ticket].status for ticket in range(3)] == ["done", "done", "busy"]


@pytest.mark.parametrize(
    "changes",
    [
        {"samples": b"junk"},
        {"samples": pack(np.full((1, 6, 1, 1, 2), np.inf), np.ones((1, 6)))},
        {"samples": pack(np.ones((1, 5, 1, 1, 2)), np.ones((1, 5)))},
        with_pilots(pack(np.ones(3), np.ones(0), np.ones(1))),
        with_pilots(pack(np.ones((1, 1, 2, 1)), np.array(3), np.ones(1))),
        {"parts": [Sensing(np.zeros((1, 1, 2, 1))).payload]},
        {"parts": []},
        {"inputs": Inputs([], [digest_of(SENSING.payload)])},
        {"inputs": Inputs([b""] * 4, []), "parts": []},
        {"job": replace(submission(0)[0].job, graph=[[9], [], [], []])},
        {"job": replace(submission(0)[0].job, clusters=[[0, 0], [1], [2], [3, 5]])},
        {"job": replace(submission(0)[0].job, algorithm="os:system")},
    ],
)
def test_a_job_that_does_not_hold_together_is_refused(changes):
    network = Network(pus=1)
    network.say(CLIENT, replace(submission(0)[0], **changes))
    assert network.results[0].status == "refused"


def test_each_role_is_held_to_its_own_messages():
    network = Network(pus=1)
    network.say(CLIENT, m.Join(1, ["checksum"]))
    network.say(b"pu0", submission(0)[0])
    network.say(b"pu0", m.Report(99, 1, [], []))
    assert network.broker.dropped == {"unexpected": 2, "stale": 1}
    assert len(network.broker.members) == 1
    assert not network.broker.runs


def test_pus_that_were_already_dead_do_not_count_against_a_job():
    network = Network(pus=20)
    submit, expected = submission(0)
    network.say(CLIENT, submit)
    network.drain(30)
    network.flying.clear()
    while len(network.broker.members) > 1:
        network.leave(network.broker.runs[0].seats[0].member.id)
    network.drain()
    assert_same(network.results[0], expected)


def test_the_jobs_of_a_client_that_left_are_abandoned():
    network = Network(pus=2)
    network.say(CLIENT, submission(0)[0])
    network.drain(4)
    network.broker.unreachable(CLIENT)
    network.wait(0)
    network.drain()
    assert not network.results
    assert not any(worker.seats for worker in network.workers.values())


def test_results_that_no_message_can_hold_are_refused(monkeypatch):
    monkeypatch.setattr(m, "MAX_OUTCOMES", 100)
    network = Network(pus=2)
    network.say(CLIENT, submission(0)[0])
    network.drain()
    assert network.results[0].status == "refused"
