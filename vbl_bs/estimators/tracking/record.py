"""A user's record of predictions, by which the next ones are corrected.

A spectrum fitted to a short window finds patterns in chance, and then predicts too boldly. So a few
entries of each prediction are kept, and set against the next frame's estimate.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vbl_bs.signal.algebra import Array, hermitian, user_power

_ENTRIES = 48  # of a channel, which measure a correlation to within about a tenth
_FADE = 0.8  # of the record, in each frame
_TRUST = 0.02  # the weight of the model's own word, in frames of unit power


class Record(NamedTuple):
    last: Array  # (2, entries) of the prediction for the next frame, and of the estimate
    gram: Array  # (3, 3) the faded inner products of those two and what came after them

    @classmethod
    def blank(cls) -> Record:
        return cls(np.zeros((2, 0), np.complex64), np.zeros((3, 3), np.float32))

    def after(self, X: Array, following: Array) -> Record:
        """With this frame's estimate X, and its prediction for the ``following`` one."""
        places = np.random.default_rng(0).integers(X.size, size=_ENTRIES)
        now, gram = np.stack([following.flat[places], X.flat[places]]), self.gram
        if self.last.size:
            three = np.vstack([self.last, now[1:]])
            products = (three @ hermitian(three)).real
            gram = _FADE * gram + products / (np.trace(products) / 3 or 1)
        return Record(now.astype(np.complex64), gram.astype(np.float32))

    def correct(self, X: Array, error: float, ahead: Array, claimed: float, frames: float) -> tuple[Array, float]:
        """The mix of a prediction and the estimate X that has done best, and its error variance."""
        gram, trust = self.gram.astype(float), _TRUST * float(claimed / (user_power(X[None])[0] + error))
        weights = np.linalg.solve(gram[:2, :2] + (trust + 1e-9) * np.eye(2), gram[:2, 2] + [trust + 1e-9, 0])
        weights = np.clip(weights, 0, None)
        for only in (0, 1):  # the best mix may lie on an edge
            if not weights[1 - only]:
                weights[only] = np.clip((gram[only, 2] + trust * (only == 0)) / (gram[only, only] + trust + 1e-9), 0, 1)
        weights /= max(weights.sum(), 1)
        residual = np.append(-weights, 1) @ gram @ np.append(-weights, 1) / (gram[2, 2] or 1)
        lost, stale = 1 - weights.sum() ** frames, weights[1] ** max(frames, 1)
        mixed = max(1 - lost - stale, 0) * ahead + stale * X
        measured = error + min(frames, 1) * residual * user_power(X[None])[0]
        return mixed, max(measured, claimed * (frames > 1 or not gram.any()))
