"""A plug-in. Try it: vbl-bs run --plugin examples/shared_sbl.py --algorithm shared-sbl"""

import numpy as np

import vbl_bs
from vbl_bs.estimators.node import Node, Options, Outcome, Step
from vbl_bs.estimators.posterior import posterior, row_energy


@vbl_bs.register("shared-sbl")
class SharedSbl(Node):
    """Sparse Bayesian learning that pools the rows that every cluster finds strong."""

    class Options(Options, frozen=True, kw_only=True):
        strong: float = 2.0  # times the mean row's energy

    def __init__(self, problem, options):
        super().__init__(problem, options)
        self.g = np.ones((len(problem.Y), problem.sensing.rows))  # (K, N) prior variances
        self.X = np.zeros((*problem.Y.shape[:-1], problem.sensing.rows))

    def step(self):
        problem, previous = self.problem, self.X
        self.X, variance = posterior(problem.sensing, self.g, problem.total_noise, problem.Y)
        self.g = row_energy(self.X, variance)
        energy = problem.cluster_sum(self.g) / problem.sizes[:, None]  # (B, N)
        messages = [row.astype("<f4").tobytes() for row in energy]
        return Step(self.settled(self.X, previous), messages)

    def absorb(self, inbox):
        energy = np.array([np.frombuffer(message, "<f4") for message in inbox.messages], float)
        heard = inbox.hears | inbox.own  # (B, J): any of the others may be missing
        mean = heard @ energy / heard.sum(axis=1, keepdims=True)
        common = ~(heard @ (energy < self.options.strong))  # no cluster heard finds the row weak
        self.g = np.where(self.problem.to_users(common), self.problem.to_users(mean), self.g)

    def result(self):
        return Outcome(self.X)
