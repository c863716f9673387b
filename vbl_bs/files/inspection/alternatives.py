"""Other readings, scored by how concentrated they make the channel. Only ``inspect`` asks."""

from itertools import permutations, product
from math import prod

import numpy as np

from vbl_bs.files.inspection.checks import Sample, conventions
from vbl_bs.files.inspection.concentration import concentration, some
from vbl_bs.files.reading import Advice, Reading
from vbl_bs.signal.algebra import Array, abs2, complex_normal
from vbl_bs.signal.axes import PANEL, Group, panel_sides, split_names

Sides = tuple[int, ...]  # of a panel, in the file's order. None at all stands for no DFT

_MARGIN_DB = 0.6  # A wrong panel loses 1 to 5 dB of coding gain, and 5 to 15 dB of NMSE
_DISTINCT = 4  # channels that it takes to tell arrays apart: one user may suit any by chance


def far_better(sample: Sample) -> Advice | None:
    """The first reading that is far ahead of the given one, or else what cannot be told."""
    tests = _convention, _dictionary, _array
    return next(filter(None, (test(sample) for test in tests if sample.links)), None)


def _gains(sample: Sample, sides: Sides, R: Array | None = None, Q: Array | None = None) -> Array:
    """Of rows of H, or without it of its least-squares estimate from a few subbands."""
    if sample.H is not None:
        return concentration(some(sample.H), *sides)
    R, Q = (sample.R, sample.Q) if R is None or Q is None else (R, Q)
    sounded = np.flatnonzero(R.any(axis=(0, 2, 3)) & Q.any(axis=(0, 2, 3)))[:4]
    R, Q = R[:, sounded], Q[:, sounded % Q.shape[1]]
    inverse = np.linalg.pinv(Q, rcond=0.1)
    white = complex_normal(np.random.default_rng(0), (*R.shape[:2], 32, Q.shape[-2]))
    return concentration(some(R @ inverse), *sides, noise=some(white @ Q @ inverse))


def _far_ahead(sample: Sample, leads: Array) -> bool:
    """Whether a reading's lead in dB, on each vector, is large and is no accident."""
    freedom = min(sample.Q.shape[2:]) if sample.H is None else sample.Q.shape[2]
    chance = 21 / np.sqrt(sample.links * freedom)
    return bool(leads.mean() > max(_MARGIN_DB, chance, 2.5 * leads.std() / np.sqrt(sample.links)))


def _own_sides(sample: Sample) -> Sides:
    source = sample.source
    if not (sides := panel_sides(source.array)):
        return () if source.array == "none" else (source.shape[3],)
    return tuple(sides[name] for name in split_names(source.port_names or PANEL) if sides[name] > 1)


def _convention(sample: Sample) -> Advice | None:
    """Without H, the right conjugates are those with which R shows plane waves."""
    if sample.H is not None:
        return None
    ways = conventions(sample)
    gains = np.array([_gains(sample, _own_sides(sample), R, Q).mean() for R, Q, _ in ways])
    best = int(np.argmax(gains > gains.max() - _MARGIN_DB))  # conj(H) is as good a channel as H
    return ways[best][2] if _far_ahead(sample, gains[best] - gains[0]) else None


def _dictionary(sample: Sample) -> Advice | None:
    if (dictionary := sample.source.dictionary) is None:
        return None
    rows = some(sample.R @ np.linalg.pinv(sample.Q, rcond=0.1) if sample.H is None else sample.H)
    atoms = dictionary / np.linalg.norm(dictionary, axis=0)
    own, other = (10 * np.log10(abs2(rows @ a).max(axis=1)) for a in (atoms, atoms.conj()))
    conjugate = ",".join(sorted(sample.source.conjugated ^ {"dictionary"}))
    advice = Advice("the dictionary's other conjugate fits the channel", {"conjugate": conjugate})
    return advice if _far_ahead(sample, other - own) else None


def _array(sample: Sample) -> Advice | None:
    """The panel in whose directions the channel is most concentrated."""
    source, own = sample.source, _own_sides(sample)
    if source.dictionary is not None or not own or source.shape[3] < 8 or sample.data.panel:
        return None
    unknown = Advice(f"cannot tell the array from these data, so it is taken as {source.array}")
    rows = some(sample.R if sample.H is None else sample.H)
    if len(rows) ** 2 / abs2(rows @ rows.conj().T / rows.shape[1]).sum() < _DISTINCT:
        return unknown
    panels = _panels(source.shape[3], panel_sides(source.array))
    gains = {sides: _gains(sample, sides) for sides in {*panels, own}}
    for sides in gains if len(own) > 1 else ():  # users seldom name the wrong panel
        gains[sides] -= 2 * _MARGIN_DB * (sorted(sides) != sorted(own))
    *rivals, best = sorted(gains, key=lambda sides: gains[sides].mean())
    if best == own and _far_ahead(sample, gains[own]):
        return None
    clear = all((gains[best] - gains[rival]).mean() > _MARGIN_DB for rival in rivals)
    if not (clear and _far_ahead(sample, gains[best] - np.maximum(gains[own], 0) - _MARGIN_DB)):
        return unknown
    known = {"array": source.array, "ports": source.port_names or ",".join(PANEL)}
    change = {key: value for key, value in panels[best].items() if value != known[key]}
    return Advice("the channel is far more concentrated on another array", change)


def _panels(antennas: int, given: Group) -> dict[Sides, Reading]:
    """Every panel with so many ports, named by the ``given`` sides if it can be, or as usual."""
    panels: dict[Sides, Reading] = {(antennas,): {"array": "ula"}}
    grids = [(p, antennas // (p * r), r) for p in (2, 1) for r in range(1, antennas // 2 + 1)]
    grids = [grid for grid in grids if prod(grid) == antennas and grid[1] > 1]
    grids.sort(key=lambda grid: (sorted(grid) != sorted(given.values()), grid[1] < grid[2]))
    for (pol, columns, rows), ports in product(grids, permutations(PANEL)):
        lengths = {"pol": pol, "col": columns, "row": rows}
        sides = tuple(lengths[name] for name in ports if lengths[name] > 1)
        array = f"upa:{columns}x{rows}" + "x2" * (pol == 2)
        panels.setdefault(sides, {"array": array, "ports": ",".join(ports)})
    return panels
