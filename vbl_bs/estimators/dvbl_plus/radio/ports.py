"""The ports' gains, phases and delays, which all users share and the clusters learn together.

A port multiplies the pilots, so the field only sees other pilots. Each cluster reports the ports
that its own samples would give (C), and takes the mean of the reports that it hears, shrunk towards
the start by a learned spread (M2). docs/real-radios.md has the maths.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from einops import rearrange

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.radio.first_phases import first_phases
from vbl_bs.estimators.dvbl_plus.radio.report import AMPLITUDE, IDEAL, PHASE, Report, pooled
from vbl_bs.estimators.dvbl_plus.radio.spread import (
    IDEAL_ODDS,
    LONGEST_STEP,
    across,
    likeliest_spread,
    wrapped,
)
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.calibration import Calibration

_DB = 20 / np.log(10)  # in a neper
_FAINTEST = 1e-3  # a dead port's amplitude, at which it still shows if it comes back
_BACK = 0.7  # of the stride, after a step that undoes the one before
_BOLDEST = 2.0  # stride, beyond which even exact steps would diverge
_HIDDEN = 0.02  # of the noise: a change of the ports that would add 0.1 dB to it
_KEPT = 0.8  # of a start's information in each frame, so that slow changes are followed


class Survey(NamedTuple):
    """What a pass of one team says of ln c, for the ports' factors c (S, N)."""

    cluster: int
    slope: Array  # (S, N) complex, of the log-evidence
    information: Array  # (S, N)
    exposure: Array  # (N,) the information for a channel of unit power
    channels: Array  # (users, teeth, M, N) as the ideal array would have them


