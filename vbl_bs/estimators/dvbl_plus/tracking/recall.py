"""How a spectrum goes from one frame to the next: onto the new window's lattice, and less sure."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate, mean_power
from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.field.aliases import unwrapped
from vbl_bs.estimators.dvbl_plus.field.aperture import Aperture
from vbl_bs.estimators.dvbl_plus.field.band import Band
from vbl_bs.estimators.dvbl_plus.field.lattice import DELAY, DOPPLER, ROW, Lattice, moved, widths
from vbl_bs.estimators.dvbl_plus.field.learned import Learned
from vbl_bs.estimators.dvbl_plus.tracking.state import Planes, Track
from vbl_bs.estimators.dvbl_plus.tracking.window import Window, length
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array

_MISSED = 3.0  # the white power that a first spectrum gets, over its frame's error
_DOPPLERS = 16  # cells, at least. Fewer cost a walking user 0.3 dB, and more gain nothing
_SPARE_DELAYS = 20  # cells beyond one for each bin, which go where the power is
_CROWDED = 3.0  # the cells that one must deserve before they move, as a move blurs the spectrum
_SLOWER = 0.3  # nats that the fastest shift loses in each frame, which one pass easily restores
_BOLDEST, _SHARPEST = 2.0, 1.2  # bounds on what one frame does to a Doppler spectrum
# Cycles a frame, with equal power between them: a speed is as likely to be of any magnitude.
_FIRST_DOPPLERS = np.array([[-16, -4, -1, 1, 4, 16]]) / 32


def first_track(problem: Problem, user: int, alone: Candidate, spectrum: Learned) -> Track:
    """From a ``user``'s frame ``alone``, whose ``spectrum`` may have missed paths."""
    error, noise = alone.error[user, 0], alone.noise[user]
    power = mean_power(alone.X[user, None])[0, 0] + error
    white = np.float32(min(_MISSED * error / power, 1)) * widths(spectrum.edges)[0]
    return Track(
        Planes.of(Learned(spectrum.edges, spectrum.g / (spectrum.g.sum() + TINY) + white)),
        power=power * problem.unit[user] ** 2,
        noise=noise * problem.scale[user] ** 2,
        times=np.zeros(1),
        turns=np.zeros((3, 1), np.float32),
        excess=np.zeros((1, problem.Y.shape[1]), np.float32),
        error=error / power,
        # About the frame's error is misplaced in g, and it misleads in that share of the channel.
        untested=(max(error - noise, 0) / power) ** 2,
    )


def recalled(
    problem: Problem, tracks: Sequence[Track], window: Window, band: Band
) -> tuple[Lattice, Array]:
    """The lattice of a ``window``, and the K ``tracks``' spectra g (K, 1, *shape) on it."""
    aperture = problem.sensing.derived(Aperture)
    even = Lattice.even(aperture, band)
    cells = list(even.shape)
    cells[DOPPLER] = max(_DOPPLERS, 3 * length(problem) // 2)
    if band.width > 1:  # most of a long side of delays is empty, as are most elevations
        cells[DELAY] = min(cells[DELAY], band.width + _SPARE_DELAYS)
        cells[ROW] = ceil(3 / 4 * cells[ROW]) if aperture.steerable else cells[ROW]
    parts = []
    for track in tracks:
        edges, g = _within_reach(track.planes.spectrum(), even, window.interval)
        g = _forgotten(g, edges[DOPPLER], track.misfit)
        parts.append(even.with_edges(edges).focused(g[None, None], cells, _CROWDED))
    sides = zip(*(lattice.edges for lattice, _ in parts), strict=True)
    lattice = Lattice(list(map(np.concatenate, sides)), aperture, band, len(window.times))
    return lattice, np.concatenate([g for _, g in parts])


def _within_reach(spectrum: Learned, even: Lattice, interval: float) -> Learned:
    """Over the Dopplers and the delays that the window can tell apart."""
    old, g = list(spectrum.edges), spectrum.g
    if len(g) == 1:  # from a frame alone, which may have missed paths and says nothing of Doppler
        old[DOPPLER] = _FIRST_DOPPLERS / interval
        g = (g / g.sum() / len(_FIRST_DOPPLERS[0, 1:])).repeat(len(_FIRST_DOPPLERS[0, 1:]), axis=0)
    new = list(old)
    if not np.isclose(np.ptp(old[DOPPLER]), 1 / interval, rtol=1 / len(g)):
        new[DOPPLER] = _cropped(old[DOPPLER], 0, 1 / interval)
    if not np.isclose(period := np.ptp(even.edges[DELAY]), np.ptp(old[DELAY])):
        lattice, (rolled,) = unwrapped(even.with_edges(old), g[None, None])
        old[DELAY], g = lattice.edges[DELAY], rolled[0]
        centres = (old[DELAY][0, 1:] + old[DELAY][0, :-1]) / 2
        new[DELAY] = _cropped(old[DELAY], centres @ g.sum(axis=(0, 2, 3)), period)
    return Learned(new, moved(g[None, None], old, new)[0, 0] + TINY)


def _cropped(edges: Array, centre: float, span: float) -> Array:
    """The ``edges`` (1, cells + 1) of a range with another ``span``."""
    inner = edges[abs(edges - centre) < 0.99 * span / 2]  # a sliver of a cell would only round
    return np.concatenate([[centre - span / 2], inner, [centre + span / 2]])[None]


def _forgotten(g: Array, dopplers: Array, misfit: float) -> Array:
    """g, flattened along Doppler if its predictions were too bold, or else sharpened."""
    power = np.float32(np.clip(1 / misfit, 1 / _BOLDEST, _SHARPEST))
    spans = widths([dopplers])[0, :, None, None, None]
    total = g.sum(axis=0)
    # Where the frames cannot tell a shift from its alias, this leaves the slower one in the end.
    speeds = abs(dopplers[0, 1:] + dopplers[0, :-1]) / np.ptp(dopplers)
    slower = np.exp(-_SLOWER * speeds).astype(np.float32)[:, None, None, None]
    g = (g / total / spans + TINY) ** power * (spans * slower)
    return np.asarray(g * (total / g.sum(axis=0)))
