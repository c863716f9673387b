"""The two forms of the rivals' messages. In both, an empty message says nothing."""

from collections.abc import Sequence

import numpy as np

from vbl_bs.signal.algebra import Array

REAL = np.dtype("<f4")


def encode_reals(vectors: Array, speaking: Array | bool = True) -> list[bytes]:
    """One message for each of ``vectors`` (B, n), in single precision."""
    pairs = zip(vectors.astype(REAL), np.broadcast_to(speaking, len(vectors)), strict=True)
    return [vector.tobytes() if speaks else b"" for vector, speaks in pairs]


def decode_reals(messages: Sequence[bytes], length: int) -> Array:
    """(J, length), with zeros for an empty message."""
    silence = bytes(length * REAL.itemsize)
    data = b"".join([message or silence for message in messages])
    return np.frombuffer(data, REAL).reshape(-1, length).astype(float)


class SparseCode:
    """k of n indices, each with an integer of ``value_bits`` bits, in O(k log n) bits.

    A message is one little-endian integer. From its low end, it holds k, and then each index
    followed by its value.
    """

    def __init__(self, n: int, value_bits: int = 0) -> None:
        self.n = n
        self.count_bits = n.bit_length()
        self.index_bits = (n - 1).bit_length()
        self.pair_bits = self.index_bits + value_bits

    def bits(self, count: Array | int) -> Array | int:
        """The length of a message of ``count`` pairs, before it is padded to whole bytes."""
        return self.count_bits + count * self.pair_bits

    def encode(self, chosen: Array, values: Array | int = 0) -> list[bytes]:
        """One message for each row of ``chosen`` (B, n) bool, with its ``values`` (B, n)."""
        pairs = np.broadcast_to(np.arange(self.n) | values << self.index_bits, chosen.shape)
        return [self._join(row[mask].tolist()) for row, mask in zip(pairs, chosen, strict=True)]

    def decode(self, messages: Sequence[bytes]) -> tuple[Array, Array]:
        """``chosen`` and ``values``, both (J, n). Values that were not sent are zero."""
        parts = [self._split(message) for message in messages]
        pairs = np.array([pair for part in parts for pair in part], int)
        senders = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        values = np.full((len(parts), self.n), -1)
        values[senders, pairs & (1 << self.index_bits) - 1] = pairs >> self.index_bits
        return values >= 0, np.maximum(values, 0)

    def _join(self, pairs: list[int]) -> bytes:
        word = 0
        for pair in reversed(pairs):
            word = word << self.pair_bits | pair
        size = -(-int(self.bits(len(pairs))) // 8)
        return (word << self.count_bits | len(pairs)).to_bytes(size, "little")

    def _split(self, message: bytes) -> list[int]:
        word, count = divmod(int.from_bytes(message, "little"), 1 << self.count_bits)
        mask = (1 << self.pair_bits) - 1
        return [word >> i * self.pair_bits & mask for i in range(count)]
