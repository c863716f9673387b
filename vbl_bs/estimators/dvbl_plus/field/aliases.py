"""Pilots on a comb cannot tell a delay from its aliases, which lie whole periods away.

So the lattice spans only one period. The channel is taken to lie in one stretch of that length,
which starts where the spectrum is empty and keeps the power near zero delay. That changes nothing
on the comb's teeth, and decides the subbands between them.
"""

from typing import NamedTuple

import numpy as np
from einops import reduce
from scipy.special import logsumexp, softmax

from vbl_bs.estimators.dvbl_plus.field.lattice import DELAY, Lattice, marginal
from vbl_bs.signal.algebra import Array

PATHS = 10.0  # the independent paths that a spectrum counts for, where it must choose an alias
_GAP = 1 / 8  # of the period: a stretch that is wider than the gaps within a cluster of paths
_EARLY = 5.0  # so much rarer is a path before the receiver's timing than one as far after it
_MIRRORED = 8.0  # nats of odds against data with the other sign of delay
_TAIL = 1.2  # periods, from which a path shows at the start again and not in the gap before it
_EMPTY = 1e-4  # a share of the power that is as good as none
_STARTS = np.arange(-96, 33) / 64  # of the stretch, in periods


class Aliases(NamedTuple):
    """Where the power of K teams' G cells of delay may really lie."""

    chances: Array  # (K, G, step) that it lies so many periods on, counted round the comb's step
    starts: Array  # (K,) of the likeliest stretch

    @classmethod
    def of(cls, lattice: Lattice, g: Array, together: int = 1) -> "Aliases":
        """For the spectra g (K, owners, *shape). So many ``together`` share a sign of delay."""
        profiles = marginal(g, DELAY)
        profiles /= profiles.sum(axis=1, keepdims=True)
        step = round(1 / np.ptp(lattice.edges[DELAY][0]))
        edges = lattice.edges[DELAY] * step  # in periods
        centres = (edges[:, None, 1:] + edges[:, None, :-1]) / 2
        offsets = (centres - _STARTS[:, None]) % 1  # (K, starts, G) within each stretch
        delays = _STARTS[:, None] + offsets
        cut = np.vecdot(abs(offsets - 1 / 2) > (1 - _GAP) / 2, profiles[:, None]) + _EMPTY

        log_odds = _log_odds(delays, profiles) - np.log(cut)[:, None]  # (K, signs, starts)
        signs = reduce(
            logsumexp(log_odds, axis=2), "(team user) sign -> team sign", "sum", user=together
        )
        signs = softmax(signs - [0, _MIRRORED], axis=1).repeat(together, axis=0)
        weights = np.sum(signs[:, :, None] * softmax(log_odds, axis=2), axis=1)

        periods = np.rint(delays - centres).astype(int) % step
        chances = np.stack(
            [np.einsum("ks,ksg->kg", weights, periods == n) for n in range(step)], axis=2
        )
        # A channel that decays slowly goes on beyond the stretch, and has wrapped round.
        decay = np.vecdot(weights, np.vecdot(abs(delays), profiles[:, None]))
        tail = np.minimum(np.exp(-_TAIL / decay), 1 / 2)[:, None, None]
        chances = (1 - tail) * chances + tail * np.roll(chances, 1, axis=2)
        return cls(chances, _STARTS[weights.argmax(axis=1)] / step)

    def factors(self, shift: int) -> Array:
        """(K, G) the mean factor that the aliases give a cell, ``shift`` subbands from a tooth."""
        step = self.chances.shape[2]
        return np.asarray(self.chances @ np.exp(2j * np.pi * np.arange(step) * shift / step))

    def error(self, g: Array) -> Array:
        """(K,) the power that the doubt leaves unknown, over the whole band."""
        return np.asarray(np.vecdot(marginal(g, DELAY), 1 - np.sum(self.chances**2, axis=2)))


def unwrapped(lattice: Lattice, g: Array) -> tuple[Lattice, Array]:
    """One team's spectra g (1, owners, *shape), with the cells laid over the likeliest stretch."""
    (start,), (edges,) = Aliases.of(lattice, g).starts, lattice.edges[DELAY]
    period = np.ptp(edges)
    lower = start + (edges[:-1] - start) % period
    first = int(lower.argmin())
    laid = list(lattice.edges)
    laid[DELAY] = np.append(np.roll(lower, -first), lower[first] + period)[None]
    return lattice.with_edges(laid), np.roll(g, -first, axis=2 + DELAY)


def _log_odds(delays: Array, profiles: Array) -> Array:
    """(K, 2 signs, starts) that the ``profiles`` (K, G) lie at these ``delays`` (K, starts, G)."""
    # A delay is as likely to be of any magnitude.
    sizes = [np.maximum(sign * delays, -_EARLY * sign * delays) + _GAP for sign in (1, -1)]
    nearness = -np.vecdot(np.log(np.stack(sizes, axis=1)), profiles[:, None, None])
    # A channel that fills the period shows no start, and is taken to be on time.
    filled = 1 - abs(np.vecdot(np.exp(2j * np.pi * delays[:, 0]), profiles))
    off_time = abs([[-_GAP], [_GAP - 1]] - _STARTS) + _GAP
    return np.asarray(PATHS * (nearness - 2 * filled[:, None, None] ** 2 * np.log(off_time)))
