"""The round of dvbl-plus: E1, E2, M1, C and M2, as in D-VBL. docs/dvbl-plus.md has the maths."""

from collections import defaultdict
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from vbl_bs.estimators import node, priors
from vbl_bs.estimators.dvbl_plus import choice
from vbl_bs.estimators.dvbl_plus.field import Field
from vbl_bs.estimators.dvbl_plus.flat import unseen
from vbl_bs.estimators.dvbl_plus.likelihood import Likelihood
from vbl_bs.estimators.dvbl_plus.linear import linear_for, precision
from vbl_bs.estimators.dvbl_plus.messages import COVARIANCES, TIMING, VOTES, Listener, censor
from vbl_bs.estimators.dvbl_plus.pieces import batched
from vbl_bs.estimators.dvbl_plus.progress import Progress
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.node import Inbox, Node, Outcome, Step, Tolerance
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.tracking.frame import Tracking
from vbl_bs.signal.algebra import Array, abs2

_PASS = 12.0  # a pass of the field costs about so many rounds of the tree, and must gain as much
_SUPPORTED = 4.0  # a row's energy over the error
_BATCH = 2**20  # points of the spectra that one Field learns together


class DvblPlus(Node):
    """Decentralized Bayesian learning of a channel's angles and delays, on the grid or off it."""

    class Options(node.Options, frozen=True, kw_only=True):
        max_rounds: Annotated[Rounds, Meta(description="the most rounds of a frame")] = 60
        tolerance: Annotated[
            Tolerance,
            Meta(description="the gain in log-evidence at which to stop, for a degree of freedom"),
        ] = 0.08

    tracks = True
    uses = "covariances", "uplink"
    batch = 8

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.likelihood = Likelihood(problem)
        samples = problem.cluster_sum(self.likelihood.count)
        self.of_tree = Progress(samples, options.tolerance)
        price = 1 if problem.sensing.overcomplete else _PASS / (1 + self.likelihood.adapts)
        self.of_field = Progress(samples, options.tolerance * price)
        self.tree = Tree(problem, self.likelihood, self.of_tree)
        self.tracking = Tracking(self.tree) if "memory" in problem.job.wanted else None
        self.given, self.rounds = priors.covariance_lmmse(problem), 0
        self.fields: list[Field] = []
        self.listener = Listener(len(problem.sizes), problem.sensing.rows)
        self.log_odds, self.votes = self.tree.log_odds, np.zeros((VOTES, len(samples)))

    def step(self) -> Step:
        problem, of_tree, of_field = self.problem, self.of_tree, self.of_field
        self.rounds += 1
        afresh = on_grid = self.active
        waiting = ~self.active
        if self.tracking:  # a cluster whose users are all followed needs no field of its own
            self.tracking.step()
            sure, moving = self.tracking.status()
            flags = ~sure & problem.live, self.tracking.on_grid, moving
            afresh, on_grid, waiting = (problem.cluster_sum(flag) > 0 for flag in flags)
        if self.rounds == 1:
            of_tree.start(afresh | on_grid)
        of_tree.moving &= self.active
        of_field.moving &= self.active
        if (speaking := of_tree.alive & self.active).any():
            self.tree.step(self.listener.heard)  # E1, E2 and M1
            self.log_odds = np.where(speaking[:, None], self.tree.log_odds, self.log_odds)
            self._start_fields(speaking & afresh & (of_field.rounds == 0))
            if problem.sensing.overcomplete:  # EP would count a path again for each column near it
                of_tree.alive[:] = of_tree.moving[:] = False
        for field in self.fields:
            field.step(self.listener.votes[TIMING, field.clusters])  # E1 and M1
            self.votes[TIMING, field.clusters] = field.on_time
        if self.fields:
            of_tree.yield_to(of_field)
            of_field.yield_to(of_tree)
        if self.given:
            self.votes[COVARIANCES] = choice.lead_of(self.given, self.tree, of_field)
        settled = ~(of_tree.moving | of_field.moving | waiting & self.active)
        return Step(settled, censor(self.log_odds, self.votes))  # C

    def absorb(self, inbox: Inbox) -> None:
        self.listener.absorb(inbox)  # M2

    def result(self) -> Outcome:
        likelihood, remarks = self.likelihood, {}
        X = (self.tree.gain[:, :, None] * self.tree.cavity.r).astype(self.problem.Y.dtype)
        error, noise = self.tree.error.astype(float), likelihood.thermal.astype(float)
        odds = (self.votes + self.listener.votes)[COVARIANCES]
        choice.average(self.tree, self.fields, self.given, odds, self.active, X, error, noise)
        if likelihood.learns_noise:
            best = np.maximum(self.of_tree.evidence, self.of_field.evidence)
            remarks["noise-unclear"] = (
                choice.UNCLEAR,
                choice.hedge(self.tree, best, X, error, noise),
            )
        error = np.maximum(error, unseen(likelihood, X))
        X = X.reshape(*self.problem.Y.shape[:-1], -1)
        noise = noise if likelihood.learns_noise else likelihood.proven_noise()
        outcome = Outcome(X, error, noise, remarks=remarks)
        if self.tracking:
            estimated = self.problem.to_users(self.of_tree.rounds > 0)
            outcome = self.tracking.conclude(outcome, estimated, self.fields)
        assert outcome.error_var is not None
        support = abs2(outcome.X).mean(axis=(1, 2)) > _SUPPORTED * outcome.error_var[:, None]
        return replace(outcome, support=support)

    def trace(self) -> dict[str, Array]:
        return {
            "cluster_support": self.tree.log_odds > 0,
            "common_support": self.tree.common > 1 / 2,
            "on_grid": self.of_tree.alive & (self.of_tree.evidence >= self.of_field.evidence),
        }

    def _start_fields(self, due: Array) -> None:
        """For the ``due`` (B,) clusters, unless the tree shows that a field could not win."""
        problem, likelihood, subbands = self.problem, self.likelihood, self.problem.Y.shape[1]
        if subbands == 1 and not problem.sensing.overcomplete:  # or else the tree cannot judge
            due = due & (
                ~self.of_tree.moving | [n in (1, 3, 9) for n in self.of_tree.rounds.tolist()]
            )
            due = due & (choice.log_odds_of_field(self.tree) > 0) if due.any() else due
        kinds = defaultdict(list)
        for cluster in np.flatnonzero(due):
            dtype = precision(likelihood, problem.members[cluster], subbands)
            kinds[problem.sizes[cluster], dtype].append(cluster)
        for (size, dtype), kind in kinds.items():
            points = size * problem.Y.shape[2] * 4 * subbands * likelihood.sensing.rows
            for clusters in batched(np.array(kind), 1 + _BATCH // points):
                users = (problem.starts[clusters, None] + np.arange(size)).ravel()
                own = self.tree.unrefined.of_users(users)
                linear = own.sensing.derived(linear_for, subbands, dtype)
                self.fields.append(Field(clusters, users, own, linear, self.of_field))
                self.fields[-1].g = priors.first_spectra(problem, self.fields[-1])
                if self.tracking:
                    self.tracking.guide(self.fields[-1])
                self.of_field.start(clusters)
