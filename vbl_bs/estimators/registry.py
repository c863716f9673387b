"""Algorithms by name: the built-in ones, entry points, and plug-ins loaded at launch."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import TypeVar

from vbl_bs.errors import InputError, unknown
from vbl_bs.estimators.node import Node

DEFAULT = "dvbl"
ENTRY_POINTS = "vbl_bs.algorithms"

_BUILT_IN = {
    "dvbl-plus": "dvbl_plus:DvblPlus",
    "dvbl": "dvbl:Dvbl",
    "cvbl": "cvbl:Cvbl",
    "sbl": "sbl:Sbl",
    "msbl": "rivals.msbl:Msbl",
    "fb-dsbl": "rivals.fb_dsbl:FbDsbl",
    "cb-dsbl": "rivals.cb_dsbl:CbDsbl",
    "dcomp": "rivals.dcomp:Dcomp",
    "dcsp": "rivals.dcsp:Dcsp",
    "drl1": "rivals.drl1:Drl1",
    "jomp": "rivals.jomp:Jomp",
    "vem": "rivals.vem:Vem",
    "ag-sbl": "rivals.ag_sbl:AgSbl",
    "weighted-l1": "rivals.weighted_l1:WeightedL1",
}
_registered: dict[str, type[Node]] = {}
plugins: list[str] = []  # those loaded here, so that other processes can load the same

N = TypeVar("N", bound=type[Node])


def canonical(name: str) -> str:
    """A name as the registry spells it."""
    return name.strip().lower().replace("_", "-")


def register(name: str) -> Callable[[N], N]:
    """A class decorator that makes a ``Node`` available as ``algorithm=name``."""
    if canonical(name) in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in algorithm: register yours under another name")

    def add(node: N) -> N:
        _registered[canonical(name)] = node
        return node

    return add


def names() -> list[str]:
    """Every algorithm that this process can run."""
    return list(dict.fromkeys([*_BUILT_IN, *_installed(), *_registered]))


def lookup(name: str) -> type[Node]:
    """The node class of an algorithm, imported on first use."""
    key = canonical(name)
    if key in _registered:
        return _registered[key]
    target = f"vbl_bs.estimators.{_BUILT_IN[key]}" if key in _BUILT_IN else _installed().get(key)
    if target is None:
        raise unknown("algorithm", name, names())
    node: type[Node] = resolve_name(target)
    return node


def load_plugin(source: str | PathLike[str]) -> None:
    """Run a ``.py`` file, or import a module, so that its algorithms register."""
    is_file = Path(source).suffix == ".py"
    name = str(Path(source).resolve() if is_file else source)
    if name in plugins:
        return
    try:
        _run_file(name) if is_file else import_module(name)
    except Exception as error:
        raise InputError(
            f"plug-in {source} did not load ({type(error).__name__}: {error}): "
            "give a working .py file or an importable module"
        ) from error
    plugins.append(name)


def _run_file(path: str) -> None:
    spec = spec_from_file_location(f"vbl_bs_plugin_{len(plugins)}", path)
    assert spec and spec.loader  # noqa: PT018
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)


@cache
def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    return {canonical(point.name): point.value for point in entry_points(group=ENTRY_POINTS)}
