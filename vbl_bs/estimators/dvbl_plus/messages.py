"""C and M2: a cluster's log-odds that each row is common, censored where they are negative.

A message is one byte for the mean of the censored rows, a support bitmap, and one byte for each
supported row.
"""

import numpy as np

from vbl_bs.estimators.node import Inbox
from vbl_bs.estimators.payloads import pack_censored, unpack_censored
from vbl_bs.signal.algebra import Array

_STEP = 1 / 16  # nats, so that a byte spans odds of up to ten million to one


def censor(log_odds: Array) -> list[bytes]:
    """C: log-odds (B, N) -> a message for each cluster."""
    support, censored = log_odds > 0, log_odds <= 0
    size = np.minimum(np.rint(abs(log_odds) / _STEP), 255)
    rest = np.rint(np.vecdot(size, censored) / np.maximum(censored.sum(axis=1), 1))
    parts = zip(rest.astype(np.uint8), support, size.astype(np.uint8), strict=True)
    return [mean.tobytes() + pack_censored(rows, values) for mean, rows, values in parts]


class Listener:
    """``heard`` (B, N) is the sum of the log-odds that each cluster has from the others."""

    def __init__(self, clusters: int, rows: int) -> None:
        self.heard = np.zeros((clusters, rows), np.float32)
        self._voices = np.ones((clusters, 1), np.float32)  # the most heard in one round

    def absorb(self, inbox: Inbox) -> None:
        """M2. A voice that is missing is taken to say what the others last did, on average."""
        hears, rows = inbox.hears.astype(np.float32), self.heard.shape[1]
        voices = hears.sum(axis=1, keepdims=True)
        self._voices = np.maximum(self._voices, voices)
        support, values = unpack_censored([said[1:] for said in inbox.messages], rows, np.uint8)
        steps = -np.array([[said[0]] for said in inbox.messages], np.float32).repeat(rows, axis=1)
        steps[support] = values
        self.heard = _STEP * hears @ steps + (1 - voices / self._voices) * self.heard
