"""CB-DSBL: centralized M-SBL, with its average found by ADMM through bridge nodes.

Khanna and Murthy, "Decentralized Joint-Sparse Signal Recovery: A Sparse Bayesian Learning
Approach".
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.node import Inbox, Options, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals.messages import REAL, decode_reals, encode_reals
from vbl_bs.estimators.rivals.network import choose_bridges, planned_links
from vbl_bs.estimators.rivals.pooled import PooledSbl
from vbl_bs.signal.algebra import Array


class CbDsblOptions(Options, frozen=True, kw_only=True):
    max_rounds: Rounds = 600
    passes: Annotated[int, Meta(ge=1, description="of ADMM an iteration, two rounds each")] = 2
    rho: Annotated[
        float, Meta(ge=1e-6, le=1e6, description="the ADMM penalty, over all of a node's bridges")
    ] = 1.0
    all_bridges: Annotated[bool, Meta(description="make every node a bridge")] = False


class CbDsbl(PooledSbl):
    """Sparse Bayesian learning with one support for all, agreed by consensus ADMM.

    Odd rounds go from nodes to bridges, and even ones back. The E links from this node's clusters
    to their bridges each hold a consensus z and a scaled dual u.
    """

    Options = CbDsblOptions

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        links, job = planned_links(problem.job), problem.job
        bridges = np.ones(len(links), bool) if options.all_bridges else choose_bridges(links)
        self.place = np.cumsum(links & bridges, axis=1) - 1  # of bridge b's part in j's message
        attached = (links | np.eye(len(links), dtype=bool)) & bridges
        self.rho = options.rho / attached.sum(axis=1).mean()  # or many bridges would slow EM down
        self.node_of, self.bridge_of = np.nonzero(attached[problem.clusters])  # (E,)
        self.first_link = np.searchsorted(self.node_of, np.arange(len(problem.sizes)))
        self.to_self = self.bridge_of == problem.clusters[self.node_of]
        self.speaking = (bridges & links.any(axis=1))[problem.clusters]
        self.weight = self.live_users[:, None] / np.mean([len(users) for users in job.clusters])
        self.z = np.ones((len(self.node_of), problem.sensing.rows))
        self.u = np.zeros_like(self.z)
        self.answered = np.ones((len(self.z), 1), bool)  # whether the bridge spoke last time
        self.consensus = np.zeros((len(self.weight), problem.sensing.rows))  # as a bridge
        self.rounds = 0

    def step(self) -> Step:
        phase = self.rounds % (2 * self.options.passes)
        self.rounds += 1
        settled = np.zeros(len(self.weight), bool)
        if phase % 2:
            return Step(settled, encode_reals(self.consensus, self.speaking))
        if phase == 0:
            self.local = self.cluster_mean(self.energy())
        self.x = self.compromise()
        if phase == 2 * self.options.passes - 2:
            settled = self.move_to(self.problem.to_users(np.maximum(self.x, 1e-12)))
        self.offers = (self.x[self.node_of] + self.u).astype(REAL)
        parts = encode_reals(self.offers, ~self.to_self)
        spans = zip(self.first_link, [*self.first_link[1:], None], strict=True)
        return Step(settled, [b"".join(parts[start:end]) for start, end in spans])

    def compromise(self) -> Array:
        """x (B, N), between a cluster's own energies and its bridges' consensus."""
        pull = self.rho * self.answered
        total = self.weight * self.local + np.add.reduceat(
            pull * (self.z - self.u), self.first_link
        )
        x: Array = total / np.maximum(self.weight + np.add.reduceat(pull, self.first_link), 1e-30)
        return x

    def absorb(self, inbox: Inbox) -> None:
        if self.rounds % 2:
            self.average_offers(inbox)
        else:
            self.update_duals(inbox)

    def average_offers(self, inbox: Inbox) -> None:
        """z of each bridge. Offers include the duals, so a lost one leaves no lasting bias."""
        size = self.offers[0].nbytes
        for link in np.flatnonzero(self.to_self):
            b, heard = self.node_of[link], np.flatnonzero(inbox.hears[self.node_of[link]])
            starts = size * self.place[inbox.senders[heard], self.bridge_of[link]]
            parts = [inbox.messages[j][i : i + size] for j, i in zip(heard, starts, strict=True)]
            total = self.offers[link] + decode_reals(parts, self.x.shape[1]).sum(axis=0)
            self.consensus[b] = total / (1 + len(parts))

    def update_duals(self, inbox: Inbox) -> None:
        from_bridge = inbox.hears[self.node_of] & (inbox.senders == self.bridge_of[:, None])
        self.answered = (from_bridge.any(axis=1) | self.to_self)[:, None]
        self.z = decode_reals(inbox.messages, self.x.shape[1])[from_bridge.argmax(axis=1)]
        self.z[self.to_self] = self.consensus[self.node_of[self.to_self]].astype(REAL)
        self.u += self.answered * (self.x[self.node_of] - self.z)

    def trace(self) -> dict[str, Array]:
        return {"common_support": 2 * self.cluster_mean(self.support()) >= 1}
