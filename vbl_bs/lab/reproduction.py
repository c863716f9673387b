"""The shipped figures: each is a sweep, and they are gathered on one page."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from vbl_bs.errors import InputError
from vbl_bs.files.paths import CONFIGS, find_config, write_whole
from vbl_bs.lab.drawing.page import CAPTION, Caption, write_page
from vbl_bs.lab.folder import TRIALS, check_names, make_folder, outputs
from vbl_bs.lab.results import Results
from vbl_bs.lab.study import Study
from vbl_bs.lab.sweep import Sweep
from vbl_bs.lab.workers import Workers

PAGE, SWEEPS = "index.html", "sweeps"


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
    progress: Callable[..., Any],
    formats: Collection[str],
) -> list[Results]:
    """Write each figure and its tables, and the page, which shows all that ``folder`` holds."""
    check_names(redo, [folder / SWEEPS / name for name in sweeps])
    copied = [output for output in outputs(formats) if output != TRIALS]
    copies = {
        name: {name + Path(output).suffix: folder / SWEEPS / name / output for output in copied}
        for name in sweeps
    }
    # A file is ours to replace only if the sweep has the original.
    new = [copy for pairs in copies.values() for copy in pairs if not pairs[copy].exists()]
    make_folder(folder, new if (folder / SWEEPS).exists() else [PAGE, *new])
    made = []
    for name, sweep in sweeps.items():
        inner, study = folder / SWEEPS / name, sweep.study
        made.append(sweep.run(inner, workers, redo, partial(progress, name), formats))
        for copy, original in copies[name].items():
            write_whole(folder / copy, original.read_bytes())
        releases = sorted(set(made[-1].closed.values()))
        caption = Caption(study.title, study.caption, study.trials, study.claims, releases)
        write_whole(inner / CAPTION, msgspec.json.encode(caption))
        write_page(folder / PAGE, folder / SWEEPS)
    return made
