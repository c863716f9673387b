"""One user's spectrum, as it leaves a field: for its next frame, or for the caller."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from einops import reduce
from scipy import fft

from vbl_bs.estimators.dvbl_plus.field.aliases import unwrapped
from vbl_bs.estimators.dvbl_plus.field.aperture import Aperture
from vbl_bs.estimators.dvbl_plus.field.band import Band, Comb
from vbl_bs.estimators.dvbl_plus.field.lattice import DELAY, DOPPLER, Lattice, moved
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2


class Learned(NamedTuple):
    edges: list[Array]  # (1, cells + 1) of each side, as in a Lattice
    g: Array  # (V, G, columns, rows)


def each_learned(lattice: Lattice, g: Array) -> Iterator[Learned]:
    """From the spectra g (K, 1, *shape) of teams of one user."""
    for user, (own,) in enumerate(g):
        yield Learned([edge[user % len(edge), None] for edge in lattice.edges], own)


def periodogram(X: Array, sensing: Sensing) -> Learned:
    """The power of an estimate X (S, M, N) in each bin, on the even lattice."""
    even = _even(len(X), sensing)
    columns, rows = even.aperture.sides
    pattern = "delay rx (pol column row) -> delay column row"
    power = reduce(abs2(fft.fft(X, axis=0)), pattern, "sum", column=columns, row=rows)
    g = np.zeros(even.shape, np.float32)
    delay, column, row = np.floor_divide(even.shape[1:], power.shape)
    g[0, ::delay, ::column, ::row] = power
    return Learned(even.edges, g)


def on_even_grid(spectrum: Learned, subbands: int, sensing: Sensing) -> Array:
    """(delay, column, row) with two points for each bin, in the FFT's order."""
    even = _even(subbands, sensing)
    lattice, g = even.with_edges(spectrum.edges), spectrum.g.sum(axis=0)[None, None, None]
    if np.ptp(spectrum.edges[DELAY]) < 3 / 4:  # it is from a comb
        lattice, g = unwrapped(lattice, g)
    old, new = list(lattice.edges), even.edges
    old[DOPPLER] = new[DOPPLER]
    delays = new[DELAY].shape[1] - 1
    turns = round(old[DELAY][0, 0] * delays)
    new[DELAY] = new[DELAY] + turns / delays
    g = moved(g, old, new)[0, 0, 0]
    return np.asarray(np.roll(g, turns, axis=0))


def _even(subbands: int, sensing: Sensing) -> Lattice:
    return Lattice.even(sensing.derived(Aperture), Band(subbands, Comb(0, 1), subbands))
