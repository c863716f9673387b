"""Which model explains a cluster: the tree on the grid, or a spectrum off it.

The tree is quick, and stands unopposed if it settles on rows that are unrelated to their
neighbours. Otherwise it gets a rival, the spectrum mixed with plain models, and all are weighed by
their evidence.
"""

from collections import defaultdict

import numpy as np
from scipy.special import expit

from vbl_bs.estimators.dvbl_plus.angles import grid_score, neighbour_score
from vbl_bs.estimators.dvbl_plus.fit import Fit, common_fit, flat_fit, mix, sbl_fit
from vbl_bs.estimators.dvbl_plus.progress import FIRST_ROUND, Progress
from vbl_bs.estimators.dvbl_plus.spectrum import Spectrum
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.posterior import SINGLE_CONDITION
from vbl_bs.signal.algebra import Array, abs2

_ALIKE, _PLAINLY_ALIKE = 2.5, 4.0  # neighbour scores, in standard deviations
_DOUBT = 0.3  # nats: the error of the evidence, over the root of the number of samples
_DECISIVE = 0.99  # the rival's share
_ON_GRID = 2.0  # a grid score
_CONVERGING = 0.4  # a load under which the tree's error falls quickly
_FAR_BEHIND = 0.2  # nats for each sample
_CATCHING_UP = 0.7  # the lag over that of the round before
_FAIR_TRIAL = 6  # exact rounds
_FEW_PILOTS = 12  # too few for the tree's cavities to be Gaussian
_BATCH_ENTRIES = 2**20


class Contest:
    """``on_grid`` (B,) marks the clusters whose tree still runs."""

    def __init__(self, tree: Tree, progress: Progress) -> None:
        self.tree, self.progress = tree, progress
        self.problem, self.cavity, self.samples = tree.problem, tree.cavity, tree.samples
        self.on_grid = np.ones(len(self.problem.sizes), bool)
        self.rivals: dict[int, Fit] = {}
        self.verdicts: dict[int, tuple[Fit, float]] = {}  # each rival, and its share
        self.profiles: dict[int, Array] = {}  # the last frame's, until this one's are fitted
        self._behind: dict[int, float] = {}  # each tree's lag in the round before
        self._doubt = _DOUBT * np.sqrt(self.problem.sizes * self.samples.count)

    def challenge(self, running: Array, stuck: Array) -> None:
        """Fit a rival for each ``running`` cluster that is ``stuck``, or may be off the grid."""
        progress = self.progress
        due = running & (progress.steady | stuck | (progress.rounds == FIRST_ROUND))
        due[list(self.rivals)] = False
        if not due.any():
            return
        # A large array may have a correlation of a tenth. A small one must rule out one half.
        perfect = self.samples.sensing.rows**0.5
        limit = min(max(_ALIKE, perfect / 10), perfect / 2 - _ALIKE)
        if (doubted := due & (stuck | (self._alike() > limit))).any():
            self._fit(np.flatnonzero(doubted).tolist())
            progress.make_exact(self.problem.to_users(doubted))  # which measures the evidence

    def judge(self, running: Array) -> None:
        """Weigh each rival. A tree that is far behind stops, unless it may yet find its rows."""
        if not (contested := [b for b in self.rivals if running[b]]):
            return
        own = self.tree.log_evidence() + self.problem.cluster_sum(self.cavity.log_evidence)
        for b, alike in zip(contested, self._alike()[contested], strict=True):
            if np.isfinite(own[b]):
                rival = self._with_common_fit(b)
                share = self._share(b, own[b], rival)
                if share > _DECISIVE and self._hopeless(b, rival.log_evidence - own[b], alike):
                    share, self.on_grid[b] = 1.0, False
                self.verdicts[b] = rival, share

    def _hopeless(self, cluster: int, behind: float, alike: float) -> bool:
        """Whether a tree that is ``behind`` in log-evidence has no prospect of finding its rows."""
        if self.progress.steady[cluster]:
            return True
        users = self.problem.members[cluster]
        if self.progress.load()[users].mean() < _CONVERGING:
            return False
        if grid_score(self.profiles[cluster].mean(axis=0), self.samples.sensing) > _ON_GRID:
            return False
        if self.cavity.exact_rounds[users].mean() >= _FAIR_TRIAL:
            return alike > _ALIKE
        far = _FAR_BEHIND * self.problem.sizes[cluster] * self.samples.count
        before, self._behind[cluster] = self._behind.get(cluster, np.inf), behind
        return bool(behind > min(far, _CATCHING_UP * before) and alike > _PLAINLY_ALIKE)

    def _share(self, cluster: int, log_evidence: float, rival: Fit) -> float:
        return float(expit((rival.log_evidence - log_evidence) / self._doubt[cluster]))

    def _alike(self) -> Array:
        problem, cavity = self.problem, self.cavity
        clarity = problem.cluster_sum((cavity.energy / cavity.tau).sum(axis=1))
        clarity /= problem.sizes[:, None] * cavity.tau.shape[1]
        return neighbour_score(np.log1p(clarity), self.samples.sensing)

    def _fit(self, clusters: list[int]) -> None:
        """Clusters of one kind are fitted together, while that stays small."""
        problem, samples = self.problem, self.samples
        _, sets, columns, pilots = samples.Y.shape
        kinds = defaultdict(list)
        for b in clusters:
            noise = 0 if samples.learns_noise else samples.noise[problem.members[b]].min()
            real = np.float32 if pilots < SINGLE_CONDITION * noise else np.float64
            kinds[problem.sizes[b], real, b in self.profiles].append(b)
        for (size, real, _), kind in kinds.items():
            count = 1 + _BATCH_ENTRIES // (
                size * sets * (columns * samples.sensing.rows + pilots**2)
            )
            for first in range(0, len(kind), count):
                for b, fit, profiles in self._spectrum(kind[first : first + count], real).fit():
                    self.rivals[b], self.profiles[b] = self._with_plain_fits(b, fit), profiles

    def _with_plain_fits(self, cluster: int, fit: Fit) -> Fit:
        samples, users = self.samples, self.problem.members[cluster]
        plains = [flat_fit(samples, users)]
        if samples.sensing.pilots <= _FEW_PILOTS:
            plains.append(sbl_fit(samples, users, pooled=False))
            if self.problem.sizes[cluster] > 1:
                plains.append(sbl_fit(samples, users, pooled=True))
        for plain in plains:
            fit = mix(fit, plain, self._share(cluster, fit.log_evidence, plain))
        return fit

    def _with_common_fit(self, cluster: int) -> Fit:
        """It is made afresh in each round, as the others make up their minds."""
        fit = self.rivals[cluster]
        if self.samples.sensing.pilots > 2 * _FEW_PILOTS:
            return fit
        common = expit(self.tree.prior_odds[cluster])
        plain = common_fit(self.samples, self.problem.members[cluster], common)
        return mix(fit, plain, self._share(cluster, fit.log_evidence, plain))

    def _spectrum(self, clusters: list[int], real: type) -> Spectrum:
        chosen = np.zeros_like(self.on_grid)
        chosen[clusters] = True
        users = self.problem.to_users(chosen)
        common = expit(self.tree.prior_odds[clusters])
        pasts = [self.profiles[b] for b in clusters if b in self.profiles]
        past = np.concatenate(pasts) if pasts else None
        spectrum = Spectrum(np.array(clusters), self.samples.select(users), real, common, past)
        if past is None:
            energy = abs2(self.progress.x[users]).mean(axis=2) + self.progress.variance[users]
            spectrum.start_from(energy.mean(axis=1))
        return spectrum
