"""A start for ports of unknown phase, from which Newton's steps go nowhere.

A user's strongest path is a plane wave times the ports' phases. Taking its phases for the ports'
therefore gathers every other path into a plane wave again, only at another angle.
"""

import numpy as np
from einops import rearrange
from scipy import fft

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.arrays import Grid

_TAPS = 8  # of a user's delays and antennas, which hold its strong paths
_USERS = 8  # of a cluster. One of so many has a clear path, and the cost grows as their square
_CHANCE = 2.0  # over the root of the ports and users: a gain in sharpness that chance does not give


def first_phases(channels: list[Array], grid: Grid) -> tuple[Array, float] | None:
    """(N,) phases that sharpen the users' rough ``channels`` (S, M, N), and the gain's log."""
    # A plane wave has this sharpness. Unknown phases leave about ln 2, and real paths most of it.
    plane_wave = np.log(np.prod([(2 * n**2 + 1) / (3 * n) for n in grid[1:]]))
    blunt = (np.log(2) + plane_wave) / 2
    if _sharpness(_strongest_taps(channels[0])[None], grid) > (blunt + plane_wave) / 2:
        return None  # one clear user shows that the phases are about right
    taps = np.stack([_strongest_taps(channel) for channel in channels[:_USERS]])
    if (before := _sharpness(taps, grid).mean()) > blunt:
        return None
    modes = np.linalg.svd(taps, full_matrices=False).Vh[:, 0]
    merits = []
    for user, mode in enumerate(modes):
        # A mode's own phases would sharpen it whatever they were, so it is left out.
        others = taps.copy()
        others[user] -= np.outer(taps[user] @ mode.conj(), mode)
        turned = _sharpness(others * np.exp(-1j * np.angle(mode)), grid)
        merits.append(turned.mean() - max(_sharpness(others, grid).mean(), before))
    chance = np.log1p(_CHANCE / np.sqrt(len(taps) * grid[1] * grid[2]))
    best = int(np.argmax(merits))
    return (np.angle(modes[best]), merits[best]) if merits[best] > chance else None


def _strongest_taps(channel: Array) -> Array:
    """(taps, N), each weighted by its own strength, as the weak ones are mostly error."""
    taps = rearrange(fft.fft(channel, axis=0), "delay rx port -> (delay rx) port")
    strengths = np.linalg.norm(taps, axis=1, keepdims=True)
    strongest = np.argsort(-strengths[:, 0])[:_TAPS]
    weighted = taps[strongest] * strengths[strongest] / (strengths.max() ** 2 + TINY)
    return np.pad(weighted, ((0, _TAPS - len(weighted)), (0, 0)))  # users' combs may differ


def _sharpness(taps: Array, grid: Grid) -> Array:
    """(users,) the log of the beams' mean squared power, over that of beams that are all alike."""
    _, columns, rows = grid
    panels = rearrange(
        taps, "user tap (pol column row) -> user tap pol column row", column=columns, row=rows
    )
    beams = abs2(fft.fft2(panels, [2 * n if n > 1 else 1 for n in (columns, rows)])).sum(axis=2)
    even = np.sum(beams.mean(axis=(2, 3)) ** 2, axis=1)
    return np.asarray(
        np.log((np.sum(np.mean(beams**2, axis=(2, 3)), axis=1) + TINY) / (even + TINY))
    )
