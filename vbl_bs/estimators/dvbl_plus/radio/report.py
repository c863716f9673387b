"""A cluster's report on the ports, and its form in a message: 8 bytes for each port."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vbl_bs.signal.algebra import Array

AMPLITUDE, PHASE, DELAY = range(3)
IDEAL = np.array([[1.0], [0.0], [0.0]])


class Report(NamedTuple):
    """The ports as the samples of one cluster find them."""

    values: Array  # (3, N) the amplitude, the phase and the delay
    information: Array  # (N,) on a port's complex factor. It is zero in a proposal of first phases
    origin: float  # the merit of the first phases from which it was found; 0 if there were none

    def __bytes__(self) -> bytes:
        rows = np.vstack([self.values - IDEAL, np.log1p(self.information)])
        return np.append(self.origin, rows).astype("<f2").tobytes()

    @classmethod
    def read(cls, payload: bytes) -> Report:
        numbers = np.frombuffer(payload, "<f2").astype(float)
        *departures, logarithms = numbers[1:].reshape(len(IDEAL) + 1, -1)
        return cls(IDEAL + departures, np.expm1(logarithms), numbers[0])


def pooled(reports: list[Report], listens: Array) -> tuple[Array, Array]:
    """The mean (B, 3, N) of the J reports that each cluster ``listens`` (B, J) to.

    They are weighted by their information, whose sum (B, N) comes with it.
    """
    values = np.stack([report.values for report in reports])
    information = np.stack([report.information for report in reports])
    # Clusters that hear the same must round alike, as they can then share their pilots' tables.
    audiences, audience = np.unique(listens, axis=0, return_inverse=True)
    total = audiences @ information
    factors = values[:, AMPLITUDE] * np.exp(1j * values[:, PHASE])
    factor, delay = (
        audiences @ (information * x) / np.where(total > 0, total, 1)
        for x in (factors, values[:, DELAY])
    )
    means = np.stack([abs(factor), np.angle(factor), delay], axis=1)
    return means[audience.ravel()], total[audience.ravel()]
