"""Which model explains a cluster: the tree on the grid, or one of its rivals.

The tree is quick, and stands unopposed if it comes near the noise with rows that are unrelated
to their neighbours. Otherwise, and with very few pilots, the rivals are fitted, and all are weighed
by their evidence.
"""

import numpy as np

from vbl_bs.estimators.dvbl_plus.angles import neighbour_score
from vbl_bs.estimators.dvbl_plus.fit import Fit, blend, doubt_of
from vbl_bs.estimators.dvbl_plus.guard import CROWDED
from vbl_bs.estimators.dvbl_plus.progress import FIRST_ROUND, Progress
from vbl_bs.estimators.dvbl_plus.rivals import Rivals, fit_rivals
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.sensing import FEW_PILOTS
from vbl_bs.signal.algebra import Array

_ALIKE, _PLAINLY_ALIKE = 2.5, 4.0  # neighbour scores, in standard deviations
_MODELS = 6  # the tree, and the most rivals that there can be
_STRONGEST_VOTE, _VOTE_WEIGHT = 3.0, 0.35
_VERY_FEW_PILOTS, _HANDICAP = 4, 2.0  # with so few, the tree overrates itself
_LOYALTY = 2.0  # the log-odds that a user keeps to its cluster's tree
_POOR = 3.0  # the tree's error over the noise
_DECISIVE = 3.0  # a lag in log-evidence, over its doubt
_PROMISING = 3.0  # a grid score
_CONVERGING = 0.4  # a load under which the tree's error falls quickly
_FAIR_TRIAL = 6  # exact rounds


class Contest:
    """``on_grid`` (B,) marks the clusters whose tree still runs.

    With few pilots a cluster can hardly tell the models apart, but a whole frame can. So each
    sends ``votes`` (B, V): its log-weight for each model, relative to its favourite.
    """

    def __init__(self, tree: Tree, progress: Progress) -> None:
        self.tree, self.progress = tree, progress
        self.problem, self.cavity, self.samples = tree.problem, tree.cavity, tree.samples
        self.on_grid = np.ones(len(self.problem.sizes), bool)
        self._few_pilots = self.samples.sensing.pilots <= FEW_PILOTS
        self.votes = np.zeros((len(self.on_grid), _MODELS * self._few_pilots))
        self.rivals: dict[int, Rivals] = {}
        self.pasts: dict[int, Array] = {}  # the last frame's profiles
        self._evidence = np.full(len(self.on_grid), -np.inf)  # the tree's

    def challenge(self, running: Array, stuck: Array) -> None:
        """Fit rivals for each ``running`` cluster whose tree is in doubt."""
        progress = self.progress
        due = running & (progress.steady | stuck | (progress.rounds == FIRST_ROUND))
        due[list(self.rivals)] = False
        if due.any() and (due := due & self._suspect(alike := self._alike(), stuck)).any():
            clusters = np.flatnonzero(due).tolist()
            self.rivals.update(fit_rivals(clusters, self.tree, progress, self.pasts))
            for b in clusters:  # a tree that is plainly wrong is not worth an exact round
                self.on_grid[b] = alike[b] < _PLAINLY_ALIKE or self._promising(b, CROWDED)
            progress.make_exact(self.problem.to_users(due))  # which measures the evidence

    def judge(self, running: Array) -> None:
        """Weigh each tree. One that is far behind stops, unless it may yet find its rows."""
        if not (contested := [b for b in self.rivals if running[b] and self.on_grid[b]]):
            return
        self._evidence = self.tree.log_evidence()
        self._evidence += self.problem.cluster_sum(self.cavity.log_evidence)
        for b, alike in zip(contested, self._alike()[contested], strict=True):
            logs = [self._evidence[b], *(fit.log_evidence.sum() for fit in self.rivals[b].fits)]
            if (behind := max(logs[1:]) - logs[0]) < np.inf and self._few_pilots:
                logs += logs[-1:] * (_MODELS - len(logs))  # a lone user shares rows with itself
                weights = (np.array(logs) - max(logs)) / self._doubt(b)
                self.votes[b] = np.maximum(weights, -_STRONGEST_VOTE)
            if _DECISIVE * self._doubt(b) < behind < np.inf:
                tried = self.cavity.exact_rounds[self.problem.members[b]].mean() >= _FAIR_TRIAL
                unrelated = alike < (_ALIKE if tried else _PLAINLY_ALIKE)
                hopeful = unrelated or self._promising(b, _CONVERGING)
                self.on_grid[b] = hopeful and not self.progress.steady[b]

    def verdict(self, cluster: int, opinion: Array) -> Fit:
        """The blend of a cluster's models, given the others' votes (V,). The tree comes first."""
        size, fits = self.problem.sizes[cluster], self.rivals[cluster].fits
        log_prior = np.zeros(1 + len(fits))
        log_prior[: len(opinion)] = _VOTE_WEIGHT * opinion[: len(log_prior)]
        log_prior[0] -= _HANDICAP * (self.samples.sensing.pilots <= _VERY_FEW_PILOTS)
        if self.on_grid[cluster]:
            fits = [self._tree_fit(cluster), *fits]
        return blend(fits, size, self._doubt(cluster), log_prior[-len(fits) :])

    def _tree_fit(self, cluster: int) -> Fit:
        """With few pilots the tree can fail for one user, who then takes what it found alone."""
        users, size = self.problem.members[cluster], self.problem.sizes[cluster]
        estimate = self.cavity.mean(users), self.progress.error_var[users]
        together = np.full(size, self._evidence[cluster] / size)
        fit = Fit(*estimate, self.samples.thermal[users], together)
        if not self._few_pilots or size == 1:
            return fit
        each = self.cavity.log_evidence[users] + self.tree.log_predictive(users)
        _, _, alone, *_ = self.rivals[cluster].fits
        fits, log_prior = [fit._replace(log_evidence=each), alone], np.array([0, -_LOYALTY])
        fit = blend(fits, 1, doubt_of(self.samples.count), log_prior)
        return fit._replace(log_evidence=together)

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
        return suspect

    def _promising(self, cluster: int, load: float) -> bool:
        """Whether a tree's load is under ``load``, or the spectrum failed or hints at the grid."""
        users, rivals = self.problem.members[cluster], self.rivals[cluster]
        spectrum, flat, *_ = rivals.fits
        # The more error there is above the noise, the slighter the hint worth following up.
        stake = np.log(spectrum.error_var / self.samples.noise[users]).mean()
        hinted = rivals.grid_score > _PROMISING - stake / 3
        failed = spectrum.log_evidence.sum() < flat.log_evidence.sum()
        return bool(hinted or failed or self.progress.load()[users].mean() < load)

    def _doubt(self, cluster: int) -> float:
        return doubt_of(self.problem.sizes[cluster] * self.samples.count)

    def _alike(self) -> Array:
        problem, cavity = self.problem, self.cavity
        clarity = problem.cluster_sum((cavity.energy / cavity.tau).sum(axis=1))
        clarity /= problem.sizes[:, None] * cavity.tau.shape[1]
        return neighbour_score(np.log1p(clarity), self.samples.sensing)
