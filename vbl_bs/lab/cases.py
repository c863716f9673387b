"""From a study to its cases: one for each curve at each point, checked before any is run."""

from __future__ import annotations

import hashlib
import inspect
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from msgspec import DecodeError, to_builtins
from msgspec.json import decode
from msgspec.structs import fields, replace

from vbl_bs.errors import InputError, unknown
from vbl_bs.estimators import registry
from vbl_bs.estimators.node import Node
from vbl_bs.estimators.rivals.reporting import CodebookOptions
from vbl_bs.files.config import BARE_KEYS, PATH_KEYS, Config, Station
from vbl_bs.files.paths import find_all
from vbl_bs.files.sources import Source, open_source
from vbl_bs.lab.labels import describe, display_name
from vbl_bs.lab.metrics import Scoring
from vbl_bs.lab.references import CODEBOOK, REFERENCES
from vbl_bs.lab.study import LOOKS, STUDY_KEYS, Study, Table, as_list, flatten, take, take_lists
from vbl_bs.station.settings import Settings
from vbl_bs.validation import validated

MAX_CASES = 20_000
MAX_RESULTS = 2_000_000  # cases times trials
CODE = "the algorithm's code"  # among a case's settings
CONTENTS = "the contents of "  # likewise, before an option of a plug-in that names a file
FAILURE_ROUND = 2  # in which the PUs of ``failed_pus`` are killed


