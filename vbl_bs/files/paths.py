"""Finding input files, and writing output files safely."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vbl_bs.errors import InputError, unknown

_PACKAGE = Path(__file__).parents[1]
SAMPLES = _PACKAGE / "samples"
# A wheel has the configs inside the package, and a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def find_config(name: str | Path, folder: str = "") -> Path:
    """The file ``name``, or else the shipped config of that name in configs/``folder``."""
    if (path := Path(name).expanduser()).exists() and not path.is_dir():
        return path
    shipped = {config.stem: config for config in (CONFIGS / folder).glob("*.toml")}
    key = path.as_posix().lower().removeprefix(Path("configs", folder).as_posix() + "/")
    if found := shipped.get(key.removesuffix(".toml")):
        return found
    raise InputError(
        f"there is no config {name}: give a TOML file, or one of {', '.join(sorted(shipped))}"
    )


def find_data(name: str | Path) -> Path:
    """The file ``name``, or for "sample:NAME" a shipped one."""
    if str(name).startswith("sample:"):
        shipped = {f"sample:{sample.stem}": sample for sample in SAMPLES.glob("*.npz")}
        if str(name) not in shipped:
            raise unknown("sample", str(name), shipped)
        return shipped[str(name)]
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"there is no file {name}: check the name and the folder")
    return path


def find_all(name: str | Path) -> list[Path]:
    """The file ``name``, or those that match it as a pattern, with ue_2 before ue_10."""
    pattern = Path(name).expanduser()
    matches = [] if pattern.exists() else glob.glob(str(pattern))  # noqa: PTH207
    matches.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
    return [Path(match) for match in matches] or [find_data(name)]


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input of this run: choose another name for the output")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file: name a file to write")
    folder = path.resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write in {path.parent}: create that folder, or choose another")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A path to write to, with the same suffix. It replaces ``path`` if the block succeeds."""
    target = path.resolve()  # a link keeps pointing at the result
    for other in target.parent.glob(f".{'[0-9a-f]' * 12}.part*"):
        with suppress(OSError), _claimed(other):
            pass  # its writer was killed, or it would still hold the claim
    draft = target.with_name(f".{os.urandom(6).hex()}.part{path.suffix}")
    with _claimed(draft):
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


@contextmanager
def _claimed(draft: Path) -> Iterator[None]:
    """Keep other processes from a draft, and remove it afterwards."""
    from filelock import FileLock  # slow to import

    lock = draft.with_name(f"{draft.name.partition('.part')[0]}.lock")
    claim = FileLock(lock).acquire(blocking=False)
    try:
        with claim:
            try:
                yield
            finally:
                draft.unlink(missing_ok=True)
    finally:
        with suppress(OSError):  # Windows refuses while another process looks at it
            lock.unlink()
