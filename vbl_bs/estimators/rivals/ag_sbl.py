"""An estimator in the style of AG-SBL: users group themselves under a Dirichlet process.

After Cheng, Xu, Sun and Li, "Adaptive Grouping Sparse Bayesian Learning for Channel Estimation in
Non-Stationary Uplink Massive MIMO Systems", as the D-VBL paper describes it.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from scipy.special import digamma, expit, softmax

from vbl_bs import limits
from vbl_bs.estimators.node import Options, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sbl import Sbl
from vbl_bs.signal.algebra import Array

_VAGUE = 1e-6  # the shape of the Gamma prior on a group's precisions


class AgSblOptions(Options, frozen=True, kw_only=True):
    warm_up: Annotated[int, Meta(ge=0, description="rounds of plain SBL before grouping")] = 20
    concentration: Annotated[
        float, Meta(ge=1e-6, le=1e6, description="of the Dirichlet process")
    ] = 1.0


class AgSbl(Sbl):
    """Sparse Bayesian learning that finds its own groups of users."""

    Options = AgSblOptions
    centralized = True

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.rounds = 0
        self.r = np.ones((self.live.sum(), 1))  # (live users, G): that user k is in group i

    def step(self) -> Step:
        g = self.energy()
        self.rounds += 1
        grouped = self.rounds > self.options.warm_up
        if grouped and self.live.any():
            if self.rounds == self.options.warm_up + 1:
                self.r = first_groups(g[self.live])
            g[self.live] = self.regroup(g[self.live])
        return Step(self.move_to(g) & grouped)

    def regroup(self, e: Array) -> Array:
        """Update the groups from the energies e (K, N), and return the new row variances."""
        M, r, noise = self.columns, self.r, self.noise_level[self.live].min()
        members, pooled = r.sum(axis=0)[:, None], r.T @ e
        shape, rate = _VAGUE + M * members, _VAGUE * noise + M * pooled
        precision, log_precision = shape / rate, digamma(shape) - np.log(rate)  # (G, N)
        own_fit = digamma(M) - np.log(M * e) - 1
        z = expit(M * (members * log_precision - pooled * precision - r.T @ own_fit))
        fit = (z * log_precision).sum(axis=1) - e @ (z * precision).T + own_fit @ (1 - z).T
        self.r = softmax(
            M * fit + stick_breaking(members[:, 0], self.options.concentration), axis=1
        )
        g: Array = 1 / (self.r @ (z * precision) + self.r @ (1 - z) / e)
        return g

    def trace(self) -> dict[str, Array]:
        """The group of each of the frame's users, or -1 if it is blocked. All clusters agree."""
        groups = np.full(len(self.g), -1)
        groups[np.concatenate(self.problem.job.clusters)[self.live]] = self.r.argmax(axis=1)
        return {"groups": np.tile(groups, (len(self.problem.sizes), 1))}


def first_groups(e: Array) -> Array:
    """One-hot (K, G), largest first: users whose amplitudes depart from the mean alike."""
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import

    profiles = np.sqrt(e) - np.sqrt(e).mean(axis=0)
    if not profiles.any(axis=1).all():
        return np.ones((len(e), 1))
    limits.check_memory(8 * len(e) ** 2, "grouping the users", "use fewer, or another algorithm")
    labels = fcluster(linkage(profiles, "average", "cosine").clip(0), 1, "distance") - 1
    groups: Array = (labels[:, None] == np.argsort(-np.bincount(labels), kind="stable")) * 1.0
    return groups


def stick_breaking(members: Array, concentration: float) -> Array:
    """The expected log weight of each of the G groups."""
    later = concentration + members[::-1].cumsum()[::-1] - members
    whole = digamma(1 + members + later)
    taken, left = digamma(1 + members) - whole, digamma(later) - whole
    taken[-1] = 0  # the last group takes all that is left
    weights: Array = taken + left.cumsum() - left
    return weights
