"""A plug-in that only sends messages, for timing a round's transport alone."""

import numpy as np

import vbl_bs
from vbl_bs.estimators.node import Node, Outcome, Step


@vbl_bs.register("idle")
class Idle(Node):
    def step(self):
        return Step(~self.active, [bytes(700)] * len(self.active))  # as long as dvbl's

    def result(self):
        return Outcome(np.zeros((*self.problem.Y.shape[:-1], self.problem.sensing.rows), complex))
