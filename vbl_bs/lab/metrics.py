"""What a sweep can measure of one frame and its estimate."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, nan
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from vbl_bs.errors import InputError
from vbl_bs.lab.references import Report
from vbl_bs.lab.scoring import Scored
from vbl_bs.signal import link
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.metrics import nser, support_recovery
from vbl_bs.signal.pilots import pilot_energies


class Scoring(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Settings that change the score and not the estimate, so that varying them is nearly free."""

    data_snr_db: Annotated[float, Meta(ge=-100, le=300)] | None = None  # by default the pilots'
    coherence: Annotated[int, Meta(ge=1)] = link.COHERENCE
    bundle: Annotated[int, Meta(ge=1)] = 1  # subbands that share a precoder
    csi_age: Annotated[float, Meta(ge=0, le=1e6)] = 0.0  # frames between the pilots and the data
    skip_frames: Annotated[int, Meta(ge=0)] = 0  # at the start of a trial, while tracking settles
    watts_at_0db: Annotated[float, Meta(gt=0, le=1e12)] = 1.0  # radiated at a data SNR of 0 dB
    charge: Literal["one-pu", "all-pus"] = "one-pu"  # whose operations count in eq. 48
    at_round: Annotated[int, Meta(ge=1)] | None = None  # of the NSER; by default the last
    at_pu: Annotated[int, Meta(ge=0)] | None = None  # of the NSER; by default their mean


@dataclass(frozen=True)
class Attempt(Scored):
    """What an algorithm made of a frame, and at what cost."""

    centralized: bool
    snr_db: float | None  # None where the noise variance was set instead
    seconds: float
    processor_seconds: float  # of the calling thread

    def sgcs(self, scoring: Scoring) -> float:
        return self._on_air(scoring, link.sgcs, scoring.bundle)

    def sum_rate(self, scoring: Scoring) -> float:
        shares = self.pilot_overhead(scoring), scoring.bundle
        return self._on_air(scoring, link.sum_rate, *self._downlink(scoring), *shares)

    def pilot_overhead(self, scoring: Scoring) -> float:
        return self._pilots / scoring.coherence

    def feedback_bits(self, _: Scoring) -> float:
        """A user reports each sample of a pilot that was sent."""
        if isinstance(self.estimate, Report):
            return self.estimate.report_bits
        R = self.frame.R
        sounding = (~np.isnan(R)).reshape(-1, *R.shape[-2:]).any(axis=(0, 2))  # a user's antennas
        samples = R[0, ..., 0, 0].size * (sounding.sum() or R.shape[-2]) * self._pilots
        reals = float(samples) * (2 if R.dtype.kind == "c" else 1)
        return reals * (self.estimate.bits or nan)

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
        return self._on_air(scoring, link.bit_error_rate, *self._downlink(scoring))

    def sum_se(self, scoring: Scoring) -> float:
        block = self._pilots, scoring.coherence
        return self._on_air(scoring, link.spectral_efficiency, *self._downlink(scoring), *block)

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

    def _on_air(self, scoring: Scoring, metric: Callable[..., float], *more: Any) -> float:
        """``metric`` of the CSI that the station has, and the channel that its data then meet."""
        return metric(*pair, *more) if (pair := self.aged(scoring.csi_age)) else nan

    @property
    def _pilots(self) -> float:
        """On a subband, on average."""
        if isinstance(self.estimate, Report):
            return int(self.H.shape[-1])
        return float(self.frame.R.shape[-1] * (pilot_energies(self.frame.Q) > 0).mean())

    def _downlink(self, scoring: Scoring) -> tuple[float, Array]:
        """The data's total power and the users' noise variances, in the frame's units."""
        noise = np.asarray(self.frame.noise_var, float)
        if not noise.all():
            raise InputError(
                "the link-level metrics need noise: set noise_var above 0, or use snr_db"
            )
        return self._pilot_power() * self._data_snr(scoring) / self._pilot_snr(), noise

    def _pilot_power(self) -> float:
        energies = pilot_energies(self.frame.Q)
        return float(energies[energies > 0].mean())

    def _pilot_snr(self) -> float:
        if self.snr_db is not None:
            return 10 ** (self.snr_db / 10)
        noise = np.asarray(self.frame.noise_var).mean()
        return float(self._pilot_power() * abs2(self.H).mean() / noise)

    def _data_snr(self, scoring: Scoring) -> float:
        given = scoring.data_snr_db
        return self._pilot_snr() if given is None else 10 ** (given / 10)


def defined_mean(scores: Array) -> float:
    return nan if np.isnan(scores).all() else float(np.nanmean(scores))


class Metric(NamedTuple):
    """``score`` is linear even for a metric in dB, as it is the linear value that is averaged."""

    label: str
    scale: Literal["linear", "log", "db", "share"]
    score: Callable[[Attempt, Scoring], float]
    most: float = inf  # that it can be


def _error(label: str, ratios: Callable[[Attempt, Scoring], Array]) -> Metric:
    return Metric(f"{label} (dB)", "db", lambda *arguments: defined_mean(ratios(*arguments)))


def _count(label: str, field: str, scale: Literal["linear", "log"] = "log") -> Metric:
    return Metric(label, scale, lambda attempt, _: float(getattr(attempt.estimate, field)))


def _recovery(label: str, share: str) -> Metric:
    return Metric(label, "share", lambda attempt, _: attempt.recovery(share))


METRICS = {
    "nmse_db": _error("NMSE", lambda attempt, _: attempt.errors),
    "survivor_nmse_db": _error("NMSE of the users not lost", lambda a, _: a.survivors_errors),
    "aged_nmse_db": _error("NMSE when the CSI is used", lambda a, s: a.aged_errors(s.csi_age)),
    "sgcs": Metric("SGCS", "linear", Attempt.sgcs, 1),
    "sum_rate": Metric("Sum rate (bit/s/Hz)", "linear", Attempt.sum_rate),
    "feedback_bits": Metric("Feedback (bits per user and frame)", "log", Attempt.feedback_bits),
    "pilot_overhead": Metric("Pilot overhead (share of symbols)", "log", Attempt.pilot_overhead),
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
OF_A_REPORT = ("sgcs", "sum_rate", "feedback_bits", "pilot_overhead", *TIMES)  # it has no others
