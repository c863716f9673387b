"""What a job's nodes are handed besides its samples."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any, Generic, TypeVar

from msgspec import Struct

from vbl_bs.estimators.job import Job
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.rounds.observations import Observed

P = TypeVar("P")
R = TypeVar("R")


class Inputs(Struct, Generic[P, R], frozen=True, array_like=True):
    """All fields but the first outlast a job, so on the wire they hold digests of cached parts."""

    priors: list[bytes]  # each cluster of each frame: its users' fields of the Problem
    pilots: list[P]  # of the job, and then of each frame of its history
    shared: dict[str, bytes] = {}  # the fields of the Problem that all users share, encoded
    history: list[list[R]] = []  # for each earlier frame, each cluster's observations
    states: list[list[bytes]] = []  # for each cluster of a tracked frame, its users' memory

    def of(self, job: Job, clusters: list[int]) -> Inputs[P, R]:
        """What a node that holds ``clusters`` needs."""
        priors = [self.priors[slot] for slot in job.slots(clusters)]
        history = [[frame[cluster] for cluster in clusters] for frame in self.history]
        states = [self.states[cluster] for cluster in clusters if job.track]
        return Inputs(priors, self.pilots, self.shared, history, states)

    def swapped(self, swap: Callable[[Any], Any]) -> Inputs[Any, Any]:
        """With ``swap`` of each lasting part: its digest for the part, or the reverse."""
        return Inputs(
            self.priors,
            list(map(swap, self.pilots)),
            {name: swap(part) for name, part in self.shared.items()},
            [list(map(swap, frame)) for frame in self.history],
            [list(map(swap, cluster)) for cluster in self.states],
        )

    @property
    def lasting(self) -> list[Any]:
        """The lasting parts, each once."""
        return list(dict.fromkeys([*self.pilots, *self.shared.values(), *self.past]))

    @property
    def past(self) -> list[Any]:
        """What the users' earlier frames have left: their samples and their states."""
        return [*chain(*self.history), *chain(*self.states)]


NodeInputs = Inputs[Sensing, Observed]
WireInputs = Inputs[bytes, bytes]
