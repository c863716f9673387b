"""What a job's nodes are handed besides its samples."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from msgspec import Struct

from vbl_bs.estimators.job import Job

P = TypeVar("P")


class Inputs(Struct, Generic[P], frozen=True):
    """The last three fields outlast a job, so on the wire they hold digests of cached parts."""

    priors: list[bytes]  # each cluster of each frame: its users' fields of the Problem
    pilots: list[P]  # of the job, and then of each frame of its history
    shared: list[bytes] = []  # each field of the Problem that all users share, with its name
    history: list[list[bytes]] = []  # for each earlier frame, each cluster's observations

    def of(self, job: Job, clusters: list[int]) -> Inputs[P]:
        """What a node that holds ``clusters`` needs."""
        priors = [self.priors[slot] for slot in job.slots(clusters)]
        history = [[frame[cluster] for cluster in clusters] for frame in self.history]
        return Inputs(priors, self.pilots, self.shared, history)

    def swapped(self, swap: Callable[[Any], Any]) -> Inputs[Any]:
        """With ``swap`` of each lasting part: its digest for the part, or the reverse."""
        pilots, shared = list(map(swap, self.pilots)), list(map(swap, self.shared))
        history = [list(map(swap, frame)) for frame in self.history]
        return Inputs(self.priors, pilots, shared, history)

    @property
    def lasting(self) -> list[Any]:
        """The lasting parts, each once."""
        history = (part for frame in self.history for part in frame)
        return list(dict.fromkeys([*self.pilots, *self.shared, *history]))
