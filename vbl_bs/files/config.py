"""The settings of a run: a TOML file, with overrides from the command line or a sweep."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from vbl_bs import limits
from vbl_bs.errors import InputError, unknown
from vbl_bs.files.paths import find_config
from vbl_bs.signal.scenario import Scenario
from vbl_bs.validation import validated

_TABLES = ("scenario", "files", "estimator", "station")
PATH_KEYS = ("channels", "pilot_file", "dictionary", "train", "uplink", "calibration")  # of [files]
_PATHS = (*(f"files.{key}" for key in PATH_KEYS), "station.keys")

Choice = int | str | list[int | str]  # a part of an axis


class Files(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The user's own data, and how to read them."""

    channels: str | None = None  # true channels, in place of a simulated cell
    pilot_file: str | None = None
    dictionary: str | None = None
    train: str | None = None  # other channels of the site
    train_axes: str | None = None
    uplink: str | None = None  # the users' channels at another carrier
    uplink_axes: str | None = None
    calibration: str | None = None  # a result with the ports to start from
    layout: str | None = None
    axes: str | None = None
    pilot_axes: str | None = None
    ports: str | None = None  # the order of a panel's ports, slowest first
    variables: dict[str, str] = {}  # the file's name for R, Q, H and the rest
    select: dict[str, Choice] = {}
    conjugate: str | None = None  # some of R, Q, dictionary and uplink
    domain: str | None = None  # angle, delay or both, if H is stored there
    offset: float | str | None = None  # that was added to H


class Station(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where the nodes run."""

    pus: Annotated[int, Meta(ge=0, le=limits.LIMITS["PUs"])] = 4  # 0 is in this process
    connect: str | None = None
    keys: str | None = None
    patience: Annotated[float, Meta(gt=0, le=1e6)] = 10  # a float would not be omitted once pickled


class Config(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """``scenario`` and ``estimator`` hold only the keys that were set."""

    frames: Annotated[int, Meta(ge=1)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    scenario: dict[str, Any] = {}
    files: Files = Files()
    estimator: dict[str, Any] = {}  # checked by station.settings.Settings.parse
    station: Station = Station()

    @classmethod
    def load(
        cls,
        name: str | Path | None,
        overrides: Mapping[str, Any] = {},
        defaults: Mapping[str, Any] = {},
    ) -> Config:
        """From a file or a shipped config. None is the paper's scenario."""
        if name is None:
            return cls.parse({}, overrides, None, defaults)
        path = find_config(name)
        if not (tables := read_toml(path)):
            raise InputError(f"{path} has no settings: add some, or leave it out for the defaults")
        return cls.parse(tables, overrides, path.parent, defaults)

    @classmethod
    def parse(
        cls,
        tables: Mapping[str, Any],
        overrides: Mapping[str, Any] = {},
        folder: Path | None = None,
        defaults: Mapping[str, Any] = {},
    ) -> Config:
        """Keys may be nested, dotted or bare. Paths in ``tables`` are relative to ``folder``."""
        values: dict[str, Any] = {}
        for key, value in leaves(tables):
            if (key := qualify(key)) in values:
                raise InputError(f"{key} is set twice: keep one")
            is_path = key in _PATHS and isinstance(value, str) and not value.startswith("sample:")
            values[key] = (
                str((folder / Path(value).expanduser()).absolute()) if folder and is_path else value
            )
        for key, _ in leaves(overrides):  # array and a few more may also be the estimator's
            values.pop(f"estimator.{spelled(key)}", None)
        nested = _nested(_qualified(defaults) | values | _qualified(overrides))
        nested["files"] = validated(nested.get("files", {}), Files, "files key")
        nested["station"] = validated(nested.get("station", {}), Station, "station key")
        config = validated(nested, cls, "key")
        for key in config.scenario.keys() - set(Scenario.__struct_fields__):
            raise unknown("scenario key", key, Scenario.__struct_fields__)
        return config


_HOMES = {"frames": "frames", "seed": "seed"} | {
    key: f"{table}.{key}"
    for table, kind in (("scenario", Scenario), ("files", Files), ("station", Station))
    for key in kind.__struct_fields__
}
BARE_KEYS = tuple(_HOMES)


def read_toml(path: Path) -> dict[str, Any]:
    """The tables of a TOML file."""
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        # In ASCII, a typographic quote or a no-break space shows for what it is.
        line = " in " + ascii(text.split("\n")[int(place[1]) - 1][:80]) if place else ""
        raise InputError(
            f"{path} is not valid TOML: {error}{line}. Write key = value, with a point in numbers, "
            "and text or paths in 'single quotes'"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}): check the file") from None


def spelled(name: str) -> str:
    """A key or a metric as it is known, whatever its case and dashes."""
    return name.strip().lower().replace("-", "_")


def qualify(key: str) -> str:
    """The dotted form of a key. A bare key that no other table has is the estimator's."""
    head, dot, rest = key.strip().partition(".")
    head = spelled(head)
    if head in _TABLES:
        if not dot:
            raise InputError(f"{head} is a table: set one of its keys, as in {head}.KEY")
        name, dot, entry = rest.partition(".")
        return f"{head}.{spelled(name)}{dot}{entry}"
    if dot and head not in ("variables", "select"):
        raise unknown("table", head, _TABLES)
    return _HOMES.get(head, f"estimator.{head}") + dot + rest


def _qualified(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {qualify(key): value for key, value in leaves(keys)}


def leaves(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested tables, under its dotted key."""
    for key, value in tables.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *tables, name = key.split(".", 2)
        place = nested
        for table in tables:
            if not isinstance(place := place.setdefault(table, {}), dict):
                raise InputError(f"{table} is set both as a value and as a table: keep one")
        place[name] = value
    return nested
