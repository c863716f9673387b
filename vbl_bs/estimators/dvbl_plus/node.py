"""The round of dvbl-plus: E1, E2, M1, C and M2, as in D-VBL. docs/dvbl-plus.md has the maths."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from vbl_bs.estimators import node
from vbl_bs.estimators.dvbl_plus.alone import Alone
from vbl_bs.estimators.dvbl_plus.field.learned import Learned, on_even_grid, periodogram
from vbl_bs.estimators.dvbl_plus.messages import Listener, censor
from vbl_bs.estimators.dvbl_plus.radio.ports import Ports, Survey
from vbl_bs.estimators.dvbl_plus.tracking.tracking import Tracking
from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.node import Inbox, Node, Outcome, Step, Tolerance
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, abs2

_SUPPORTED = 4.0  # a row's energy over the error: two standard deviations
_UNCLEAR = (
    "the samples cannot tell noise from a rich channel, so all of it was taken for channel, as "
    "least squares would: give noise_var, or send more pilots than there are antennas"
)


class DvblPlus(Node):
    """Decentralized Bayesian learning of a channel's angles and delays, on the grid or off it."""

    class Options(node.Options, frozen=True, kw_only=True):
        max_rounds: Annotated[Rounds, Meta(description="the most rounds of a frame")] = 60
        tolerance: Annotated[
            Tolerance,
            Meta(description="the gain in log-evidence at which to stop, for a degree of freedom"),
        ] = 0.08

    tracks = True
    handles_gaps = True
    uses = "covariances", "uplink"
    batch = 8

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__(problem, options)
        self._ports = Ports(problem)
        self._alone = Alone(problem, self._ports, options.tolerance)
        self._tracking = None
        if "memory" in problem.job.wanted:
            self._tracking = Tracking(problem, self._ports, self._alone.likelihood)
            self._alone.tree.resume(self._tracking.rows)
        self._listener = Listener(len(problem.sizes), problem.sensing.rows)
        self._log_odds = self._alone.tree.log_odds

    def step(self) -> Step:
        alone, tracking = self._alone, self._tracking
        surveys: list[Survey] = []
        past: dict[int, Learned] = {}
        moving, unsure = np.zeros_like(self.active), self.active
        if tracking:  # E1 and M1 of the windows. A cluster that they all serve needs no other prior
            surveys = tracking.step()
            past = tracking.spectra()
            moving, unsure, on_grid = tracking.outlook()
            alone.drop(~(unsure | on_grid))
        alone.drop(~self.active)
        speaking = alone.tree.alive
        surveys += alone.step(self._listener.heard, unsure, past)  # E1, E2 and M1
        self._log_odds = np.where(speaking[:, None], alone.tree.log_odds, self._log_odds)
        messages = censor(self._log_odds, alone.vote, self._ports.report(surveys))  # C
        return Step(~(moving | alone.moving | self._ports.unsettled), messages)

    def absorb(self, inbox: Inbox) -> None:
        reports = self._listener.absorb(inbox)  # M2
        self._ports.absorb(reports, inbox.hears | inbox.own)

    def result(self) -> Outcome:
        problem, likelihood = self.problem, self._alone.likelihood
        best, spectra, unclear = self._alone.result(self._listener.votes)
        memory = window = None
        if self._tracking:
            best, spectra, memory, window = self._tracking.conclude(
                best, spectra, self._alone.estimated, self._alone.tree
            )
        X, error = best.X[:, 0], best.error[:, 0]
        outcome = Outcome(
            X,
            error,
            noise=best.noise if likelihood.learns_noise else likelihood.proven_noise(),
            support=abs2(X).mean(axis=(1, 2)) > _SUPPORTED * error[:, None],
            memory=memory,
            window=window,
            calibration=self._ports.calibrations(),
            spectrum=self._spectra(X, spectra) if "spectrum" in problem.job.wanted else None,
            remarks={"noise-unclear": (_UNCLEAR, unclear)} if likelihood.learns_noise else {},
        )
        if len(problem.horizons):
            return replace(outcome, X_ahead=best.X[:, 1:], ahead_var=best.error[:, 1:])
        return outcome

    def trace(self) -> dict[str, Array]:
        tree = self._alone.tree
        return {
            "cluster_support": tree.log_odds > 0,
            "common_support": tree.common > 1 / 2,
            "on_grid": tree.alive & np.greater_equal(*self._alone.leads()),
        }

    def _spectra(self, X: Array, learned: dict[int, Learned]) -> Array:
        """(K, delay, column, row). A user who is on the grid has its estimate's own."""
        sensing = self.problem.sensing
        spectra = (learned.get(user) or periodogram(x, sensing) for user, x in enumerate(X))
        return np.stack([on_even_grid(spectrum, X.shape[1], sensing) for spectrum in spectra])
