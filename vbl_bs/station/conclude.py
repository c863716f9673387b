"""From the clusters' outcomes to the frame's estimate, in the user's own units."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from msgspec.structs import asdict

from vbl_bs.estimators.job import MAX_WINDOW, Past
from vbl_bs.estimators.node import Outcome
from vbl_bs.rounds import observations
from vbl_bs.rounds.ledger import Tally
from vbl_bs.rounds.per_user import Values, gather
from vbl_bs.signal.algebra import Array, abs2, sounded_power, user_power
from vbl_bs.station.memory import Earlier, Memory, User
from vbl_bs.station.prepare import Request
from vbl_bs.station.remarks import remarks
from vbl_bs.station.result import Estimate, total_usage
from vbl_bs.wire.messages import Event, Usage

_BLOCK = 1 << 20  # entries of X that are turned into H at a time, which takes several copies


def conclude(
    batch: list[Request],
    outcomes: Iterable[Values],
    tallies: Sequence[Tally],
    events: Sequence[Event] = (),
    usage: Sequence[Usage] = (),
) -> Iterator[Estimate]:
    """A job's estimates. The first carries the ``events`` and ``usage`` of the whole job.

    ``outcomes`` has an Outcome's fields for each cluster of each frame, or none if it was lost.
    """
    remaining = iter(outcomes)
    for request, tally in zip(batch, tallies, strict=True):
        estimate = _estimate(request, list(islice(remaining, len(request.job.clusters))), tally)
        if request is batch[0]:
            estimate.events += [event.of(request.index) for event in events]
            estimate.pus = total_usage(usage)
        yield estimate


def _estimate(request: Request, outcomes: list[Values], tally: Tally) -> Estimate:
    job, sensing, settings = request.job, request.pilots.sensing, request.settings
    estimated = np.zeros(len(request.Y), bool)
    for users, fields in zip(job.clusters, outcomes, strict=True):
        estimated[users] = bool(fields)
    traces = [fields.pop("trace") for fields in outcomes if "trace" in fields]
    nothing: Values = {"X": np.zeros((*request.Y.shape[:-1], sensing.rows))}
    fields = gather(outcomes, job.clusters) or nothing
    notes = fields.pop("remarks", {})
    outcome = Outcome(**fields)

    # Undo the scaling and eq. 4.
    power = sounded_power(request.Y)
    unit = np.sqrt(power) / sensing.gain

    def channel(X: Array) -> Array:
        step, units = max(_BLOCK // X[0].size, 1), unit[:, None, None, None]
        blocks = (X[k : k + step] * units[k : k + step] for k in range(0, len(X), step))
        return np.concatenate(list(map(request.pilots.basis.to_channel, blocks)))

    def variance(of_X: Array | None) -> Array | None:
        per_entry = unit**2 * (sensing.rows / request.pilots.Q.shape[-2])
        return None if of_X is None else np.where(estimated, of_X * per_entry, np.nan)

    learned = None if outcome.noise is None else outcome.noise * power
    noise_var = request.noise_var if job.noise_known or learned is None else learned
    said = remarks(request, notes, noise_var, learned, estimated)
    estimate = Estimate(
        H_hat=channel(outcome.X),
        error_var=variance(outcome.error_var),
        noise_var=noise_var,
        groups=request.groups,
        estimated=estimated,
        support=outcome.support,
        algorithm=job.algorithm,
        bits=job.bits,
        **asdict(tally),
        events=[event.of(request.index) for event in said],
        trace={k: np.stack([t[k] for t in traces], axis=1) for k in (traces[0] if traces else ())},
        memory=request.memory and _remember(request, request.memory, outcome, estimated),
    )
    states = request.priors.get("memory", []) + (outcome.memory or [])
    estimate.memory_bytes += sum(map(len, states))
    estimate.prior_bytes += request.prior_bytes
    if settings.spectrum and estimated.any():
        estimate.spectrum = _spectrum(request, outcome, user_power(estimate.H_hat))
    if settings.predict and outcome.X_ahead is not None:
        estimate.H_ahead, estimate.ahead_var = channel(outcome.X_ahead), variance(outcome.ahead_var)
    elif settings.predict:  # nothing is known of the motion, so the estimate may go wholly stale
        estimate.H_ahead = estimate.H_hat.copy()
        if estimate.error_var is not None:
            estimate.ahead_var = estimate.error_var + user_power(estimate.H_hat)
    return estimate


def _spectrum(request: Request, outcome: Outcome, power: Array) -> Array:
    """(K, delay, column, row), summing to each user's ``power``: the node's, or a periodogram."""
    if (spectrum := outcome.spectrum) is None:
        energy = abs2(np.fft.fft(outcome.X, axis=1)).sum(axis=2)
        grid = request.pilots.sensing.grid or (1, -1, 1)
        spectrum = energy.reshape(*energy.shape[:2], *grid).sum(axis=2)
    total = spectrum.sum(axis=(1, 2, 3), dtype=float)
    scaled: Array = spectrum * (power / np.where(total > 0, total, 1))[:, None, None, None]
    return scaled


def _remember(request: Request, memory: Memory, outcome: Outcome, estimated: Array) -> Memory:
    """A user who was lost keeps what was known before this frame."""
    job, users = request.job, memory.known
    for k in np.flatnonzero(estimated):
        users[k] = User(outcome.memory[k] if outcome.memory else b"", memory.time)
        if request.signatures is not None:
            users[k] = users[k]._replace(label=request.groups[k], signature=request.signatures[k])
    window = 0 if outcome.window is None else min(int(outcome.window.max()), MAX_WINDOW)
    window = window if estimated.all() else max(window, len(memory.history))
    if not window:
        return memory.learn(users, [])
    form = Past(0.0, job.shape, job.is_real, job.bits, job.clips, job.noise_known)
    rows = observations.rows(job, request.Y, request.noise_var)
    frame = Earlier(memory.time, memory.names, form, request.pilots.sensing, *rows)
    return memory.learn(users, [*memory.history, frame][-window:])
