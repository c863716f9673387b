"""A job is held to the memory that applies, and told what makes it too large."""

import subprocess
import sys

import pytest

from vbl_bs import InputError, limits


@pytest.fixture
def two_gigabytes(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 2e9)


def test_a_full_5g_cell_fits_in_two_gigabytes(two_gigabytes):
    assert limits.check_frame(100, 273, 2, 256, 8) is None


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ((20, 52, 2, 16384, 8), "16,384 antennas"),
        ((90_000, 1, 2, 256, 52), "90,000 users"),
        ((4, 1, 1, 256, 8192), "8,192 pilots"),
        ((20, 4096, 2, 256, 4), "4,096 subbands"),
    ],
)
def test_a_frame_that_is_too_large_names_its_cause(two_gigabytes, sizes, cause):
    with pytest.raises(InputError, match=rf"may use 2\.0 GB: use fewer than {cause}"):
        limits.check_frame(*sizes)


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/memory.max": 500, "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": 500}),
        ("3:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": 500}),
    ],
)
def test_a_control_groups_limit_is_found(tmp_path, line, files):
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (files | {"proc/self/cgroup": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert limits._cgroup_limits(tmp_path) == [500]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce it")
def test_ulimit_applies():
    code = "from vbl_bs import limits; print(limits.memory_limit())"
    command = ["sh", "-c", 'ulimit -v 900000 && exec "$@"', "sh", sys.executable, "-c", code]
    assert int(subprocess.check_output(command)) == 900_000 * 1024


def test_small_sizes_keep_their_digits():
    assert list(map(limits.in_units, (12, 3.2e6, 4.5e10))) == ["12 B", "3.2 MB", "45.0 GB"]
