"""The cache of a job's lasting parts, such as its pilots.

Sender and receiver keep one alike, so the sender knows what the receiver has.
"""

from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from hashlib import sha256
from typing import Any

DIGEST_BYTES = 16  # a tracked seat names a hundred parts

Shelf = dict[bytes, Any]  # one job's parts, by digest


def digest_of(part: bytes) -> bytes:
    return sha256(part).digest()[:DIGEST_BYTES]


class Cache:
    """The shelves of the last few jobs. Jobs with the same parts share one, unless numbered."""

    def __init__(self, jobs: int = 3) -> None:
        self._size = jobs
        self._shelves: dict[Hashable, Shelf] = {}  # the latest last

    def __contains__(self, digest: bytes) -> bool:
        return any(digest in shelf for shelf in self._shelves.values())

    @property
    def latest(self) -> Shelf:
        """The last job's shelf. What the receiver adds to its own, the sender may add here."""
        return next(reversed(self._shelves.values()))

    def send(
        self, digests: Sequence[bytes], parts: Mapping[bytes, bytes], job: int | None = None
    ) -> list[bytes | None]:
        """The part for each digest, or None where the receiver has it."""
        sent = [None if digest in self else parts[digest] for digest in digests]
        self._keep(dict.fromkeys(digests), job)
        return sent

    def receive(
        self, digests: Sequence[bytes], sent: Sequence[Any], job: int | None = None
    ) -> dict[bytes, Any]:
        """The inverse of ``send``. It raises ``KeyError`` for a part that is no longer held."""
        held = ChainMap(*self._shelves.values())
        parts = {d: held[d] if p is None else p for d, p in zip(digests, sent, strict=True)}
        self._keep(parts, job)
        return parts

    def _keep(self, parts: Shelf, job: int | None) -> None:
        key = frozenset(parts) if job is None else job
        self._shelves[key] = self._shelves.pop(key, {})
        self._shelves[key].update(parts)
        if len(self._shelves) > self._size:
            del self._shelves[next(iter(self._shelves))]
