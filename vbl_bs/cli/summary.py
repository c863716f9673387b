"""The totals of a run, kept as its frames go by."""

from collections import Counter, defaultdict
from functools import cache, partial
from time import perf_counter
from typing import Any

import numpy as np
from msgspec import to_builtins

from vbl_bs.files.inspection.checks import check_reading
from vbl_bs.files.sources import Source
from vbl_bs.lab.scoring import Scored
from vbl_bs.signal.algebra import Array, user_power
from vbl_bs.signal.calibration import Calibration
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.metrics import error_ratios, mean_db
from vbl_bs.station.result import BYTE_COUNTS, Estimate, total_usage
from vbl_bs.station.settings import Settings
from vbl_bs.wire.messages import Usage

_SCORES = "nmse_db", "estimated_nmse_db", "predicted_nmse_db", "oracle_nmse_db", "genie_nmse_db"
_COUNTS = "rounds", "converged_frames", "failed_frames", "blocked", "not_estimated", *BYTE_COUNTS


class Summary:
    """``record`` is what ``--json`` prints. docs/cli.md describes its keys."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self.source, self.settings, self.frames = source, settings, 0
        self.example: tuple[Frame, Estimate] | None = None  # the first frame that was estimated
        self.calibration: Calibration | None = None
        self.pids: dict[str, Any] = {"ccu_pid": None, "pu_pids": []}
        self._drifts = bool(source.keywords.get("drifts"))
        self._start = perf_counter()
        self._counts = Counter(dict.fromkeys(_COUNTS, 0))
        self._scores: defaultdict[object, Array] = defaultdict(lambda: np.zeros(2))  # sum, number
        self._bits: set[int | None] = set()
        self._missed: set[int] = set()
        self._missing = 0.0
        self._events: list[dict[str, Any]] = []
        self._advice = check_reading(source)
        self._last: float | None = None
        self._pus: list[Usage] = []

    def add(self, frame: Frame, estimate: Estimate) -> None:
        self.frames += 1
        if self.example is None or not self.example[1].estimated.any():
            self.example = frame, estimate
        self.calibration = estimate.calibration or self.calibration
        heard = user_power(frame.R if frame.H is None else frame.H) != 0
        self._missed.update(np.flatnonzero(~estimate.estimated).tolist())
        self._missing += float(np.isnan(frame.R).mean())
        self._bits.add(estimate.bits)
        self._events += estimate.events
        self._pus = total_usage(self._pus + estimate.pus)
        self._counts.update(
            {key: int(getattr(estimate, key)) for key in ("rounds", *BYTE_COUNTS)},
            converged_frames=int(estimate.converged),
            failed_frames=any(event["kind"] == "frame-failed" for event in estimate.events),
            blocked=int((~heard).sum()),
            not_estimated=int((~estimate.estimated).sum()),
        )
        for name, ratios in self._ratios(frame, estimate, heard).items():
            self._scores[name] += np.nansum(ratios), np.count_nonzero(~np.isnan(ratios))

    def _ratios(self, frame: Frame, estimate: Estimate, heard: Array) -> dict[object, Array]:
        """Each user's error ratio, for every score that this frame allows."""
        ratios: dict[object, Array] = {}
        if estimate.error_var is not None:
            error = np.where(heard & (estimate.error_var > 0), estimate.error_var, np.nan)
            ratios["predicted_nmse_db"] = error / (user_power(estimate.H_hat) + error)
        if frame.H is None:
            return ratios
        later = partial(self.source.ahead, self.source.config.seed, self.frames - 1)
        scored = Scored(frame, estimate, cache(later), self.settings.horizons, self._drifts)
        ratios |= {"nmse_db": scored.errors, "estimated_nmse_db": scored.survivors_errors}
        self._last = mean_db(ratios["nmse_db"]) if heard.any() else None
        for age in self.settings.horizons:
            ratios["ahead_nmse_db", age] = scored.aged_errors(age)
            ratios["held_nmse_db", age] = scored.aged_errors(age, held=True)
        if frame.variances is not None and self.source.sounding and not np.isnan(frame.R).any():
            from vbl_bs.estimators.bounds import genie_lmmse, oracle_ls  # these load SciPy

            array = self.source.sounding.array
            ratios["genie_nmse_db"] = error_ratios(genie_lmmse(frame, array), frame.H)
            if frame.support is not None:
                ratios["oracle_nmse_db"] = error_ratios(oracle_ls(frame, array), frame.H)
        return ratios

    def record(self) -> dict[str, Any]:
        horizons, is_list = self.settings.horizons, isinstance(self.settings.predict, list)
        scores: dict[str, Any] = {key: self._score(key) for key in _SCORES}
        for key in ("ahead_nmse_db", "held_nmse_db"):
            each = [self._score((key, age)) for age in horizons]
            scores[key] = each if is_list else next(iter(each), None)
        notes = [{"frame": 0, "kind": "reading", "detail": note} for note in self._notes()]
        return {
            **self._setting(),
            **scores,
            "last_nmse_db": self._last,
            "up_to_drift": bool(horizons) and self._drifts,
            "ports": self.calibration and self._ports(self.calibration),
            "missing_share": self._missing / max(self.frames, 1),
            **self._counts,
            "rounds": self._counts["rounds"] / max(self.frames, 1),
            "users_not_estimated": sorted(self._missed),
            "seconds": perf_counter() - self._start,
            **self.pids,
            "pus": to_builtins(self._pus),
            "events": notes + self._events,
        }

    def _score(self, key: object) -> float | None:
        total, number = self._scores[key]
        return mean_db(np.array([total / number])) if number else None

    def _ports(self, found: Calibration) -> dict[str, Any]:
        """The standard deviations among the ports that live, and the others in the user's order."""
        alive, mhz = ~found.dead, self.source.subband_mhz
        turns = np.exp(1j * found.phase[alive])
        return {
            "phase_deg": float(np.angle(turns * turns.sum().conj(), deg=True).std()),
            "gain_db": float(found.gain_db[alive].std()),
            "delay_ns": float(1e3 * found.delay[alive].std() / mhz) if mhz else None,
            "dead": sorted(self.source.ports[found.dead].tolist()),
        }

    def _notes(self) -> list[str]:
        """Signs that the data were misread."""
        notes = [str(note) for note in (self._advice, *self.source.notes) if note]
        check = "the reading with vbl-bs inspect" if self.source.inputs else "the settings"
        if self.source.trained_on_itself:
            notes.append("the covariance comes from the scored file, which flatters the NMSE")
        if (self._score("estimated_nmse_db") or 0) > 0:
            notes.append(f"an NMSE above 0 dB is worse than an estimate of zeros: check {check}")
        return notes

    def _setting(self) -> dict[str, Any]:
        settings, sounding = self.settings, self.source.sounding
        sizes = ("users", "subbands", "user_antennas", "antennas", "pilots")
        frame, estimate = self.example or (None, None)
        labelled = (frame and frame.groups is not None) or settings.grouping != "given"
        own = self.source.pilots
        drawn = sounding if sounding and not own else None
        varied = "different" if self.source.designed or (own and own.shape[1] > 1) else None
        pattern = varied or (drawn.subband_pilots if drawn else "same")
        return {
            "algorithm": settings.algorithm,
            "source": self.source.label,
            "frames": self.frames,
            "seed": self.source.config.seed,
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
            "time_stamps": bool(settings.track and frame and frame.time is not None),
            "pilot_kind": drawn and drawn.pilot_kind,
            "subband_pilots": pattern if self.source.shape[1] > 1 else None,
            "comb": sounding and sounding.comb,
            "speed_kmh": getattr(sounding, "speed_kmh", None),
        }
