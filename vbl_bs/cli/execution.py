"""What ``run`` and ``estimate`` share: frames from a source, through a driver, to the outputs."""

import os
import warnings
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from msgspec import to_builtins

import vbl_bs
from vbl_bs.cli import summary_text
from vbl_bs.cli.followers import Followers, followers
from vbl_bs.cli.options import given
from vbl_bs.cli.summary import Summary
from vbl_bs.errors import InputError, StationError, unknown
from vbl_bs.estimators import registry
from vbl_bs.files.config import BARE_KEYS, Config
from vbl_bs.files.paths import check_output, find_config
from vbl_bs.files.results import ResultFile
from vbl_bs.files.sources import Source, open_source
from vbl_bs.lab.estimation import estimate_frames
from vbl_bs.station.driver import Driver
from vbl_bs.station.in_process import InProcess
from vbl_bs.station.settings import Settings

_FRAMES = 10
_PICTURES = (".png", ".pdf", ".svg")


def execute(
    config_name: str | None,
    observations: str | None,
    output: Path | None,
    mat73: bool,
    plot: Path | None,
    watch: bool,
    timeline: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    config = _configure(config_name, **flags)
    with ExitStack() as stack:
        station = _start_station(config, stack)  # first, as its processes start meanwhile
        source = open_source(config, observations)
        settings = _settings(source)
        count = config.frames or source.length or _FRAMES
        settings.check_faults(count)
        config_file = [find_config(config_name)] if config_name else []
        _check_outputs(output, plot, timeline, source.inputs + config_file)
        result = stack.enter_context(ResultFile(output, source, count, mat73)) if output else None
        source.scan(count)
        summary, failure = Summary(source, settings), None
        try:
            with followers(summary, count, station, watch, timeline) as followed:
                _estimate(summary, count, station or InProcess(), result, followed)
        except StationError as error:
            failure = error
        if station and not failure:
            with suppress(StationError):  # it may be gone
                summary.pids = {"ccu_pid": station.ccu_pid, "pu_pids": station.pu_pids}
        record, saved = summary.record(), output if summary.frames else None
        if result and saved:
            result.save(config.seed, _every_setting(source, settings), record)
    try:
        if as_json or summary.frames:
            summary_text.show(record | {"output": saved and str(saved)}, as_json)
    finally:  # even if nobody reads the summary
        if plot and summary.example and summary.example[1].estimated.any():
            from vbl_bs.cli.frame_plot import draw

            draw(plot, *summary.example, summary)
    if failure:
        kept = f", and are in {saved}" if saved else ""
        raise StationError(f"{failure} ({summary.frames} of {count} frames finished{kept})")
    if record["failed_frames"]:
        raise StationError(f"{record['failed_frames']} of {count} frames failed: see the events")


def _configure(name: str | None, overrides: dict[str, Any], blind: bool, **flags: Any) -> Config:
    """Options take precedence over ``--set``, and that over the config file."""
    learned = {"learn_noise": True, "grouping": "learned"} if blind else {}
    defaults = {} if hasattr(os, "fork") else {"pus": 0}  # a local station forks its processes
    return Config.load(name, overrides | given(flags) | learned, defaults)


def _start_station(config: Config, stack: ExitStack) -> "vbl_bs.BaseStation | None":
    wanted = config.station
    if wanted.keys and not wanted.connect:
        raise InputError("keys are for a standing station: add --connect ADDRESS")
    if not wanted.pus and not wanted.connect:
        if config.estimator.get("faults"):
            raise InputError("faults are done to real processes: set --pus to 1 or more")
        return None
    keys = Path(wanted.keys).expanduser() if wanted.keys else None
    station = vbl_bs.BaseStation(
        wanted.pus or 1, connect=wanted.connect, keys=keys, patience=wanted.patience
    )
    return stack.enter_context(station)


def _settings(source: Source) -> Settings:
    """A mistyped bare key lands among the estimator's, but may have been meant for any table."""
    known = Settings.keywords(str(source.keywords.get("algorithm", registry.DEFAULT)))
    for key in source.keywords.keys() - known:
        if key in BARE_KEYS:
            raise InputError(f"{key} is not a key of [estimator]: move it out of that table")
        raise unknown("key", key, {*known, *BARE_KEYS})
    return Settings.parse(**source.keywords)


def _check_outputs(
    output: Path | None, plot: Path | None, timeline: Path | None, inputs: list[Path]
) -> None:
    for path, endings in ((plot, _PICTURES), (timeline, (".json", *_PICTURES))):
        if path and path.suffix.lower() not in endings:
            raise InputError(f"cannot draw {path}: end its name in {', '.join(endings)}")
    if timeline and plot and timeline.resolve() == plot.resolve():
        raise InputError(f"--plot and --timeline both name {plot}: choose two names")
    for path in filter(None, (output, plot, timeline)):
        check_output(path, [*inputs, *map(Path, registry.plugins)])


def _estimate(
    summary: Summary, count: int, driver: Driver, result: ResultFile | None, followed: Followers
) -> None:
    source, (on_round, on_frame) = summary.source, followed
    pairs = estimate_frames(
        source, source.config.seed, range(count), driver, summary.settings, on_round
    )
    with closing(pairs), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "noise_var")  # it is among the events
        for frame, estimate in pairs:
            summary.add(frame, estimate)
            if result:
                result.add(frame, estimate)
            on_frame(estimate)


def _every_setting(source: Source, settings: Settings) -> dict[str, Any]:
    """Defaults included, so that a result can be understood after they change."""
    from importlib.metadata import version  # slow to import

    scenario = to_builtins(source.sounding or source.config.scenario)
    tables = {"scenario": scenario, "estimator": settings.as_record()}
    return {"version": version("vbl-bs"), **to_builtins(source.config), **tables}
