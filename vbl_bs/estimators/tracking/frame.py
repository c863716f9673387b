"""One frame of a tracked stream: what is recalled at its start, and what is kept at its end."""

from dataclasses import replace

import numpy as np

from vbl_bs.estimators.dvbl_plus.field import Field
from vbl_bs.estimators.dvbl_plus.lattice import moved
from vbl_bs.estimators.dvbl_plus.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.linear import linear_for
from vbl_bs.estimators.dvbl_plus.tree import Tree
from vbl_bs.estimators.node import Outcome
from vbl_bs.estimators.tracking import rows
from vbl_bs.estimators.tracking.state import MISSED, Spectrum, State, first_spectrum
from vbl_bs.estimators.tracking.tracker import trackers
from vbl_bs.estimators.tracking.window import length
from vbl_bs.signal.algebra import Array, abs2, user_power

_OPTIMISM = 1.4  # the true error over what a spectrum claims while it has seen few frames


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
        """(K,) whose window is trusted without a comparison, and who needs another pass."""
        sure, moving = np.zeros((2, len(self.on_grid)), bool)
        for tracker in self._trackers:
            sure[tracker.users] = tracker.following & tracker.led & (tracker.doubt == 1)
            moving[tracker.users] = tracker.following & (tracker.passes > 0)
        return sure, moving

    def guide(self, field: Field) -> None:
        """Start a frame's own field from the angles of the users who still fit their past."""
        even = field.linear.lattice
        weights = np.ones((len(self.on_grid), *even.shape[2:]), np.float32)
        for tracker in self._trackers:
            for place in np.flatnonzero((tracker.doubt == 1) & np.isin(tracker.users, field.users)):
                g = tracker.g[place].sum(axis=(0, 1))
                if even.steered:
                    g = moved(g, tracker.lattices[place].edges[2:], even.edges[2:])
                weights[tracker.users[place]] = MISSED + (1 - MISSED) * g / g.mean()
        by_cluster = weights[field.users].reshape(len(field.g), -1, 1, 1, *even.shape[2:])
        field.g *= by_cluster.mean(axis=1, keepdims=True)

    def conclude(self, alone: Outcome, estimated: Array, fields: list[Field]) -> Outcome:
        """Each window, weighed against the frame ``alone`` where that was ``estimated`` (K,)."""
        problem, tree = self.problem, self.tree
        assert alone.error_var is not None
        assert alone.noise is not None
        X, error, noise = alone.X.copy(), alone.error_var.copy(), alone.noise.copy()
        # With no spectrum, the whole channel fades at one rate, which at first is unknown.
        step = rows.coherence(problem, X) if problem.history else np.full(len(X), 1 / 2)
        kept = step ** (problem.ahead / (problem.history[-1].age or 1) if problem.history else 1)
        ahead, ahead_var = X * kept[:, None, None, None], error + (1 - kept**2) * user_power(X)
        spectra = self._first_spectra(X, error, noise, fields, (step > 1 / 2) & estimated)
        on_grid = problem.to_users(tree.progress.alive)
        for tracker in self._trackers:
            for place in np.flatnonzero(tracker.following * (not tracker.passes)).tolist():
                user, own = tracker.users[place], tracker.error[0, place]
                ratio = _OPTIMISM * own / error[user] if estimated[user] else 0.0
                spectrum, share = tracker.spectrum(place, leads=ratio < 1), 1 / (1 + ratio**2)
                X[user] += share * (tracker.X[0, place] - X[user])
                untested = spectrum.untested * spectrum.power / problem.unit[user] ** 2
                error[user] += share * (own + untested - error[user])
                if spectrum.leads:
                    spectra[user], on_grid[user] = spectrum, False
                    ahead[user] = tracker.X[1, place]
                    ahead_var[user] = tracker.error[1, place] + untested
                    if not problem.job.noise_known:
                        noise[user] = spectrum.noise / problem.scale[user] ** 2
                elif tracker.doubt[place] == 1 and ratio * tracker.filled[place] < _OPTIMISM:
                    spectra[user] = spectrum  # it may catch up as its window fills
        clusters = problem.to_users(np.arange(len(problem.sizes)))
        memory = [
            bytes(State(rows.remember(tree, k, b) if on_grid[k] else None, spectra[k]))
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
        power = user_power(X) + error
        unexplained = np.maximum(error - noise, 0) / (power + TINY)
        numbers = np.transpose([power * problem.unit**2, noise * problem.scale**2, unexplained])
        spectra: list[Spectrum | None] = [None] * len(X)
        for user in np.flatnonzero(coherent).tolist():
            sensing = self.tree.likelihood.sensing.of_users([user])
            even = sensing.derived(linear_for, X.shape[1], np.complex64).lattice
            on_grid = abs2(X[user]).reshape(-1, *even.bins[2:]).mean(axis=0) + error[user]
            g = np.zeros(even.shape, np.float32)
            g[..., :: even.shape[2] // even.bins[2], :: even.shape[3] // even.bins[3]] = on_grid
            spectra[user] = first_spectrum(even, g, *numbers[user])
        for field in fields:
            for user, lattice, g in field.spectra():
                if problem.live[user]:
                    spectra[user] = first_spectrum(lattice, g, *numbers[user])
        return spectra
