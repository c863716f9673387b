"""Messages as msgpack. Decoding builds only the plain structs of ``messages``, never code."""

import msgpack
import msgspec

from vbl_bs.estimators.job import MAX_WINDOW
from vbl_bs.limits import LIMITS
from vbl_bs.wire.messages import VERSION, Message

_KINDS = {kind.__name__: kind for kind in Message.__subclasses__()}
_LONGEST = LIMITS["users"] + (MAX_WINDOW + 1) * LIMITS["clusters"]  # list: a tracked job's parts


class BadMessage(ValueError):
    """Something arrived that must be dropped. Its argument is the reason to count it under."""


def encode(message: Message) -> bytes:
    """[VERSION, [name, field, ...]]."""
    return bytes(msgpack.packb((VERSION, msgspec.to_builtins(message, builtin_types=(bytes,)))))


def decode(data: bytes) -> Message:
    """The inverse of ``encode``, with every field's type and range checked."""
    try:
        version, body = msgpack.unpackb(data, max_array_len=_LONGEST, max_map_len=1024)
        if version == VERSION:
            return msgspec.convert(body, _KINDS[body[0]], builtin_types=(bytes,))
    except (ValueError, TypeError, LookupError, msgspec.ValidationError) as error:
        raise BadMessage("malformed") from error
    raise BadMessage("wrong-version")
