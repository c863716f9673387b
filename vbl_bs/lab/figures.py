"""The shipped figures: each is a sweep, and they are gathered on one page."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from vbl_bs.errors import InputError
from vbl_bs.files.paths import CONFIGS, atomic, find_config
from vbl_bs.lab.folder import PLOT, SUMMARY, check_names, make_folder
from vbl_bs.lab.report import Exhibit, write_page
from vbl_bs.lab.study import Study
from vbl_bs.lab.sweep import ProgressBar, Sweep
from vbl_bs.lab.tables import Results
from vbl_bs.lab.workers import Workers

PAGE, SWEEPS = "index.html", "sweeps"
_CAPTION = "caption.json"


def load_figures(
    names: Iterable[str], quick: bool = False, overrides: Mapping[str, Any] | None = None
) -> dict[str, Sweep]:
    """Shipped figures or config files, by name. With no names, all the shipped ones."""
    paths = [find_config(name, "figures") for name in names]
    sweeps: dict[str, Sweep] = {}
    for path in dict.fromkeys(paths or sorted((CONFIGS / "figures").glob("*.toml"))):
        if path.stem in sweeps:
            raise InputError(f"two figures are named {path.stem}: rename one of the files")
        study = Study.load(path, overrides)
        if quick and "trials" not in (overrides or {}):
            study = replace(study, trials=min(study.quick_trials, study.trials))
        sweeps[path.stem] = Sweep(study)
    return sweeps


def make_figures(
    sweeps: Mapping[str, Sweep],
    folder: Path,
    workers: Workers,
    redo: Collection[str],
    progress: Callable[[str], ProgressBar],
) -> list[Results]:
    """Write each figure's PNG and CSV, and the page, which shows all that ``folder`` holds."""
    check_names(redo, [folder / SWEEPS / name for name in sweeps])
    make_folder(
        folder, SWEEPS, [PAGE, *(name + end for name in sweeps for end in (".png", ".csv"))]
    )
    made = []
    for name, sweep in sweeps.items():
        inner = folder / SWEEPS / name
        made.append(sweep.run(inner, workers, redo, progress(name)))
        study = sweep.study
        _write(folder / f"{name}.png", (inner / PLOT).read_bytes())
        _write(folder / f"{name}.csv", (inner / SUMMARY).read_bytes())
        _write(inner / _CAPTION, json.dumps([study.title, study.caption, study.trials]).encode())
        write_page(folder / PAGE, "vbl-bs: D-VBL and FB-DSBL reproduced", _exhibits(folder))
    return made


def _exhibits(folder: Path) -> dict[str, Exhibit]:
    exhibits = {}
    for path in sorted((folder / SWEEPS).glob(f"*/{_CAPTION}")):
        title, caption, trials = json.loads(path.read_bytes())
        png, table = (path.with_name(name).read_bytes() for name in (PLOT, SUMMARY))
        exhibits[path.parent.name] = Exhibit(title, caption, trials, png, table)
    return exhibits


def _write(path: Path, content: bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content)
