"""C and M2: what a cluster tells the others, and what it makes of theirs.

A message has three bytes of head: the cluster's vote on given covariances, the mean of its censored
rows, and whether a report on the ports follows. Then come a bitmap of the rows whose log-odds of
being common are positive, one byte for each of those, and that report.
"""

import numpy as np

from vbl_bs.estimators.node import Inbox
from vbl_bs.estimators.payloads import pack_censored, unpack_censored
from vbl_bs.signal.algebra import Array

_STEP = 1 / 16  # nats, so that a byte spans odds of up to ten million to one
_MOST = 4.0  # nats that the votes count for, as one cluster may differ from all the others
_VOTE, _CENSORED, _REPORTS, _HEAD = range(4)


def censor(log_odds: Array, votes: Array, reports: list[bytes]) -> list[bytes]:
    """C: log-odds (B, N), votes (B,) and reports on the ports -> a message for each cluster."""
    support = log_odds > 0
    steps = np.minimum(np.rint(abs(log_odds) / _STEP), 255)
    heads = np.empty((len(votes), _HEAD), np.uint8)
    heads[:, _VOTE] = np.rint((votes.clip(-_MOST, _MOST) + _MOST) / _STEP)
    heads[:, _CENSORED] = np.rint(
        np.vecdot(steps, ~support) / np.maximum((~support).sum(axis=1), 1)
    )
    heads[:, _REPORTS] = list(map(bool, reports))
    parts = zip(heads, support, steps.astype(np.uint8), reports, strict=True)
    return [
        head.tobytes() + pack_censored(rows, values) + report
        for head, rows, values, report in parts
    ]


class Listener:
    """``heard`` (B, N) and ``votes`` (B,) sum what each cluster has from the others."""

    def __init__(self, clusters: int, rows: int) -> None:
        self.heard = np.zeros((clusters, rows), np.float32)
        self.votes = np.zeros(clusters)
        self._voices = np.ones((clusters, 1), np.float32)  # the most heard in one round

    def absorb(self, inbox: Inbox) -> list[bytes]:
        """M2. A voice that is missing is taken to say what the others last did, on average.

        Returns each message's report on the ports, which may be empty.
        """
        rows = self.heard.shape[1]
        hears = inbox.hears.astype(np.float32)
        heads = np.array([list(said[:_HEAD]) for said in inbox.messages], np.float32)
        self.votes = (hears @ (_STEP * heads[:, _VOTE] - _MOST)).clip(-_MOST, _MOST)

        ends = [_end_of_rows(said, rows) for said in inbox.messages]
        bodies = [said[_HEAD:end] for said, end in zip(inbox.messages, ends, strict=True)]
        support, values = unpack_censored(bodies, rows, np.uint8)
        steps = -heads[:, _CENSORED, None].repeat(rows, axis=1)
        steps[support] = values
        voices = hears.sum(axis=1, keepdims=True)
        self._voices = np.maximum(self._voices, voices)
        self.heard = _STEP * hears @ steps + (1 - voices / self._voices) * self.heard
        return [said[end:] for said, end in zip(inbox.messages, ends, strict=True)]


def _end_of_rows(message: bytes, rows: int) -> int:
    if not message[_REPORTS]:
        return len(message)
    values = _HEAD + -(-rows // 8)
    return values + int.from_bytes(message[_HEAD:values]).bit_count()
