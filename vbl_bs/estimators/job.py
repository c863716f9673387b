"""What every party to a frame knows about it: the algorithm, the clusters, and who hears whom."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from vbl_bs.limits import LIMITS
from vbl_bs.signal.algebra import Array

MAX_BATCH = 16
MAX_WINDOW = 32  # earlier frames that a node may ask for
MAX_HORIZONS = 256  # times for which a frame may be predicted

Option = bool | int | float | str | None
Bits = Annotated[int, Meta(ge=1, le=16)]
Index = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1)]
Rounds = Annotated[int, Meta(ge=1, le=100_000)]
Rate = Annotated[float, Meta(ge=0, le=1)]
Ratio = Annotated[float, Meta(ge=0.01, le=100)]
Span = Annotated[float, Meta(ge=0)]  # in seconds if the job is timed, and otherwise in frames
Users = Annotated[list[Index], Meta(min_length=1)]


class Past(Struct, frozen=True, array_like=True):
    """An earlier frame: how long ago it was, and those fields of its job that may differ."""

    age: Span
    shape: tuple[Positive, Positive, Positive]
    is_real: bool
    bits: Bits | None
    clips: bool
    noise_known: bool


class Job(Struct, frozen=True, kw_only=True):
    """One frame, or a batch of ``frames`` that differ only in their observations.

    Lists with an entry for each cluster of each frame hold the first frame's clusters first.
    """

    algorithm: str
    options: dict[str, Option] = {}
    clusters: Annotated[list[Users], Meta(min_length=1, max_length=LIMITS["clusters"])]
    shape: tuple[Positive, Positive, Positive]  # S, M, T
    is_real: bool = False
    bits: Bits | None = None
    clips: bool = True  # False: the quantizer's cells span each user's largest sample
    max_rounds: Rounds
    frames: Annotated[int, Meta(ge=1, le=MAX_BATCH)] = 1
    centralized: bool = False  # one node holds every cluster
    noise_known: bool = True
    graph: list[list[Index]] | None = None  # whom each cluster hears; None is everyone
    link_loss: Rate = 0.0
    seed: tuple[Index, Index] = (0, 0)  # of the losses: the run's seed and the frame's number
    track: bool = False
    history: Annotated[list[Past], Meta(max_length=MAX_WINDOW)] = []  # the oldest first
    timed: bool = False
    horizons: Annotated[list[Span], Meta(max_length=MAX_HORIZONS)] = []  # how far to predict
    uplink_ratio: Ratio = 1.0  # the uplink's carrier over the downlink's
    wanted: list[str] = []  # the outputs that travel only on request, such as "spectrum"

    def hears(self, number: int) -> Array:
        """(L, L) bool: whether cluster i receives cluster j's message of round ``number``."""
        count = len(self.clusters)
        links = np.full((count, count), self.graph is None)
        for cluster, neighbours in enumerate(self.graph or ()):
            links[cluster, neighbours] = True
        np.fill_diagonal(links, False)
        if self.link_loss:
            rng = np.random.default_rng([*self.seed, number])
            links &= rng.random(links.shape) >= self.link_loss
        return links

    def earlier(self, past: Past) -> "Job":
        """The job of a frame of its history."""
        return replace(
            self,
            shape=past.shape,
            is_real=past.is_real,
            bits=past.bits,
            clips=past.clips,
            noise_known=past.noise_known,
            history=[],
        )

    def slots(self, clusters: list[int]) -> list[int]:
        """Where ``clusters`` stand in a list over all clusters of all frames."""
        return [f * len(self.clusters) + c for f in range(self.frames) for c in clusters]


def members_of(groups: Array) -> list[list[int]]:
    """The users of each cluster, in the order of the labels."""
    members: dict[object, list[int]] = {label: [] for label in sorted(set(groups.tolist()))}
    for user, label in enumerate(groups.tolist()):
        members[label].append(user)
    return list(members.values())
