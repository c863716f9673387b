"""Finding input files, and writing output files safely."""

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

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
        with suppress(OSError), _claimed(other) as held:
            if held:  # its writer was killed, or it would still hold the claim
                other.unlink()
    draft = target.with_name(f".{os.urandom(6).hex()}.part{path.suffix}")
    with _claimed(draft):
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        except OSError as error:
            raise OSError(f"cannot write {path}: {error}") from None
        finally:
            draft.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_figure(path: Path, figure: Any, dpi: int = 130) -> None:
    """Drawn in memory, as matplotlib's own writers do not survive a full disk."""
    figure.savefig(image := io.BytesIO(), format=path.suffix[1:].lower(), dpi=dpi)
    write_whole(path, image.getvalue())


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Yields False where the file system has no locks. If another holds it, a TimeoutError."""
    from filelock import FileLock  # slow to import

    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except (OSError, NotImplementedError) as error:
        if isinstance(error, TimeoutError):
            raise
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextmanager
def _claimed(draft: Path) -> Iterator[bool]:
    """Keep other processes from a draft, and leave no lock file behind."""
    lock, held = draft.with_name(f"{draft.name.partition('.part')[0]}.lock"), None
    try:
        with locked(lock) as held:
            yield held
    finally:
        if held is not None:
            with suppress(OSError):  # Windows refuses while another process looks at it
                lock.unlink()
