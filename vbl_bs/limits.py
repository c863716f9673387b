"""The largest job that is accepted. Checks run before anything is allocated."""

from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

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
# A frame that is too large is blamed on the size that exceeds these by the most.
_LARGE_CELL = {"users": 100, "subbands": 273, "user antennas": 4, "antennas": 256, "pilots": 64}
_WORKING_COPIES = 8  # arrays of the estimate's size that a frame keeps alive, at most


def check_count(what: str, count: int) -> None:
    """Refuse a ``count`` outside 1 to ``LIMITS[what]``."""
    if not 1 <= count <= LIMITS[what]:
        raise InputError(f"{count:,} {what} is out of range: use 1 to {LIMITS[what]:,}")


def check_memory(size: float, what: str, remedy: str) -> None:
    """Refuse ``size`` bytes if this process may not have them."""
    if size > 1e8 and size > (memory := memory_limit()):  # Python itself takes about 1e8
        raise InputError(
            f"{what} needs about {in_units(size)} of memory, and this process may use "
            f"{in_units(memory)}: {remedy}"
        )


def check_frame(users: int, subbands: int, rx: int, antennas: int, pilots: int) -> None:
    """Refuse a frame beyond the limits or the memory."""
    sizes = dict(zip(_LARGE_CELL, (users, subbands, rx, antennas, pilots), strict=True))
    for what, count in sizes.items():
        check_count(what, count)
    cause = max(sizes, key=lambda what: sizes[what] / _LARGE_CELL[what])
    numbers = (users * subbands * rx + pilots) * (antennas + pilots)
    remedy = f"use fewer than {sizes[cause]:,} {cause}"
    check_memory(16 * _WORKING_COPIES * numbers, "one frame", remedy)


def in_units(size: float) -> str:
    """A number of bytes, as in "3.2 MB"."""
    units = (1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")
    return next((f"{size / u:,.1f} {name}" for u, name in units if size >= u), f"{size:.0f} B")


@cache
def memory_limit() -> int:
    """In bytes: the machine's memory, or less under a container, a batch system or ulimit."""
    import psutil

    found = [psutil.virtual_memory().total, *_cgroup_limits(Path("/"))]
    if hasattr(psutil, "RLIMIT_AS"):
        found += [psutil.Process().rlimit(r)[0] for r in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return int(min(limit for limit in found if limit > 0))


def _cgroup_limits(root: Path) -> list[int]:
    """Those of this process's control groups and of their ancestors, in version 2 or 1."""
    files = {"": "memory.max", "memory": "memory.limit_in_bytes"}
    listing, found = root / "proc/self/cgroup", []
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents) if controller in files else ():
            with suppress(OSError, ValueError):  # no such file, or "max"
                path = root / "sys/fs/cgroup" / controller / folder / files[controller]
                found.append(int(path.read_text()))
    return found
