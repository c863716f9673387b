"""``vbl-bs sweep`` and ``vbl-bs reproduce``."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vbl_bs.cli import printable
from vbl_bs.cli.options import given, options, plugin_option, set_option
from vbl_bs.cli.progress import progress
from vbl_bs.errors import InputError

if TYPE_CHECKING:
    from vbl_bs.lab.results import Results

_sweep_options = options(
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


def _with_trials(flags: dict[str, Any]) -> dict[str, Any]:
    return dict(flags["overrides"]) | given({"trials": flags["trials"]})


def _report_releases(made: "list[Results]") -> None:
    """Name the curves that another release ran. It is an error if they lack what was asked for."""
    curves: dict[str, dict[str, None]] = {}
    for results in made:
        for case in results.cases:
            if case.key in results.closed:
                curves.setdefault(results.closed[case.key], {})[case.label] = None
    for release, labels in curves.items():
        line = f"Kept as vbl-bs {release} ran them, with its defaults: {'; '.join(labels)}."
        click.echo(printable(line), err=True)
    if short := dict.fromkeys(c.label for one in made for c in one.cases if one.lacks_trials(c)):
        raise InputError(
            "all that is stored is tabulated and drawn, but some curves lack trials, and a curve "
            "never mixes two releases: run them afresh with "
            + " ".join(f"--redo {label!r}" for label in short)
        )


@click.command()
@click.argument("config")
@_sweep_options
def sweep(config: str, output: Path, **flags: Any) -> None:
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

    planned = Sweep(Study.load(find_config(config, "sweeps"), _with_trials(flags)))
    folder.check_names(flags["redo"], [output])
    with open_workers(flags["workers"], flags["scheduler"]) as pool:
        bar = partial(progress, "results")
        results = planned.run(output, pool, flags["redo"], bar, flags["formats"])
    click.echo((output / folder.MARKDOWN).read_text(encoding="utf-8"))
    for name in folder.outputs(flags["formats"]):
        click.echo(output / name)
    _report_releases([results])


@click.command()
@click.argument("figures", nargs=-1, metavar="[FIGURE]...")
@click.option("--quick", is_flag=True, help="A few trials: minutes, and wide intervals.")
@_sweep_options
def reproduce(figures: tuple[str, ...], quick: bool, output: Path, **flags: Any) -> None:
    """Draw the figures of the D-VBL paper and the FB-DSBL slides, and those against 5G NR.

    A FIGURE is a name such as 4b, slides-4-support or nr-feedback, or a sweep's config file.
    With none, all are drawn. DIR gets a picture and tables for each, and index.html. The same
    command resumes an interrupted run, and a full run builds on a quick one.
    """
    from vbl_bs.lab.reproduction import PAGE, load_figures, make_figures
    from vbl_bs.lab.workers import open_workers

    sweeps = load_figures(figures, quick, _with_trials(flags))
    with open_workers(flags["workers"], flags["scheduler"]) as pool:
        made = make_figures(sweeps, output, pool, flags["redo"], progress, flags["formats"])
    click.echo(output / PAGE)
    _report_releases(made)
