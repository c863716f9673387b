"""The standard tracker and predictor: a Kalman filter on Clarke's model of fading.

Baddour and Beaulieu, "Autoregressive Modeling for Fading Channel Simulation": an autoregression of
order p has Clarke's correlation exactly, over p frames. Its Kalman filter, started that many frames
ago, is thus the Wiener filter of those frames. It is computed in that form, where the innovations
come from one Cholesky factor, and frames may come at any times.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta
from scipy import fft
from scipy.linalg import solve_triangular

from vbl_bs.estimators.job import MAX_WINDOW
from vbl_bs.estimators.node import Node, Options, Outcome, Step
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.rivals.separable import Prior, Samples, Wiener
from vbl_bs.signal.algebra import Array, hermitian

_TIMINGS = 64  # that are tried for each bin of delay


class KalmanOptions(Options, frozen=True, kw_only=True):
    max_doppler: Annotated[
        float, Meta(ge=0, le=1e9, description="in turns a frame, or in Hz if frames have times")
    ] = 0.05
    order: Annotated[int, Meta(ge=1, le=MAX_WINDOW, description="earlier frames that count")] = 8
    drifts: Annotated[
        bool, Meta(description="whether each sounding has its own phase, timing and gain")
    ] = True


class Kalman(Node):
    """A Kalman tracker and predictor on Clarke's fading, for given covariances or a flat prior."""

    Options = KalmanOptions
    tracks = True
    handles_gaps = True
    uses = ("covariances", "subband_covariances")

    def step(self) -> Step:
        return Step(np.ones(len(self.problem.sizes), bool))

    def result(self) -> Outcome:
        problem = self.problem
        users, subbands, rx, _ = problem.Y.shape
        frames = [problem, *problem.history[::-1]]  # the latest first: it sets phase and timing
        times = [0.0, *problem.horizons]
        X = np.zeros((users, len(times), subbands, rx, problem.sensing.rows), complex)
        variances = np.zeros((users, len(times)))
        for user in np.flatnonzero(problem.scale).tolist():
            prior = Prior.of(problem, user, self.options.max_doppler)
            for antennas in _alike(frames, user):
                parts = [Samples.of(frame, user, problem, antennas) for frame in frames]
                found, variance = self._filter(prior, [p for p in parts if len(p.y)], times)
                X[user][:, :, antennas] = found
                variances[user] += variance * len(antennas) / rx
        X = X.real if problem.job.is_real else X
        return Outcome(
            X[:, 0],
            variances[:, 0],
            window=np.full(users, self.options.order),
            X_ahead=X[:, 1:],
            ahead_var=variances[:, 1:],
        )

    def _filter(
        self, prior: Prior, frames: list[Samples], times: list[float]
    ) -> tuple[Array | float, Array | float]:
        """X (times, S, antennas, N) and its error variances."""
        if not frames:  # these antennas may hold anything, at the power that the others received
            return 0.0, 1.0
        wiener = Wiener(prior, Samples.joined(frames))
        if self.options.drifts and not self.problem.job.is_real:
            innovations, drift = _aligned(wiener, frames)
        else:
            innovations, drift = wiener.whiten(wiener.samples.y), np.ones(1)
        X, variances = zip(*(wiener.estimate(innovations, time) for time in times), strict=True)
        return np.stack(X) * drift[:, None, None], np.array(variances) * abs(drift[0]) ** 2


def _alike(frames: list[Problem], user: int) -> list[Array]:
    """The user's antennas, in sets that missed the same samples."""
    sets: dict[bytes, list[int]] = {}
    for antenna in range(frames[0].Y.shape[2]):
        masks = [f.received[user, :, antenna] for f in frames if f.received is not None]
        sets.setdefault(b"".join(mask.tobytes() for mask in masks), []).append(antenna)
    return list(map(np.array, sets.values()))


def _aligned(wiener: Wiener, frames: list[Samples]) -> tuple[Array, Array]:
    """The innovations once each frame's drift is taken out, and the first frame's drift (S,)."""
    innovations, drifts, start = np.zeros(wiener.samples.y.shape, complex), [], 0
    for frame in frames:
        rows = slice(start, start + len(frame.y))
        predicted = wiener.factor[rows, :start] @ innovations[:start]
        whitener = solve_triangular(wiener.factor[rows, rows], np.eye(len(frame.y)), lower=True)
        precision = hermitian(whitener) @ whitener
        drifts.append(_likeliest_drift(frame, predicted, precision, len(wiener.prior.subbands)))
        innovations[rows] = whitener @ (frame.y / drifts[-1][frame.subband, None] - predicted)
        start = rows.stop
    return innovations, drifts[0]


def _likeliest_drift(frame: Samples, predicted: Array, precision: Array, subbands: int) -> Array:
    """(S,) the phase, timing and gain under which y is likeliest, given its prediction.

    With v = y exp(j 2 pi subband timing) and P the prediction's ``precision``, the log-likelihood
    of a factor a on v is 2 Re(conj(a) v^H P predicted) - |a|^2 v^H P v + 2 count ln|a|.
    """
    count, points = frame.y.size, _TIMINGS * subbands
    by_subband, by_lag = np.zeros((2, points), complex)
    np.add.at(by_subband, frame.subband, np.vecdot(frame.y, precision @ predicted))
    lags = frame.subband[:, None] - frame.subband
    np.add.at(by_lag, lags, precision * (frame.y.conj() @ frame.y.T))
    match, energy = fft.fft(by_subband), fft.fft(by_lag).real
    size = (abs(match) + np.sqrt(abs(match) ** 2 + 4 * count * energy)) / (2 * energy)
    likelihood = 2 * size * abs(match) - size**2 * energy + 2 * count * np.log(size)
    # Of timings that are equally likely, as under a flat prior or a comb, take the least.
    timings = fft.fftfreq(points)
    best = np.lexsort((abs(timings), -likelihood.round(6)))[0]
    factor = size[best] * np.exp(1j * np.angle(match[best]))
    return np.asarray(np.exp(-2j * np.pi * timings[best] * np.arange(subbands)) / factor)
