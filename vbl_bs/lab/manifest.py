"""What a sweep's folder says of its cases, and which of today's cases they are."""

from collections.abc import Collection, Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from vbl_bs.errors import InputError
from vbl_bs.estimators.registry import canonical
from vbl_bs.files.paths import write_whole
from vbl_bs.lab.cases import CONTENTS, Case, plain

FORMAT = 1

# What a key that was left out meant in a release, where it means something else today.
_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "0.1.0": {"bits": 7, "subband_pilots": "same"},
    "0.2.0": {"subband_pilots": "same"},
}


@cache
def this_release() -> str:
    return version("vbl-bs")


class Entry(msgspec.Struct):
    """A stored case. Its settings are those that were given, so a new key changes none."""

    label: str
    settings: dict[str, Any]
    release: str = ""  # that ran its trials; by default the manifest's

    def is_named(self, names: Collection[str]) -> bool:
        """Users name a curve by its label or by its algorithm."""
        return self.label in names or self.settings["algorithm"] in map(canonical, names)

    def differences(self, case: Case) -> list[str]:
        """In words. A former default may have been written out since, or not."""
        old, new = {key: plain(value) for key, value in self.settings.items()}, case.settings
        for key, default in _FORMER_DEFAULTS.get(self.release, {}).items():
            if key in new:
                old.setdefault(key, default)
        unrecorded = {key for key in new.keys() - old.keys() if key.startswith(CONTENTS)}
        return [
            f"{key} was {old.get(key, 'unset')} and is now {new.get(key, 'unset')}"
            for key in sorted((old.keys() | new.keys()) - unrecorded)
            if old.get(key) != new.get(key)
        ]

    def renewed(self, case: Case) -> "Entry":
        """With the label that ``case`` has now, and any digests that its release did not take."""
        digests = {key: value for key, value in case.settings.items() if key.startswith(CONTENTS)}
        return Entry(case.label, self.settings | digests, self.release)


class Manifest(msgspec.Struct):
    format: int
    version: str
    cases: dict[str, Entry]  # by the keys that they have in the journal
    outputs: tuple[str, ...] = ("results.csv", "trials.csv", "plot.png")  # the files we wrote
    defaults: dict[str, Any] = {}  # in this folder, for keys that its study leaves out


def read_manifest(path: Path) -> Manifest:
    if not path.exists():
        return Manifest(FORMAT, this_release(), {}, ())
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if (found := fields.get("format")) != FORMAT:
            raise InputError(f"{path} has format {found}, not {FORMAT}: use a new folder")
        manifest = msgspec.convert(fields, Manifest)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged ({error}): use a new folder") from None
    for entry in manifest.cases.values():
        entry.release = entry.release or manifest.version
    return manifest


def kept_defaults(manifest: Manifest) -> dict[str, Any]:
    """The pilots that a folder began with, so that its new and redone curves meet the same."""
    began_alike = any(
        entry.release in _FORMER_DEFAULTS
        and "subband_pilots" not in entry.settings
        and entry.settings.keys() & {"subbands", "channels"}
        for entry in manifest.cases.values()
    )
    return {"subband_pilots": "same"} if began_alike else manifest.defaults


def write_manifest(path: Path, entries: dict[str, Entry], outputs: Iterable[str]) -> None:
    defaults = kept_defaults(read_manifest(path))
    manifest = Manifest(FORMAT, this_release(), entries, tuple(sorted(outputs)), defaults)
    write_whole(path, msgspec.json.format(msgspec.json.encode(manifest)))


def match(stored: dict[str, Entry], cases: list[Case]) -> dict[str, Case]:
    """By its key, the case that each stored one is today. Those that are none are left out."""
    by_key = {case.key: case for case in cases}
    free = {key: case for key, case in by_key.items() if key not in stored}
    matches = {}
    for key, entry in stored.items():
        candidates = [by_key[key]] if key in by_key else free.values()
        if case := next((case for case in candidates if not entry.differences(case)), None):
            matches[key] = case
            free.pop(case.key, None)
    return matches


def mismatch(entry: Entry, cases: Iterable[Case]) -> str:
    """What sets a stored case apart from the nearest of ``cases``."""
    nearest = min(cases, key=lambda case: (case.label != entry.label, len(entry.differences(case))))
    return "; ".join(entry.differences(nearest))
