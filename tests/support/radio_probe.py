"""A plug-in that handles gaps, calibrates and predicts, in ways that a test can foresee."""

from hashlib import sha256

import numpy as np

import vbl_bs
from vbl_bs.estimators.node import Node, Outcome, Step

SEEN = []  # the problems of this process


@vbl_bs.register("radio-probe")
class RadioProbe(Node):
    """With unitary pilots, H_hat is the last whole report, and H_ahead is that times the horizon.

    The clusters tell each other how many samples they received. The sum is added to port 0's gain.
    """

    tracks = handles_gaps = True
    uses = ("uplink",)

    class Options(Node.Options, frozen=True, kw_only=True):
        state_bytes: int = 0

    def __init__(self, problem, options):
        super().__init__(problem, options)
        SEEN.append(problem)
        received = np.ones(problem.Y.shape) if problem.received is None else problem.received
        self.counts = problem.cluster_sum(received.sum(axis=(1, 2, 3)))
        self.rounds = 0

    def step(self):
        self.rounds += 1
        settled = np.full(len(self.counts), self.rounds == 3)
        return Step(settled, [b"%d" % count for count in self.counts])

    def absorb(self, inbox):
        self.total = (inbox.hears | inbox.own) @ np.array(list(map(int, inbox.messages)))

    def result(self):
        problem, users = self.problem, len(self.problem.Y)
        X = np.zeros((*problem.Y.shape[:3], problem.sensing.rows), complex)
        for frame in [*problem.history, problem]:
            live = frame.live
            ratio = frame.unit[live] / problem.unit[live]
            X[live] = frame.sensing.adjoint(frame.Y)[live] * ratio[:, None, None, None]
        heard = zip(problem.memory, problem.to_users(self.total), problem.scale, strict=True)
        states = [
            sha256(b"%s %d %.6g" % news).digest() + bytes(self.options.state_bytes)
            for news in heard
        ]
        return Outcome(
            X if problem.uplink is None else problem.uplink,
            np.ones(users),
            memory=states,
            window=np.full(users, 3),
            X_ahead=np.einsum("a,ksmn->kasmn", problem.horizons, X),
            ahead_var=np.tile(problem.horizons, (users, 1)),
            calibration=list(map(self._calibration, problem.clusters, self.total)),
        )

    def _calibration(self, cluster, total):
        """Cluster 1 is the surest, and each writes its number into the delays."""
        start, ports = self.problem.calibration, self.problem.sensing.rows
        gain_db = (start.gain_db if start else 0) + total * (np.arange(ports) == 0)
        deviation = np.full((3, ports), 1.0 + abs(cluster - 1))
        return vbl_bs.Calibration(gain_db, np.zeros(ports), np.full(ports, cluster), deviation)
