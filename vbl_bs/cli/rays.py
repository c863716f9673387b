"""``vbl-bs rays``."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from vbl_bs.cli import printable
from vbl_bs.cli.progress import progress

_MODELS = ("uma", "umi", "rma", *(f"cdl-{letter}" for letter in "abcde"))
_COUNT = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("model", type=click.Choice(_MODELS, case_sensitive=False), metavar="MODEL")
@click.option(
    "-o", "--output", type=Path, required=True, metavar="FILE", help="A .npz, .mat or .h5 file."
)
@click.option("--drops", type=_COUNT, default=20, help="Independent placements of the users.")
@click.option("--users", type=_COUNT, default=20, help="In each drop.")
@click.option(
    "--hotspots",
    type=_COUNT,
    show_default="one for five users",
    help="Groups of users within 3 m of a spot. They become the clusters.",
)
@click.option("--user-antennas", type=_COUNT, default=2, help="An even number are polarised pairs.")
@click.option("--carrier-ghz", type=float, default=3.5, help="0.5 to 100, or to 30 for rma.")
@click.option("--delay-spread-ns", type=float, show_default="100", help="Of a CDL.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Another gives other drops.")
def rays(output: Path, **keys: Any) -> None:
    """Write a ray file of a channel model of 3GPP TR 38.901, drawn by Sionna.

    MODEL is uma, umi or rma (urban macrocell, urban microcell, rural macrocell), or cdl-a to
    cdl-e. Any panel, band and speed can then be run with --channels FILE.
    """
    from vbl_bs.files.formats.writers import writer_for
    from vbl_bs.files.paths import atomic, check_output
    from vbl_bs.signal.cell import Cell

    cell, write = Cell(**keys), writer_for(output, False)
    check_output(output)
    if not find_spec("sionna"):
        raise click.ClickException("rays needs Sionna: in vbl-bs's folder, pip install '.[rays]'")
    from vbl_bs.signal.tr38901 import draw_drops

    with progress("Drops", cell.drops) as advance:
        variables = draw_drops(cell, advance)
    with atomic(output) as draft:
        write(draft, variables)
    click.echo(printable(f"Wrote {output}: {cell.model}, drops {cell.drops}, users {cell.users}"))
