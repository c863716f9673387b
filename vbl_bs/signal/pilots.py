"""Pilot matrices Q (N, T), with unit power in each slot: tr(Q^H Q) = T."""

import numpy as np

from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.arrays import Basis

# These come from the last estimate, and are random-phase pilots until there is one.
DESIGNED = ("designed", "designed-phase")
PILOT_KINDS = ("rademacher", "qpsk", "random-phase", "ports", "dft", *DESIGNED)


def pilot_energies(Q: Array) -> Array:
    """Of each slot, on each subband and for each user that has its own. Zero where none is sent."""
    energies: Array = abs2(Q).sum(axis=-2)
    return energies


def draw_pilots(
    rng: np.random.Generator, kind: str, antennas: int, pilots: int, basis: Basis
) -> Array:
    """Q (N, T). The paper's "rademacher" makes the entries of Phi, not of Q, +-1/sqrt(N)."""
    shape = antennas, pilots
    entries: Array
    if kind in ("ports", "dft"):  # none comes twice until all have come once
        chosen = np.resize(rng.permutation(antennas), pilots)
        entries = (np.arange(antennas)[:, None] == chosen).astype(float)
    elif kind == "rademacher":
        entries = rng.choice([-1.0, 1.0], shape) / np.sqrt(antennas)
    elif kind == "qpsk":
        entries = np.exp(0.5j * np.pi * (rng.integers(4, size=shape) + 0.5)) / np.sqrt(antennas)
    else:
        entries = np.exp(2j * np.pi * rng.random(shape)) / np.sqrt(antennas)
    return basis.synthesise(entries.T).T if kind in ("rademacher", "dft") else entries
