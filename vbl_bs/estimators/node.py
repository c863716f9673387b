"""The interface of an estimator. It takes rounds, and knows nothing about processes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from vbl_bs.estimators.job import Rounds
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, user_power
from vbl_bs.signal.calibration import Calibration

Tolerance = Annotated[float, Meta(ge=0, le=1)]


class Options(Struct, frozen=True, kw_only=True):
    """What users may set. An algorithm subclasses it to add fields or change defaults."""

    max_rounds: Annotated[Rounds, Meta(description="the most rounds of a frame")] = 150
    tolerance: Annotated[Tolerance, Meta(description="the relative change at which to stop")] = 1e-3


class Step(NamedTuple):
    """What a round gives, for each of a node's B clusters."""

    settled: Array  # (B,) bool: the frame stops in the first round in which all are
    messages: Sequence[bytes] = ()  # (B,), or none at all from a silent algorithm


class Inbox(NamedTuple):
    """The J messages that reached a node in a round, its own among them."""

    messages: list[bytes]  # (J,)
    senders: Array  # (J,) cluster numbers within the frame
    hears: Array  # (B, J) bool: whether cluster b may use message j. Never its own
    own: Array  # (B, J) bool: whether message j is cluster b's own


@dataclass(frozen=True)
class Outcome:
    """A node's estimate, in the units of its problem."""

    X: Array  # (K, S, M, N)
    error_var: Array | None = None  # (K,) the predicted mean |X_hat - X|^2
    noise: Array | None = None  # (K,) where it was learned
    support: Array | None = None  # (K, N) bool
    memory: list[bytes] | None = None  # (K,) to hand to each user's next frame, when tracking
    window: Array | None = None  # (K,) the frames to keep as history, this one included
    X_ahead: Array | None = None  # (K, A, S, M, N) at the A horizons; as X will do for one
    ahead_var: Array | None = None  # (K, A) or (K,): as error_var, for that
    calibration: list[Calibration] | None = None  # (B,) the ports, as each cluster sees them
    spectrum: Array | None = None  # (K, delay, column, row) power at any scale, as in docs/api.md
    remarks: dict[str, tuple[str, Array]] | None = None  # an event's kind: its text, and (K,) bool


ON_REQUEST = {"memory", "window", "X_ahead", "ahead_var", "spectrum"}  # see Job.wanted


class Node(ABC):
    """The state of B clusters: all of a frame's in one process, and usually one on a PU.

    A cluster's numbers must depend only on its own observations and on the messages that it
    hears, with no randomness. That is what lets another PU replay it after a failure.
    """

    Options: ClassVar[type[Options]] = Options
    centralized: ClassVar[bool] = False  # if so, one node is given every cluster
    tracks: ClassVar[bool] = False  # whether it uses and returns memory
    handles_gaps: ClassVar[bool] = False  # whether it heeds ``received``. Then Y is conj(R)
    uses: ClassVar[tuple[str, ...]] = ()  # the priors that it wants: "covariances", "uplink"
    batch: ClassVar[int] = 1  # frames that may share one node, where rounds are cheap

    def __init__(self, problem: Problem, options: Any) -> None:
        self.problem = problem
        self.options = options
        self.active = np.ones(len(problem.sizes), bool)  # False once a cluster's frame is over

    @abstractmethod
    def step(self) -> Step:
        """Compute a round, up to and including the messages to send."""

    def absorb(self, inbox: Inbox) -> None:  # noqa: B027  (silent algorithms need none)
        """Finish the round with the messages that arrived. Any of them may be missing."""

    @abstractmethod
    def result(self) -> Outcome:
        """The estimate so far. It must leave the state as it is."""

    def trace(self) -> dict[str, Array]:
        """Arrays (B, ...) to record after each round, when the user asks for a trace."""
        return {}

    def settled(self, new: Array, old: Array) -> Array:
        """(B,) whether each user's (K, ...) changed by at most the tolerance, relatively."""
        moving = user_power(new - old) > self.options.tolerance**2 * user_power(old)
        settled: Array = self.problem.cluster_sum(moving) == 0
        return settled