class Ports:
    """What each of B clusters holds of the N ports, for the channel's conjugate, as Y has it.

    ``restarted`` (B,) marks those that have just taken up other first phases, and ``moved`` those
    whose ports have just changed by more than their noise would hide.
    """

    def __init__(self, problem: Problem) -> None:
        clusters, ports = len(problem.sizes), problem.sensing.rows
        self.exist = problem.sensing.grid is not None and not problem.job.is_real
        self._grid = problem.sensing.grid or (1, ports, 1)
        self._noise = np.minimum.reduceat(problem.noise, problem.starts)
        self._across, unit = across(problem.Y.shape[1])
        self._units = np.array([[1.0], [-1.0], [2 * np.pi * unit]])  # ours, in a Calibration's
        self._start = IDEAL + np.zeros((clusters, 3, ports))
        self._start_variance = np.zeros_like(self._start)
        if self.exist and problem.calibration:
            self._start_from(problem.calibration)
        self._mean = self._start.copy()
        self._variance = self._start_variance.copy()
        self._step = np.zeros_like(self._mean)
        self._stride = np.ones(clusters)
        self._questioned, self._has_heard = np.zeros((2, clusters), bool)
        self._origin = np.zeros(clusters)
        self._reports: list[Report | None] = [None] * clusters
        self.restarted, self.moved = np.zeros((2, clusters), bool)

    @property
    def unsettled(self) -> Array:
        """(B,) the clusters whose ports have just moved, or that propose other first phases."""
        origins = [report.origin if report else 0 for report in self._reports]
        return np.asarray(self.moved | (origins > self._origin))

    @property
    def has_new_origin(self) -> Array:
        """(B,) the clusters that have taken up first phases, and so see all angles turned."""
        return np.asarray(self._origin > 0)

    @property
    def in_doubt(self) -> Array:
        """(B,) the clusters that have left their start, or have just heard it questioned."""
        left = self.has_new_origin | (self._mean != self._start).any(axis=(1, 2))
        return np.asarray(left | self._questioned)

    @property
    def imperfect(self) -> Array:
        """(B,) the clusters that know their ports not to be ideal."""
        return np.asarray((self._mean != IDEAL).any(axis=(1, 2)))

    def gains(self, clusters: Array) -> Array | None:
        """The factors c (1 or ``clusters``, 1 or S, N), or None if they are all 1."""
        mean = self._mean[clusters]
        if (mean == IDEAL).all():
            return None
        distinct = mean[:1] if (mean == mean[0]).all() else mean
        amplitude, phase, delay = rearrange(distinct, "cluster kind port -> kind cluster 1 port")
        if delay.any():
            phase = phase + self._across[:, None] * delay
        return np.asarray(amplitude * np.exp(1j * phase))

    def report(self, surveys: list[Survey]) -> list[bytes]:
        """C: each cluster's latest report. It is censored while it only bears out the start."""
        by_cluster = defaultdict(list)
        for survey in surveys:
            by_cluster[survey.cluster].append(survey)
        for cluster, own in by_cluster.items():
            self._reports[cluster] = self._proposal(cluster, own) or self._newton_step(cluster, own)
        return [bytes(report) if report else b"" for report in self._reports]

    def absorb(self, payloads: list[bytes], listens: Array) -> None:
        """M2, for J reports. ``listens`` (B, J) says which of them each cluster has."""
        self.restarted, self.moved = np.zeros((2, len(listens)), bool)
        if not (reports := [Report.read(payload) for payload in payloads if payload]):
            return
        listens = listens[:, list(map(bool, payloads))]
        self._questioned = listens.any(axis=1) & ~self._has_heard
        self._has_heard |= self._questioned
        origins = np.array([report.origin for report in reports])
        for cluster, best in enumerate(np.argmax(listens * origins, axis=1)):
            if listens[cluster, best] and origins[best] > self._origin[cluster]:
                self._restart(cluster, reports[best])
        # Other first phases give the same channel at other angles, so their reports do not mix.
        listens = listens & (origins == self._origin[:, None]) & ~self.restarted[:, None]
        if len(heard := np.flatnonzero(listens.any(axis=1))):
            mean, variance, _ = self._shrunk(heard, *pooled(reports, listens[heard]))
            self._move(heard, mean, variance)

    def calibrations(self) -> list[Calibration] | None:
        """(B,) as users see them."""
        if not self.exist:
            return None
        means = self._mean / self._units
        deviations = np.sqrt(self._variance) / abs(self._units)
        deviations[:, AMPLITUDE] *= _DB / means[:, AMPLITUDE]
        means[:, AMPLITUDE] = _DB * np.log(means[:, AMPLITUDE])
        tables = np.concatenate([means, deviations], axis=1)
        if (tables == tables[0]).all():
            return [Calibration.from_table(tables[0])] * len(tables)
        return list(map(Calibration.from_table, tables))

    def _start_from(self, given: Calibration) -> None:
        amplitude = _normalised(np.exp((given.gain_db - given.gain_db.max()) / _DB))
        deviation = given.deviation * self._units
        deviation[AMPLITUDE] *= amplitude / _DB
        self._start[:] = np.stack([amplitude, given.phase, given.delay]) * self._units
        self._start_variance[:] = np.minimum(deviation**2 / _KEPT, 1)

    def _newton_step(self, cluster: int, surveys: list[Survey]) -> Report | None:
        slopes = np.sum([survey.slope for survey in surveys], axis=0)
        informations = np.sum([survey.information for survey in surveys], axis=0)
        information = informations.sum(axis=0) + TINY
        # A survey lacks the slope of ln det C. It falls on the ports by their exposure, and leaves
        # each polarisation's gain in place.
        exposure = np.sum([survey.exposure for survey in surveys], axis=0) + TINY
        slope, exposure = (x.reshape(self._grid[0], -1) for x in (slopes.sum(axis=0), exposure))
        of_volume = exposure * (slope.real.sum(axis=1) / exposure.sum(axis=1))[:, None]
        step = np.ravel(slope - of_volume) / information
        step /= np.maximum(abs(step) / LONGEST_STEP, 1)
        turn = self._across @ slopes.imag / (self._across**2 @ informations + TINY)

        amplitude, phase, delay = self._mean[cluster]
        factor = amplitude * np.exp(1j * phase) * (1 + step)
        delay = delay + np.clip(turn, -LONGEST_STEP, LONGEST_STEP)
        values = np.stack([abs(factor), np.angle(factor), delay])
        report = Report(values, information / amplitude**2, self._origin[cluster])
        if self.in_doubt[cluster] or self._start_variance[cluster].any():
            return report
        *_, spread = self._shrunk(
            np.array([cluster]), values[None], report.information[None], odds=0
        )
        return report if spread.any() else None

    def _shrunk(
        self, clusters: Array, found: Array, information: Array, odds: float = IDEAL_ODDS
    ) -> tuple[Array, ...]:
        """The posterior's mean and variance (clusters, 3, N), and the spreads, given ``found``."""
        start, known = self._start[clusters], self._start_variance[clusters]
        departure = found - start
        departure[:, PHASE] = wrapped(departure[:, PHASE])
        on_phase = information * found[:, AMPLITUDE] ** 2
        # A report's amplitude lacks the slope of ln det C, and so scatters twice as much.
        precision = np.stack([information, 2 * on_phase, 2 * on_phase * self._across.var()], axis=1)
        spread = likeliest_spread(precision * departure, precision, known, odds)
        variance = (known + spread) / (1 + precision * (known + spread))
        mean = start + variance * precision * departure
        mean[:, AMPLITUDE] = _normalised(mean[:, AMPLITUDE])
        return mean, variance, spread

    def _move(self, clusters: Array, mean: Array, variance: Array) -> None:
        step = mean - self._mean[clusters]
        step[:, PHASE] = wrapped(step[:, PHASE])
        # Ports that compete for few pilots overshoot together, which shows as a step back.
        # A step onward shows that the spectra are hiding part of the way.
        agreement = np.sum(step * self._step[clusters], axis=(1, 2))
        factors = np.select([agreement < 0, agreement > 0], [_BACK, _BACK**-0.5], 1)
        self._stride[clusters] = np.minimum(self._stride[clusters] * factors, _BOLDEST)
        self._step[clusters] = step = step * self._stride[clusters, None, None]
        self._mean[clusters] = np.where(variance > 0, self._mean[clusters] + step, mean)
        self._variance[clusters] = variance
        change = np.sum(step**2, axis=1).mean(axis=1)
        self.moved[clusters] = change > _HIDDEN * self._noise[clusters]

    def _proposal(self, cluster: int, surveys: list[Survey]) -> Report | None:
        channels = [channel for survey in surveys for channel in survey.channels]
        if not (found := first_phases(channels, self._grid)):
            return None
        phases, merit = found
        values = IDEAL.repeat(len(phases), axis=1)
        values[PHASE] = wrapped(self._mean[cluster, PHASE] + phases)
        return Report(values, np.zeros(len(phases)), self._origin[cluster] + merit)

    def _restart(self, cluster: int, report: Report) -> None:
        self._start[cluster] = self._mean[cluster] = report.values
        self._start_variance[cluster] = self._variance[cluster] = self._step[cluster] = 0
        self._stride[cluster] = 1
        self._origin[cluster] = report.origin
        self._reports[cluster] = None
        self.restarted[cluster] = True


def _normalised(amplitude: Array) -> Array:
    """(..., N) with a mean power of 1, as the ports' common gain belongs to the channel."""
    amplitude = np.maximum(amplitude, _FAINTEST)
    return np.asarray(amplitude / np.sqrt(abs2(amplitude).mean(axis=-1, keepdims=True)))
