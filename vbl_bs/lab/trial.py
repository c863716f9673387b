"""One trial: draw its frames once, and give them to every case that shares them."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter, thread_time
from typing import Any, NamedTuple

import numpy as np

from vbl_bs.errors import InputError, StationError
from vbl_bs.estimators import registry
from vbl_bs.lab.cases import Case, Ensemble
from vbl_bs.lab.metrics import METRICS, TIMES, Attempt
from vbl_bs.lab.references import REFERENCES, reference_estimate
from vbl_bs.signal.frame import Frame
from vbl_bs.station.base_station import BaseStation
from vbl_bs.station.in_process import InProcess, one_blas_thread
from vbl_bs.station.result import Estimate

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
        # Random groups, graphs and link losses are drawn afresh too.
        seed = int(np.random.SeedSequence([ensemble.config.seed, self.number]).generate_state(1)[0])
        frames = self._frames(ensemble, seed)
        shared = ensemble.source().keywords | {"seed": seed, "trace": "nser" in self.metrics}
        sharing: dict[str, list[Case]] = {}
        for case in self.cases:
            sharing.setdefault(repr(case.config.estimator), []).append(case)
        for cases in sharing.values():
            try:
                attempts = self._attempts(cases[0], frames, shared, station)
                yield from (Record(c.key, self.number, self._score(c, attempts)) for c in cases)
            except (InputError, StationError) as error:
                raise type(error)(f"{cases[0]}, trial {self.number}: {error}") from None
            except Exception as error:
                error.add_note(f"This was {cases[0]}, trial {self.number}.")
                raise

    def _frames(self, ensemble: Ensemble, own_seed: int) -> list[Frame]:
        """The next frames of a run, or a run of its own if they would share their scatterers."""
        count = ensemble.config.frames or 1
        lasting = ensemble.config.scenario.get("support_frames", 1) != 1
        seed, first = (own_seed, 0) if lasting else (ensemble.config.seed, self.number * count)
        return [ensemble.source().frame(seed, first + frame) for frame in range(count)]

    def _attempts(
        self, case: Case, frames: list[Frame], shared: dict[str, Any], station: BaseStation | None
    ) -> list[Attempt]:
        keywords, name = shared | case.config.estimator, case.algorithm
        if set(TIMES) & set(self.metrics) and (name, station) not in _warm:
            _estimates(frames[:1], keywords | {"faults": []}, station)  # imports are not timed
            _warm.add((name, station))
        if station:
            _ = station.pu_pids  # it waits for any that the last case killed
        wall, processor = perf_counter(), thread_time()
        estimates = _estimates(frames, keywords, station)
        times = (perf_counter() - wall) / len(frames), (thread_time() - processor) / len(frames)
        if not all(np.isfinite(estimate.H_hat).all() for estimate in estimates):
            raise StationError("the estimate is not finite, so it has no score: fix the algorithm")
        centralized = name in REFERENCES or registry.lookup(name).centralized
        sounding = case.ensemble.source().sounding
        snr_db = sounding.snr_db if sounding and sounding.noise_var is None else None
        pairs = zip(frames, estimates, strict=True)
        return [Attempt(frame, estimate, centralized, snr_db, *times) for frame, estimate in pairs]

    def _score(self, case: Case, attempts: list[Attempt]) -> dict[str, float]:
        return {
            name: sum(METRICS[name].score(a, case.scoring) for a in attempts) / len(attempts)
            for name in self.metrics
        }


def _estimates(
    frames: list[Frame], keywords: dict[str, Any], station: BaseStation | None
) -> list[Estimate]:
    if (name := keywords["algorithm"]) in REFERENCES:
        return [reference_estimate(name, frame, keywords["array"]) for frame in frames]
    # A new driver, so that no algorithm's time gains from the pilots that another prepared.
    return list((station or InProcess()).stream(frames, **keywords))
