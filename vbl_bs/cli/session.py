"""What ``run`` and ``estimate`` share: frames from a source, through a driver, to the outputs."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import to_builtins

import vbl_bs
from vbl_bs.cli import report
from vbl_bs.cli.options import given
from vbl_bs.cli.progress import progress
from vbl_bs.cli.summary import Summary
from vbl_bs.errors import InputError, StationError, unknown
from vbl_bs.estimators import registry
from vbl_bs.files.config import BARE_KEYS, Config
from vbl_bs.files.paths import check_output, find_config
from vbl_bs.files.readings.advice import advise
from vbl_bs.files.results import ResultFile
from vbl_bs.files.sources import Source, open_source
from vbl_bs.signal.frame import Frame
from vbl_bs.station.result import Estimate
from vbl_bs.station.settings import Settings

_FRAMES = 10
_PICTURES = (".png", ".pdf", ".svg")


@dataclass
class Session:
    """One command's settings."""

    config: Config
    inputs: list[Path]
    output: Path | None
    mat73: bool
    plot: Path | None
    as_json: bool

    @classmethod
    def from_flags(
        cls, name: str | None, overrides: dict[str, Any], blind: bool, **flags: Any
    ) -> Session:
        """Options take precedence over ``--set``, and that over the config file."""
        outputs = {key: flags.pop(key) for key in ("output", "mat73", "plot", "as_json")}
        learned = {"learn_noise": True, "grouping": "learned"} if blind else {}
        config = Config.load(name, overrides | given(flags) | learned)
        inputs = [*map(Path, registry.plugins), *([find_config(name)] if name else [])]
        return cls(config, inputs, **outputs)

    def run(self, observations: str | None = None) -> None:
        with ExitStack() as stack:
            station = self._start_station(stack)  # first, as its processes start meanwhile
            _check_keys(self.config)
            source = open_source(self.config, observations)
            settings = Settings.parse(**source.keywords)
            count = self.config.frames or source.length or _FRAMES
            settings.check_faults(count)
            self._check_outputs(source)
            result = self.output and stack.enter_context(
                ResultFile(self.output, source, count, self.mat73)
            )
            source.scan(count)
            summary, failure = Summary(source, settings, self.config.seed, advise(source)), None
            try:
                with progress(settings.algorithm, count) as advance:
                    pairs = stack.enter_context(closing(self._stream(station, summary, count)))
                    for frame, estimate in pairs:
                        summary.add(frame, estimate)
                        if result:
                            result.add(frame, estimate)
                        advance()
                summary.note_processes(station)
            except StationError as error:
                failure = error
            record = summary.record()
            if result and summary.frames:
                result.save(self.config.seed, _every_setting(self.config, source, settings), record)
        self._conclude(summary, record, count, failure)

    def _start_station(self, stack: ExitStack) -> vbl_bs.BaseStation | None:
        wanted = self.config.station
        if wanted.keys and not wanted.connect:
            raise InputError("keys are for a standing station: add --connect ADDRESS")
        if not wanted.pus and not wanted.connect:
            if self.config.estimator.get("faults"):
                raise InputError("faults are done to real processes: set --pus to 1 or more")
            return None
        keys = Path(wanted.keys).expanduser() if wanted.keys else None
        station = vbl_bs.BaseStation(
            wanted.pus or 1, connect=wanted.connect, keys=keys, patience=wanted.patience
        )
        return stack.enter_context(station)

    def _check_outputs(self, source: Source) -> None:
        if self.plot and self.plot.suffix.lower() not in _PICTURES:
            raise InputError(f"cannot draw {self.plot}: end its name in {', '.join(_PICTURES)}")
        for path in filter(None, (self.output, self.plot)):
            check_output(path, self.inputs + source.inputs)

    def _stream(
        self, station: vbl_bs.BaseStation | None, summary: Summary, count: int
    ) -> Generator[tuple[Frame, Estimate]]:
        """Each frame with its estimate. The driver reads a few frames ahead."""
        waiting: deque[Frame] = deque()

        def frames() -> Iterator[Frame]:
            for frame in summary.source.frames(count, self.config.seed):
                waiting.append(frame)
                yield frame

        stream = station.stream if station else vbl_bs.stream
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "noise_var")  # it is among the events
            for estimate in stream(frames(), **summary.source.keywords):
                yield waiting.popleft(), estimate

    def _conclude(
        self, summary: Summary, record: dict[str, Any], count: int, failure: StationError | None
    ) -> None:
        saved = self.output if summary.frames else None
        if self.as_json or summary.frames:
            report.show(record | {"output": saved and str(saved)}, self.as_json)
        if self.plot and summary.example:
            from vbl_bs.cli.plot import draw

            draw(self.plot, *summary.example, summary.source.keywords, summary.source.subband_mhz)
        if failure:
            kept = f", and are in {saved}" if saved else ""
            raise StationError(f"{failure} ({summary.frames} of {count} frames finished{kept})")
        if summary.failed_frames:
            raise StationError(f"{summary.failed_frames} of {count} frames failed: see the events")


def _every_setting(config: Config, source: Source, settings: Settings) -> dict[str, Any]:
    """Defaults included, so that a result can be understood after they change."""
    from importlib.metadata import version  # slow to import

    scenario = to_builtins(source.sounding or config.scenario)
    tables = {"scenario": scenario, "estimator": settings.as_record()}
    return {"version": version("vbl-bs"), **to_builtins(config), **tables}


def _check_keys(config: Config) -> None:
    """A mistyped bare key lands among the estimator's, but may have been meant for any table."""
    known = Settings.keywords(str(config.estimator.get("algorithm", registry.DEFAULT)))
    for key in config.estimator.keys() - known:
        if key in BARE_KEYS:
            raise InputError(f"{key} is not a key of [estimator]: move it out of that table")
        raise unknown("key", key, {*known, *BARE_KEYS})
