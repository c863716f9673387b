"""Tracked streams at the CCU's state machine: what it takes a PU to hold, the PU does hold."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vbl_bs
from ccu.run import MAX_STRIKES
from tests.ccu.test_broker import CLIENT, Checksum, Network
from vbl_bs.estimators.node import Outcome
from vbl_bs.signal.algebra import complex_normal
from vbl_bs.station.driver import Driver
from vbl_bs.station.in_process import InProcess
from vbl_bs.station.pipeline import Pipeline
from vbl_bs.wire.codec import encode


class Remembering(Checksum):
    """Its few states recur among users and frames, which is the hardest case for a cache."""

    tracks = True

    class Options(Checksum.Options, frozen=True, kw_only=True):
        states: int = 3
        window: int = 2

    def __init__(self, problem, options):
        super().__init__(problem, options)
        for b, users in enumerate(problem.members):
            past = [
                *problem.memory[users],
                *(frame.Y[users].tobytes() for frame in problem.history),
            ]
            self.sums[b] = zlib.crc32(b"".join(past), self.sums[b])

    def result(self):
        problem = self.problem
        sums = problem.to_users(np.array(self.sums))
        X = np.multiply.outer(sums, np.ones((*problem.Y.shape[1:3], problem.sensing.rows)))
        seeds = (sums + (1e6 * problem.scale).astype(int)) % self.options.states
        memory = [np.random.default_rng(seed).bytes(3000) for seed in seeds]
        return Outcome(X, memory=memory, window=np.full(len(X), self.options.window))


@pytest.fixture(autouse=True)
def remembering():
    vbl_bs.register("checksum")(Remembering)


class Simulated(Driver):
    """The real pipeline, with itself as the client. ``meanwhile`` runs while a job is awaited."""

    on_activity = None

    def __init__(self, network, meanwhile):
        self.network, self.meanwhile, self.tickets = network, meanwhile, 0

    def _solve(self, requests, settings, progress):
        return Pipeline(self, settings, 0, progress).run(requests)

    def submit(self, submit, parts):
        self.tickets += 1
        submit.ticket, submit.parts = self.tickets, [parts[d] for d in submit.inputs.lasting]
        self.network.say(CLIENT, submit)
        return self.tickets

    def collect(self, ticket, on_round):
        while ticket not in self.network.results:
            self.meanwhile()
        return self.network.results[ticket]


def frames(seed, count, users=6, subbands=1):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        R, Q = complex_normal(rng, (users, subbands, 2, 2)), complex_normal(rng, (3, 2))
        yield vbl_bs.Frame(R, Q, 0.01, np.arange(users) % 4)


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_streams_that_overlap_on_failing_pus_never_miss_a_part(seed):
    rng = np.random.default_rng(seed)
    network, keywords = Network(pus=rng.integers(1, 5)), {"algorithm": "checksum", "max_rounds": 2}
    streams = [frames([seed, n], 4) for n in range(4)]
    found, idle, killed = [[] for _ in streams], [0, 1, 2, 3], []

    def advance():
        """One stream's next frame, during which those of other streams may be submitted."""
        n = idle.pop(rng.integers(len(idle)))
        if frame := next(streams[n], None):
            found[n] += driver.stream([frame], track=[True, *found[n]][-1], **keywords)
            idle.append(n)

    def meanwhile():
        chance = rng.random()
        if chance < 0.05 and idle:
            advance()
        elif chance > 0.995 and len(killed) < MAX_STRIKES - 1:
            network.join()
            killed.append(rng.choice(list(network.broker.members)).item())
            network.leave(killed[-1])
        elif network.flying:  # each direction of each connection keeps its order
            way = network.flying[rng.integers(len(network.flying))][:2]
            network.deliver(*network.flying.pop([item[:2] for item in network.flying].index(way)))

    driver = Simulated(network, meanwhile)
    while idle:
        advance()
    for n, estimates in enumerate(found):
        expected = InProcess().stream(frames([seed, n], 4), track=True, **keywords)
        for one, other in zip(estimates, expected, strict=True):
            np.testing.assert_array_equal(one.H_hat, other.H_hat)
            assert "pu-error" not in [event["kind"] for event in one.events]


def test_memory_bytes_are_what_tracking_adds_to_the_wire():
    def last_frame(**keywords):
        network = Network(pus=4)
        driver, sizes, deliver = Simulated(network, network.drain), [], network.deliver
        network.deliver = lambda *item: sizes.append(len(encode(item[2]))) or deliver(*item)
        for frame in frames(0, 34, users=20, subbands=52):
            sizes.clear()
            (found,) = driver.stream([frame], algorithm="checksum", max_rounds=1, **keywords)
            keywords["track"] = keywords["track"] and found
        return found, sum(sizes)

    tracked, with_tracking = last_frame(track=True, states=2**32, window=32)
    _, without = last_frame(track=False)
    assert tracked.memory_bytes == pytest.approx(with_tracking - without, rel=0.025)
    assert tracked.memory_bytes < 8 * tracked.observation_bytes
