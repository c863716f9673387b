"""``vbl-bs run``."""

from typing import Any

import click

from vbl_bs.cli import options


@click.command()
@click.argument("config", required=False)
@click.option("--frames", type=int, metavar="F", help="[default: 10, or all in the file]")
@click.option("--seed", type=int, metavar="S", help="[default: 0]")
@options.estimator_options
@click.option("--channels", metavar="FILE", help="Sound your own true channels, H, or rays.")
@options.layout_option
@options.file_options
@options.station_options
@options.output_options
def run(config: str | None, **flags: Any) -> None:
    """Simulate frames, or sound your own channels, and estimate them on CCU and PU processes.

    CONFIG is a TOML file, or a shipped config such as nr, nr-moving, paper or multipath.
    Without it, the scenario is the D-VBL paper's.
    """
    from vbl_bs.cli.execution import execute

    execute(config, None, **flags)
