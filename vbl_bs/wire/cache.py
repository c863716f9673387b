"""The cache of a job's lasting parts, such as its pilots.

Sender and receiver keep one alike, so the sender knows what the receiver has.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any


class Cache:
    """The parts of the last few jobs that differed in them, by digest."""

    def __init__(self, jobs: int = 2) -> None:
        self._size = jobs
        self._jobs: list[dict[bytes, Any]] = []

    def send(self, digests: Sequence[bytes], parts: Mapping[bytes, bytes]) -> list[bytes | None]:
        """The part for each digest, or None where the receiver has it."""
        held = ChainMap(*self._jobs)
        self._keep(dict.fromkeys(digests))
        return [None if digest in held else parts[digest] for digest in digests]

    def receive(self, digests: Sequence[bytes], sent: Sequence[Any]) -> dict[bytes, Any]:
        """The inverse of ``send``. It raises ``KeyError`` for a part that is no longer held."""
        held = ChainMap(*self._jobs)
        parts = {d: held[d] if p is None else p for d, p in zip(digests, sent, strict=True)}
        self._keep(parts)
        return parts

    def _keep(self, parts: dict[bytes, Any]) -> None:
        others = [job for job in self._jobs if job.keys() != parts.keys()]
        self._jobs = [parts, *others][: self._size]
