"""Named values with an entry for each user: dealt to clusters, sent, and put together again.

A value is an array (K, ...), a list of K ``bytes``, or a dict of such values. Nothing here knows
their names, so a new input or output of the nodes needs no change on the way.
"""

from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np

from vbl_bs.estimators.payloads import pack, unpack
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.calibration import Calibration

Values = dict[str, Any]
_ARRAY, _CALIBRATION = range(2)  # msgpack extension types


def take(values: Any, users: Sequence[int] | Array) -> Any:
    """The entries of some users, as a copy. A value that is None is left out."""
    if isinstance(values, dict):
        return {name: take(value, users) for name, value in values.items() if value is not None}
    if isinstance(values, list) and isinstance(values[0], bytes):
        return [values[k] for k in users]
    return np.asarray(values).take(users, axis=0)


def gather(parts: Sequence[Any], places: Sequence[Array]) -> Any:
    """The inverse of ``take``. Users whose part lacks a value get zeros, or empty bytes."""
    model = next(part for part in parts if part is not None)
    if isinstance(model, dict):
        names = {name: None for part in parts for name in part or ()}
        return {name: gather([(p or {}).get(name) for p in parts], places) for name in names}
    count, listed = sum(map(len, places)), isinstance(model, list)
    if listed:
        whole = np.full(count, b"", object)
    else:
        dtype = np.result_type(*{part.dtype for part in parts if part is not None})
        whole = np.zeros((count, *model.shape[1:]), dtype)
    for part, users in zip(parts, places, strict=True):
        if part is not None:
            whole[users] = np.array(part, object) if listed else part
    return whole.tolist() if listed else whole


def encode(values: Values | Array | Calibration) -> bytes:
    """Values of any kind, also those that all users share, such as a ``Calibration``."""
    return bytes(msgpack.packb(values, default=_to_extension))


def decode(payload: bytes) -> Any:
    return msgpack.unpackb(payload, ext_hook=_from_extension)


def _to_extension(value: Array | Calibration) -> msgpack.ExtType:
    if isinstance(value, Calibration):
        return msgpack.ExtType(_CALIBRATION, pack(value.table.astype(np.float32)))
    return msgpack.ExtType(_ARRAY, pack(value))


def _from_extension(kind: int, payload: bytes) -> Array | Calibration:
    (array,) = unpack(payload)
    return Calibration.from_table(array) if kind == _CALIBRATION else array
