"""Which models a cluster runs: the tree on the grid, its rivals, or both.

The tree is quick, and stands unopposed if it comes near the noise with rows that are unrelated
to their neighbours. Otherwise, and with very few pilots, the rivals are fitted, and a tree that
falls far behind them stops.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.angles import neighbour_score
from vbl_bs.estimators.dvbl_plus.fit import Fit, doubt_of
from vbl_bs.estimators.dvbl_plus.guard import CROWDED
from vbl_bs.estimators.dvbl_plus.progress import FIRST_ROUND, Progress
from vbl_bs.estimators.dvbl_plus.rivals import Rivals, fit_rivals
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.dvbl_plus.verdict import LOG_PRIORS, rescued, votes
from vbl_bs.estimators.sensing import FEW_PILOTS
from vbl_bs.signal.algebra import Array

_ALIKE, _PLAINLY_ALIKE = 2.5, 4.0  # neighbour scores, in standard deviations
_POOR = 3.0  # the tree's error over the noise
_DECISIVE = 3.0  # a lag in log-evidence, over its doubt
_PROMISING = 3.0  # a grid score
_CONVERGING = 0.4  # a load under which the tree's error falls quickly
_HANDICAP = 1.2  # in doubts: with few pilots the tree overrates itself
_UNIQUE = 0.5  # a load under which no other support is as small
_FAIR_TRIAL = 6  # exact rounds


class Contest:
    """``on_grid`` (B,) marks the clusters whose tree still runs, and ``votes`` (B, V) are sent."""

    def __init__(self, tree: Tree, progress: Progress) -> None:
        self.tree, self.progress = tree, progress
        self.problem, self.cavity, self.samples = tree.problem, tree.cavity, tree.samples
        self.on_grid = np.ones(len(self.problem.sizes), bool)
        self._few_pilots = self.samples.sensing.pilots <= FEW_PILOTS
        self.votes = np.zeros((len(self.on_grid), len(LOG_PRIORS)))
        self.rivals: dict[int, Rivals] = {}
        self.pasts: dict[int, Array] = {}  # the last frame's profiles
        self._evidence = np.full(len(self.on_grid), -np.inf)  # the tree's
        self._peak = self._evidence.copy()  # which dips while its levels overshoot

    def challenge(self, running: Array, stuck: Array) -> None:
        """Fit rivals for each ``running`` cluster whose tree is in doubt."""
        progress = self.progress
        due = running & (progress.steady | stuck | (progress.rounds == FIRST_ROUND))
        due[list(self.rivals)] = False
        if due.any() and (due := due & self._suspect(alike := self._alike(), stuck)).any():
            clusters = np.flatnonzero(due).tolist()
            self.rivals.update(fit_rivals(clusters, self.tree, progress, self.pasts))
            if progress.rounds == FIRST_ROUND:  # a tree that starts plainly wrong ends at once
                for b in clusters:
                    self.on_grid[b] = alike[b] < _PLAINLY_ALIKE or self._promising(b, CROWDED)
            progress.make_exact(self.problem.to_users(due))  # which measures the evidence

    def judge(self, running: Array) -> None:
        """Weigh each tree. One that is far behind stops, unless it may yet find its rows."""
        if not (contested := [b for b in self.rivals if running[b] and self.on_grid[b]]):
            return
        self._evidence = self.tree.log_evidence()
        self._evidence += self.problem.cluster_sum(self.cavity.log_evidence)
        for b, alike in zip(contested, self._alike()[contested], strict=True):
            rivals = {name: fit.log_evidence.sum() for name, fit in self.rivals[b].fits.items()}
            self._peak[b] = max(self._peak[b], self._evidence[b])
            behind = max(rivals.values()) - self._peak[b]
            if self._evidence[b] > -np.inf:
                self.votes[b] = votes(rivals | {"tree": self._evidence[b]}, self.doubt(b))
            if _DECISIVE * self.doubt(b) < behind < np.inf:
                tried = self.cavity.exact_rounds[self.problem.members[b]].mean() >= _FAIR_TRIAL
                unrelated = alike < (_ALIKE if tried else _PLAINLY_ALIKE)
                hopeful = unrelated or self._promising(b, _CONVERGING)
                self.on_grid[b] = hopeful and not self.progress.steady[b]

    def fits(self, cluster: int) -> dict[str, Fit]:
        """The models that a cluster with rivals still has."""
        fits = self.rivals[cluster].fits
        if not self.on_grid[cluster]:
            return fits
        users, size = self.problem.members[cluster], self.problem.sizes[cluster]
        estimate = self.cavity.mean(users), self.progress.error_var[users]
        evidence = self._evidence[cluster] - self._few_pilots * _HANDICAP * self.doubt(cluster)
        share = np.full(size, evidence / size)
        tree = Fit(*estimate, self.samples.thermal[users], share)
        if self._few_pilots and size > 1:
            predictive = self.cavity.log_evidence[users] + self.tree.log_predictive(users)
            tree = rescued(tree, predictive, fits["own rows"], self.samples.count)
        return {"tree": tree} | fits

    def doubt(self, cluster: int) -> float:
        return doubt_of(self.problem.sizes[cluster] * self.samples.count)

    def _suspect(self, alike: Array, stuck: Array) -> Array:
        """(B,) whether neighbouring rows are ``alike``, or the tree ends far above the noise."""
        problem, sensing = self.problem, self.samples.sensing
        # A large array may have a correlation of a tenth. A small one must rule out one half.
        perfect = sensing.rows**0.5
        ended = stuck | self.progress.steady  # before that, a weak sign can wait
        suspect: Array = alike + ended - 1 > min(max(_ALIKE, perfect / 10), perfect / 2 - _ALIKE)
        excess = problem.cluster_sum(self.progress.error_var / self.samples.noise) / problem.sizes
        suspect |= ended & (excess > _POOR)
        # Here those signs can fail: a learned noise, for one, takes up what the tree misses.
        unsure = self._few_pilots or self.samples.learns_noise or not sensing.grid
        suspect |= stuck & unsure | (sensing.pilots <= FEW_PILOTS / 2)
        if self._few_pilots:  # other rows may explain the samples as well
            suspect |= ended & (problem.cluster_sum(self.progress.load() > _UNIQUE) > 0)
        return suspect

    def _promising(self, cluster: int, load: float) -> bool:
        """Whether a tree's load is under ``load``, or the spectrum failed or hints at the grid."""
        users, rivals = self.problem.members[cluster], self.rivals[cluster]
        spectrum, flat = rivals.fits["spectrum"], rivals.fits["flat"]
        # The more error there is above the noise, the slighter the hint worth following up.
        stake = np.log(spectrum.error_var / self.samples.noise[users]).mean()
        hinted = rivals.grid_score > _PROMISING - stake / 3
        failed = spectrum.log_evidence.sum() < flat.log_evidence.sum()
        return bool(hinted or failed or self.progress.load()[users].mean() < load)

    def _alike(self) -> Array:
        problem, cavity = self.problem, self.cavity
        clarity = problem.cluster_sum((cavity.energy / cavity.tau).sum(axis=1))
        clarity /= problem.sizes[:, None] * cavity.tau.shape[1]
        return neighbour_score(np.log1p(clarity), self.samples.sensing)
