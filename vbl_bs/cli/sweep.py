"""``vbl-bs sweep``."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vbl_bs.cli import printable
from vbl_bs.cli.options import options, plugin_option, set_option
from vbl_bs.cli.progress import progress
from vbl_bs.errors import InputError

if TYPE_CHECKING:
    from vbl_bs.lab.results import Results

# ``reproduce`` shares these.
sweep_options = options(
    click.option(
        "-o",
        "--output",
        required=True,
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="The folder to fill, or to resume.",
    ),
    click.option("--trials", type=int, help="Trials at each point, in place of the config's."),
    set_option,
    click.option(
        "--format",
        "formats",
        type=click.Choice(["png", "pdf", "svg"], case_sensitive=False),
        multiple=True,
        help="Write the figures in this format too, besides PNG. Repeatable.",
    ),
    click.option(
        "-j",
        "--workers",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="Local processes.  [default: one for each core]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster."),
    click.option(
        "--redo",
        multiple=True,
        metavar="NAME",
        help="Discard the stored results of this curve or algorithm. Repeatable.",
    ),
    plugin_option,
)


def with_trials(overrides: dict[str, Any], trials: int | None) -> dict[str, Any]:
    return overrides if trials is None else overrides | {"trials": trials}


def report_releases(made: "list[Results]") -> None:
    """Name the curves that another release ran. It is an error if they lack what was asked for."""
    curves: dict[str, dict[str, None]] = {}
    for results in made:
        for case in results.cases:
            if case.key in results.closed:
                curves.setdefault(results.closed[case.key], {})[case.label] = None
    for release, labels in curves.items():
        line = f"Kept as vbl-bs {release} ran them, with its defaults: {'; '.join(labels)}."
        click.echo(printable(line), err=True)
    if short := dict.fromkeys(label for results in made for label in results.unfinished()):
        raise InputError(
            "all that is stored is tabulated and drawn, but some curves lack trials, and a curve "
            "never mixes two releases: run them afresh with "
            + " ".join(f"--redo {label!r}" for label in short)
        )


@click.command()
@click.argument("config")
@sweep_options
def sweep(
    config: str,
    output: Path,
    trials: int | None,
    overrides: dict[str, Any],
    formats: tuple[str, ...],
    workers: int | None,
    scheduler: str | None,
    redo: tuple[str, ...],
) -> None:
    """Run a Monte-Carlo study over a grid of settings.

    CONFIG is a TOML file or the name of a shipped sweep, such as snr. DIR gets results.csv,
    trials.csv, plot.png, and the plot's numbers in table.md and table.tex. The same command
    resumes an interrupted sweep, and extends one to more trials, values or curves.
    """
    from vbl_bs.files.paths import find_config
    from vbl_bs.lab import folder
    from vbl_bs.lab.study import Study
    from vbl_bs.lab.sweep import Sweep
    from vbl_bs.lab.workers import open_workers

    planned = Sweep(Study.load(find_config(config, "sweeps"), with_trials(overrides, trials)))
    folder.check_names(redo, [output])
    with open_workers(workers, scheduler) as pool:
        results = planned.run(output, pool, redo, partial(progress, "results"), formats)
    click.echo((output / folder.MARKDOWN).read_text(encoding="utf-8"))
    for name in folder.outputs(formats):
        click.echo(output / name)
    report_releases([results])
