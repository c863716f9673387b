"""Pilot matrices Q (N, T), with unit power in each slot: tr(Q^H Q) = T."""

from collections.abc import Callable

import numpy as np

from vbl_bs.errors import unknown
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis

_Draw = Callable[[np.random.Generator, tuple[int, int]], Array]
_ENTRIES: dict[str, _Draw] = {
    "rademacher": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "qpsk": lambda rng, shape: np.exp(0.5j * np.pi * (rng.integers(4, size=shape) + 0.5)),
    "random-phase": lambda rng, shape: np.exp(2j * np.pi * rng.random(shape)),
}
PILOT_KINDS = tuple(_ENTRIES)


def draw_pilots(
    rng: np.random.Generator, kind: str, antennas: int, pilots: int, basis: Basis
) -> Array:
    """Q (N, T). The paper's "rademacher" makes the entries of Phi, not of Q, +-1/sqrt(N)."""
    if kind not in _ENTRIES:
        raise unknown("kind of pilots", kind, _ENTRIES)
    entries: Array = _ENTRIES[kind](rng, (antennas, pilots)) / np.sqrt(antennas)
    return basis.synthesise(entries.T).T if kind == "rademacher" else entries
