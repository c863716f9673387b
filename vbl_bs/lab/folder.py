"""A sweep's folder: the settings of its cases, and a journal of every finished trial."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

import msgspec

from vbl_bs.errors import InputError, unknown
from vbl_bs.files.paths import atomic
from vbl_bs.lab.cases import Case, is_named
from vbl_bs.lab.trial import Record

FORMAT = 1
MANIFEST, JOURNAL = "sweep.json", "journal.jsonl"
SUMMARY, TRIALS, PLOT = "results.csv", "trials.csv", "plot.png"

Scores = dict[tuple[str, int], dict[str, float]]  # by a case's key and a trial's number


class _Entry(msgspec.Struct):
    label: str
    settings: dict[str, Any]


class _Manifest(msgspec.Struct):
    format: int
    version: str
    cases: dict[str, _Entry]


class Journal:
    """One line for each case in each trial. A line that a crash cut short is run again."""

    def __init__(self, file: TextIO) -> None:
        self.scores: Scores = {}
        self._file = file
        file.seek(0)
        line = "\n"
        for line in file:
            try:
                key, trial, scores = json.loads(line)
                self._keep(Record(key, trial, scores))
            except (ValueError, TypeError):
                continue
        if not line.endswith("\n"):
            file.write("\n")

    def has(self, case: Case, trial: int, metrics: Iterable[str]) -> bool:
        scores = self.scores.get((case.key, trial), ())
        return all(name in scores for name in metrics)

    def add(self, records: list[Record]) -> None:
        self._file.write("".join(json.dumps(record) + "\n" for record in records))
        self._file.flush()
        for record in records:
            self._keep(record)

    def _keep(self, record: Record) -> None:
        self.scores.setdefault((record.key, record.trial), {}).update(record.scores)


@contextmanager
def open_journal(folder: Path, cases: list[Case], redo: Collection[str] = ()) -> Iterator[Journal]:
    """The journal of ``folder``, if all that it holds belongs to ``cases``.

    Results of the curves or algorithms that ``redo`` names are discarded first.
    """
    make_folder(folder, MANIFEST, (SUMMARY, TRIALS, PLOT))
    with _locked(folder):
        held = _read_manifest(folder)
        redone = {key for key, entry in held.items() if _is_named(entry, redo)}
        entries = {case.key: _Entry(case.label, case.settings) for case in cases}
        scored = _scored(folder / JOURNAL)
        if strangers := (held.keys() & scored) - entries.keys() - redone:
            raise InputError(_mismatch(folder, held[min(strangers)], entries.values()))
        if redone:
            _discard(folder / JOURNAL, redone)
        manifest = _Manifest(FORMAT, version("vbl-bs"), entries)
        with atomic(folder / MANIFEST) as draft:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
        with (folder / JOURNAL).open("a+", encoding="ascii", errors="replace") as file:
            yield Journal(file)


def check_names(redo: Collection[str], folders: Iterable[Path]) -> None:
    """Refuse a name that is neither the label nor the algorithm of a curve in ``folders``."""
    held = [entry for folder in folders if redo for entry in _read_manifest(folder).values()]
    for name in redo:
        if held and not any(_is_named(entry, [name]) for entry in held):
            known = {word for entry in held for word in (entry.label, entry.settings["algorithm"])}
            raise unknown("curve to redo", name, known)


def make_folder(folder: Path, mark: str, outputs: Iterable[str]) -> None:
    """Create ``folder``. Without our ``mark`` in it, files named as ``outputs`` are not ours."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {folder} ({error.strerror}): choose another"
        ) from None
    for name in () if (folder / mark).exists() else outputs:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} is not a sweep's, and would be lost: use a new folder"
            )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(f"a sweep is running in {folder}: wait, or use a new folder") from None
        yield


def _read_manifest(folder: Path) -> dict[str, _Entry]:
    path = folder / MANIFEST
    if not path.exists():
        if (folder / JOURNAL).exists():
            raise InputError(f"{path} is missing, so the journal is of no use: use a new folder")
        return {}
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        manifest = msgspec.convert(fields, _Manifest) if fields.get("format") == FORMAT else None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged ({error}): use a new folder") from None
    if manifest is None:
        found = fields.get("format")
        raise InputError(f"{path} has format {found}, and only {FORMAT} is read: use a new folder")
    if manifest.version != version("vbl-bs"):
        raise InputError(f"{folder} holds results of vbl-bs {manifest.version}: use a new folder")
    return manifest.cases


def _is_named(entry: _Entry, names: Collection[str]) -> bool:
    return any(is_named(name, entry.label, entry.settings["algorithm"]) for name in names)


def _mismatch(folder: Path, held: _Entry, entries: Iterable[_Entry]) -> str:
    """Name what sets a stored case apart from the nearest of the new ones."""

    def differences(entry: _Entry) -> list[str]:
        old, new = held.settings, entry.settings
        return [
            f"{key} was {old.get(key, 'unset')} and is now {new.get(key, 'unset')}"
            for key in sorted(old.keys() | new.keys())
            if old.get(key) != new.get(key)
        ]

    nearest = min(entries, key=lambda entry: (entry.label != held.label, len(differences(entry))))
    return (
        f"{folder} holds results from other settings ({'; '.join(differences(nearest))}): "
        f"use a new folder, or discard that curve's with --redo {held.label!r}"
    )


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line of a journal, after the key that it begins with."""
    if path.exists():
        with path.open(encoding="ascii", errors="replace") as file:
            yield from ((line[2:].partition('"')[0], line) for line in file)


def _scored(path: Path) -> set[str]:
    return {key for key, _ in _lines(path)}


def _discard(path: Path, keys: set[str]) -> None:
    with atomic(path) as draft, draft.open("w", encoding="ascii", errors="replace") as file:
        file.writelines(line for key, line in _lines(path) if key not in keys)
