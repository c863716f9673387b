"""C and M2: a cluster's log-odds that each row is common, censored where they are negative.

A message is one byte for the mean of the censored rows, one for its vote on each model, a
support bitmap, and one byte for each supported row.
"""

import numpy as np

from vbl_bs.estimators.node import Inbox
from vbl_bs.estimators.payloads import pack_censored, unpack_censored
from vbl_bs.signal.algebra import Array

_STEP = 1 / 16  # nats


def censor(log_odds: Array, votes: Array) -> list[bytes]:
    """C: log-odds (B, N), and votes (B, V) that are zero or less -> a message for each cluster."""
    support = log_odds > 0
    size = np.minimum(abs(log_odds) / _STEP + 0.5, 255)
    censored = ~support
    rest = np.vecdot(size, censored) / np.maximum(censored.sum(axis=1), 1)
    heads = np.concatenate([rest[:, None], 0.5 - votes / _STEP], axis=1).astype(np.uint8)
    parts = zip(heads, support, size.astype(np.uint8), strict=True)
    return [head.tobytes() + pack_censored(rows, values) for head, rows, values in parts]


class Listener:
    """The sums of the log-odds and of the votes that each cluster has from the others."""

    def __init__(self, clusters: int, rows: int, votes: int) -> None:
        self._rows, self._sums = rows, np.zeros((clusters, rows + votes), np.float32)
        self._voices = np.ones((clusters, 1), np.float32)  # the most heard in one round

    @property
    def heard(self) -> Array:
        """(B, N) log-odds."""
        return self._sums[:, : self._rows]

    @property
    def opinion(self) -> Array:
        """(B, V) votes. They count by the root of their number, as clusters may truly differ."""
        votes: Array = self._sums[:, self._rows :] / np.sqrt(self._voices)
        return votes

    def absorb(self, inbox: Inbox) -> None:
        """M2. A voice that is missing is taken to say what the others last did, on average."""
        hears = inbox.hears.astype(np.float32)
        voices = hears.sum(axis=1, keepdims=True)
        self._voices = np.maximum(self._voices, voices)
        said = _restore(inbox.messages, self._rows, 1 + self._sums.shape[1] - self._rows)
        self._sums = hears @ said + (1 - voices / self._voices) * self._sums


def _restore(messages: list[bytes], rows: int, head: int) -> Array:
    """The senders' log-odds and votes, (J, N + V)."""
    support, values = unpack_censored([message[head:] for message in messages], rows, np.uint8)
    heads = -np.array([list(message[:head]) for message in messages], np.float32)
    steps = heads[:, :1].repeat(rows, axis=1)
    steps[support] = values
    return np.concatenate([steps, heads[:, 1:]], axis=1) * _STEP
