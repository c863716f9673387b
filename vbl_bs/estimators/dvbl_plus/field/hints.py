"""Where a field starts, if the past, the uplink or covariances say where the power may lie."""

from collections.abc import Callable, Iterator

import numpy as np
from einops import rearrange, reduce
from scipy import fft
from scipy.special import expit

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.field.lattice import COLUMN, DELAY, DOPPLER, ROW, Lattice, moved
from vbl_bs.estimators.dvbl_plus.field.learned import Learned
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, abs2

_UNKNOWN = 0.1  # the share of a field's starting power that a hint leaves as it was
_SIDES = (-3, -2, -1)


def hinted(
    problem: Problem,
    past: dict[int, Learned],
    users: Array,
    lattice: Lattice,
    evidence: Callable[[Array], Array],
) -> Array:
    """The first spectra (B, 1, *shape) of the teams of ``users`` (B, U), on an even lattice.

    Each hint counts by the probability, given the ``evidence`` (B,) of spectra, that it is the
    better start.
    """
    g = white = lattice.widths.repeat(len(users), axis=0)
    for power in _hints(problem, past, users.ravel(), lattice):
        power = power / (power.mean(axis=_SIDES, keepdims=True) + TINY)
        power = np.broadcast_to(power, (users.size, *power.shape[1:]))
        power = reduce(power, "(team user) g c r -> team 1 1 g c r", "mean", team=len(users))
        aimed = power * (g if power.shape[3] == 1 else white)  # with no delays, it keeps g's
        total = aimed.sum(axis=_SIDES, keepdims=True)
        change = ((1 - _UNKNOWN) * (aimed / (total + TINY) - g) * (total > 0)).astype(g.dtype)
        trust = expit(evidence(g + change) - evidence(g)).astype(g.dtype)
        g = g + trust[:, None, None, None, None, None] * change
    return g


def _hints(
    problem: Problem, past: dict[int, Learned], users: Array, lattice: Lattice
) -> Iterator[Array]:
    """Where each user's power may lie: (K or 1, G or 1, columns or 1, rows or 1).

    An uplink's delays come first and alone. Most channels have early delays, and that would
    otherwise speak for the angles of any uplink.
    """
    if past.keys() & set(users.tolist()):
        yield np.stack([_past_angles(past.get(user), lattice) for user in users.tolist()])
    if problem.uplink is not None:
        waves = _waves(lattice, problem.uplink_ratio).conj()
        power = np.stack(
            [_periodogram(uplink @ waves, lattice) for uplink in problem.uplink[users]]
        )
        if power.shape[1] > 1:
            yield power.sum(axis=(2, 3), keepdims=True)
        yield power
    if problem.covariances is not None:
        waves = _waves(lattice, 1.0)
        own = problem.covariances[users] if len(problem.covariances) > 1 else problem.covariances
        power = np.vecdot(waves.T, (own @ waves).mT).real
        pattern = "user (pol column row) -> user 1 column row"
        yield np.maximum(reduce(power, pattern, "sum", **_angles(lattice)), 0)


def _past_angles(spectrum: Learned | None, lattice: Lattice) -> Array:
    """(1, columns, rows) of a tracked user's spectrum. A newcomer's are all alike."""
    if spectrum is None:
        return np.ones((1, *lattice.shape[COLUMN:]))
    g = spectrum.g.sum(axis=(DOPPLER, DELAY))[None, None, None, None]
    others = lattice.edges[:COLUMN]
    return np.asarray(moved(g, [*others, *spectrum.edges[COLUMN:]], lattice.edges)[0, 0, 0])


def _periodogram(beams: Array, lattice: Lattice) -> Array:
    """(G or 1, columns, rows) from an uplink's (S', M', waves). Its delays count if S' = S."""
    band = lattice.band
    if len(beams) == band.subbands:
        teeth = beams[np.minimum(band.places, band.subbands - 1)]
        power = abs2(fft.fft(teeth, lattice.shape[DELAY], axis=1))
    else:
        power = abs2(beams[:, None])
    pattern = "piece delay rx (pol column row) -> delay column row"
    return np.asarray(reduce(power, pattern, "sum", **_angles(lattice)))


def _waves(lattice: Lattice, carrier: float) -> Array:
    """(N, pol x cells): X of a plane wave from each cell, at so many times the ``carrier``."""
    aperture = lattice.aperture
    if not aperture.is_array:
        return np.eye(aperture.ports)
    sides = [
        np.exp(-2j * np.pi * carrier * np.outer(fft.fftfreq(cells), np.arange(ports)))
        for cells, ports in zip(aperture.cells, aperture.sides, strict=True)
    ]
    at_ports = np.kron(np.eye(aperture.polarisations), np.kron(*sides))
    return np.asarray(rearrange(aperture.turn(at_ports), "wave row -> row wave"))


def _angles(lattice: Lattice) -> dict[str, int]:
    return {"column": lattice.shape[COLUMN], "row": lattice.shape[ROW]}
