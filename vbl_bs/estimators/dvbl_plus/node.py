"""The round of dvbl-plus: E1, E2, M1, C and M2, as in D-VBL. docs/dvbl-plus.md has the maths."""

from typing import Annotated, Any

from msgspec import Meta

from vbl_bs.estimators import node
from vbl_bs.estimators.dvbl_plus import memory
from vbl_bs.estimators.dvbl_plus.cavity import Cavity
from vbl_bs.estimators.dvbl_plus.contest import Contest
from vbl_bs.estimators.dvbl_plus.guard import guard
from vbl_bs.estimators.dvbl_plus.messages import Listener, censor
from vbl_bs.estimators.dvbl_plus.progress import Progress
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.dvbl_plus.verdict import verdict
from vbl_bs.estimators.dvbl_plus.vouching import searched_odds
from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.node import Inbox, Node, Outcome, Step, Tolerance
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, abs2

_LEARN_FROM = 3  # the round; before it the cavity is mostly interference
_SUPPORTED = 4.0  # a row's energy over the error


class DvblPlus(Node):
    """Decentralized Bayesian learning of shared supports, on the angular grid or off it."""

    class Options(node.Options, frozen=True, kw_only=True):
        max_rounds: Annotated[Rounds, Meta(description="the most rounds of a frame")] = 60
        tolerance: Annotated[
            Tolerance,
            Meta(description="the squared step at which to stop, over the error"),
        ] = 0.04

    tracks = True
    batch = 8

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self.samples = Samples(problem)
        self.cavity = Cavity(self.samples)
        self.tree = Tree(problem, self.cavity)
        self.progress = Progress(problem, self.cavity, options.tolerance)
        self.contest = Contest(self.tree, self.progress)
        self.searched = searched_odds(self.tree)
        votes = self.contest.votes.shape[1]
        self.listener = Listener(len(problem.sizes), problem.sensing.rows, votes)
        # A third sweep saves a round, which pays while the matrix products are the smaller part.
        self.sweeps = 3 if problem.sensing.pilots < 128 else 2
        self.said = [b""] * len(problem.sizes)
        if any(problem.memory):
            memory.recall(self.contest)

    def step(self) -> Step:
        cavity, tree, progress, contest = self.cavity, self.tree, self.progress, self.contest
        running = contest.on_grid & self.active
        if not running.any():
            return Step(~running, self.said)
        users = self.problem.to_users(running)
        updated = users & progress.moving

        cavity.update(updated, sweeps=self.sweeps if progress.rounds else 1)  # E1
        gain, slope = tree.infer(self.listener.heard)  # E2
        progress.record(updated, gain, slope, tree.sinking)
        cavity.match(users & progress.moving, gain, slope)
        contest.challenge(running, stuck=guard(progress))
        contest.judge(running)
        if progress.rounds >= _LEARN_FROM:
            tree.learn()  # M1
        messages = censor(self._log_odds(), contest.votes)  # C
        news = zip(running.tolist(), messages, self.said, strict=True)
        self.said = [new if runs else last for runs, new, last in news]
        return Step(progress.steady | ~contest.on_grid, self.said)

    def absorb(self, inbox: Inbox) -> None:
        self.listener.absorb(inbox)  # M2

    def result(self) -> Outcome:
        """The tree's estimate, blended with its rivals' by their evidence."""
        problem, contest = self.problem, self.contest
        X = self.progress.x.astype(problem.Y.dtype)
        error_var, noise = self.progress.error_var.astype(float), self.samples.thermal.astype(float)
        opinion = self.listener.opinion
        for cluster in contest.rivals:
            users = problem.members[cluster]
            fit = verdict(contest.fits(cluster), contest.doubt(cluster), opinion[cluster])
            X[users], error_var[users], noise[users], _ = fit
        clusters = range(len(problem.sizes) if problem.job.track else 0)
        return Outcome(
            X.reshape(*problem.Y.shape[:-1], -1),
            error_var,
            noise if self.samples.learns_noise else self.samples.proven_noise(),
            abs2(X).mean(axis=(1, 2)) > _SUPPORTED * error_var[:, None],
            [state for c in clusters for state in memory.remember(contest, c)] or None,
        )

    def trace(self) -> dict[str, Array]:
        return {
            "cluster_support": self._log_odds() > 0,
            "common_support": self.tree.common > 0.5,
            "on_grid": self.contest.on_grid,
        }

    def _log_odds(self) -> Array:
        """(B, N) what each cluster says of each row's being common."""
        log_odds = self.tree.log_odds.copy()
        for cluster, searched in self.searched.items():
            log_odds[cluster] = searched
        return log_odds
