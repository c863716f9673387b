"""A user's record of predictions, by which the next ones are corrected.

A spectrum fitted to a short window finds patterns in chance, and then predicts too boldly. So a few
entries of each prediction are kept, and set against the next frame's estimate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vbl_bs.signal.algebra import Array, abs2, hermitian

_ENTRIES = 48  # of a channel, which measure a correlation to within about a tenth
_FADE = np.array([0.8, 0.4])[
    :, None, None
]  # in a frame: slowly for the mix, and fast for its error
_TRUST = 0.02  # the weight of the model's own word, in frames of unit power
_EXACT = 1e-6  # what single precision leaves of the inner products


class Record(NamedTuple):
    last: Array  # (2, entries) of the prediction for the next frame, and of the estimate
    grams: Array  # (2, 3, 3) inner products of those two and what came next, at each rate of fading

    @classmethod
    def blank(cls) -> Record:
        return cls(np.zeros((2, 0), np.complex64), np.zeros((2, 3, 3), np.float32))

    def after(self, X: Array, following: Array) -> Record:
        """With this frame's estimate X, and its prediction for the ``following`` one."""
        places = np.random.default_rng(0).integers(X.size, size=_ENTRIES)
        now, gram = np.stack([following.flat[places], X.flat[places]]), self.grams
        if self.last.size:
            three = np.vstack([self.last, now[1:]])
            products = (three @ hermitian(three)).real
            gram = _FADE * gram + products / (np.trace(products) / 3 or 1)
        return Record(now.astype(np.complex64), gram.astype(np.float32))

    def correct(
        self, X: Array, error: float, ahead: Array, claimed: float, frames: float
    ) -> tuple[Array, float]:
        """The mix of a prediction and the estimate X that has done best, and its error variance.

        The prediction is for so many ``frames`` later, and the record for one.
        """
        (gram, recent), power = self.grams.astype(float), abs2(X).mean() + error
        trust = _TRUST * claimed / power
        normal, target = gram[:2, :2] + trust * np.eye(2), gram[:2, 2] + [trust + _EXACT, 0]
        root = np.linalg.cholesky(normal + _EXACT * np.eye(2))
        from scipy.optimize import nnls  # slow to import, and only predictions need it

        weights, _ = nnls(root.T, np.linalg.solve(root, target))
        kept, stale = min(weights.sum(), 1) ** frames, min(weights[1], 1) ** max(frames, 1)
        stale = min(stale, kept)
        miss = np.append(-weights, 1)
        missed = min(frames, 1) * power * (miss @ recent @ miss) / (recent[2, 2] or 1)
        variance = max(claimed + stale * (error - claimed), missed)
        return (kept - stale) * ahead + stale * X, variance
