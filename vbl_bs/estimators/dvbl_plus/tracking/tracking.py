"""One frame of a tracked stream: what is recalled at its start, and what is kept at its end."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate, either
from vbl_bs.estimators.dvbl_plus.common.flat import flat_evidence
from vbl_bs.estimators.dvbl_plus.common.likelihood import Likelihood
from vbl_bs.estimators.dvbl_plus.common.progress import CLEAR, margin
from vbl_bs.estimators.dvbl_plus.field.learned import Learned, periodogram
from vbl_bs.estimators.dvbl_plus.radio.ports import Ports, Survey
from vbl_bs.estimators.dvbl_plus.tracking import prediction, window
from vbl_bs.estimators.dvbl_plus.tracking.members import trackers
from vbl_bs.estimators.dvbl_plus.tracking.recall import first_track
from vbl_bs.estimators.dvbl_plus.tracking.state import State, Track
from vbl_bs.estimators.dvbl_plus.tree.tree import Tree
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array

_FLATTERY = 1.0  # margins by which a prior overstates the evidence of the frame that it learns from


class Outlook(NamedTuple):
    """For each of B clusters."""

    moving: Array  # a window needs another pass
    unsure: Array  # the frame must also be estimated alone
    on_grid: Array  # the tree has left rows, and goes on


class Tracked(NamedTuple):
    candidate: Candidate  # now, and at the horizons
    spectra: dict[int, Learned]
    memory: list[bytes]  # (K,) each user's state
    window: Array  # (K,) the frames to keep for it


class Tracking:
    """The past of a node's K users. ``rows`` (K,) is what their trees have left."""

    def __init__(self, problem: Problem, ports: Ports, likelihood: Likelihood) -> None:
        self._problem, self._ports = problem, ports
        states = [State.read(payload) for payload in problem.memory]
        self.rows = [state.rows for state in states]
        self._tracks = [state.track for state in states]
        self._plain = flat_evidence(likelihood)
        self._margin = margin(likelihood.count)
        self._trackers = trackers(problem, ports, self._tracks)

    def step(self) -> list[Survey]:
        """A pass of each window that still needs one."""
        busy = [tracker for tracker in self._trackers if tracker.passes]
        return [survey for tracker in busy for survey in tracker.step(self._plain[tracker.users])]

    def spectra(self) -> dict[int, Learned]:
        """Of each user who has a window."""
        return {
            user: each for tracker in self._trackers for user, each in tracker.spectra().items()
        }

    def outlook(self) -> Outlook:
        """A window is trusted if it leads the flat prior by more than the frame alone last did."""
        problem = self._problem
        moving, sure = np.zeros((2, len(self._tracks)), bool)
        leads_alone = np.array([max(track.lead_alone, 0) if track else 0 for track in self._tracks])
        for tracker in self._trackers:
            moving[tracker.users] = tracker.passes > 0
            sure[tracker.users] = tracker.evidence > (self._plain + leads_alone)[tracker.users]
        unsure = ~sure | problem.to_users(self._ports.has_new_origin)
        on_grid = np.array([rows is not None for rows in self.rows])
        flags = moving, unsure & problem.live, on_grid & problem.live
        return Outlook._make(problem.cluster_sum(flag) > 0 for flag in flags)

    def conclude(
        self, alone: Candidate, spectra: dict[int, Learned], estimated: Array, tree: Tree
    ) -> Tracked:
        """Each window, weighed against the frame ``alone`` where that was ``estimated`` (B,).

        ``spectra`` are those of the frame alone, and the ``tree`` gives the rows to keep.
        """
        problem = self._problem
        estimated = problem.to_users(estimated) & problem.live
        coherence = prediction.coherence(problem, alone.X[:, 0], among=estimated)
        held = prediction.without_window(problem, alone, coherence)
        windows = self._windows(like=held)
        lead = self._lead(windows, alone, estimated)
        best = either(held, windows, lead + _FLATTERY)

        on_grid = problem.to_users(tree.alive) & (lead < CLEAR)
        leads_alone = np.where(estimated, alone.log_evidence - self._plain, 0)
        tracks = self._continued(lead, on_grid, structured=leads_alone > CLEAR * self._margin)
        spectra = spectra | {user: each for user, each in self.spectra().items() if user in tracks}
        # A user on the grid gets a window only while its gains might stay from frame to frame.
        steady = coherence > 1 / 2 if problem.history else estimated
        for user in np.flatnonzero(estimated).tolist():
            if user not in tracks and (user in spectra or steady[user]):
                spectrum = spectra.get(user) or periodogram(alone.X[user, 0], problem.sensing)
                tracks[user] = first_track(problem, user, alone, spectrum)
            if user in tracks and not tracks[user].junk[-1]:
                tracks[user] = replace(tracks[user], lead_alone=leads_alone[user])
        return Tracked(best, spectra, *self._memory(tracks, tree, on_grid))

    def _windows(self, like: Candidate) -> Candidate:
        windows = Candidate.absent(like.X.shape, like.X.dtype)
        for tracker in self._trackers:
            if tracker.candidate:
                windows.fill(tracker.users, tracker.candidate)
        return windows

    def _lead(self, windows: Candidate, alone: Candidate, estimated: Array) -> Array:
        """(K,) the margins of evidence by which each window leads. One without a rival wins."""
        turned = self._problem.to_users(self._ports.has_new_origin) & estimated
        tracked = np.isfinite(windows.log_evidence) & ~turned
        lead = np.where(tracked, np.inf, -np.inf)
        both = tracked & estimated
        lead[both] = (windows.log_evidence[both] - alone.log_evidence[both]) / self._margin[both]
        return lead

    def _continued(self, lead: Array, on_grid: Array, structured: Array) -> dict[int, Track]:
        """The tracks that go on.

        One ends if it clearly trails the tree, or a ``structured`` frame that has refuted it, or if
        two frames in a row have refuted it. Any other that trails is young, and may catch up.
        """
        tracks = {}
        for tracker in self._trackers:
            for user, track in tracker.tracks().items():
                beaten = lead[user] < -CLEAR and (
                    on_grid[user] or (track.junk[-1] and structured[user])
                )
                if lead[user] > -np.inf and not beaten and not track.junk[-2:].all():
                    tracks[user] = track
        return tracks

    def _memory(
        self, tracks: dict[int, Track], tree: Tree, on_grid: Array
    ) -> tuple[list[bytes], Array]:
        """A user who received nothing and has no window keeps what it had."""
        problem = self._problem
        clusters = problem.to_users(np.arange(len(problem.sizes)))
        memory, frames = list(problem.memory), np.ones(len(clusters), int)
        for user, cluster in enumerate(clusters):
            track = None if problem.job.is_real else tracks.get(user)  # a real channel cannot turn
            if track:
                frames[user] = window.length(problem) - 1
            if problem.live[user] or track:
                rows = tree.rows(user, cluster) if on_grid[user] and problem.live[user] else None
                memory[user] = bytes(State(rows, track))
        return memory, frames
