"""Arrays as bytes. Whatever passes between nodes takes this form, on both drivers."""

from collections.abc import Sequence

import msgpack
import numpy as np

from vbl_bs.signal.algebra import Array

_DTYPES = {
    code: np.dtype(code).newbyteorder("<")
    for code in ("b1", "u1", "u2", "u4", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16")
}


def pack(*arrays: Array) -> bytes:
    """A msgpack list of [dtype, shape, little-endian bytes], one for each array."""
    fields = []
    for array in arrays:
        code = array.dtype.str[1:]
        fields.append((code, array.shape, array.astype(_DTYPES[code], copy=False).tobytes()))
    return bytes(msgpack.packb(fields))


def unpack(payload: bytes) -> list[Array]:
    """The inverse of ``pack``, as read-only arrays. Anything else raises ``ValueError``."""
    try:
        fields = msgpack.unpackb(payload, max_array_len=64, max_map_len=0)
        return [np.frombuffer(data, _DTYPES[code]).reshape(shape) for code, shape, data in fields]
    except (KeyError, TypeError) as error:
        raise ValueError("not a list of arrays") from error


def pack_censored(support: Array, values: Array) -> bytes:
    """A bitmap of ``support`` (N,), then ``values`` (N, ...) on the supported rows alone."""
    return np.packbits(support).tobytes() + values[support].tobytes()


def unpack_censored(payloads: Sequence[bytes], rows: int, dtype: type) -> tuple[Array, Array]:
    """Several ``pack_censored`` payloads at once: their supports (L, N), and all values, flat."""
    head = -(-rows // 8)
    bitmaps = np.frombuffer(b"".join([payload[:head] for payload in payloads]), np.uint8)
    support = np.unpackbits(bitmaps.reshape(-1, head), axis=1, count=rows).view(bool)
    return support, np.frombuffer(b"".join([payload[head:] for payload in payloads]), dtype)
