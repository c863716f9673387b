"""The fields of a node's clusters, in batches of like teams, which share NumPy's calls."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate
from vbl_bs.estimators.dvbl_plus.common.likelihood import EVERYONE, Likelihood
from vbl_bs.estimators.dvbl_plus.common.progress import HOPELESS, margin
from vbl_bs.estimators.dvbl_plus.field.band import Band, combs
from vbl_bs.estimators.dvbl_plus.field.frame import Field
from vbl_bs.estimators.dvbl_plus.field.learned import Learned
from vbl_bs.estimators.dvbl_plus.radio.ports import Ports, Survey
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array

_PIECE = 512  # samples of a piece of the band. Its factorisation would otherwise outgrow the rest
_BATCH = 2**20  # cells of the spectra that are learned together


class Fields:
    """``started`` (B,) marks the clusters that have had a field, and ``alive`` where it counts."""

    def __init__(self, problem: Problem, ports: Ports, tolerance: float) -> None:
        self._problem, self._ports, self._tolerance = problem, ports, tolerance
        self._batches: list[Field] = []
        self.started = np.zeros(len(problem.sizes), bool)
        self.alive = self.started.copy()

    def start(self, clusters: Array, noise: Array, past: dict[int, Learned]) -> None:
        """Afresh in some ``clusters`` (B,). A learned noise starts from ``noise`` (K,).

        ``past`` has the spectra of those users who are tracked.
        """
        self.drop(clusters)
        self.started |= clusters
        likelihood = self._likelihood
        for (size, band, *_), teams in self._teams(clusters).items():
            cells = size * self._problem.Y.shape[2] * 2 * band.teeth * likelihood.sensing.rows
            most = 1 + _BATCH // cells
            for first in range(0, len(teams), most):
                homes, users = map(np.array, zip(*teams[first : first + most], strict=True))
                own = likelihood.of_users(users.ravel())
                if own.learns_noise:
                    own.set_noise(EVERYONE, noise[users.ravel()])
                field = Field(
                    self._problem, homes, users, own, band, self._ports, past, self._tolerance
                )
                self._batches.append(field)
                self.alive[homes] = True

    def drop(self, clusters: Array) -> None:
        """Leave the race in some ``clusters`` (B,)."""
        if (clusters & self.alive).any():
            self.alive &= ~clusters
            self._batches = self._within(self.alive)

    def step(self) -> list[Survey]:
        """A pass of each team that still moves."""
        surveys, batches = [], []
        for field in self._batches:
            field.progress.go_on(self._ports.moved[field.clusters])
            moving = field.progress.moving.copy()
            if not moving.all():
                batches.append(field.of(~moving))
            if moving.any():
                batches.append(field.of(moving))
                surveys += batches[-1].step()
        self._batches = batches
        return surveys

    def evidence(self) -> Array:
        """(K,) each user's log-evidence; -inf for those without a field."""
        evidence = np.full(len(self._problem.Y), -np.inf)
        for field in self._batches:
            evidence[field.users] = field.evidence
        return evidence

    def moving(self) -> Array:
        """(B,) the clusters that need another pass."""
        moving = np.zeros(len(self.alive), bool)
        for field in self._batches:
            moving[field.clusters[field.progress.moving]] = True
        return moving

    def hope(self) -> Array:
        """(B,) the most log-evidence that each cluster's field could still make up on a rival."""
        hope = np.zeros(len(self.alive))
        for field in self._batches:
            np.add.at(hope, field.clusters, field.progress.hope())
        return hope

    def candidates(self) -> tuple[list[Candidate], dict[int, Learned]]:
        """The fields' estimate and that with delays alone, if any, and each user's spectrum."""
        if not self._batches:
            return [], {}
        Y = self._problem.Y
        shape = len(Y), 1, *Y.shape[1:3], self._problem.sensing.rows
        full, delays_only = (Candidate.absent(shape, self._likelihood.Y.dtype) for _ in range(2))
        spectra: dict[int, Learned] = {}
        for field in self._batches:
            users = field.users.ravel()
            candidate, learned = field.candidate()
            full.fill(users, candidate)
            spectra.update(zip(users.tolist(), learned, strict=True))
            doubt = margin(self._likelihood.count[field.users].sum(axis=1))
            if simpler := field.delays_only(least=field.evidence.sum(axis=1) - HOPELESS * doubt):
                delays_only.fill(users, simpler)
        return [full, delays_only], spectra

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self._problem, diagonal=False)

    def _within(self, clusters: Array) -> list[Field]:
        kept = ((field, clusters[field.clusters]) for field in self._batches)
        return [field.of(teams) for field, teams in kept if teams.any()]

    def _teams(
        self, clusters: Array
    ) -> dict[tuple[int, Band, bool, bool], list[tuple[int, list[int]]]]:
        """Each team's cluster and users, under all that decides how a team is solved."""
        problem, likelihood = self._problem, self._likelihood
        valid = likelihood.valid.reshape(*problem.Y.shape[:3], -1)
        homes = problem.to_users(np.arange(len(clusters)))
        teams = defaultdict(list)
        for user, comb in enumerate(combs(np.any(valid, axis=(2, 3)))):
            if clusters[homes[user]] and problem.live[user]:
                teams[homes[user], comb].append(user)
        kinds = defaultdict(list)
        for (cluster, comb), users in teams.items():
            own = valid[users]
            gaps = bool((own != own[:1]).any()), bool((own != own[:, :, :1]).any())
            band = Band(problem.Y.shape[1], comb, _PIECE // likelihood.sensing.pilots)
            kinds[len(users), band, *gaps].append((cluster, users))
        return kinds
