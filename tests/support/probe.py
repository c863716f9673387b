"""A plug-in whose outputs repeat what it was handed, so that both drivers can be checked."""

import numpy as np

import vbl_bs
from vbl_bs.estimators.node import Node, Outcome, Step


@vbl_bs.register("probe")
class Probe(Node):
    """With unitary pilots, H_hat is H, and H_ahead is the oldest frame of its history."""

    tracks = True
    uses = ("covariances", "uplink")

    class Options(Node.Options, frozen=True, kw_only=True):
        window: int = 2

    def step(self):
        return Step(np.ones(len(self.problem.sizes), bool))

    def result(self):
        problem, users = self.problem, len(self.problem.Y)
        oldest = [*problem.history, problem][0]
        X = problem.sensing.adjoint(problem.Y)
        if problem.uplink is not None:
            X = problem.uplink
        elif problem.covariances is not None:  # the LMMSE estimate
            Phi, X = problem.sensing.Phi[0, 0], np.zeros_like(X)
            for k in range(users):
                C = problem.covariances[k % len(problem.covariances)] / problem.unit[k] ** 2
                seen = Phi @ C @ Phi.conj().T + problem.noise[k] * np.eye(len(Phi))
                X[k] = problem.Y[k] @ (C @ Phi.conj().T @ np.linalg.inv(seen)).T
        notes = [f"{t:g}/{problem.ahead:g}/{oldest.age:g};".encode() for t in problem.elapsed]
        ratio = (oldest.unit / problem.unit)[:, None, None, None]
        return Outcome(
            X,
            np.ones(users),
            memory=[old[-40:] + new for old, new in zip(problem.memory, notes, strict=True)],
            window=np.full(users, self.options.window),
            X_ahead=oldest.sensing.adjoint(oldest.Y) * ratio,
            ahead_var=np.full(users, 2.0),
            spectrum=np.ones((users, 3, 500, 1)),
            remarks={"loud": ("a user is loud", problem.scale > 100)},
        )
