"""``vbl-bs run`` and ``vbl-bs estimate``."""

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


@click.command()
@click.argument("file")
@click.option("--config", metavar="FILE", help="A TOML file with the settings.")
@click.option("--noise-var", type=float, metavar="VAR", help="The variance of a complex sample.")
@click.option("--seed", type=int, metavar="S", help="Of random grouping and link loss.")
@options.estimator_options
@options.file_options
@options.station_options
@options.output_options
def estimate(file: str, config: str | None, **flags: Any) -> None:
    """Estimate H from R[k] = H[k] @ Q + noise.

    FILE is .npz, .npy, .mat or .h5, or sample:uma for a 3GPP channel. It holds R (user, rx, pilot)
    or (frame, user, rx, pilot), and Q (tx, pilot). It may hold noise_var, groups, covariances and
    uplink, and the true H to score against.
    """
    from vbl_bs.cli.execution import execute

    execute(config, file, **flags)
