"""C and M2: a cluster's log-odds that each row is common, censored where they are negative.

A message is one byte for each vote, one for the mean of the censored rows, a support bitmap, and
one byte for each supported row. A vote is the log-odds of something that all clusters may share.
"""

import numpy as np

from vbl_bs.estimators.node import Inbox
from vbl_bs.estimators.payloads import pack_censored, unpack_censored
from vbl_bs.signal.algebra import Array

_STEP = 1 / 16  # nats, so that a byte spans odds of up to ten million to one
_MOST = 4.0  # nats that the votes count for, as one cluster may differ from all the others
VOTES = 2
COVARIANCES, TIMING = range(VOTES)  # that those given are right, and that there is no offset


def censor(log_odds: Array, votes: Array) -> list[bytes]:
    """C: log-odds (B, N), and votes (VOTES, B) -> a message for each cluster."""
    support, censored = log_odds > 0, log_odds <= 0
    size = np.minimum(np.rint(abs(log_odds) / _STEP), 255)
    rest = np.vecdot(size, censored) / np.maximum(censored.sum(axis=1), 1)
    heads = np.rint([*(votes.clip(-_MOST, _MOST) + _MOST) / _STEP, rest]).T.astype(np.uint8)
    parts = zip(heads, support, size.astype(np.uint8), strict=True)
    return [head.tobytes() + pack_censored(rows, values) for head, rows, values in parts]


class Listener:
    """``heard`` (B, N) and ``votes`` (VOTES, B) sum what each cluster has from the others."""

    def __init__(self, clusters: int, rows: int) -> None:
        self.heard = np.zeros((clusters, rows), np.float32)
        self.votes = np.zeros((VOTES, clusters))
        self._voices = np.ones((clusters, 1), np.float32)  # the most heard in one round

    def absorb(self, inbox: Inbox) -> None:
        """M2. A voice that is missing is taken to say what the others last did, on average."""
        hears, rows = inbox.hears.astype(np.float32), self.heard.shape[1]
        voices = hears.sum(axis=1, keepdims=True)
        self._voices = np.maximum(self._voices, voices)
        heads = np.array([list(said[: VOTES + 1]) for said in inbox.messages], np.float32)
        self.votes = (hears @ (_STEP * heads[:, :VOTES] - _MOST)).T.clip(-_MOST, _MOST)
        bodies = [said[VOTES + 1 :] for said in inbox.messages]
        support, values = unpack_censored(bodies, rows, np.uint8)
        steps = -heads[:, VOTES:].repeat(rows, axis=1)
        steps[support] = values
        self.heard = _STEP * hears @ steps + (1 - voices / self._voices) * self.heard
