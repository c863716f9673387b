"""From the clusters' outcomes to the frame's estimate, in the user's own units."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from msgspec.structs import asdict

from vbl_bs.estimators.job import MAX_WINDOW, Past
from vbl_bs.estimators.node import Outcome
from vbl_bs.rounds.ledger import Tally
from vbl_bs.rounds.observations import Reports
from vbl_bs.rounds.per_user import Values, encode, gather
from vbl_bs.signal.algebra import Array, abs2, as_real, user_power
from vbl_bs.signal.calibration import Calibration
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
    job, settings = request.job, request.settings
    said = []
    if not all(map(_finite, outcomes)):
        said.append(Event("frame-failed", f"{job.algorithm} returned NaN or an infinity"))
        outcomes, tally.converged = [{} for _ in outcomes], False
    answered = np.zeros(len(request.Y), bool)
    places = list(map(np.array, job.clusters))
    for users, fields in zip(places, outcomes, strict=True):
        answered[users] = bool(fields)
    estimated = answered & (request.live | (request.scale > 0))
    traces = [fields.pop("trace") for fields in outcomes if "trace" in fields]
    calibrations = [fields.pop("calibration") for fields in outcomes if "calibration" in fields]
    fields = gather(outcomes, places)
    if not fields:
        fields["X"] = np.zeros((*request.Y.shape[:-1], request.pilots.sensing.rows))
    notes = fields.pop("remarks", {})
    outcome = Outcome(**fields)

    learned = None if outcome.noise is None else outcome.noise * request.scale**2
    noise_var = request.noise_var
    if learned is not None and not job.noise_known:
        noise_var = np.where(request.live, learned, noise_var)
    said += remarks(request, notes, noise_var, learned, answered & request.live)
    estimate = Estimate(
        H_hat=_channel(request, outcome.X),
        error_var=_variance(request, outcome.error_var, estimated),
        noise_var=noise_var,
        groups=request.groups,
        estimated=estimated,
        support=None if outcome.support is None else outcome.support & estimated[:, None],
        algorithm=job.algorithm,
        bits=job.bits,
        calibration=min(calibrations, key=_phase_doubt, default=None),
        **asdict(tally),
        events=[event.of(request.index) for event in said],
        trace={k: np.stack([t[k] for t in traces], axis=1) for k in (traces[0] if traces else ())},
    )
    if request.memory:
        estimate.memory = _remember(request, request.memory, outcome, estimate, answered)
        returned = [*(outcome.memory or ()), *map(encode, calibrations)]
        estimate.memory_bytes += sum(map(len, returned))
    estimate.prior_bytes += request.prior_bytes
    if settings.spectrum and estimated.any():
        estimate.spectrum = _spectrum(request, outcome, user_power(estimate.H_hat))
    if job.horizons:
        estimate.H_ahead, estimate.ahead_var = _prediction(request, outcome, estimate)
    return estimate


def _finite(fields: Values) -> bool:
    channels = (fields[name] for name in ("X", "X_ahead") if name in fields)
    return all(np.isfinite(as_real(X)).all() for X in channels)


def _phase_doubt(calibration: Calibration) -> float:
    return float(calibration.deviation[1].mean())


def _channel(request: Request, X: Array) -> Array:
    """Undo eq. 4 and the scaling: (K, S, M, G) -> (K, S, M, N), in double precision."""
    unit = (request.scale / request.pilots.sensing.gain)[:, None, None, None]
    rx_dft, step = not request.settings.node.handles_gaps, max(_BLOCK // X[0].size, 1)
    blocks = [
        request.pilots.basis.to_channel(X[k : k + step], rx_dft) * unit[k : k + step]
        for k in range(0, len(X), step)
    ]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _variance(request: Request, of_X: Array | None, estimated: Array) -> Array | None:
    """(..., K) an entry's error variance in X, as that in H."""
    if of_X is None:
        return None
    sensing = request.pilots.sensing
    per_entry = (request.scale / sensing.gain) ** 2 * (sensing.rows / request.pilots.Q.shape[-2])
    return np.where(estimated, of_X * per_entry, np.nan)


def _prediction(request: Request, outcome: Outcome, now: Estimate) -> tuple[Array, Array | None]:
    """H_ahead and ahead_var, with a leading axis if ``predict`` is a sequence."""
    count = len(request.job.horizons)
    if outcome.X_ahead is not None:
        H_ahead = np.stack([_channel(request, X) for X in outcome.X_ahead.swapaxes(0, 1)])
        of_X = None if outcome.ahead_var is None else outcome.ahead_var.T
        ahead_var = _variance(request, of_X, now.estimated)
    else:  # nothing is known of the motion, so the estimate may go wholly stale
        H_ahead, ahead_var = np.stack([now.H_hat] * count), None
        if now.error_var is not None:
            ahead_var = np.stack([now.error_var + user_power(now.H_hat)] * count)
    if isinstance(request.settings.predict, list):
        return H_ahead, ahead_var
    return H_ahead[0], None if ahead_var is None else ahead_var[0]


def _spectrum(request: Request, outcome: Outcome, power: Array) -> Array:
    """(K, delay, column, row), summing to each user's ``power``: the node's, or a periodogram."""
    if (spectrum := outcome.spectrum) is None:
        energy = abs2(np.fft.fft(outcome.X, axis=1)).sum(axis=2)
        grid = request.pilots.sensing.grid or (1, -1, 1)
        spectrum = energy.reshape(*energy.shape[:2], *grid).sum(axis=2)
    total = spectrum.sum(axis=(1, 2, 3), dtype=float)
    scaled: Array = spectrum * (power / np.where(total > 0, total, 1))[:, None, None, None]
    return scaled


def _remember(
    request: Request, memory: Memory, outcome: Outcome, estimate: Estimate, answered: Array
) -> Memory:
    """A user who was not estimated keeps what was known before this frame."""
    job, users = request.job, memory.known
    for k in np.flatnonzero(estimate.estimated):
        state = outcome.memory[k] if outcome.memory else b""
        users[k] = User(state, memory.time, request.scale[k], estimate.noise_var[k])
        if request.signatures is not None:
            users[k] = users[k]._replace(label=request.groups[k], signature=request.signatures[k])
    window = 0 if outcome.window is None else min(int(outcome.window.max()), MAX_WINDOW)
    window = window if answered.all() else max(window, len(memory.history))
    history = []
    if window:
        form = Past(0.0, job.shape, job.is_real, job.bits, job.clips, job.noise_known)
        reports = Reports.of(job, request.samples, request.noise_var)
        frame = Earlier(memory.time, memory.names, form, request.pilots.sensing, reports)
        history = [*memory.history, frame][-window:]
    return memory.learn(users, history, estimate.calibration)
