"""The totals of a run, kept as its frames go by."""

from collections import Counter, defaultdict
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np
from msgspec import to_builtins

import vbl_bs
from vbl_bs.errors import StationError
from vbl_bs.files.inspection.advice import advise
from vbl_bs.files.sources import Source
from vbl_bs.signal.algebra import Array, user_power
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.metrics import error_ratios, mean_db
from vbl_bs.station.result import BYTE_COUNTS, Estimate, total_usage
from vbl_bs.station.settings import Settings
from vbl_bs.wire.messages import Usage

_SCORES = (
    "nmse_db",
    "estimated_nmse_db",
    "predicted_nmse_db",
    "oracle_nmse_db",
    "genie_nmse_db",
    "ahead_nmse_db",
    "held_nmse_db",
)


class Summary:
    """``record`` is what ``--json`` prints. docs/cli.md describes its keys."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self.source, self.settings, self._seed = source, settings, source.config.seed
        self.frames = self.failed_frames = 0
        self.example: tuple[Frame, Estimate] | None = None  # the first frame that was estimated
        self._first: tuple[Frame, Estimate] | None = None
        self._start = perf_counter()
        self._counts: Counter[str] = Counter()
        self._scores: defaultdict[str, Array] = defaultdict(lambda: np.zeros(2))  # sum, number
        self._bits: set[int | None] = set()
        self._missed: set[int] = set()
        self._events: list[dict[str, Any]] = []
        self._advice = advise(source)
        self._last: float | None = None
        self._pus: list[Usage] = []
        self._pids: dict[str, Any] = {"ccu_pid": None, "pu_pids": []}

    def add(self, frame: Frame, estimate: Estimate) -> None:
        self.frames += 1
        self._first = self._first or (frame, estimate)
        self.failed_frames += any(event["kind"] == "frame-failed" for event in estimate.events)
        if self.example is None and estimate.estimated.any():
            self.example = frame, estimate
        heard = user_power(frame.R if frame.H is None else frame.H) > 0
        missed = np.flatnonzero(~estimate.estimated).tolist()
        self._missed.update(missed)
        self._bits.add(estimate.bits)
        self._events += estimate.events
        self._pus = total_usage(self._pus + estimate.pus)
        self._counts.update({key: int(getattr(estimate, key)) for key in BYTE_COUNTS})
        self._counts.update(
            rounds=int(estimate.rounds),
            converged=int(estimate.converged),
            blocked=int((~heard).sum()),
            missed=len(missed),
        )
        for name, ratios in self._ratios(frame, estimate, heard).items():
            self._scores[name] += np.nansum(ratios), np.count_nonzero(~np.isnan(ratios))

    def _ratios(self, frame: Frame, estimate: Estimate, heard: Array) -> dict[str, Array]:
        """Each user's error ratio, for every score that this frame allows."""
        ratios = {}
        if estimate.error_var is not None:
            error, scored = estimate.error_var, heard & (estimate.error_var > 0)
            power = user_power(estimate.H_hat) + error
            ratios["predicted_nmse_db"] = error[scored] / power[scored]
        if frame.H is not None:
            ratios["nmse_db"] = error_ratios(estimate.H_hat, frame.H)
            ratios["estimated_nmse_db"] = ratios["nmse_db"][estimate.estimated]
            self._last = mean_db(ratios["nmse_db"]) if heard.any() else None
        if estimate.H_ahead is not None and self.settings.predict:
            later = self.source.ahead(self._seed, self.frames - 1, self.settings.predict)
            if later is not None:
                later = later.reshape(estimate.H_hat.shape)
                ratios["ahead_nmse_db"] = error_ratios(estimate.H_ahead, later)
                ratios["held_nmse_db"] = error_ratios(estimate.H_hat, later)
        if frame.H is not None and frame.variances is not None and self.source.sounding:
            from vbl_bs.estimators.bounds import genie_lmmse, oracle_ls  # these load SciPy

            array = self.source.sounding.array
            ratios["genie_nmse_db"] = error_ratios(genie_lmmse(frame, array), frame.H)
            if frame.support is not None:
                ratios["oracle_nmse_db"] = error_ratios(oracle_ls(frame, array), frame.H)
        return ratios

    def note_processes(self, station: "vbl_bs.BaseStation | None") -> None:
        """Ask the station who its members are, unless it is gone."""
        if station:
            with suppress(StationError):
                self._pids = {"ccu_pid": station.ccu_pid, "pu_pids": station.pu_pids}

    def record(self) -> dict[str, Any]:
        counts, sums = self._counts, self._scores
        scores = {k: mean_db(sums[k][:1] / sums[k][1]) if sums[k][1] else None for k in _SCORES}
        notes = [{"frame": 0, "kind": "reading", "detail": note} for note in self._notes(scores)]
        return {
            **self._setting(),
            **scores,
            "last_nmse_db": self._last,
            "rounds": counts["rounds"] / max(self.frames, 1),
            "converged_frames": counts["converged"],
            "failed_frames": self.failed_frames,
            "blocked": counts["blocked"],
            "not_estimated": counts["missed"],
            "users_not_estimated": sorted(self._missed),
            **{key: counts[key] for key in BYTE_COUNTS},
            "seconds": perf_counter() - self._start,
            **self._pids,
            "pus": to_builtins(self._pus),
            "events": notes + self._events,
        }

    def _notes(self, scores: dict[str, float | None]) -> list[str]:
        """Signs that the data were misread."""
        notes = [str(advice) for advice in self._advice]
        users, _, rx, antennas, _ = self.source.shape
        check = "check the axes and conventions with vbl-bs inspect"
        check = check if self.source.inputs else "check the settings"
        if antennas < rx or antennas == 1 < users:
            notes.append(f"the station has {antennas} antennas, and each user {rx}: {check}")
        if self.source.trained_on_itself:
            notes.append("the covariance comes from the scored file, which flatters the NMSE")
        if (scores["estimated_nmse_db"] or 0) > 0:
            notes.append(f"an NMSE above 0 dB is worse than an estimate of zeros: {check}")
        return notes

    def _setting(self) -> dict[str, Any]:
        settings, sounding = self.settings, self.source.sounding
        sizes = ("users", "subbands", "user_antennas", "antennas", "pilots")
        frame, estimate = self._first or (None, None)
        labelled = (frame and frame.groups is not None) or settings.grouping != "given"
        return {
            "algorithm": settings.algorithm,
            "source": self.source.label,
            "frames": self.frames,
            "seed": self._seed,
            **dict(zip(sizes, self.source.shape, strict=True)),
            "array": settings.array if settings.dictionary is None else "dictionary",
            "bits": max(self._bits, key=lambda bits: bits or np.inf, default=None),
            "bits_auto": settings.bits == "auto",
            "snr_db": sounding.snr_db if sounding and sounding.noise_var is None else None,
            "noise_learned": settings.learn_noise or bool(frame and frame.noise_var is None),
            "clusters": estimate and len(set(estimate.groups.tolist())),
            "grouping": settings.grouping if labelled else "learned",
            "track": bool(settings.track),
            "predict": settings.predict or None,
            "pilot_kind": sounding.pilot_kind if sounding and not self.source.pilots else None,
            "speed_kmh": getattr(sounding, "speed_kmh", None),
        }
