"""Algorithms by name: the built-in ones, entry points, and plug-ins loaded at launch."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import TypeVar
from zlib import crc32

from vbl_bs.errors import InputError, unknown
from vbl_bs.estimators.function import node_of
from vbl_bs.estimators.node import Node

DEFAULT = "dvbl-plus"
ENTRY_POINTS = "vbl_bs.algorithms"

_BUILT_IN = {
    "dvbl-plus": "dvbl_plus.node:DvblPlus",
    "dvbl": "dvbl:Dvbl",
    "cvbl": "cvbl:Cvbl",
    "ls": "rivals.linear:Ls",
    "lmmse": "rivals.linear:Lmmse",
    "kalman": "rivals.kalman:Kalman",
    "omp": "rivals.omp:Omp",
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
_sources: dict[str, bytes] = {}  # each plug-in file, as it last ran
_digests: dict[type[Node], bytes] = {}  # of the plug-in file that each node came from
plugins: list[str] = []  # those loaded here, so that other processes can load the same
_resolved = cache(resolve_name)

N = TypeVar("N", bound=Callable[..., object])


def canonical(name: str) -> str:
    """A name as the registry spells it."""
    return name.strip().lower().replace("_", "-")


def register(name: str) -> Callable[[N], N]:
    """A decorator that makes a function or a ``Node`` class available as ``algorithm=name``."""
    if not isinstance(name, str) or not name.strip():
        raise InputError('register needs a name: write @vbl_bs.register("my-estimator")')
    if canonical(name) in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in algorithm: register yours under another name")

    def add(node: N) -> N:
        _registered[canonical(name)] = _checked(name, node)
        return node

    return add


def names() -> list[str]:
    """Every algorithm that this process can run."""
    return list(dict.fromkeys([*_BUILT_IN, *_installed(), *_registered]))


def digests() -> dict[str, bytes]:
    """For each algorithm from a plug-in file, what tells that file from another version of it."""
    return {name: _digests[node] for name, node in _registered.items() if node in _digests}


def lookup(name: str) -> type[Node]:
    """The node class of an algorithm, imported on first use."""
    key = canonical(name)
    if key in _registered:
        return _registered[key]
    if key in _BUILT_IN:
        node: type[Node] = _resolved(f"vbl_bs.estimators.{_BUILT_IN[key]}")
        return node
    if key not in _installed():
        raise unknown("algorithm", name, names())
    with _loading(f"entry point {key} = {_installed()[key]}", "repair or remove its package"):
        return _checked(key, resolve_name(_installed()[key]))


def load_plugin(source: str | os.PathLike[str]) -> None:
    """Run a ``.py`` file, or import a module, so that its algorithms register.

    A file runs again only if it has changed.
    """
    is_file = Path(source).suffix == ".py"
    name = str(Path(source).expanduser().resolve() if is_file else source)
    with _loading(f"plug-in {source}", "give a working .py file or an importable module"):
        _run_file(name, Path(name).read_bytes()) if is_file else import_module(name)
    if name not in plugins:
        plugins.append(name)


def _checked(name: str, node: object) -> type[Node]:
    if callable(node) and not isinstance(node, type):
        return node_of(node)
    if not (isinstance(node, type) and issubclass(node, Node)):
        raise InputError(
            f"algorithm {name!r} is no Node: give a function f(R, Q, noise_var), or a subclass of "
            "vbl_bs.estimators.node.Node"
        )
    if missing := sorted(node.__abstractmethods__):
        raise InputError(f"algorithm {name!r} is incomplete: define {' and '.join(missing)}")
    return node


@contextmanager
def _loading(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{what} did not load ({cause}): {remedy}") from error


def _run_file(path: str, code: bytes) -> None:
    if _sources.get(path) != code:
        module = ModuleType(f"vbl_bs_plugin_{crc32(os.fsencode(path)):x}")
        module.__file__, sys.modules[module.__name__] = path, module
        earlier = set(_registered.values())
        exec(compile(code, path, "exec"), vars(module))
        _sources[path] = code
        digest = sha256(b"\n".join(code.splitlines())).digest()  # whatever ends its lines
        _digests.update(dict.fromkeys(set(_registered.values()) - earlier, digest))


@cache
def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    return {canonical(point.name): point.value for point in entry_points(group=ENTRY_POINTS)}
