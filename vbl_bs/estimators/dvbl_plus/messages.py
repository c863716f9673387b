"""C and M2: a cluster's log-odds that each row is common, censored where they are negative.

A message is one byte for the mean of the censored rows, a support bitmap, and one byte for each
supported row.
"""

import numpy as np

from vbl_bs.estimators.node import Inbox
from vbl_bs.estimators.payloads import pack_censored, unpack_censored
from vbl_bs.signal.algebra import Array

_STEP = 1 / 16  # nats


def censor(log_odds: Array) -> list[bytes]:
    """C: (B, N) -> a message for each cluster."""
    support = log_odds > 0
    size = np.minimum(abs(log_odds) / _STEP + 0.5, 255)
    censored = ~support
    rest = np.vecdot(size, censored) / np.maximum(censored.sum(axis=1), 1)
    parts = zip(rest.tolist(), support, size.astype(np.uint8), strict=True)
    return [bytes([int(mean)]) + pack_censored(rows, values) for mean, rows, values in parts]


class Listener:
    """``heard`` (B, N): the sum of the log-odds that each cluster has from the others."""

    def __init__(self, clusters: int, rows: int) -> None:
        self.heard = np.zeros((clusters, rows), np.float32)
        self._voices = np.ones((clusters, 1), np.float32)  # the most heard in one round

    def absorb(self, inbox: Inbox) -> None:
        """M2. A voice that is missing is taken to say what the others last did, on average."""
        hears = inbox.hears.astype(np.float32)
        voices = hears.sum(axis=1, keepdims=True)
        self._voices = np.maximum(self._voices, voices)
        said = _restore(inbox.messages, self.heard.shape[1])
        self.heard = hears @ said + (1 - voices / self._voices) * self.heard


def _restore(messages: list[bytes], rows: int) -> Array:
    """The senders' log-odds, (J, N)."""
    support, values = unpack_censored([message[1:] for message in messages], rows, np.uint8)
    steps = np.array([[-message[0]] for message in messages], np.float32).repeat(rows, axis=1)
    steps[support] = values
    return steps * _STEP
