"""The colour and the marker of each algorithm."""

from collections.abc import Iterable, Sequence

from vbl_bs.lab.labels import ALGORITHMS

# One of each hue: red, blue, cyan, green, orange, purple, pink, brown and olive.
_COLOURS = "#d7191c #0b5cad #17b0c9 #1a9641 #f28e00 #7b3294 #e864b0 #8c510a #b5b500".split()  # noqa: SIM905
_MARKERS = "osD^vPX<>p*"
_BOUNDS = {"oracle-ls": "#000000", "genie-lmmse": "#666666", "perfect": "#aaaaaa"}


def styles_of(algorithms: Iterable[str]) -> dict[str, dict[str, str]]:
    """Each has its place in the lists, and moves on if another in the figure has taken that."""
    present = dict.fromkeys(algorithms)
    styles: dict[str, dict[str, str]] = {}
    for place, name in enumerate(dict.fromkeys([*ALGORITHMS, *present])):
        if name in present:
            colour = _free(_COLOURS, place, [style["color"] for style in styles.values()])
            marker = _free(_MARKERS, place, [style["marker"] for style in styles.values()])
            styles[name] = {"color": _BOUNDS.get(name, colour), "marker": marker}
    return styles


def _free(choices: Sequence[str], place: int, taken: list[str]) -> str:
    start = place % len(choices)
    return min([*choices[start:], *choices[:start]], key=taken.count)
