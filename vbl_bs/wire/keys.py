"""CURVE keys for the three roles: the CCU, its PUs and its clients."""

from pathlib import Path

import msgspec
import zmq
from zmq.utils.z85 import Z85CHARS

from vbl_bs.errors import InputError

ROLES = ("ccu", "pu", "client")


class Keys(msgspec.Struct, frozen=True):
    """What one role holds: its own secret key, and the public key of every role (Z85)."""

    role: str
    secret: str
    public: dict[str, str]

    def __post_init__(self) -> None:
        for key in (self.secret, *(self.public.get(role, "") for role in ROLES)):
            if len(key) != 40 or not set(key.encode()) <= set(Z85CHARS):
                raise ValueError("a key is missing or damaged")

    def __repr__(self) -> str:
        return f"Keys({self.role!r})"  # the secret stays out of logs and tracebacks


def generate() -> dict[str, Keys]:
    """Fresh keys for a station, by role."""
    pairs = {role: [key.decode() for key in zmq.curve_keypair()] for role in ROLES}
    public = {role: pair[0] for role, pair in pairs.items()}
    return {role: Keys(role, pair[1], public) for role, pair in pairs.items()}


def path_of(folder: Path, role: str) -> Path:
    return folder / role / "key.json"


def save(folder: Path) -> None:
    """Generate keys, each role's in a folder of its own that only the owner can read."""
    if any(path_of(folder, role).exists() for role in ROLES):
        raise InputError(f"{folder} already holds keys: remove them, or choose another folder")
    for role, keys in generate().items():
        path = path_of(folder, role)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600, exist_ok=False)
        path.write_bytes(msgspec.json.encode(keys))


def load(folder: Path, role: str) -> Keys:
    path = path_of(folder, role)
    try:
        keys = msgspec.json.decode(path.read_bytes(), type=Keys)
    except (OSError, msgspec.DecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(
            f"cannot read the key in {path} ({cause}): give the folder that `vbl-bs keygen` made"
        ) from None
    if keys.role != role:
        raise InputError(
            f"{path} is the {keys.role} key: put the {role} key from `vbl-bs keygen` there"
        )
    return keys
