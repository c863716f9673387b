"""Which model explains a cluster: the tree on the grid, or a spectrum off it.

The tree is quick, and stands unopposed if it settles on rows that are unrelated to their
neighbours. Otherwise the spectrum is fitted too, and the two are weighed by their evidence.
"""

import numpy as np
from scipy.special import expit

from vbl_bs.estimators.dvbl_plus.angles import neighbour_score
from vbl_bs.estimators.dvbl_plus.progress import Progress
from vbl_bs.estimators.dvbl_plus.spectrum import Fit, Spectrum
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.posterior import SINGLE_CONDITION
from vbl_bs.signal.algebra import Array, abs2

FIRST_ROUND = 4  # in which the cavity is clear enough to judge by
_ALIKE, _PLAINLY_ALIKE = 2.0, 4.0  # neighbour scores
_DOUBT = 0.2  # nats of error in the evidence, over the root of the number of samples
_DECISIVE = 0.99
_BATCH_ENTRIES = 2**20
P = dict(force=None, pat=5)
LOG = []


class Contest:
    """``on_grid`` (B,) marks the clusters whose tree still runs."""

    def __init__(self, tree: Tree, progress: Progress) -> None:
        self.tree, self.progress = tree, progress
        self.problem, self.cavity, self.samples = tree.problem, tree.cavity, tree.samples
        self.on_grid = np.ones(len(self.problem.sizes), bool)
        self.rivals: dict[int, Fit] = {}
        self.shares: dict[int, float] = {}  # each rival's weight in the estimate
        self.past: dict[int, Array] = {}  # profiles from the frame before
        # Message passing gets about as long as one exact round would take.
        _, _, columns, pilots = self.samples.Y.shape
        self._patience = min(max(P["pat"], pilots // (8 * columns)), 20)

    def challenge(self, running: Array, rounds: int) -> Array:
        """Fit a rival for each ``running`` cluster in doubt. Returns those that got one, (B,).

        Their users move to exact rounds, which both help the tree and measure its evidence.
        """
        steady, doubted = self.progress.steady, np.zeros_like(running)
        stuck = self.progress.slow & ~steady & (rounds >= self._patience)
        due = running & (steady | stuck | (rounds == FIRST_ROUND))
        due[list(self.rivals)] = False
        if due.any():
            doubted = due & (stuck | (self._alike() > np.where(steady, _ALIKE, _PLAINLY_ALIKE)) | (P["force"] == "s"))
        if doubted.any():
            self._fit(np.flatnonzero(doubted).tolist())
            users = self.problem.to_users(doubted)
            self.cavity.exact |= users
            self.progress.moving |= users
        return doubted

    def judge(self, running: Array) -> None:
        """Weigh each rival. A tree that is far behind stops, unless it may yet find its rows."""
        if not (contested := [b for b in self.rivals if running[b]]):
            return
        own = self.tree.log_evidence() + self.problem.cluster_sum(self.cavity.log_evidence)
        doubt = _DOUBT * np.sqrt(self.problem.sizes * self.samples.count)
        hopeless = self.progress.steady | (self._alike() > _ALIKE)
        for b in contested:
            self.shares[b] = expit((self.rivals[b].log_evidence - own[b]) / doubt[b])
            if P["force"]: self.shares[b] = float(P["force"] == "s"); hopeless[b] = True
            if self.shares[b] > _DECISIVE and hopeless[b]:
                self.shares[b], self.on_grid[b] = 1.0, False

    def _alike(self) -> Array:
        problem, cavity = self.problem, self.cavity
        clarity = problem.cluster_sum((cavity.energy / cavity.tau).mean(axis=1))
        return neighbour_score(np.log1p(clarity / problem.sizes[:, None]), self.samples.sensing)

    def _fit(self, clusters: list[int]) -> None:
        """Clusters of one kind are fitted together, while that stays small."""
        problem, samples = self.problem, self.samples
        batches: dict[tuple[int, bool, bool], list[int]] = {}
        for b in clusters:
            noise = samples.noise[problem.members[b]].min()
            single = not samples.learns_noise and samples.sensing.pilots < SINGLE_CONDITION * noise
            batches.setdefault((problem.sizes[b], single, b in self.past), []).append(b)
        for (size, single, _), alike in batches.items():
            _, sets, columns, pilots = samples.Y.shape
            entries = size * sets * (columns * samples.sensing.rows + pilots**2)
            for batch in np.array_split(alike, min(1 + len(alike) * entries // _BATCH_ENTRIES, len(alike))):
                self.rivals.update(self._spectrum(batch, np.float32 if single else np.float64).fit())

    def _spectrum(self, clusters: Array, real: type) -> Spectrum:
        users = self.problem.to_users(np.isin(np.arange(len(self.on_grid)), clusters))
        common = expit(self.tree.prior_odds[clusters])
        past = np.concatenate([self.past[b] for b in clusters]) if clusters[0] in self.past else None
        spectrum = Spectrum(clusters, self.samples.select(users), real, common, past)
        if past is None:
            energy = abs2(self.progress.x[users]).mean(axis=2) + self.progress.variance[users]
            spectrum.start_from(energy.mean(axis=1))
        return spectrum
