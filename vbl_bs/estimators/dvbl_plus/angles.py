"""Angles between those of the DFT: a finer dictionary, and smooth functions over it."""

from functools import lru_cache

import numpy as np
from scipy import fft

from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Grid

_SHORT = 16  # a side this short can afford three angles a bin, and others have two
_LONG = 160  # a line up to this long can afford three times as many again
_MAX_KNOTS = 256  # along one side: the lumps of a larger array are wider too
_PROBES = 8


def grid_of(sensing: Sensing) -> Grid:
    """The array's shape. Any basis but an array's DFT is read as a line."""
    return sensing.grid or (1, sensing.rows, 1)


def fine_grid(sensing: Sensing) -> Grid:
    """The shape of the finer dictionary, which only an array has."""
    polarisations, *sides = grid_of(sensing)
    columns, rows = (n * (3 if n <= _SHORT else 2) if n > 1 and sensing.grid else n for n in sides)
    return polarisations, columns, rows


def finest_grid(sensing: Sensing) -> Grid:
    """The shape for a lone path, whose error is mostly its distance from the nearest angle."""
    polarisations, columns, rows = shape = fine_grid(sensing)
    if min(columns, rows) > 1 or sensing.rows > _LONG:
        return shape
    return (polarisations, 3 * columns, 1) if columns > 1 else (polarisations, 1, 3 * rows)


def oversampled(sensing: Sensing, shape: Grid) -> Sensing:
    """Phi on a finer dictionary of that ``shape``, at the same pilot power."""
    if sensing.grid is None:
        return sensing
    pilots = fft.ifft2(sensing.Phi.reshape(*sensing.Phi.shape[:-1], *sensing.grid), norm="ortho")
    fine = fft.fft2(pilots, shape[1:], norm="ortho")
    return Sensing(fine.reshape(*sensing.Phi.shape[:-1], -1))


def to_grid(X: Array, sensing: Sensing, shape: Grid) -> Array:
    """The same channel in ``sensing``'s own basis: (..., a dictionary of ``shape``) -> (..., N)."""
    if sensing.grid is None:
        return X
    ports = fft.fft2(X.reshape(*X.shape[:-1], *shape), norm="ortho")
    coarse: Array = fft.ifft2(ports[..., : sensing.grid[1], : sensing.grid[2]], norm="ortho")
    return coarse.reshape(*X.shape[:-1], -1)


def probes(sensing: Sensing) -> Array | None:
    """Rows a, such that a^H x is the channel at a few antennas spread over the array."""
    if sensing.grid is None:
        return None
    count = min(_PROBES, sensing.rows)
    ports = np.zeros((count, sensing.rows), np.complex64)
    ports[np.arange(count), (np.arange(1, count + 1) * 0.618 % 1 * sensing.rows).astype(int)] = 1
    rows: Array = fft.ifft2(ports.reshape(-1, *sensing.grid), fine_grid(sensing)[1:], norm="ortho")
    return rows.reshape(count, -1)


def interpolate(values: Array, sensing: Sensing) -> Array:
    """A function of the N rows, at the D finer angles and pooled over polarisations: (..., D)."""
    values = values.reshape(*values.shape[:-1], *grid_of(sensing)).mean(axis=-3)
    for axis, side in zip((-2, -1), fine_grid(sensing)[1:], strict=True):
        if (ratio := side // values.shape[axis]) > 1:
            held = values.repeat(ratio, axis)
            values = np.mean([np.roll(held, -shift, axis) for shift in range(ratio)], axis=0)
    return np.reshape(values, (*values.shape[:-2], -1))


def neighbour_score(values: Array, sensing: Sensing) -> Array:
    """(B, N) -> (B,): how alike neighbouring rows are, in deviations above independent ones."""
    values = values - values.sum(axis=1, keepdims=True) / sensing.rows
    sides = _neighbours(grid_of(sensing))
    alike = sum(np.vecdot(values.take(neighbours, axis=1), values) for neighbours in sides)
    correlation = alike / (np.vecdot(values, values) + 1e-20)
    score: Array = correlation * (sensing.rows / max(len(sides), 1)) ** 0.5
    return score


def grid_score(variances: Array, sensing: Sensing) -> float:
    """How far variances (D,) on the grid's own angles exceed those beside them, in deviations."""
    _, columns, _ = fine_grid(sensing)
    logs = np.log(variances.reshape(columns, -1).mean(axis=1) + 1e-30)
    ratio = columns // grid_of(sensing)[1]
    excess = (2 * logs - np.roll(logs, 1) - np.roll(logs, -1))[::ratio]
    return float(excess.sum() / np.sqrt(excess @ excess + 1e-30))


@lru_cache(16)
def _neighbours(grid: Grid) -> list[Array]:
    """Each row's next one, along each side of the array."""
    rows = np.arange(np.prod(grid)).reshape(grid)
    return [np.roll(rows, 1, axis).ravel() for axis in (1, 2) if grid[axis] > 1]


@lru_cache(16)
def bumps(columns: int, rows: int, spacing: float) -> list[Array]:
    """Gaussian bumps that sum to 1, about ``spacing`` angles apart: (1, knots, angles) a side."""
    if min(columns, rows) == 1:
        return [_line_of_bumps(columns * rows, spacing)[None]]
    spacing = spacing**0.5 / 2  # a panel's bins are few and wide
    return [_line_of_bumps(side, spacing)[None] for side in (columns, rows)]


def _line_of_bumps(angles: int, spacing: float) -> Array:
    knots = min(max(round(angles / spacing), 1), angles, _MAX_KNOTS)
    offset = np.arange(angles) * knots / angles - np.arange(knots)[:, None]
    distance = abs((offset + knots / 2) % knots - knots / 2)  # angles wrap round
    heights = np.exp(-((distance / 1.2) ** 2)) * (distance < 4)
    shares: Array = (heights / heights.sum(axis=0)).astype(np.float32)
    return shares
