"""A sweep's config: a run config, with the settings to vary and what to measure and draw."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from vbl_bs.errors import InputError, unknown
from vbl_bs.estimators import registry
from vbl_bs.files.config import PATH_KEYS, leaves, qualify, read_toml, spelled
from vbl_bs.lab.metrics import METRICS
from vbl_bs.validation import validated

Trials = Annotated[int, Meta(ge=1, le=1_000_000)]
Level = Annotated[float, Meta(ge=-1e100, le=1e100)]
Table = dict[str, Any]
# The keys with which a curve chooses its own look, and matplotlib's names for them.
LOOKS = {"colour": "color", "color": "color", "marker": "marker", "dash": "linestyle"}


class Plot(Struct, frozen=True, kw_only=True):
    """What to draw. docs/sweeps.md describes each field."""

    x: str | None = None  # a varied setting or a metric; by default the first setting
    y: str | list[str] = "nmse_db"  # a panel for each metric
    panels: str | None = None  # a panel for each value of this setting
    x_label: str = ""
    y_label: str = ""
    log_x: bool = False
    floor: Level | None = None  # the bottom of the y axis
    least: str | None = None  # draw the least value of this setting at which y falls to ``level``
    level: Level = -10.0
    width: Annotated[float, Meta(ge=2, le=40)] | None = None  # in inches, with type for print
    title: bool = True
    font: Literal["sans", "serif"] = "sans"
    math: bool = False  # whether text between dollar signs is mathematics

    @property
    def metrics(self) -> list[str]:
        return [spelled(name) for name in as_list(self.y)]


class Claim(Struct, frozen=True, forbid_unknown_fields=True):
    """What a source says of a figure, and whether that reproduces."""

    claim: str
    verdict: str


class Study(Struct, frozen=True, kw_only=True):
    """Every curve runs at every point. ``shared`` holds the keys of a run config."""

    title: str = ""
    caption: str = ""
    claims: list[Claim] = []
    trials: Trials = 20
    quick_trials: Trials = 3
    metrics: tuple[str, ...] = ("nmse_db", "rounds", "message_bytes")
    baseline: str | None = None  # the curve to compare the others with
    plugins: list[str] = []
    grid: Table = {}  # every combination of these lists
    along: Table = {}  # lists that advance together
    curves: list[Table] = []
    plot: Plot = Plot()
    shared: Table = {}
    folder: str = "."  # to which its paths are relative

    @classmethod
    def load(cls, path: Path, overrides: Mapping[str, Any] | None = None) -> Study:
        """Read a config, apply ``overrides``, and load the plug-ins that it names."""
        if not (shared := read_toml(path)):
            raise InputError(f"{path} has no settings: add some, such as a [grid] of lists")
        own = take(shared, STUDY_KEYS)
        if not all(isinstance(own.get(key, {}), dict) for key in ("grid", "along", "plot")):
            raise InputError("grid, along and plot are tables: write [grid], and keys under it")
        own |= {"shared": flatten(shared), "folder": str(path.parent)}
        own |= {key: flatten(own.get(key, {})) for key in ("grid", "along")}
        plot = own.get("plot", {})
        own["plot"] = take(plot, Plot.__struct_fields__) | plot
        for key, value in (overrides or {}).items():
            _override(own, key, value)
        own["grid"] |= take_lists(own["shared"], own["grid"] | own["along"])
        own["plot"] = validated(own["plot"], Plot, "plot key")
        own |= {key: as_list(own[key]) for key in ("metrics", "plugins") if key in own}
        study = validated(own, cls, "sweep key")
        for name in study.measured:
            if name not in METRICS:
                raise unknown("metric", name, METRICS)
        for plugin in study.plugins:
            registry.load_plugin(path.parent / plugin if plugin.endswith(".py") else plugin)
        return study

    @property
    def measured(self) -> list[str]:
        """The metrics that are asked for or drawn."""
        on_x = METRICS.keys() & {spelled(self.plot.x or "")}
        return list(dict.fromkeys([*self.plot.metrics, *on_x, *map(spelled, self.metrics)]))


STUDY_KEYS = tuple(key for key in Study.__struct_fields__ if key not in ("shared", "folder"))


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def take(table: Table, names: Collection[str]) -> Table:
    """Remove from ``table`` the keys that spell one of ``names``, and return them."""
    taken: Table = {}
    for key in [key for key in table if spelled(key) in names]:
        _set_once(taken, spelled(key), table.pop(key))
    return taken


def take_lists(settings: Table, varied: Collection[str]) -> Table:
    """Remove and return the lists that stand for several values of a setting: each is an axis."""
    lists = {k: v for k, v in settings.items() if isinstance(v, list) and not _is_one_value(k, v)}
    for key in lists:
        if key in varied:
            raise InputError(f"{key} has two lists of values: keep one")
        del settings[key]
    return lists


def column(key: str) -> str:
    """The short name of a setting, however it was written: "scenario.SNR-dB" is "snr_db"."""
    full = qualify(key)
    short = full.partition(".")[2] or full
    return short if qualify(short) == full else full


def flatten(tables: Mapping[str, Any]) -> Table:
    """Nested tables as one, keyed by short names."""
    flat: Table = {}
    for key, value in leaves(tables):
        _set_once(flat, column(key), value)
    return flat


def _set_once(table: Table, key: str, value: Any) -> None:
    if key in table:
        raise InputError(f"{key} is set twice: keep one")
    table[key] = value


def _is_one_value(key: str, value: list[Any]) -> bool:
    """Several faults, or an adjacency matrix."""
    return key == "faults" or (key == "graph" and all(isinstance(row, list) for row in value))


def _override(own: Table, key: str, value: Any) -> None:
    head, _, rest = key.partition(".")
    table = spelled(head)
    if table == "plot" and rest:
        own["plot"][spelled(rest)] = value
    elif table in ("grid", "along") and rest:
        own[table][column(rest)] = _from_here(column(rest), value)
    elif table in ("grid", "along", "plot"):
        raise InputError(f"{key} is a table: set one of its keys, as in {key}.KEY")
    elif spelled(key) in STUDY_KEYS:
        own[table] = value
    else:
        name = column(key)
        if name in own["along"]:
            raise InputError(f"{key} is varied with other settings: give a list as along.{key}")
        own["grid" if name in own["grid"] else "shared"][name] = _from_here(name, value)


def _from_here(name: str, value: Any) -> Any:
    """A path on the command line is relative to the working folder, and not to the config."""
    if name not in (*PATH_KEYS, "keys") or str(value).startswith("sample:"):
        return value
    if isinstance(value, list):
        return [_from_here(name, entry) for entry in value]
    return str(Path(str(value)).expanduser().absolute())
