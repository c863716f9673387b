"""Run a study: the trials that its folder lacks, then its tables and its plot."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path

from msgspec.structs import asdict, replace

from vbl_bs.lab.cases import Case, Ensemble, expand
from vbl_bs.lab.drawing import plots, tables
from vbl_bs.lab.folder import MANIFEST, SUMMARY, TRIALS, Journal, open_journal, outputs
from vbl_bs.lab.manifest import kept_defaults, read_manifest
from vbl_bs.lab.results import Results, find_baselines
from vbl_bs.lab.study import Study
from vbl_bs.lab.trial import Record, Trial
from vbl_bs.lab.workers import Workers
from vbl_bs.station.base_station import BaseStation

# Given the total and the number done, it yields a function that takes the number newly done.
ProgressBar = Callable[[int, int], AbstractContextManager[Callable[[int], object]]]


class Sweep:
    """A study, checked and ready to run."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.cases = expand(study)
        plots.check_drawable(study, self.cases)
        self.baselines = find_baselines(study.baseline, self.cases) if study.baseline else {}

    def run(
        self,
        folder: Path,
        workers: Workers,
        redo: Collection[str] = (),
        progress: ProgressBar = lambda total, done: nullcontext(lambda steps: None),
        formats: Collection[str] = (),
    ) -> Results:
        """Fill ``folder``. Each trial is saved as it ends, so a second call resumes the first."""
        study = self.study
        shared = kept_defaults(read_manifest(folder / MANIFEST)) | study.shared
        if shared != study.shared:
            again = Sweep(replace(study, shared=shared))
            return again.run(folder, workers, redo, progress, formats)
        with open_journal(folder, self.cases, redo, outputs(formats)) as journal:
            # Cases that differ only in their labels are one computation.
            distinct = list({c.key: c for c in self.cases if c.key not in journal.closed}.values())
            total = len(distinct) * study.trials
            missing = sum(len(trial.cases) for trial in self._trials(distinct, journal))
            with progress(total, total - missing) as advance:
                for records in self._finish(distinct, journal, workers) if missing else ():
                    journal.add(records)
                    advance(len(records))
            results = Results(study, self.cases, self.baselines, journal.scores, journal.closed)
            results.write_summary(folder / SUMMARY)
            results.write_trials(folder / TRIALS)
            tables.write_tables(results, folder)
            plots.write_plot(results, [folder / f"plot.{suffix}" for suffix in {"png", *formats}])
        return results

    def _finish(
        self, cases: list[Case], journal: Journal, workers: Workers
    ) -> Iterator[list[Record]]:
        """Cases on real processes come last and one at a time, so that nothing skews a time."""
        yield from workers(self._trials([case for case in cases if not case.on_station], journal))
        for place in dict.fromkeys(case.config.station for case in cases if case.on_station):
            members = [case for case in cases if case.on_station and case.config.station == place]
            trials = self._trials(members, journal)
            if first := next(trials, None):
                with BaseStation(**asdict(place)) as station:
                    yield from (trial.run(station) for trial in chain([first], trials))

    def _trials(self, cases: list[Case], journal: Journal) -> Iterator[Trial]:
        """What the journal lacks. Every point has its first trial before any has a second."""
        ensembles: dict[Ensemble, list[Case]] = {}
        for case in cases:
            ensembles.setdefault(case.ensemble, []).append(case)
        metrics = self.study.measured
        for number in range(self.study.trials):
            for sharing in ensembles.values():
                if lacking := [case for case in sharing if not journal.has(case, number, metrics)]:
                    yield Trial(number, lacking, metrics)
