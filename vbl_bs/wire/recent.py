"""The cache of pilots. Sender and receiver keep one alike, so each knows what the other has."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """The values of the few digests that were used last."""

    def __init__(self, size: int = 2) -> None:
        self._size = size
        self._values: dict[bytes, T] = {}

    def use(self, digest: bytes, value: T | None = None) -> T | None:
        """Return what was held under ``digest``, after marking it used or storing ``value``."""
        held = self._values.pop(digest, None)
        if (kept := value if held is None else held) is not None:
            self._values[digest] = kept
        if len(self._values) > self._size:
            del self._values[next(iter(self._values))]
        return held
