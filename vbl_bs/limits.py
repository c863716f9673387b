"""The largest job that is accepted. Checks run before anything is allocated."""

import os

from vbl_bs.errors import InputError

LIMITS = {
    "antennas": 16_384,
    "dictionary columns": 65_536,
    "pilots": 8_192,
    "users": 100_000,
    "user antennas": 256,
    "subbands": 4_096,
    "clusters": 4_096,
    "PUs": 256,
}
_WORKING_COPIES = 12  # arrays of the estimate's size that a round keeps alive, at most


def check_count(what: str, count: int) -> None:
    """Refuse a ``count`` outside 1 to ``LIMITS[what]``."""
    if not 1 <= count <= LIMITS[what]:
        raise InputError(f"{count:,} {what} is out of range: use 1 to {LIMITS[what]:,}")


def check_memory(size: float, what: str, remedy: str) -> None:
    """Refuse ``size`` bytes if the machine does not have them."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if size > memory:
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:.1f} GB: {remedy}"
        )


def check_frame(users: int, subbands: int, rx: int, antennas: int, pilots: int) -> None:
    """Refuse a frame beyond the limits or the machine's memory."""
    check_count("users", users)
    check_count("subbands", subbands)
    check_count("user antennas", rx)
    check_count("antennas", antennas)
    check_count("pilots", pilots)
    numbers = (users * subbands * rx + pilots) * (antennas + pilots)
    check_memory(16 * _WORKING_COPIES * numbers, "one frame", "use fewer users or subbands a frame")
