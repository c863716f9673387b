"""E2 and M1 for channels that are sparse on the grid: a tree of hidden states for each row.

A row is common or not. Given that, each cluster draws one of J variance levels for it, and given
its cluster's level each user draws its own. Belief propagation on this tree is exact. It sums over
the states, so a level that only one user needs has to earn its place.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from vbl_bs.estimators.dvbl_plus.cavity import Cavity
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array

SEEN = 0.99  # the chance that a cluster has a common row
_LEVELS = np.array([4e-5, 0.015, 0.12, 0.75], np.float32)  # at first, over the share of common rows
_OFF = np.array([1, 0, 0, 0], np.float32)
_ON = np.array([0, 0.12, 0.33, 0.55], np.float32)
_NEGLIGIBLE = -30.0  # nats; it keeps float32 clear of denormals
_PARAMETERS = 14  # an effective count, which a cluster is charged for learning
_PRIOR_SAMPLES = 50  # that their starting values are worth


class Upward(NamedTuple):
    """The messages from the leaves to the root. A fit is a likelihood over exp(its scale)."""

    user_fit: Array  # (K, J, N)
    user_scale: Array  # (K, 1, N)
    from_user: Array  # (K, J, N), for each level of the cluster
    cluster_fit: Array  # (B, J, N)
    cluster_scale: Array  # (B, 1, N)
    from_cluster: Array  # (B, 2, N), for a row that is not common and one that is


class Tree:
    """The beliefs and parameters of B clusters. States are the axis before the N rows."""

    def __init__(self, problem: Problem, cavity: Cavity) -> None:
        self.problem, self.cavity, self.samples = problem, cavity, cavity.samples
        count, sensing = len(problem.sizes), self.samples.sensing
        self.columns = self.samples.weight * self.samples.Y.shape[2]
        rate = min(0.2 * sensing.pilots / sensing.rows, 0.3)  # about what the pilots can resolve
        self._cluster_start = np.stack([_mix(rate), _mix(SEEN)])
        self._user_start = 0.98 * np.eye(len(_LEVELS), dtype=np.float32) + 0.02 * _mix(0.5)
        self._levels_start = _LEVELS / rate

        self.levels = self._levels_start[None].repeat(count, 0)  # (B, J), for unit channel power
        self.common_rate = np.full((count, 1), rate, np.float32)
        self.cluster_given_common = self._cluster_start[None].repeat(count, 0)  # (B, 2, J)
        self.user_given_cluster = self._user_start[None].repeat(count, 0)  # (B, J, J)
        self._stride = np.ones(count, np.float32)  # of the lowest level's update
        self._heading = np.zeros(count, np.float32)
        self.sinking = np.zeros(count, bool)  # whether that level is far too high, and on its way
        self.past: Array | None = None  # (K, J, N) log-likelihoods from earlier frames

    def infer(self, heard: Array) -> tuple[Array, Array]:
        """E2, given the other clusters' summed log-odds (B, N) that each row is common.

        The posterior has mean ``gain`` r and variance ``slope`` tau. Returns those, (K, P, N).
        """
        tau, energy = self.cavity.tau, self.cavity.energy
        levels = (self.problem.to_users(self.levels) * self.samples.power[:, None])[
            :, None, :, None
        ]
        precision = 1 / (tau[:, :, None] + levels)  # (K, P, J, N)
        log_fit = np.log(precision)
        log_fit -= energy[:, :, None] * precision
        log_fit = log_fit[:, 0] if log_fit.shape[1] == 1 else log_fit.sum(axis=1)
        log_fit *= self.columns
        self.up = self._upward(log_fit if self.past is None else log_fit + self.past)
        self._downward(heard)

        self._gains = precision * levels  # Wiener's, for each level
        self._weighted = self.belief[:, None] * self._gains
        gain = self._weighted.sum(axis=2)
        doubt = self._gains - gain[:, :, None]
        doubt *= doubt
        doubt *= self.belief[:, None]
        return gain, gain + doubt.sum(axis=2) * energy / tau

    def _upward(self, log_fit: Array) -> Upward:
        user_fit, user_scale = _normalised(log_fit)
        from_user = self.problem.to_users(self.user_given_cluster) @ user_fit
        cluster_fit, cluster_scale = _normalised(self.problem.cluster_sum(np.log(from_user)))
        from_cluster = self.cluster_given_common @ cluster_fit
        return Upward(user_fit, user_scale, from_user, cluster_fit, cluster_scale, from_cluster)

    def _downward(self, heard: Array) -> None:
        """Each node's belief. A child is sent its parent's, less what the child itself said."""
        problem, up = self.problem, self.up
        self.log_odds = np.log(up.from_cluster[:, 1] / up.from_cluster[:, 0])
        self.prior_odds = np.log(self.common_rate / (1 - self.common_rate)) + heard
        self.common = expit(np.maximum(self.prior_odds + self.log_odds, _NEGLIGIBLE))
        self._to_cluster = np.empty_like(up.from_cluster)
        self._to_cluster[:, 0], self._to_cluster[:, 1] = 1 - self.common, self.common
        self._to_cluster /= up.from_cluster
        cluster_belief = up.cluster_fit * (self.cluster_given_common.mT @ self._to_cluster)
        self._to_user = problem.to_users(cluster_belief) / up.from_user
        self.belief = problem.to_users(self.user_given_cluster).mT @ self._to_user
        self.belief *= up.user_fit

    def learn(self) -> None:
        """M1: the levels, and the rates by EM with the starting values as one prior count."""
        self._learn_levels()
        pairs = np.vecdot(self._to_user[:, :, None], self.up.user_fit[:, None])
        counts = self.user_given_cluster * self.problem.cluster_sum(pairs)
        self.user_given_cluster = _rows_to_one(counts + self._user_start)
        pairs = np.vecdot(self._to_cluster[:, :, None], self.up.cluster_fit[:, None])
        counts = self.cluster_given_common * pairs
        self.cluster_given_common = _rows_to_one(counts + self._cluster_start)
        rate = (self.common.sum(axis=1, keepdims=True) + 0.25) / self.common.shape[1]
        self.common_rate = np.minimum(rate, 0.5)

    def _learn_levels(self) -> None:
        """MacKay's update, and Fisher scoring for the lowest level, which must reach zero."""
        problem, sensing, old = self.problem, self.samples.sensing, self.levels
        scale = 1 / self.samples.power[:, None, None]
        energy = self.cavity.energy * scale
        explained = np.vecdot(self._weighted * self._gains, energy[:, :, None]).sum(axis=1)
        determined = self._weighted.sum(axis=(1, 3))
        prior = np.minimum(old, 2 * self._levels_start)  # one row's worth, against running away
        new = (problem.cluster_sum(explained) + prior) / (problem.cluster_sum(determined) + 1)

        expected = self.cavity.predicted * scale + problem.to_users(old)[:, :1, None]
        weights = self.belief[:, :1] / expected / expected
        information = problem.cluster_sum(weights.sum(axis=(1, 2))) + 1e-30
        excess = problem.cluster_sum(np.vecdot(weights, energy - expected).sum(axis=1))
        echo = 1 + sensing.rows / sensing.pilots  # a floor under all rows also raises their tau
        chance = (echo / (information * self.columns)) ** 0.5  # an excess within it is no evidence
        scored = np.maximum(old[:, 0] + (excess / information - chance) / echo, old[:, 0] / 10)
        move = np.where(excess < 0, np.minimum(scored, new[:, 0]), scored) - old[:, 0]
        # The cavity lags behind the level, which would circle for ever at a full stride.
        self._stride[move * self._heading < 0] /= 2
        self._heading = np.sign(move)
        new[:, 0] = old[:, 0] + self._stride * move
        tau = problem.cluster_sum((self.cavity.tau * scale).mean(axis=(1, 2))) / problem.sizes
        self.sinking = (new[:, 0] < old[:, 0] / 3) & (new[:, 0] > tau / 3)
        self.levels = np.minimum(np.maximum(new, 1e-14), 2 * sensing.rows)

    def log_evidence(self) -> Array:
        """(B,) ln p(r), given what was heard and earlier frames, less the parameters' cost."""
        total = self._log_partition(self.up)
        if self.past is not None:
            total -= self._log_partition(self._upward(self.past.copy()))
        samples = self.problem.sizes * self.samples.weight * self.samples.count
        total -= _PARAMETERS / 2 * np.log1p(samples / _PRIOR_SAMPLES)  # Schwarz's criterion
        return total

    def log_predictive(self, users: slice) -> Array:
        """ln p(r) of each of ``users``, given the rest of its cluster."""
        rows = self.up.user_scale[users, 0] - np.log(self._to_user[users].sum(axis=1))
        total: Array = rows.sum(axis=1, dtype=float)
        return total

    def _log_partition(self, up: Upward) -> Array:
        prior = expit(self.prior_odds.astype(float))
        root = np.log((1 - prior) * up.from_cluster[:, 0] + prior * up.from_cluster[:, 1])
        users = self.problem.cluster_sum(up.user_scale.sum(axis=(1, 2), dtype=float))
        total: Array = users + (up.cluster_scale[:, 0] + root).sum(axis=1)
        return total


def _mix(rate: float) -> Array:
    return (1 - rate) * _OFF + rate * _ON


def _normalised(logs: Array) -> tuple[Array, Array]:
    """exp(logs), scaled to a largest state of 1, and the log of that scale. It overwrites logs."""
    scale = logs.max(axis=1, keepdims=True)
    logs -= scale
    return np.exp(logs.clip(_NEGLIGIBLE, 0, out=logs), out=logs), scale


def _rows_to_one(counts: Array) -> Array:
    rates: Array = counts / counts.sum(axis=-1, keepdims=True)
    return rates
