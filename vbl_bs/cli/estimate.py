"""``vbl-bs estimate``."""

from typing import Any

import click

from vbl_bs.cli import options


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
