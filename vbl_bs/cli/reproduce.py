"""``vbl-bs reproduce``."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from vbl_bs.cli.progress import progress
from vbl_bs.cli.sweep import report_releases, sweep_options, with_trials


@click.command()
@click.argument("figures", nargs=-1, metavar="[FIGURE]...")
@click.option(
    "--quick", is_flag=True, help="A few trials at each point: minutes, and wide intervals."
)
@sweep_options
def reproduce(
    figures: tuple[str, ...],
    quick: bool,
    output: Path,
    trials: int | None,
    overrides: dict[str, Any],
    formats: tuple[str, ...],
    workers: int | None,
    scheduler: str | None,
    redo: tuple[str, ...],
) -> None:
    """Draw the figures of the D-VBL paper and the FB-DSBL slides, and those against 5G NR.

    A FIGURE is a name such as 4b, slides-4-support or nr-feedback, or a sweep's config file.
    With none, all are drawn. DIR gets a picture and tables for each, and index.html. The same
    command resumes an interrupted run, and a full run builds on a quick one.
    """
    from vbl_bs.lab.reproduction import PAGE, load_figures, make_figures
    from vbl_bs.lab.workers import open_workers

    sweeps = load_figures(figures, quick, with_trials(overrides, trials))
    with open_workers(workers, scheduler) as pool:
        made = make_figures(
            sweeps, output, pool, redo, lambda name: partial(progress, name), formats
        )
    click.echo(output / PAGE)
    report_releases(made)
