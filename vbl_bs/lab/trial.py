"""One trial: draw its frames once, and give them to every case that shares them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from math import nan
from time import perf_counter, thread_time
from typing import Any, NamedTuple

import numpy as np

from vbl_bs.errors import InputError, StationError
from vbl_bs.estimators import registry
from vbl_bs.files.sources import Source
from vbl_bs.lab.cases import Case
from vbl_bs.lab.estimation import estimate_frames
from vbl_bs.lab.metrics import METRICS, OF_A_REPORT, TIMES, Attempt, defined_mean
from vbl_bs.lab.references import CODEBOOK, REFERENCES, reference_estimates
from vbl_bs.lab.study import as_list
from vbl_bs.signal.frame import Frame
from vbl_bs.station.base_station import BaseStation
from vbl_bs.station.in_process import InProcess, one_blas_thread
from vbl_bs.station.result import Estimate
from vbl_bs.station.settings import Settings

_warm: set[tuple[str, BaseStation | None]] = set()


class Record(NamedTuple):
    """The scores of one case in one trial."""

    key: str
    trial: int
    scores: dict[str, float]


@dataclass(frozen=True)
class Trial:
    """Its numbers depend on nothing but these fields, so any worker may run it."""

    number: int
    cases: list[Case]  # of one ensemble
    metrics: list[str]

    def run(self, station: BaseStation | None = None) -> list[Record]:
        # Rounding depends on the number of threads, which differs among kinds of worker.
        with one_blas_thread():
            return list(self._records(station))

    def _records(self, station: BaseStation | None) -> Iterator[Record]:
        ensemble = self.cases[0].ensemble
        source, config = ensemble.source().of_trial(self.number), ensemble.config
        # Random groups, graphs and link losses are drawn afresh too.
        seed = int(np.random.SeedSequence([config.seed, self.number]).generate_state(1)[0])
        scene = _Scene(source, config.seed, source.trial(self.number, config.frames or 1))
        shared = source.keywords | {"seed": seed, "trace": "nser" in self.metrics}
        sharing: dict[str, list[Case]] = {}
        for case in self.cases:
            estimator = repr((case.config.estimator, case.scoring.skip_frames))
            sharing.setdefault(estimator, []).append(case)
        for cases in sharing.values():
            try:
                attempts = self._attempts(cases[0], scene, shared, station)
                yield from (Record(c.key, self.number, self._score(c, attempts)) for c in cases)
            except (InputError, StationError) as error:
                raise type(error)(f"{cases[0]}, trial {self.number}: {error}") from None
            except Exception as error:
                error.add_note(f"This was {cases[0]}, trial {self.number}.")
                raise

    def _attempts(
        self, case: Case, scene: _Scene, shared: dict[str, Any], station: BaseStation | None
    ) -> list[Attempt]:
        """One for each frame that is scored."""
        keywords, name = shared | case.config.estimator, case.algorithm
        scored = scene.indices[case.scoring.skip_frames :]
        remembers = name not in REFERENCES and (keywords.get("track") or keywords.get("predict"))
        indices = scene.indices if remembers else scored
        for index in () if scene.source.designed else indices:
            scene.frame(index)  # neither this nor imports are timed
        if set(TIMES) & set(self.metrics) and (name, station) not in _warm:
            scene.estimate(indices[:1], keywords | {"faults": []}, station)
            _warm.add((name, station))
        if station:
            _ = station.pu_pids  # it waits for any that the last case killed
        wall, processor = perf_counter(), thread_time()
        pairs = scene.estimate(indices, keywords, station)
        times = (perf_counter() - wall) / len(pairs), (thread_time() - processor) / len(pairs)
        for _, estimate in pairs:
            _check_scorable(estimate, staged=bool(keywords.get("faults")))
        centralized = name in REFERENCES or registry.lookup(name).centralized
        sounding = scene.source.sounding
        snr_db = sounding.snr_db if sounding and sounding.noise_var is None else None
        horizons = [float(horizon) for horizon in as_list(keywords.get("predict") or [])]
        setting = horizons, bool(keywords.get("drifts")), centralized, snr_db
        return [
            Attempt(frame, estimate, partial(scene.later, index), *setting, *times)
            for index, (frame, estimate) in zip(scored, pairs[-len(scored) :], strict=True)
        ]

    def _score(self, case: Case, attempts: list[Attempt]) -> dict[str, float]:
        """Each metric's mean over the frames in which it is defined."""
        scores = dict.fromkeys(self.metrics, nan)
        for name in self.metrics:
            if case.algorithm != CODEBOOK or name in OF_A_REPORT:
                each = [METRICS[name].score(attempt, case.scoring) for attempt in attempts]
                scores[name] = defined_mean(np.array(each, float))
        return scores


def _check_scorable(estimate: Estimate, staged: bool) -> None:
    """Lost users count as errors only where the study ``staged`` the failure that lost them."""
    kinds = {"pu-error"} if staged else {"pu-error", "pu-stuck", "pu-lost", "frame-failed"}
    causes = [event["detail"] for event in estimate.events if event["kind"] in kinds]
    if causes and not estimate.estimated.all():
        raise StationError(f"users were left unestimated, so there is no score: {causes[-1]}")


class _Scene:
    """A trial's frames and channels. Each is drawn when a case first needs it."""

    def __init__(self, source: Source, seed: int, indices: range) -> None:
        self.source, self.seed, self.indices = source, seed, indices
        self.later = cache(partial(source.ahead, seed))
        self.frame = cache(partial(source.frame, seed))

    def estimate(
        self, indices: range, keywords: dict[str, Any], station: BaseStation | None
    ) -> list[tuple[Frame, Estimate]]:
        if keywords["algorithm"] in REFERENCES:
            estimates = reference_estimates(self.frame, self.indices, indices, keywords)
            return list(zip(map(self.frame, indices), estimates, strict=True))
        # A new driver, so that no algorithm's time gains from the pilots that another prepared.
        driver, settings = station or InProcess(), Settings.parse(**keywords)
        if self.source.designed:
            return list(estimate_frames(self.source, self.seed, indices, driver, settings))
        frames = [self.frame(index) for index in indices]
        return list(zip(frames, driver.run(frames, settings), strict=True))
