"""A sweep's folder: the settings of its cases, and a journal of every finished trial."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from vbl_bs.errors import InputError, unknown
from vbl_bs.files.paths import locked, write_whole
from vbl_bs.lab import manifest
from vbl_bs.lab.cases import Case
from vbl_bs.lab.manifest import Entry
from vbl_bs.lab.trial import Record

MANIFEST, JOURNAL = "sweep.json", "journal.jsonl"
SUMMARY, TRIALS, PLOT = "results.csv", "trials.csv", "plot.png"
MARKDOWN, LATEX = "table.md", "table.tex"

Scores = dict[tuple[str, int], dict[str, float]]  # by a case's key and a trial's number


def outputs(formats: Iterable[str]) -> list[str]:
    """The files that a sweep makes of its journal, with its plot in further ``formats``."""
    plots = dict.fromkeys([PLOT, *(f"plot.{suffix}" for suffix in formats)])
    return [SUMMARY, TRIALS, MARKDOWN, LATEX, *plots]


class Journal:
    """One line for each case in each trial. A line that a crash cut short is run again."""

    def __init__(self, file: TextIO, stored_keys: dict[str, str], closed: dict[str, str]) -> None:
        self.scores: Scores = {}
        self.closed = closed  # by a case's key, the other release whose trials its curve holds
        self._file, self._stored_keys = file, stored_keys
        case_keys = {stored: key for key, stored in stored_keys.items()}
        file.seek(0)
        line = "\n"
        for line in file:
            try:
                key, trial, scores = json.loads(line)
                self._keep(Record(case_keys[key], trial, scores))
            except (ValueError, TypeError, KeyError):
                continue
        if not line.endswith("\n"):
            file.write("\n")

    def has(self, case: Case, trial: int, metrics: Iterable[str]) -> bool:
        return self.scores.get((case.key, trial), {}).keys() >= set(metrics)

    def add(self, records: list[Record]) -> None:
        stored = (record._replace(key=self._stored_keys[record.key]) for record in records)
        self._file.write("".join(json.dumps(record) + "\n" for record in stored))
        self._file.flush()
        for record in records:
            self._keep(record)

    def _keep(self, record: Record) -> None:
        self.scores.setdefault((record.key, record.trial), {}).update(record.scores)


@contextmanager
def open_journal(
    folder: Path, cases: list[Case], redo: Collection[str], written: Collection[str]
) -> Iterator[Journal]:
    """The journal of ``folder``, if all that it holds belongs to ``cases``.

    Results of the curves or algorithms that ``redo`` names are discarded first. ``written``
    names the files that the caller will write there.
    """
    ours = _read_manifest(folder).outputs
    make_folder(folder, [name for name in written if name not in ours])
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / ".lock"))
        except TimeoutError:
            raise InputError(f"a sweep is running in {folder}: wait, or use a new folder") from None
        held, scored = _read_manifest(folder).cases, {key for key, _ in _lines(folder / JOURNAL)}
        kept = {key: held[key] for key in held if key in scored and not held[key].is_named(redo)}
        matches = manifest.match(kept, cases)
        for key in sorted(kept.keys() - matches.keys()):
            raise InputError(
                f"{folder} holds results from other settings "
                f"({manifest.mismatch(kept[key], cases)}): use a new folder, or discard that "
                f"curve's with --redo {kept[key].label!r}"
            )
        stored_keys = {c.key: c.key for c in cases} | {c.key: key for key, c in matches.items()}
        closed = _closed(cases, {case.key: kept[key] for key, case in matches.items()})
        if redone := (scored & held.keys()) - kept.keys():
            lines = (line for key, line in _lines(folder / JOURNAL) if key not in redone)
            write_whole(folder / JOURNAL, "".join(lines))
        release = manifest.this_release()
        entries = {stored_keys[c.key]: Entry(c.label, c.settings, release) for c in cases}
        entries |= {key: kept[key].renewed(case) for key, case in matches.items()}
        manifest.write_manifest(folder / MANIFEST, entries, {*ours, *written})
        with (folder / JOURNAL).open("a+", encoding="ascii", errors="replace") as file:
            yield Journal(file, stored_keys, closed)


def _closed(cases: list[Case], stored: dict[str, Entry]) -> dict[str, str]:
    """The cases of curves that another release began, with that release. They take no trials."""
    firsts: dict[str, Entry] = {}
    for case in cases:
        if (entry := stored.get(case.key)) is None:
            continue
        if (first := firsts.setdefault(case.label, entry)).release != entry.release:
            raise InputError(
                f"{case.label} would mix trials of vbl-bs {first.release} and {entry.release}: "
                f"label them apart, or use --redo {first.label!r} --redo {entry.label!r}"
            )
    here = manifest.this_release()
    others = {label: entry.release for label, entry in firsts.items() if entry.release != here}
    return {case.key: others[case.label] for case in cases if case.label in others}


def check_names(redo: Collection[str], folders: Iterable[Path]) -> None:
    """Refuse a name that is neither the label nor the algorithm of a curve in ``folders``."""
    held = [entry for folder in folders if redo for entry in _read_manifest(folder).cases.values()]
    for name in redo:
        if held and not any(entry.is_named([name]) for entry in held):
            known = {word for entry in held for word in (entry.label, entry.settings["algorithm"])}
            raise unknown("curve to redo", name, known)


def make_folder(folder: Path, new_files: Iterable[str]) -> None:
    """Create ``folder``. Any of ``new_files`` that it holds already is the user's own."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {folder} ({error.strerror}): choose another"
        ) from None
    for name in new_files:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} is not a sweep's, and would be lost: move it, or use a new folder"
            )


def _read_manifest(folder: Path) -> manifest.Manifest:
    path = folder / MANIFEST
    if (folder / JOURNAL).exists() and not path.exists():
        raise InputError(f"{path} is missing, so the journal is of no use: use a new folder")
    return manifest.read_manifest(path)


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line of a journal, after the key that it begins with."""
    if path.exists():
        with path.open(encoding="ascii", errors="replace") as file:
            yield from ((line[2:].partition('"')[0], line) for line in file)
