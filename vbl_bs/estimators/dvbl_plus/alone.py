"""A frame on its own: the race of the tree and the field, and the average of all the priors."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from vbl_bs.estimators.dvbl_plus.common import flat
from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate, average, either
from vbl_bs.estimators.dvbl_plus.common.likelihood import Likelihood
from vbl_bs.estimators.dvbl_plus.common.one_path import is_worth_summing, one_path
from vbl_bs.estimators.dvbl_plus.common.progress import HOPELESS, margin
from vbl_bs.estimators.dvbl_plus.common.unclear_noise import hedged
from vbl_bs.estimators.dvbl_plus.field.fields import Fields
from vbl_bs.estimators.dvbl_plus.field.learned import Learned
from vbl_bs.estimators.dvbl_plus.radio.ports import Ports, Survey
from vbl_bs.estimators.dvbl_plus.tree.free_rows import free_rows, is_affordable
from vbl_bs.estimators.dvbl_plus.tree.off_grid import may_be_off_grid
from vbl_bs.estimators.dvbl_plus.tree.tree import Tree
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array

_PASS = 12.0  # a pass of the field costs about so many rounds of the tree, and must gain as much
_FAINT = 5.0  # nats by which a channel must stand out, as an error weighs most where it is faint


class Found(NamedTuple):
    candidate: Candidate
    spectra: dict[int, Learned]  # of the users who have a field
    unclear: Array  # (K,) whose noise could not be told from their channel


class Alone:
    """The priors of B clusters.

    ``vote`` (B,) are the log-odds of the prior that learns nothing, and that clusters judge
    together: given covariances, or else one path.
    A prior's lead is its log-evidence over that of the flat prior, summed over a cluster.
    """

    def __init__(self, problem: Problem, ports: Ports, tolerance: float) -> None:
        self._problem, self._ports = problem, ports
        self.likelihood = likelihood = Likelihood(problem)
        # Coarse cells are matched to each prior apart, and here to the flat one.
        own = likelihood.of_users(np.arange(len(problem.Y))) if likelihood.coarse else likelihood
        self.tree = Tree(problem, own, tolerance)
        price = 1 if problem.sensing.overcomplete else _PASS / (1 + likelihood.adapts)
        self._fields = Fields(problem, ports, tolerance * price)
        self._given = flat.given_covariances(problem)
        self._votes = bool(self._given) or is_worth_summing(problem.sensing)
        self._heard = self.tree.log_odds
        self._margin = margin(problem.cluster_sum(likelihood.count * problem.live))
        self.vote = np.zeros(len(problem.sizes))

    @property
    def moving(self) -> Array:
        """(B,) the clusters that need another round."""
        return np.asarray(self.tree.moving | self._fields.moving())

    @property
    def estimated(self) -> Array:
        """(B,) the clusters that have an estimate."""
        return np.asarray(self.tree.alive | self._fields.alive)

    def step(self, heard: Array, wanted: Array, past: dict[int, Learned]) -> list[Survey]:
        """E1, E2 and M1 of each prior.

        The ``wanted`` (B,) clusters may start a field, from the ``past`` spectra of tracked users.
        """
        tree, fields, ports = self.tree, self._fields, self._ports
        due = wanted & (ports.restarted | ports.moved & ~fields.alive)
        if tree.alive.any():
            tree.step(heard)
            self._heard = heard
            due |= may_be_off_grid(tree, among=wanted & tree.alive & ~fields.started)
        if due.any():
            fields.start(due, tree.likelihood.thermal, past)
        surveys = fields.step()
        if (tree.alive & fields.alive).any():
            self._race()
        if self._votes and self.estimated.any():
            plain = flat.flat_evidence(self.likelihood)
            best = np.maximum(np.maximum(*self.leads()), 0)
            # Nothing was learned for it, so its evidence flatters it less.
            vote = self._lead(self._fixed.log_evidence, plain) + self._margin - best
            self.vote = np.where(self.estimated, vote, self.vote)
        return surveys

    def drop(self, clusters: Array) -> None:
        """End the work on some ``clusters`` (B,)."""
        self.tree.drop(clusters)
        self._fields.drop(clusters)

    def leads(self) -> tuple[Array, Array]:
        """(B,) of the tree and of the field. It is -inf where one is out of the race."""
        plain = flat.flat_evidence(self.likelihood)
        return self._tree_lead(plain), self._field_lead(self._fields.evidence(), plain)

    def result(self, votes: Array) -> Found:
        """The average of the priors. ``votes`` (B,) are the other clusters' ``vote``."""
        problem, likelihood = self._problem, self.likelihood
        plain = flat.flat_evidence(likelihood)
        of_fields, spectra = self._fields.candidates()
        best, lead = self._average(of_fields, plain)
        odds = self.vote + votes
        if self._votes and (likely := self.estimated & (odds > -HOPELESS)).any():
            fixed = self._given or one_path(problem, likelihood, self._heard)
            best = either(best, fixed, problem.to_users(np.where(likely, odds, -np.inf)))
        unclear = np.zeros(len(plain), bool)
        if likelihood.learns_noise:
            learned = lead + problem.cluster_sum(plain) - self._margin
            best, unclear = hedged(problem, likelihood, best, learned, among=self.estimated)
        else:
            silence = flat.no_channel(likelihood, like=best)
            odds = _FAINT + self._lead(silence.log_evidence, best.log_evidence)
            best = either(best, silence, problem.to_users(odds))
        error = np.maximum(best.error, flat.unseen(likelihood, best.X[:, 0])[:, None])
        return Found(best._replace(error=error), spectra, unclear)

    @cached_property
    def _fixed(self) -> Candidate:
        """The prior that is voted on, before anything is heard from the other clusters."""
        return self._given or one_path(self._problem, self.likelihood, np.zeros_like(self._heard))

    def _average(self, of_fields: list[Candidate], plain: Array) -> tuple[Candidate, Array]:
        """Tree, fields, SBL and the flat prior by evidence, and (B,) the best learned lead."""
        problem = self._problem
        of_tree = np.where(self.estimated, self._tree_lead(plain), 0)
        shares = problem.to_users(of_tree / np.maximum(problem.cluster_sum(problem.live), 1))
        candidates = [self.tree.candidate(plain + shares), *of_fields]
        leads = [of_tree, *(self._field_lead(field.log_evidence, plain) for field in of_fields)]
        for rival in self._free_rows(np.max(leads, axis=0), plain):
            candidates.append(rival)
            # With a variance for each row, SBL fits the most noise.
            leads.append(self._lead(rival.log_evidence, plain) - self._margin)
        best = np.max(leads, axis=0)
        # The flat prior is the field's limit, so it counts wherever the grid has been in doubt.
        opposed = self.estimated & (self._fields.started | (of_tree < 0))
        if (opposed & (best < HOPELESS * self._margin)).any():
            candidates.append(flat.flat(problem, self.likelihood))
            # Learned priors overstate their evidence by about a margin.
            leads.append(np.where(opposed, self._margin, -np.inf))
        return average(candidates, [problem.to_users(lead / self._margin) for lead in leads]), best

    def _free_rows(self, best: Array, plain: Array) -> list[Candidate]:
        """SBL of each user and of each cluster, unless the lead ``best`` (B,) rules it out."""
        problem = self._problem
        if not is_affordable(problem.sensing):
            return []
        reach = self._lead(flat.ceiling(self.likelihood), plain) + HOPELESS * self._margin
        clusters = self.tree.alive | self.estimated & (best < reach)
        users = np.flatnonzero(problem.to_users(clusters) & problem.live)
        if not len(users):
            return []
        homes = problem.to_users(np.arange(len(clusters)))[users]
        return [free_rows(problem, self.tree.likelihood, users, teams) for teams in (users, homes)]

    def _race(self) -> None:
        """Drop a prior where the other's lead is more than it could make up."""
        tree, fields = self.tree, self._fields
        both = tree.alive & fields.alive
        if self._problem.sensing.overcomplete:  # EP would count a path for each column near it
            tree.drop(both)
            return
        tree_ahead = np.subtract(*self.leads(), where=both, out=np.zeros(len(both)))
        tree.drop(both & (tree.progress.hope() < -tree_ahead))
        fields.drop(both & (fields.hope() < tree_ahead) & ~self._ports.moved)

    def _tree_lead(self, plain: Array) -> Array:
        lead = self.tree.evidence - self._problem.cluster_sum(plain)
        return np.where(self.tree.alive, lead, -np.inf)

    def _field_lead(self, evidence: Array, plain: Array) -> Array:
        return np.where(self._fields.alive, self._lead(evidence, plain), -np.inf)

    def _lead(self, evidence: Array, other: Array) -> Array:
        """(B,) the ``evidence`` (K,) over the ``other``, of the users who received anything."""
        lead = np.subtract(evidence, other, where=self._problem.live, out=np.zeros(len(other)))
        return self._problem.cluster_sum(lead)
