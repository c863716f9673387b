"""The prior of channels that are sparse on the grid: a tree of hidden states for each row.

A row is common or not. Given that, each cluster draws one of J variance levels for it, and given
its cluster's level each user draws its own. Belief propagation on this tree is exact. It sums over
the states, so a level that only one user needs has to earn its place.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate
from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY, Likelihood
from vbl_bs.estimators.dvbl_plus.common.progress import Progress
from vbl_bs.estimators.dvbl_plus.common.scoring import scoring_step
from vbl_bs.estimators.dvbl_plus.tree.cavity import Cavity
from vbl_bs.estimators.dvbl_plus.tree.rows import Rows, recalled
from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.signal.algebra import Array

# Where learning starts. The lowest level is for idle rows, and stronger ones are likelier.
_LEVELS = np.float32(8) ** -np.array([5, 2, 1, 0], np.float32)  # 9 dB apart
_FAINT = np.float32(np.log(NOISE_FLOOR))
_RESOLVED = 0.2  # active rows for each pilot: about what sparse recovery can find
_PLATEAU = 8.0  # how much longer exact rounds hold on, as hard cases stall and resume
_SWAYED = 1e-3  # the share of the degrees of freedom in doubt, for each pilot, that VAMP may have
_STRAY = 0.02  # the chance that a child departs from its parent's state


class Tree:
    """The beliefs and parameters of B clusters. States are the axis before the N rows.

    The posterior has the mean ``gain`` r, and each user the mean variance ``error`` (K,).
    ``alive`` (B,) marks the clusters in which the tree still counts, with its ``evidence`` (B,).
    """

    def __init__(self, problem: Problem, likelihood: Likelihood, tolerance: float) -> None:
        self.problem, self.likelihood, self._tolerance = problem, likelihood, tolerance
        self.cavity = Cavity(likelihood)
        self.progress = Progress(problem.cluster_sum(likelihood.count))
        clusters, sensing = len(problem.sizes), likelihood.sensing
        self.alive = np.ones(clusters, bool)
        self.evidence = np.full(clusters, -np.inf)
        self._columns = likelihood.weight * likelihood.Y.shape[2]

        rate = _RESOLVED * min(sensing.pilots / sensing.rows, 1)
        faithful = np.eye(len(_LEVELS), dtype=np.float32)
        self._levels_start = _LEVELS / rate
        self._cluster_start = np.stack([_mix(rate), _mix(1 - _STRAY)])
        self._user_start = (1 - _STRAY) * faithful + _STRAY * _mix(1 / 2)
        self.levels = self._levels_start[None].repeat(clusters, 0)  # (B, J), for unit power
        self.common_rate = np.full((clusters, 1), rate, np.float32)
        self.cluster_given_common = self._cluster_start[None].repeat(clusters, 0)  # (B, 2, J)
        self.user_given_cluster = self._user_start[None].repeat(clusters, 0)  # (B, J, J)

        self._past: Array | None = None  # (K, J, N) log-likelihoods from earlier frames
        self.log_odds = self.common = np.zeros((clusters, sensing.rows), np.float32)
        self.gain = np.zeros_like(self.cavity.tau)
        self.error = likelihood.power

    @property
    def moving(self) -> Array:
        """(B,) the clusters that need another round."""
        return np.asarray(self.alive & self.progress.moving)

    def step(self, heard: Array) -> None:
        """A round, given the other clusters' summed log-odds (B, N) that each row is common."""
        self.cavity.update(self.problem.to_users(self.moving))  # E1
        slope, fit = self.infer(heard)  # E2
        self._weigh(slope, fit)
        stride = self.problem.to_users(self.progress.stride * self.moving)
        self.cavity.match(self.gain, slope, stride)
        if self.progress.rounds.max() > 1:  # the first cavity is mostly interference
            self._learn()  # M1

    def drop(self, clusters: Array) -> None:
        """Leave the race in some ``clusters`` (B,)."""
        self.alive = self.alive & ~clusters

    def candidate(self, log_evidence: Array) -> Candidate:
        """With each user's share (K,) of the ``log_evidence``."""
        X = self.gain[:, :, None] * self.cavity.r
        X = X.reshape(len(X), 1, *self.problem.Y.shape[1:3], -1)
        return Candidate(
            X, self.error[:, None].astype(float), self.likelihood.thermal, log_evidence
        )

    def rows(self, user: int, cluster: int) -> Rows:
        """What a user's next frame may start from."""
        levels = self.levels[cluster]
        variances = levels @ self.belief[user]
        return Rows.of(levels, self.user_fit[user], variances, self.likelihood.thermal[user])

    def resume(self, remembered: list[Rows | None]) -> None:
        """Start from the rows of each user whose new samples they still explain."""
        if not any(remembered):
            return
        users, levels, log_fits, variances = recalled(self.likelihood, remembered)
        self._past = np.zeros((len(remembered), *log_fits.shape[1:]), np.float32)
        self._past[users] = log_fits
        self.cavity.start_from(users, variances)
        clusters = self.problem.to_users(np.arange(len(self.levels)))[users]
        for cluster in np.unique(clusters):
            self.levels[cluster] = levels[clusters == cluster].mean(axis=0)

    def _weigh(self, slope: Array, fit: Array) -> None:
        """Take a round's evidence, and decide who goes on."""
        problem, cavity, progress, alive = self.problem, self.cavity, self.progress, self.alive
        fit = fit + problem.cluster_sum(cavity.log_evidence)
        freedom = self._columns * problem.cluster_sum(slope.sum(axis=(1, 2))) + TINY
        cost = len(_LEVELS) / 2 * np.log1p(freedom)  # by Schwarz's criterion
        self.evidence = np.where(alive, fit - cost, self.evidence)

        exact = problem.cluster_sum(cavity.exact)
        least_gain = self._tolerance * freedom / np.where(exact, _PLATEAU, 1)
        # VAMP's tau is off by about 1 / sqrt(T), which sways the rows that are in doubt.
        doubt = 1 - problem.cluster_sum(self.gain.sum(axis=(1, 2))) * self._columns / freedom
        swayed = (exact < problem.sizes) & (doubt > _SWAYED * self.likelihood.sensing.pilots)
        progress.record(alive, fit[alive], least_gain[alive])
        if (swayed := swayed & alive & ~progress.moving).any():
            progress.go_on(swayed)
            cavity.leave_vamp(problem.to_users(swayed))

    def infer(self, heard: Array) -> tuple[Array, Array]:
        """E2. Returns the posterior's variance over tau (K, P, N), and ln p(r) (B,)."""
        tau, energy = self.cavity.tau, self.cavity.energy
        levels = self.problem.to_users(self.levels) * self.likelihood.power[:, None]
        precision = 1 / (tau[:, :, None] + levels[:, None, :, None])  # (K, P, J, N)
        log_fit = np.log(precision)
        log_fit -= energy[:, :, None] * precision
        log_fit = self._columns * (log_fit.sum(axis=1) if tau.shape[1] > 1 else log_fit[:, 0])
        prior = self.common_rate / (
            self.common_rate + (1 - self.common_rate) * np.exp(-np.clip(heard, _FAINT, -_FAINT))
        )
        if self._past is None:
            fit = self._upward(log_fit, prior)
        else:
            of_past = self._upward(self._past.copy(), prior)
            fit = self._upward(log_fit + self._past, prior) - of_past
        self._downward()
        self._gains = precision * levels[:, None, :, None]  # Wiener's, for each level
        self._weighted = self.belief[:, None] * self._gains
        self.gain = self._weighted.sum(axis=2)
        scatter = self._gains - self.gain[:, :, None]
        scatter *= scatter
        scatter *= self.belief[:, None]
        slope = self.gain + scatter.sum(axis=2) * energy / tau
        self.error = np.vecdot(slope, tau).mean(axis=1) / tau.shape[2]
        return slope, fit

    def _upward(self, log_fit: Array, prior: Array) -> Array:
        """The messages to the root, and (B,) the log of the sum over all states."""
        problem = self.problem
        self.user_fit, user_scale = _normalised(log_fit)
        self._from_user = problem.to_users(self.user_given_cluster) @ self.user_fit
        self._cluster_fit, cluster_scale = _normalised(problem.cluster_sum(np.log(self._from_user)))
        self._from_cluster = self.cluster_given_common @ self._cluster_fit
        rare, common = self._from_cluster.swapaxes(0, 1)
        root = (1 - prior + NOISE_FLOOR) * rare + prior * common
        self.log_odds = np.log(common / rare)
        self.common = prior * common / root + NOISE_FLOOR
        return np.asarray(
            problem.cluster_sum(user_scale) + cluster_scale + np.log(root).sum(axis=1)
        )

    def _downward(self) -> None:
        """Each node's belief. A child is sent its parent's, less what the child itself said."""
        self._to_cluster = np.stack([1 - self.common, self.common], axis=1) / self._from_cluster
        cluster_belief = self._cluster_fit * (self.cluster_given_common.mT @ self._to_cluster)
        self._to_user = self.problem.to_users(cluster_belief) / self._from_user
        self.belief = self.problem.to_users(self.user_given_cluster).mT @ self._to_user
        self.belief *= self.user_fit

    def _learn(self) -> None:
        """M1: the rates by EM, with their starting values as one prior count, and the levels."""
        problem, sensing = self.problem, self.likelihood.sensing
        pairs = problem.cluster_sum(self._to_user @ self.user_fit.mT)
        self.user_given_cluster = _rates(self.user_given_cluster, pairs, self._user_start)
        pairs = self._to_cluster @ self._cluster_fit.mT
        self.cluster_given_common = _rates(self.cluster_given_common, pairs, self._cluster_start)
        self.common_rate = np.minimum(
            (self.common.sum(axis=1, keepdims=True) + 1 / 2) / (sensing.rows + 1), 1 / 2
        )
        self._learn_levels()

    def _learn_levels(self) -> None:
        problem, sensing, old = self.problem, self.likelihood.sensing, self.levels
        squared_gains = self._weighted * self._gains
        energy = self.cavity.energy[:, :, None]
        by_user = [
            np.vecdot(squared_gains, energy).sum(axis=1) / self.likelihood.power[:, None],
            self._weighted.sum(axis=(1, 3)),
            squared_gains.sum(axis=(1, 3)),
        ]
        explained, freedom, information = problem.cluster_sum(np.stack(by_user, 1)).swapaxes(0, 1)
        # One row's worth holds an active level near its start. The idle one may reach zero.
        held = np.sign(np.arange(len(_LEVELS), dtype=np.float32)) + TINY
        explained = explained + held * np.minimum(old, 2 * self._levels_start)
        ratio = explained / old / (freedom + held)
        echo = 1 + sensing.rows / sensing.pilots  # a level under all rows also raises their tau
        speed = np.maximum((freedom + held) / (information * echo + held), 1)
        step = scoring_step(np.maximum(ratio, NOISE_FLOOR), speed)
        self.levels = np.clip(old * np.maximum(step, _LEVELS[1]), NOISE_FLOOR**2, 2 * sensing.rows)


def _mix(rate: float) -> Array:
    """The levels' chances, where a row is active at this ``rate``."""
    ranks = np.arange(len(_LEVELS), dtype=np.float32)
    return np.asarray(np.where(ranks, rate * ranks / ranks.sum(), 1 - rate), np.float32)


def _normalised(logs: Array) -> tuple[Array, Array]:
    """exp(logs), scaled to a largest state of 1, and the log of all scales. It overwrites logs."""
    scale = logs.max(axis=1, keepdims=True)
    logs -= scale
    np.maximum(logs, _FAINT, out=logs)  # clear of slow subnormal numbers
    return np.exp(logs, out=logs), scale.sum(axis=(1, 2), dtype=float)


def _rates(old: Array, pairs: Array, start: Array) -> Array:
    counts = old * pairs + start
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))
