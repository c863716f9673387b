"""The stepping loop: a node, wired to the rounds of its job. Both drivers use it."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.estimators import registry
from vbl_bs.estimators.job import Job
from vbl_bs.estimators.node import ON_REQUEST, Inbox, Outcome
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.rounds import observations, per_user
from vbl_bs.rounds.inputs import NodeInputs
from vbl_bs.rounds.ledger import Ledger, Round, Tally
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.calibration import Calibration
from vbl_bs.validation import validated

_SEATS = 4  # on one PU, whose users' own pilots stay prepared


class Host:
    """Runs some ``clusters`` of a job, in each of its frames."""

    def __init__(
        self, job: Job, clusters: list[int], payloads: list[bytes], inputs: NodeInputs
    ) -> None:
        algorithm = registry.lookup(job.algorithm)
        problem = _problem(job, clusters, payloads, inputs)
        self.job = job
        self.clusters = clusters
        self.node = algorithm(problem, validated(job.options, algorithm.Options, "option"))
        self.absorbed = 0  # rounds
        # Each cluster's share of the Outcome's fields, and its trace.
        self.outcomes: list[per_user.Values] = [{} for _ in payloads]
        self._slots = job.slots(clusters)
        self._traces: list[dict[str, Array]] = []
        self._routed: list[int] | None = None
        self._said: Sequence[bytes] = ()
        self._silent = job.graph is not None and not any(job.graph)

    @property
    def finished(self) -> bool:
        return not self.node.active.any()

    def step(self) -> tuple[list[bytes | None], list[bool]]:
        """Compute the next round: each cluster's message, and each frame's settled bit."""
        settled, self._said = self.node.step()
        count = len(self._slots)
        self._expect(np.shape(settled) == (count,), f"step() must give {count} settled bits")
        said = len(self._said) in (0, count) and all(isinstance(m, bytes) for m in self._said)
        self._expect(said, f"step() must give {count} messages, as bytes, or none")
        by_frame = list(map(all, np.asarray(settled).reshape(self.job.frames, -1).tolist()))
        if self._silent or not self._said:
            return [None] * len(self._slots), by_frame
        return list(self._said), by_frame

    def absorb(self, closed: Round) -> None:
        """Hand the node what it may hear of a round, and collect the frames that end with it."""
        self.absorbed = closed.number
        if self._said:
            arrived = closed.messages.copy()
            for slot, own in zip(self._slots, self._said, strict=True):
                arrived[slot] = own
            present = [slot for slot, message in enumerate(arrived) if message is not None]
            if present != self._routed or self.job.link_loss:
                self._routed, self._routes = present, self._route(present)
            messages = [message for message in arrived if message is not None]
            self.node.absorb(Inbox(messages, *self._routes))
        if "trace" in self.job.wanted:
            self._traces.append({k: np.array(v) for k, v in self.node.trace().items()})
        if closed.stops:
            self._collect(closed.stops)

    def _route(self, present: list[int]) -> tuple[Array, Array, Array]:
        """The senders, ``hears`` and ``own`` of an inbox. Frames never hear each other."""
        frames, senders = np.divmod(np.array(present), len(self.job.clusters))
        slots = np.array(self._slots)[:, None]
        own_frames, own_clusters = np.divmod(slots, len(self.job.clusters))
        hears = self.job.hears(self.absorbed)[own_clusters, senders] & (own_frames == frames)
        return senders, hears, slots == present

    def _collect(self, frames: list[int]) -> None:
        problem, outcome = self.node.problem, self.node.result()
        shape = *problem.Y.shape[:-1], problem.sensing.rows
        fits = isinstance(outcome, Outcome) and np.shape(outcome.X) == shape
        self._expect(fits, f"result() must give an Outcome whose X has shape {shape}")
        unwanted = ON_REQUEST.difference(self.job.wanted)
        fields = {k: v for k, v in vars(outcome).items() if v is not None and k not in unwanted}
        remarks, calibrations = fields.pop("remarks", {}), fields.pop("calibration", None)
        if calibrations is not None:
            self._check_calibrations(calibrations)
        for name, values in fields.items():
            count = len(values) if isinstance(values, list) else np.shape(values)[:1]
            self._expect(count in (shape[0], shape[:1]), f"{name} needs an entry for each user")
        for name, each in ("X_ahead", shape[1:]), ("ahead_var", ()):
            if name in fields:
                fields[name] = self._by_horizon(name, np.asarray(fields[name]), each)
        fields["remarks"] = {kind: {text: marked} for kind, (text, marked) in remarks.items()}
        users = np.arange(shape[0])
        for b in (f * len(self.clusters) + c for f in frames for c in range(len(self.clusters))):
            self.outcomes[b] = per_user.take(fields, users[problem.members[b]])
            if calibrations is not None:
                self.outcomes[b]["calibration"] = calibrations[b]
            if names := self._traces and self._traces[0]:
                trace = {name: np.stack([t[name][b] for t in self._traces]) for name in names}
                self.outcomes[b]["trace"] = trace
            self.node.active[b] = False

    def _by_horizon(self, name: str, values: Array, each: tuple[int, ...]) -> Array:
        """(K, A, *each). With one horizon, a node may leave out that axis."""
        values = values[:, None] if values.shape[1:] == each else values
        shape = len(values), len(self.job.horizons), *each
        self._expect(values.shape == shape, f"{name} must have shape {shape}, for the horizons")
        return values

    def _check_calibrations(self, calibrations: object) -> None:
        sensing = self.node.problem.sensing
        ports = sensing.rows if sensing.dictionary is None else len(sensing.dictionary)
        listed = calibrations if isinstance(calibrations, Sequence) else ()
        found = [isinstance(each, Calibration) and len(each.phase) for each in listed]
        rule = f"calibration must list a Calibration of {ports} ports for each cluster"
        self._expect(found == [ports] * len(self._slots), rule)

    def _expect(self, holds: bool, rule: str) -> None:
        """A plug-in's slip would otherwise show far from its cause, or as a wrong estimate."""
        if not holds:
            raise InputError(f"{self.job.algorithm} breaks the node interface: {rule}")


