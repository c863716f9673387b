"""One frame of a tracked stream: what is recalled at its start, and what is kept at its end."""

from dataclasses import replace

import numpy as np

from vbl_bs.estimators.dvbl_plus.field import Field
from vbl_bs.estimators.dvbl_plus.linear import linear_for
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.node import Outcome
from vbl_bs.estimators.tracking import rows
from vbl_bs.estimators.tracking.state import Spectrum, State, first_spectrum
from vbl_bs.estimators.tracking.tracker import trackers
from vbl_bs.estimators.tracking.window import length
from vbl_bs.signal.algebra import Array, abs2, user_power

_BETWEEN = 0.01  # the power between the rows of a channel on the grid, over its weakest row's
_PATIENT = 10.0  # a window's error over the frame's own, within which a coherent user keeps it


class Tracking:
    """The past of a node's K users. ``on_grid`` (K,) marks those whose tree still counted."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.problem = tree, tree.problem
        states = [State.read(payload) for payload in self.problem.memory]
        self.on_grid = np.array([state.rows is not None for state in states])
        rows.resume(tree, [state.rows for state in states])
        self._trackers = trackers(self.problem, tree.likelihood, [s.spectrum for s in states])

    def step(self) -> None:
        for tracker in self._trackers:
            tracker.step()

    def status(self) -> tuple[Array, Array]:
        """(K,) who is followed beyond doubt, and who needs another pass."""
        sure, moving = np.zeros((2, len(self.on_grid)), bool)
        for tracker in self._trackers:
            sure[tracker.users] = tracker.following & (tracker.doubt == 1)
            moving[tracker.users] = tracker.following & (tracker.passes > 0)
        return sure, moving

    def conclude(self, alone: Outcome, estimated: Array, fields: list[Field]) -> Outcome:
        """The better of each user's window and, where ``estimated`` (K,), the frame ``alone``."""
        problem, tree = self.problem, self.tree
        assert alone.error_var is not None
        assert alone.noise is not None
        X, error, noise = alone.X.copy(), alone.error_var.copy(), alone.noise.copy()
        # With no spectrum, the whole channel fades at one rate, which at first is unknown.
        step = rows.coherence(problem, X) if problem.history else np.full(len(X), 1 / 2)
        kept = step ** (problem.ahead / (problem.history[-1].age or 1) if problem.history else 1)
        ahead, ahead_var = X * kept[:, None, None, None], error + (1 - kept**2) * user_power(X)
        spectra = self._first_spectra(X, error, noise, fields, (step > 1 / 2) & estimated)
        for tracker in self._trackers:
            for place in np.flatnonzero(tracker.following * (not tracker.passes)).tolist():
                user = tracker.users[place]
                spectrum = tracker.spectrum(place)
                if not estimated[user] or tracker.error[0, place] < error[user]:
                    spectra[user] = spectrum
                    X[user], ahead[user] = tracker.X[:, place]
                    error[user], ahead_var[user] = tracker.error[:, place]
                    if not problem.job.noise_known:
                        noise[user] = spectrum.noise / problem.scale[user] ** 2
                elif tracker.doubt[place] == 1 and (
                    tracker.error[0, place] < (_PATIENT if step[user] > 1 / 2 else 2) * error[user]
                ):
                    spectra[user] = spectrum  # it is behind, but may still catch up
        clusters = problem.to_users(np.arange(len(problem.sizes)))
        memory = [
            bytes(State(rows.remember(tree, k, b) if tree.progress.alive[b] else None, spectra[k]))
            if problem.live[k]
            else problem.memory[k]
            for k, b in enumerate(clusters)
        ]
        window = np.array([length(problem) - 1 if spectrum else 1 for spectrum in spectra])
        kept_on = replace(alone, memory=memory, window=window, X_ahead=ahead, ahead_var=ahead_var)
        return replace(kept_on, X=X, error_var=error, noise=noise)

    def _first_spectra(
        self, X: Array, error: Array, noise: Array, fields: list[Field], coherent: Array
    ) -> list[Spectrum | None]:
        """From this frame alone: each user's field, or its rows if its channel is ``coherent``."""
        problem = self.problem
        power, noise = (user_power(X) + error) * problem.unit**2, noise * problem.scale**2
        spectra: list[Spectrum | None] = [None] * len(X)
        for user in np.flatnonzero(coherent).tolist():
            sensing = self.tree.likelihood.sensing.of_users([user])
            even = sensing.derived(linear_for, X.shape[1], np.complex64).lattice
            on_grid = abs2(X[user]).reshape(-1, *even.bins[2:]).mean(axis=0) + error[user]
            g = np.full(even.shape, _BETWEEN * on_grid.min(), np.float32)
            g[..., :: even.shape[2] // even.bins[2], :: even.shape[3] // even.bins[3]] = on_grid
            spectra[user] = first_spectrum(even, g, power[user], noise[user])
        for field in fields:
            for user, lattice, g in field.spectra():
                if problem.live[user]:
                    spectra[user] = first_spectrum(lattice, g, power[user], noise[user])
        return spectra
