"""Sharing power among the delays that the sounded subbands cannot tell apart, as with a comb.

The samples cannot help here, so the shape of real channels decides: power rises steeply at the
first path and then decays. The timing of that shape and the sign of delay are averaged over. A long
channel can look like a short one that is early or mirrored, so the clusters vote on that.
"""

import numpy as np
from scipy import fft
from scipy.special import logsumexp, softmax

from vbl_bs.signal.algebra import Array, abs2

# E-folds of a channel's power over the whole range of delays: of a short one, and of longer ones.
_SHORT, _LONG = 16.0, (3.0, 6.0)
_PATHS = 8.0  # independent paths that a delay profile counts for


class Aliases:
    """For G even delays, and the pieces' ``sounded`` subbands (J, width).

    Spectra g are (B, owners, 1, G, columns, rows).
    """

    def __init__(self, G: int, sounded: Array) -> None:
        alike = abs2(fft.fft(sounded, G)).sum(axis=0)
        self._folding = fft.fft(alike > alike.max() * (1 - 1 / _SHORT))
        turns = np.subtract.outer(np.arange(G), np.arange(G)) / G
        late = np.concatenate([-turns, turns]) % 1  # (2 signs x G timings, G)
        shapes = np.exp(-np.concatenate([_SHORT * late, *(decay * late[::G] for decay in _LONG)]))
        shapes += np.roll(shapes, 2, axis=1) + np.roll(shapes, -2, axis=1)  # a path leaks by a bin
        shapes /= shapes.sum(axis=1, keepdims=True)
        self._folded = fft.ifft(fft.fft(shapes) * self._folding).real
        self._shares = shapes / self._folded
        # Likelier are power near zero delay, no offset at all, the physical sign and a short decay.
        on_time = np.append(np.tile(turns[:, 0] == 0, 2), [True, True] * len(_LONG))
        near = shapes @ np.cos(2 * np.pi * turns[:, 0])
        mirrored = np.append(np.repeat([False, True], G), [False, True] * len(_LONG))
        self._prior = _PATHS * (near + on_time / 2) - mirrored - (np.arange(len(near)) >= 2 * G)
        self._usual = on_time & ~mirrored

    def vote(self, g: Array) -> Array:
        """(B,) the log-odds that there is no timing offset, and that the sign is physical."""
        odds = self._log_odds(self.fold(g))
        return np.asarray(logsumexp(odds[:, self._usual], 1) - logsumexp(odds[:, ~self._usual], 1))

    def share(self, g: Array, votes: Array) -> Array:
        """g with its power shared anew, given the other clusters' ``votes`` (B,)."""
        g = self.fold(g)
        shares = softmax(self._log_odds(g) + np.outer(votes, self._usual), axis=1) @ self._shares
        return np.asarray(g * shares.reshape(len(g), 1, 1, -1, 1, 1), np.float32)

    def fold(self, g: Array) -> Array:
        """g with each delay's power summed over its aliases."""
        return np.asarray(fft.ifft(fft.fft(g, axis=3) * self._folding[:, None, None], axis=3).real)

    def _log_odds(self, folded: Array) -> Array:
        power = folded.sum(axis=(1, 2, 4, 5))
        fit = power @ np.log(self._folded).T / power.sum(axis=1, keepdims=True)
        return np.asarray(_PATHS * fit + self._prior)