def solve(
    job: Job,
    Y: Array,
    noise_var: Array,
    inputs: NodeInputs,
    on_round: Callable[[int], object] = lambda _: None,
) -> tuple[list[per_user.Values], list[Tally]]:
    """Run a whole job in this process, on Y (F, K, S, M, T) with noise_var (F, K)."""
    payloads = observations.encode(job, Y, noise_var)
    host = Host(job, list(range(len(job.clusters))), payloads, inputs)
    ledger = Ledger(job, payloads)
    while ledger.running:
        host.absorb(ledger.close(*host.step()))
        on_round(ledger.closed)
    return host.outcomes, ledger.tallies


def _problem(job: Job, clusters: list[int], payloads: list[bytes], inputs: NodeInputs) -> Problem:
    members = [job.clusters[cluster] for cluster in clusters] * job.frames
    users, sizes = np.concatenate(members), np.array(list(map(len, members)))
    layout: dict[str, Any] = {"clusters": np.array(clusters * job.frames), "sizes": sizes}
    unknown: dict[str, Any] = {"memory": [b""] * len(users), "elapsed": np.zeros(len(users))}

    history = []
    for past, sensing, observed in zip(job.history, inputs.pilots[1:], inputs.history, strict=True):
        earlier = job.earlier(past)
        fields = observations.recall(earlier, observed) | layout | unknown
        history.append(Problem(earlier, _pilots_of(sensing, users), age=past.age, **fields))

    places = [np.arange(end - size, end) for end, size in zip(sizes.cumsum(), sizes, strict=True)]
    priors = per_user.gather(list(map(per_user.decode, inputs.priors)), places)
    priors |= {name: per_user.decode(part) for name, part in inputs.shared.items()}
    if job.track:
        priors["memory"] = [state for cluster in inputs.states for state in cluster]
    samples = observations.decode(job, payloads, priors.pop("last_scale", None))
    fields = samples | layout | unknown | priors
    return Problem(job, _pilots_of(inputs.pilots[0], users), history=history, **fields)


def _pilots_of(sensing: Sensing, users: Array) -> Sensing:
    """The same object from frame to frame, so that what a node derives from it lasts."""
    return sensing if len(sensing.Phi) == 1 else sensing.derived(_subsets)(tuple(users.tolist()))


def _subsets(sensing: Sensing) -> Callable[[tuple[int, ...]], Sensing]:
    bare = copy(sensing)  # or else the pilots would keep themselves alive
    return lru_cache(_SEATS)(lambda users: bare.of_users(list(users)))
