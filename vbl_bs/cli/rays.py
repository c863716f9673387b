"""``vbl-bs rays``."""

from importlib.util import find_spec
from pathlib import Path

import click

from vbl_bs import limits
from vbl_bs.cli import printable
from vbl_bs.cli.progress import progress
from vbl_bs.errors import InputError

_MODELS = ("uma", "umi", "rma", *(f"cdl-{letter}" for letter in "abcde"))
_RAYS = 481  # of a user, at most: CDL-C's 24 clusters of 20, and a line of sight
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
def rays(
    model: str,
    output: Path,
    drops: int,
    users: int,
    hotspots: int | None,
    user_antennas: int,
    carrier_ghz: float,
    delay_spread_ns: float | None,
    seed: int,
) -> None:
    """Write a ray file of a channel model of 3GPP TR 38.901, drawn by Sionna.

    MODEL is uma, umi or rma (urban macrocell, urban microcell, rural macrocell), or cdl-a to
    cdl-e. Any panel, band and speed can then be run with --channels FILE.
    """
    import numpy as np

    from vbl_bs.files.formats.writers import writer_for
    from vbl_bs.files.paths import atomic, check_output

    hotspots = hotspots or -(-users // 5)
    _check_model(model, carrier_ghz, delay_spread_ns)
    _check_sizes(drops, users, hotspots, user_antennas)
    check_output(output)
    write = writer_for(output, False)
    if not find_spec("sionna"):
        raise click.ClickException("rays needs Sionna: in vbl-bs's folder, pip install '.[rays]'")
    from vbl_bs.signal.tr38901 import Cell

    cell = Cell(
        model=model,
        carrier_hz=1e9 * carrier_ghz,
        users=users,
        hotspots=hotspots,
        user_antennas=user_antennas,
        delay_spread=1e-9 * (delay_spread_ns or 100),
    )
    drawn = []
    with progress("Drops", drops) as advance:
        for drop in range(drops):
            drawn.append(cell.rays(seed, drop))
            advance()
    variables = {"groups": cell.groups, "carrier_hz": np.array(cell.carrier_hz)}
    for name in drawn[0]._fields:
        single = np.complex64 if name == "gain" else np.float32
        variables[name] = np.stack([getattr(each, name) for each in drawn], dtype=single)
    with atomic(output) as draft:
        write(draft, variables)
    click.echo(printable(f"Wrote {output}: {model}, drops {drops:,}, users {users:,}"))


def _check_model(model: str, carrier_ghz: float, delay_spread_ns: float | None) -> None:
    highest = 30 if model == "rma" else 100
    if not 0.5 <= carrier_ghz <= highest:
        raise InputError(f"TR 38.901 has no {model} at {carrier_ghz:g} GHz: use 0.5 to {highest}")
    if delay_spread_ns is None:
        return
    if not model.startswith("cdl-"):
        raise InputError(f"{model} draws its own delay spreads: leave out --delay-spread-ns")
    if not 0.1 <= delay_spread_ns <= 1e5:
        raise InputError(f"{delay_spread_ns:g} ns of delay spread is out of range: use 0.1 to 1e5")


def _check_sizes(drops: int, users: int, hotspots: int, user_antennas: int) -> None:
    limits.check_count("users", users)
    limits.check_count("user antennas", user_antennas)
    if hotspots > users:
        raise InputError(f"{hotspots} hotspots of {users} users: use at most {users}")
    numbers = users * _RAYS * (4 * user_antennas + 4)
    limits.check_memory(12 * drops * numbers, "the file", "use fewer drops or users")
    # Spatial consistency correlates every pair of users.
    limits.check_memory(200 * numbers + 1000 * users**2, "one drop", "use fewer users")
