"""What a sweep can measure of one frame and its estimate."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, nan
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from vbl_bs.errors import InputError
from vbl_bs.signal import link
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.metrics import error_ratios, nser, support_recovery
from vbl_bs.station.result import Estimate


class Scoring(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Settings that change the score and not the estimate, so that varying them is nearly free."""

    data_snr_db: Annotated[float, Meta(ge=-100, le=300)] | None = None  # by default the pilots'
    coherence: Annotated[int, Meta(ge=1)] = link.COHERENCE
    watts_at_0db: Annotated[float, Meta(gt=0, le=1e12)] = 1.0  # radiated at a data SNR of 0 dB
    charge: Literal["one-pu", "all-pus"] = "one-pu"  # whose operations count in eq. 48
    at_round: Annotated[int, Meta(ge=1)] | None = None  # of the NSER; by default the last
    at_pu: Annotated[int, Meta(ge=0)] | None = None  # of the NSER; by default their mean


@dataclass(frozen=True)
class Attempt:
    """A frame, and what an algorithm made of it."""

    frame: Frame
    estimate: Estimate
    centralized: bool
    snr_db: float | None  # None where the noise variance was set instead
    seconds: float
    processor_seconds: float  # of the calling thread

    @property
    def H(self) -> Array:
        assert self.frame.H is not None
        return self.frame.H

    def nmse(self, _: Scoring) -> float:
        return _mean(error_ratios(self.estimate.H_hat, self.H))

    def survivor_nmse(self, _: Scoring) -> float:
        return _mean(error_ratios(self.estimate.H_hat, self.H)[self.estimate.estimated])

    def nser(self, scoring: Scoring) -> float:
        found = self.estimate.trace.get("common_support")
        if found is None or self.frame.support is None:
            return nan
        rates = nser(found[: scoring.at_round][-1], np.asarray(self.frame.support.all(axis=0)))
        if scoring.at_pu is not None and scoring.at_pu >= len(rates):
            raise InputError(f"at_pu is {scoring.at_pu}: use 0 to {len(rates) - 1}")
        return float(rates.mean() if scoring.at_pu is None else rates[scoring.at_pu])

    def recovery(self, share: str) -> float:
        if self.estimate.support is None or self.frame.support is None:
            return nan
        return float(getattr(support_recovery(self.estimate.support, self.frame.support), share))

    def ber(self, scoring: Scoring) -> float:
        return link.bit_error_rate(self.estimate.H_hat, self.H, *self._downlink(scoring))

    def sum_se(self, scoring: Scoring) -> float:
        power, noise = self._downlink(scoring)
        block = self.frame.R.shape[-1], scoring.coherence
        return link.spectral_efficiency(self.estimate.H_hat, self.H, power, noise, *block)

    def energy_efficiency(self, scoring: Scoring) -> float:
        """Eq. 47 in Mbit/J, with the paper's operation count for the rounds that were run."""
        K, (M, N), T = len(self.H), self.H.shape[-2:], self.frame.R.shape[-1]
        whole = self.centralized or scoring.charge == "all-pus"
        users = K if whole else np.unique(self.estimate.groups, return_counts=True)[1].max()
        operations = link.bayesian_operations(N, T, M * int(users), self.estimate.rounds)
        model = link.PowerModel(
            antennas=N, users=K, user_antennas=M, pilots=T, coherence=scoring.coherence
        )
        watts = scoring.watts_at_0db * self._data_snr(scoring)
        return model.energy_efficiency(self.sum_se(scoring), watts, operations) / 1e6

    def message_bits(self, _: Scoring) -> float:
        messages = self.estimate.rounds * len(np.unique(self.estimate.groups))
        return float(8 * self.estimate.message_bytes / messages) if messages else nan

    def pu_seconds(self, _: Scoring) -> float:
        return max((pu.seconds for pu in self.estimate.pus), default=self.processor_seconds)

    def _downlink(self, scoring: Scoring) -> tuple[float, Array]:
        """The data's total power and the users' noise variances, in the frame's units."""
        noise = np.asarray(self.frame.noise_var, float)
        if not noise.all():
            raise InputError("BER, SE and EE need noise: set noise_var above 0, or use snr_db")
        return self._pilot_power() * self._data_snr(scoring) / self._pilot_snr(), noise

    def _pilot_power(self) -> float:
        return float(self.frame.Q.shape[-2] * abs2(self.frame.Q).mean())

    def _pilot_snr(self) -> float:
        if self.snr_db is not None:
            return 10 ** (self.snr_db / 10)
        noise = np.asarray(self.frame.noise_var).mean()
        return float(self._pilot_power() * abs2(self.H).mean() / noise)

    def _data_snr(self, scoring: Scoring) -> float:
        given = scoring.data_snr_db
        return self._pilot_snr() if given is None else 10 ** (given / 10)


def _mean(ratios: Array) -> float:
    return nan if np.isnan(ratios).all() else float(np.nanmean(ratios))


class Metric(NamedTuple):
    """``score`` is linear even for a metric in dB, as it is the linear value that is averaged."""

    label: str
    scale: Literal["linear", "log", "db", "share"]
    score: Callable[[Attempt, Scoring], float]
    most: float = inf  # that it can be


def _count(label: str, field: str, scale: Literal["linear", "log"] = "log") -> Metric:
    return Metric(label, scale, lambda attempt, _: float(getattr(attempt.estimate, field)))


def _recovery(label: str, share: str) -> Metric:
    return Metric(label, "share", lambda attempt, _: attempt.recovery(share))


METRICS = {
    "nmse_db": Metric("NMSE (dB)", "db", Attempt.nmse),
    "survivor_nmse_db": Metric("NMSE of the users not lost (dB)", "db", Attempt.survivor_nmse),
    "nser": Metric("NSER (share of rows)", "linear", Attempt.nser, 1),
    "support_exact": _recovery("Exact support (share of users)", "exact"),
    "support_detection": _recovery("Detection (share of active rows)", "detection"),
    "support_false_alarm": _recovery("False alarms (share of inactive rows)", "false_alarm"),
    "ber": Metric("BER (errors per bit)", "log", Attempt.ber, 1),
    "sum_se": Metric("Sum spectral efficiency (bit/s/Hz)", "linear", Attempt.sum_se),
    "energy_efficiency": Metric("Energy efficiency (Mbit/J)", "linear", Attempt.energy_efficiency),
    "rounds": _count("Rounds per frame", "rounds"),
    "converged": Metric("Converged (share of frames)", "share", lambda a, _: a.estimate.converged),
    "message_bits": Metric("Message size (bits per node and round)", "log", Attempt.message_bits),
    "message_bytes": _count("Messages sent (bytes per frame)", "message_bytes"),
    "broadcast_bytes": _count("Messages delivered (bytes per frame)", "broadcast_bytes"),
    "observation_bytes": _count("Observations (bytes per frame)", "observation_bytes"),
    "seconds": Metric("Wall time (s per frame)", "log", lambda attempt, _: attempt.seconds),
    "pu_seconds": Metric("Busiest PU's processor time (s per frame)", "log", Attempt.pu_seconds),
}
TIMES = ("seconds", "pu_seconds")
