"""Whether a plug-in's ``while`` loop is on its way to an end, as seen from another thread.

No test can be sure of that. A loop is believed for as long as two things that it compares, such as
an error and a tolerance, a counter and its limit or two iterates, come closer than ever before.
"""

import ast
import linecache
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from inspect import getattr_static, ismemberdescriptor
from itertools import combinations
from types import FrameType
from typing import Any

import numpy as np


class LoopWatch:
    """Looks at the main thread now and then."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._place: list[Any] = []
        self._closest: dict[object, float] = {}

    def advancing(self) -> bool:
        """False if it is in the same ``while`` loop as at the last look, and no nearer its end."""
        earlier, self._place = self._place, _open_loop()
        if not self._place or list(map(id, self._place)) != list(map(id, earlier)):
            self._closest = {}
            return True
        gaps = _gaps(*self._place[-2:])
        closer = {pair: gap for pair, gap in gaps if 0 < gap < self._closest.get(pair, math.inf)}
        self._closest |= closer
        return bool(closer)


def _open_loop() -> list[Any]:
    """A plug-in's outermost running ``while`` loop, or nothing if there is none.

    It is known by the variables of the ``for`` loops around it, its call and its syntax tree.
    """
    found: list[Any] = []
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    calls: list[FrameType] = []
    while frame and frame.f_globals.get("__name__") != "pu.worker":
        calls.append(frame)
        frame = frame.f_back
    for call in filter(_is_plugin, reversed(calls)):
        line = call.f_lineno or 0
        for loop in _loops(call.f_code.co_filename):
            if call.f_code.co_firstlineno <= loop.lineno <= line <= (loop.end_lineno or 0):
                if isinstance(loop, ast.While):
                    return [*found, call, loop]
                names = (n.id for n in ast.walk(loop.target) if isinstance(n, ast.Name))
                found += map(call.f_locals.get, names)
    return []


def _is_plugin(call: FrameType) -> bool:
    package = call.f_globals.get("__name__", "").partition(".")[0]
    return package not in {"vbl_bs", "numpy", "scipy", *sys.stdlib_module_names}


@cache
def _loops(path: str) -> list[ast.While | ast.For]:
    """A file's loops, the outer ones first."""
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except SyntaxError:  # it is being edited
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.While | ast.For)]


def _gaps(call: FrameType, loop: ast.While) -> Iterator[tuple[object, float]]:
    """The distance between each two numbers or arrays that one of the loop's comparisons names."""
    names = call.f_globals | dict(call.f_locals)
    for comparison in (node for node in ast.walk(loop) if isinstance(node, ast.Compare)):
        values = {node: _value(node, names) for node in ast.walk(comparison)}
        numbers = [n for n in values if isinstance(values[n], int | float | np.number | np.ndarray)]
        for a, b in combinations(numbers, 2):
            with suppress(ArithmeticError, TypeError, ValueError), np.errstate(all="ignore"):
                if np.shape(values[a]) == np.shape(values[b]):
                    yield (a, b), float(np.sum(abs(values[a] - values[b])))


def _value(node: ast.AST, names: dict[str, Any]) -> Any:
    """That of a constant, a variable or an attribute. No function is called to find it."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names.get(name)
        case ast.Attribute(owner, name):
            found = getattr_static(holder := _value(owner, names), name, None)
            return getattr(holder, name, None) if ismemberdescriptor(found) else found
    return None
