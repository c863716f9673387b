"""How algorithms are drawn, the same in every figure."""

from collections.abc import Iterable
from itertools import cycle
from typing import NamedTuple


class Style(NamedTuple):
    colour: str
    marker: str


STYLES = {
    "dvbl-plus": Style("#d7191c", "o"),
    "dvbl": Style("#0b5cad", "s"),
    "cvbl": Style("#17b0c9", "D"),
    "sbl": Style("#1a9641", "^"),
    "msbl": Style("#f28e00", "v"),
    "fb-dsbl": Style("#7b3294", "P"),
    "cb-dsbl": Style("#e864b0", "X"),
    "dcomp": Style("#8c510a", "<"),
    "dcsp": Style("#a8a800", ">"),
    "drl1": Style("#00796b", "p"),
    "jomp": Style("#c49a6c", "h"),
    "vem": Style("#9f86e0", "d"),
    "ag-sbl": Style("#880e4f", "*"),
    "weighted-l1": Style("#607d3b", "H"),
    "ls": Style("#5d6d7e", "1"),
    "lmmse": Style("#2e86c1", "2"),
    "omp": Style("#239b56", "4"),
    "etype2": Style("#1b1464", "8"),
    "oracle-ls": Style("#000000", "x"),
    "genie-lmmse": Style("#777777", "+"),
    "perfect": Style("#aaaaaa", "."),
}
_SPARE = (("#ff00ff", "3"), ("#00c853", "|"), ("#304ffe", "_"), ("#ffab00", "o"), ("#37474f", "s"))


def styles_of(algorithms: Iterable[str]) -> dict[str, Style]:
    """Users' own algorithms take the spare styles in turn."""
    spare = cycle(_SPARE)
    return {a: STYLES.get(a) or Style(*next(spare)) for a in dict.fromkeys(algorithms)}