@dataclass(frozen=True)
class Case:
    """One curve at one point."""

    label: str
    steps: tuple[Table, ...]  # its place on each axis: one setting, or several that go together
    config: Config
    scoring: Scoring
    look: Table  # the colour, marker and dash that its curve asks for

    @property
    def algorithm(self) -> str:
        return str(self.config.estimator["algorithm"])

    @property
    def on_station(self) -> bool:
        station = self.config.station
        return bool(station.pus or station.connect) and self.algorithm not in REFERENCES

    @property
    def users_node(self) -> type[Node] | None:
        """The algorithm's class, unless it is one of ours."""
        node = None if self.algorithm in REFERENCES else registry.lookup(self.algorithm)
        return node if node and not node.__module__.startswith("vbl_bs.") else None

    @property
    def keywords(self) -> Table:
        return self.ensemble.source().keywords | self.config.estimator

    @property
    def drops(self) -> int | None:
        """The trials that its file has drops for."""
        return self.ensemble.source().distinct_trials(self.config.frames or 1)

    @cached_property
    def point(self) -> Table:
        return {key: value for step in self.steps for key, value in step.items()}

    @cached_property
    def ensemble(self) -> Ensemble:
        config = replace(self.config, estimator={}, station=Station())
        return Ensemble(_text(_with_contents(config)), config)

    @cached_property
    def settings(self) -> Table:
        """All that its numbers depend on, with files and users' code as digests."""
        settings = _with_contents(self.config) | to_builtins(self.scoring)
        settings.pop("patience", None)  # it changes no score, and may be raised to resume a sweep
        if self.users_node:
            settings[CODE] = code_digest(self.users_node)
            settings |= _named_files(self.users_node, self.config.estimator)
        return dict(json.loads(_text(settings)))

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(_text(self.settings).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        places = [describe(key, value) for key, value in self.point.items() if key != "algorithm"]
        return ", ".join([self.label, *places])


@dataclass(frozen=True)
class Ensemble:
    """The settings that make the frames. Cases that share them are given the very same arrays."""

    identity: str
    config: Config = field(compare=False)

    @lru_cache(maxsize=32)  # noqa: B019
    def source(self) -> Source:
        return open_source(self.config)


def expand(study: Study) -> list[Case]:
    """The cases, curve by curve."""
    curves = [_Curve(study, table) for table in study.curves or [{}]]
    count = sum(prod(map(len, curve.axes)) for curve in curves)
    if count > MAX_CASES or count * study.trials > MAX_RESULTS:
        raise InputError(
            f"{count:,} cases of {study.trials:,} trials is too large a sweep: "
            f"use at most {MAX_CASES:,} cases and {MAX_RESULTS:,} results"
        )
    for key in sorted(study.grid.keys() | study.along.keys() | study.shared.keys()):
        if all(key in curve.taken for curve in curves):
            raise InputError(f"{key} has no effect, as every curve sets its own: leave it out")
    cases = [case for curve in curves for case in curve.cases()]
    for name, times in Counter(map(str, cases)).items():
        if times > 1:
            raise InputError(f"{name} comes twice: list a value once, and label each curve apart")
    keywords = _keywords(cases)
    for case in cases:
        _check(case, keywords)
    return cases


class _Curve:
    """A curve's own settings outrank the grid's, and the grid's outrank the shared ones."""

    def __init__(self, study: Study, table: Table) -> None:
        table = dict(table)
        self.study = study
        special = take(table, ("label", "along"))
        self.look = {LOOKS[key]: str(value) for key, value in take(table, LOOKS).items()}
        self.label = str(special.get("label", ""))
        if not isinstance(along := special.get("along", {}), dict):
            raise InputError("a curve's along is a table: write along.KEY = [VALUES]")
        self.own, along = flatten(table), flatten(along)
        lists = take_lists(self.own, along)
        for key in study.grid.keys() & study.along.keys():
            raise InputError(f"{key} is in both grid and along: keep one")
        self.taken = taken = self.own.keys() | lists.keys() | along.keys()
        tables = [*({key: values} for key, values in study.grid.items()), study.along]
        tables = [{key: table[key] for key in table if key not in taken} for table in tables]
        tables += [*({key: values} for key, values in lists.items()), along]
        self.axes = [_axis(table) for table in tables if table]

    def cases(self) -> Iterator[Case]:
        for steps in product(*self.axes):
            point = {key: value for step in steps for key, value in step.items()}
            config, scoring = _parse(self.study.shared | self.own | point, Path(self.study.folder))
            named = "algorithm" in point or not self.label
            name = display_name(config.estimator["algorithm"]) if named else ""
            label = ", ".join(filter(None, (name, self.label)))
            yield Case(label, steps, config, scoring, self.look)


def _axis(table: Table) -> list[Table]:
    lists = {key: as_list(values) for key, values in table.items()}
    if "algorithm" in lists:
        lists["algorithm"] = [registry.canonical(str(name)) for name in lists["algorithm"]]
    lengths = set(map(len, lists.values()))
    if len(lengths) > 1 or 0 in lengths:
        found = ", ".join(f"{key} has {len(values)}" for key, values in lists.items())
        raise InputError(f"lists that are varied together need one length, above 0: {found}")
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _parse(values: Table, folder: Path) -> tuple[Config, Scoring]:
    scoring = {key: values.pop(key) for key in Scoring.__struct_fields__ if key in values}
    if values.get("predict"):
        scoring.setdefault("csi_age", as_list(values["predict"])[-1])
    values["algorithm"] = registry.canonical(str(values.get("algorithm", registry.DEFAULT)))
    if failed := values.pop("failed_pus", 0):
        if not (isinstance(failed, int) and 0 < failed <= 256) or "faults" in values:
            raise InputError(f"failed_pus is {failed!r}: give a number of PUs, and no faults")
        values["faults"] = [f"kill:{pu}@{FAILURE_ROUND}" for pu in range(failed)]
    # With one pilot matrix for all trials, an interval would hold for that matrix alone.
    defaults = {"pus": 0} | ({} if "pilot_file" in values else {"fresh_pilots": True})
    return Config.parse(defaults | values, folder=folder), validated(scoring, Scoring)


def _keywords(cases: list[Case]) -> dict[str, set[str]]:
    """What each algorithm may be given. A reference ignores what is meant for the others."""
    names = dict.fromkeys(case.algorithm for case in cases)
    for name in names:
        if name not in (known := [*registry.names(), *REFERENCES]):
            raise unknown("algorithm", name, known)
    keywords = {name: Settings.keywords(name) for name in names if name not in REFERENCES}
    anyones = Settings.keywords("sbl").union(*keywords.values())  # sbl adds none of its own
    keywords[CODEBOOK] = anyones | set(CodebookOptions.__struct_fields__)
    return {name: keywords.get(name, anyones) for name in names}


def _check(case: Case, known: dict[str, set[str]]) -> None:
    try:
        keywords = case.keywords
        _check_keys(case, known)
        _check_frames(case)
        if case.algorithm in REFERENCES:
            CodebookOptions.parse(keywords)
            return
        if Settings.parse(**keywords).faults and not case.on_station:
            raise InputError("faults are done to real processes: set pus")
    except InputError as error:
        raise InputError(f"{case}: {error}") from None


def _check_frames(case: Case) -> None:
    """That a trial has a frame to score, and a channel to score it against."""
    config, age = case.config, case.scoring.csi_age
    source, skipped = case.ensemble.source(), case.scoring.skip_frames
    if skipped >= (config.frames or 1):
        raise InputError(f"skip_frames is {skipped}, which leaves none to score: set more frames")
    if age not in map(plain, as_list(config.estimator.get("predict") or age)):
        raise InputError("predict and csi_age differ: make them equal, or set predict alone")
    if age and source.ahead(config.seed, skipped, age) is None:
        raise InputError(
            f"these channels are not known {age:g} frames later: use rays, or a longer sequence"
        )


def _check_keys(case: Case, keywords: dict[str, set[str]]) -> None:
    """A mistyped key lands among the estimator's, but may have been meant for anywhere."""
    known = keywords[case.algorithm]
    elsewhere = {*BARE_KEYS, *STUDY_KEYS, *Scoring.__struct_fields__, *LOOKS, "failed_pus"}
    for key in case.config.estimator.keys() - known:
        if key in STUDY_KEYS:
            raise InputError(f"{key} is the sweep's own key: move it above the first [table]")
        if key in LOOKS:
            raise InputError(f"{key} belongs to one curve: set it in a table of curves")
        if any(key in theirs for theirs in keywords.values()):
            raise InputError(f"{key} is another algorithm's option: set it in that one's curve")
        raise unknown("key", key, known | elsewhere)


def _with_contents(config: Config) -> Table:
    """The config as flat settings, in which a data file stands for its contents."""
    settings = flatten(to_builtins(config))
    return settings | {
        key: " ".join(map(file_digest, find_all(settings[key])))
        for key in PATH_KEYS
        if key in settings
    }


def _named_files(node: type[Node], given: Table) -> Table:
    """The digest of each file that an option names, such as a network's weights."""
    options = {each.name: given.get(each.name, each.default) for each in fields(node.Options)}
    paths = {key: os.path.expanduser(v) for key, v in options.items() if isinstance(v, str)}  # noqa: PTH111
    # Unlike Path's, these functions take any text without raising.
    return {CONTENTS + k: file_digest(Path(p)) for k, p in paths.items() if os.path.isfile(p)}  # noqa: PTH113


def _text(settings: Table) -> str:
    return json.dumps({k: plain(v) for k, v in settings.items()}, sort_keys=True, default=str)


def plain(value: Any) -> Any:
    """One spelling for equal settings, such as 20, 20.0 and "20", or true and "true"."""
    if isinstance(value, str):
        with suppress(DecodeError):
            read = decode(value, type=bool | int | float)
            value = read if json.dumps(read) == value else value  # "1.10" may be a name
    return int(value) if isinstance(value, float) and value.is_integer() else value


@cache
def code_digest(node: type[Node]) -> str:
    """Of its source file when this process first met it, as an import is not repeated."""
    return file_digest(Path(inspect.getfile(node)))


def file_digest(path: Path) -> str:
    status = path.stat()
    return _digest(path.resolve(), status.st_size, status.st_mtime_ns)


@cache
def _digest(path: Path, *version: Any) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
