"""The stepping loop: a node, wired to the rounds of its job. Both drivers use it."""

from collections.abc import Sequence

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.estimators import registry
from vbl_bs.estimators.job import Job
from vbl_bs.estimators.ledger import Ledger, Round, Tally
from vbl_bs.estimators.node import Inbox, Outcome
from vbl_bs.estimators.problem import Problem, encode_observations
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array
from vbl_bs.validation import validated

# One cluster's result: "scale" and the fields of its Outcome, and "trace:NAME" (rounds, ...).
Answer = dict[str, Array]


class Host:
    """Runs some ``clusters`` of a job, in each of its frames."""

    def __init__(
        self,
        job: Job,
        sensing: Sensing,
        clusters: list[int],
        observations: list[bytes],
        memory: list[bytes],
    ) -> None:
        algorithm = registry.lookup(job.algorithm)
        problem = Problem.decode(job, sensing, clusters, observations, memory)
        self.job = job
        self.clusters = clusters
        self.node = algorithm(problem, validated(job.options, algorithm.Options, "option"))
        self.absorbed = 0  # rounds
        self.answers: list[Answer] = [{} for _ in observations]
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
        by_frame = [all(bits) for bits in np.reshape(settled, (self.job.frames, -1)).tolist()]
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
        if self.job.trace:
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
        fields = dict(vars(outcome))
        memory = fields.pop("memory")
        per_user = {k: v for k, v in fields.items() if v is not None} | {"scale": problem.scale}
        for b in (f * len(self.clusters) + c for f in frames for c in range(len(self.clusters))):
            answer = {name: values[problem.members[b]].copy() for name, values in per_user.items()}
            if memory and self.job.track:
                answer["memory"] = np.frombuffer(memory[b], np.uint8)
            for name in self._traces[0] if self._traces else ():
                answer[f"trace:{name}"] = np.stack([trace[name][b] for trace in self._traces])
            self.answers[b] = answer
            self.node.active[b] = False

    def _expect(self, holds: bool, rule: str) -> None:
        """A plug-in's slip would otherwise show far from its cause, or as a wrong estimate."""
        if not holds:
            raise InputError(f"{self.job.algorithm} breaks the node interface: {rule}")


def solve(
    job: Job, sensing: Sensing, Y: Array, noise_var: Array, memory: Sequence[bytes] = ()
) -> tuple[list[Answer], list[Tally]]:
    """Run a whole job in this process, on Y (F, K, S, M, T) with noise_var (F, K)."""
    observations = encode_observations(job, Y, noise_var)
    clusters = list(range(len(job.clusters)))
    host = Host(job, sensing, clusters, observations, list(memory) or [b""] * len(observations))
    ledger = Ledger(job, observations)
    while ledger.running:
        host.absorb(ledger.close(*host.step()))
    return host.answers, ledger.tallies
