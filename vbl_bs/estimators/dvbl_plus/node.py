"""The round of dvbl-plus: E1, E2, M1, C and M2, as in D-VBL. docs/dvbl-plus.md has the maths."""

from collections import defaultdict
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from scipy.special import softmax

from vbl_bs.estimators import node
from vbl_bs.estimators.dvbl_plus.field import Field
from vbl_bs.estimators.dvbl_plus.flat import flat_lmmse, quietest, unseen
from vbl_bs.estimators.dvbl_plus.likelihood import TINY, Likelihood
from vbl_bs.estimators.dvbl_plus.linear import linear_for, precision
from vbl_bs.estimators.dvbl_plus.messages import Listener, censor
from vbl_bs.estimators.dvbl_plus.pieces import batched
from vbl_bs.estimators.dvbl_plus.progress import Progress
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.node import Inbox, Node, Outcome, Step, Tolerance
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, abs2, user_power

_PASS = 10.0  # a pass of the field costs about so many rounds of the tree, and must gain as much
_ALIKE = 0.35  # the correlation of neighbouring rows' log-energies, off the grid
_SUPPORTED = 4.0  # a row's energy over the error, and the most that a guess at the noise may risk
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
    batch = 8

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.likelihood = Likelihood(problem)
        samples = problem.cluster_sum(self.likelihood.count)
        self.of_tree = Progress(samples, options.tolerance)
        self.of_field = Progress(samples, options.tolerance * _PASS)
        self.tree = Tree(problem, self.likelihood, self.of_tree)
        self.of_tree.start(self.active)
        self.fields: list[Field] = []
        self.listener = Listener(len(problem.sizes), problem.sensing.rows)
        self.said = censor(self.tree.log_odds)

    def step(self) -> Step:
        of_tree, of_field = self.of_tree, self.of_field
        of_tree.moving &= self.active
        of_field.moving &= self.active
        if (speaking := of_tree.alive & self.active).any():
            self.tree.step(self.listener.heard)  # E1, E2 and M1
            news = zip(speaking.tolist(), censor(self.tree.log_odds), self.said, strict=True)  # C
            self.said = [new if speaks else last for speaks, new, last in news]
            self._start_fields(speaking & (of_field.rounds == 0))
        for field in self.fields:
            field.step()  # E1 and M1
        if self.fields:
            of_tree.yield_to(of_field)
            of_field.yield_to(of_tree)
        return Step(~(of_tree.moving | of_field.moving), self.said)

    def absorb(self, inbox: Inbox) -> None:
        self.listener.absorb(inbox)  # M2

    def result(self) -> Outcome:
        likelihood, remarks = self.likelihood, {}
        X = (self.tree.gain[:, :, None] * self.tree.cavity.r).astype(self.problem.Y.dtype)
        error, noise = self.tree.error.astype(float), likelihood.thermal.astype(float)
        if self.fields:
            self._average(X, error, noise)
        if likelihood.learns_noise:
            remarks["noise-unclear"] = _UNCLEAR, self._hedge(X, error, noise)
        error = np.maximum(error, unseen(likelihood))
        return Outcome(
            X.reshape(*self.problem.Y.shape[:-1], -1),
            error,
            noise if likelihood.learns_noise else likelihood.proven_noise(),
            abs2(X).mean(axis=(1, 2)) > _SUPPORTED * error[:, None],
            remarks=remarks,
        )

    def trace(self) -> dict[str, Array]:
        return {
            "cluster_support": self.tree.log_odds > 0,
            "common_support": self.tree.common > 1 / 2,
            "on_grid": self.of_tree.alive,
        }

    def _start_fields(self, due: Array) -> None:
        """For the ``due`` (B,) clusters, unless the tree shows that a field could not win."""
        problem, likelihood, subbands = self.problem, self.likelihood, self.problem.Y.shape[1]
        if subbands == 1:  # or else there are delays, of which the tree knows nothing
            due = due & (~self.of_tree.moving | np.isin(self.of_tree.rounds, (1, 3, 9)))
            due = due & (self._log_odds_of_field() > 0) if due.any() else due
        kinds = defaultdict(list)
        for cluster in np.flatnonzero(due):
            dtype = precision(likelihood, problem.members[cluster], subbands)
            kinds[problem.sizes[cluster], dtype].append(cluster)
        for (size, dtype), kind in kinds.items():
            points = size * problem.Y.shape[2] * 4 * subbands * likelihood.sensing.rows
            for clusters in batched(np.array(kind), 1 + _BATCH // points):
                users = (problem.starts[clusters, None] + np.arange(size)).ravel()
                own = likelihood.of_users(users)
                linear = own.sensing.derived(linear_for, subbands, dtype)
                self.fields.append(Field(clusters, users, own, linear, self.of_field))
                self.of_field.start(clusters)

    def _log_odds_of_field(self) -> Array:
        """(B,) by how alike neighbouring rows are, and by how far above the noise the tree ends."""
        problem, cavity, sensing = self.problem, self.tree.cavity, self.likelihood.sensing
        _, columns, rows = sensing.grid or (1, sensing.rows, 1)
        clarity = problem.cluster_sum(cavity.energy[:, 0] / cavity.tau[:, 0])
        clarity = np.log1p(clarity / problem.sizes[:, None])
        clarity -= clarity.mean(axis=1, keepdims=True)
        beside = np.roll(clarity, rows if columns >= rows else 1, axis=1)
        alike = np.vecdot(clarity, beside) / (np.vecdot(clarity, clarity) + TINY)
        stake = (
            problem.cluster_sum(np.log1p(self.tree.error / self.likelihood.noise)) / problem.sizes
        )
        return np.asarray(
            sensing.rows * _ALIKE * (alike - _ALIKE / 2) + 3 * stake * ~self.of_tree.moving
        )

    def _average(self, X: Array, error: Array, noise: Array) -> None:
        """Mix the fields and their flat limit into the tree's estimate, each by its evidence."""
        problem, flat = self.problem, flat_lmmse(self.likelihood)
        evidence = [np.where(p.alive, p.evidence, -np.inf) for p in (self.of_tree, self.of_field)]
        evidence.append(
            np.where(self.of_field.rounds, problem.cluster_sum(flat.log_evidence), -np.inf)
        )
        shares = problem.to_users(
            softmax(np.transpose(evidence) / self.of_tree.margin[:, None], axis=1)
        )
        for field in self.fields:
            users, wanted = field.users, (self.of_field.alive & self.active)[field.clusters]
            own, own_error = field.estimate(wanted) if wanted.any() else (X[users], error[users])
            parts = X[users], own.reshape(-1, *X.shape[1:]), flat.X[users]
            weights = shares[users].T
            X[users] = mean = sum(
                w[:, None, None, None] * x for w, x in zip(weights, parts, strict=True)
            )
            errors = np.stack([error[users], own_error, flat.error[users]])
            error[users] = np.vecdot(
                weights, errors + [user_power(x - mean) for x in parts], axis=0
            )
            noise[users] += weights[1] * (field.likelihood.thermal - noise[users])

    def _hedge(self, X: Array, error: Array, noise: Array) -> Array:
        """Take a white floor for channel, and not for noise, where that risks less. Returns who, (K,)."""
        quiet = quietest(self.likelihood)
        problem, flat = self.problem, flat_lmmse(quiet)
        if_noise = flat_lmmse(quiet, noise).error / (error + TINY)
        if_channel = (error + np.maximum(noise - quiet.thermal, 0)) / (flat.error + TINY)
        # A floor shows as noise only beside a channel that leaves it clearly over half of the rows.
        lead = np.maximum(self.of_tree.evidence, self.of_field.evidence) - problem.cluster_sum(
            flat.log_evidence
        )
        load = problem.cluster_sum(1 / if_noise) / problem.sizes
        shown = problem.to_users(
            (lead > self.of_tree.margin) & (load < 1 / 2 - 2 / quiet.sensing.rows)
        )
        taken = (if_channel > np.maximum(if_noise, _SUPPORTED)) & ~shown & problem.live
        X[taken], error[taken], noise[taken] = (
            flat.X[taken],
            flat.error[taken],
            quiet.thermal[taken],
        )
        return np.asarray(taken)


_UNCLEAR = (
    "the samples cannot tell noise from a rich channel, so all of it was taken for channel, as "
    "least squares would: give noise_var, or send more pilots than there are antennas"
)
