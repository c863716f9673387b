"""C and M2: a cluster's log-odds that each row is common, censored where they are negative.

A message is one byte for a vote on the given covariances, one for the mean of the censored rows, a
support bitmap, and one byte for each supported row.
"""

import numpy as np

from vbl_bs.estimators.node import Inbox
from vbl_bs.estimators.payloads import pack_censored, unpack_censored
from vbl_bs.signal.algebra import Array

_STEP = 1 / 16  # nats, so that a byte spans odds of up to ten million to one
_MOST = 4.0  # nats that a vote, or all of them, count for: a user's covariance may be wrong alone


def censor(log_odds: Array, votes: Array) -> list[bytes]:
    """C: log-odds (B, N), and those that the covariances are right (B,) -> each one's message."""
    support, censored = log_odds > 0, log_odds <= 0
    size = np.minimum(np.rint(abs(log_odds) / _STEP), 255)
    rest = np.vecdot(size, censored) / np.maximum(censored.sum(axis=1), 1)
    heads = np.rint([(votes.clip(-_MOST, _MOST) + _MOST) / _STEP, rest]).T.astype(np.uint8)
    parts = zip(heads, support, size.astype(np.uint8), strict=True)
    return [head.tobytes() + pack_censored(rows, values) for head, rows, values in parts]


class Listener:
    """``heard`` (B, N) and ``votes`` (B,) sum the log-odds that a cluster has from the others."""

    def __init__(self, clusters: int, rows: int) -> None:
        self.heard, self.votes = np.zeros((clusters, rows), np.float32), np.zeros(clusters)
        self._voices = np.ones((clusters, 1), np.float32)  # the most heard in one round

    def absorb(self, inbox: Inbox) -> None:
        """M2. A voice that is missing is taken to say what the others last did, on average."""
        hears, rows = inbox.hears.astype(np.float32), self.heard.shape[1]
        voices = hears.sum(axis=1, keepdims=True)
        self._voices = np.maximum(self._voices, voices)
        support, values = unpack_censored([said[2:] for said in inbox.messages], rows, np.uint8)
        votes, rest = np.array([(said[0], said[1]) for said in inbox.messages], np.float32).T
        self.votes = (hears @ (_STEP * votes - _MOST)).clip(-_MOST, _MOST)
        steps = -rest[:, None].repeat(rows, axis=1)
        steps[support] = values
        self.heard = _STEP * hears @ steps + (1 - voices / self._voices) * self.heard
