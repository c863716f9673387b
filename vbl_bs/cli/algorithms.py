"""``vbl-bs algorithms``."""

import json
from typing import Any

import click

from vbl_bs.cli import printable
from vbl_bs.cli.options import plugin_option
from vbl_bs.errors import InputError


@click.command()
@click.argument("names", nargs=-1)
@plugin_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, keyed by name.")
def algorithms(names: tuple[str, ...], as_json: bool) -> None:
    """List the algorithms, or those in NAMES, with their options and defaults.

    Change an option with --set OPTION=VALUE in run, estimate or sweep.
    """
    from vbl_bs.estimators import registry

    listing = {}
    for name in map(registry.canonical, names or registry.names()):
        try:
            listing[name] = {"default": name == registry.DEFAULT, **_describe(name)}
        except InputError as error:
            if names:
                raise
            click.echo(f"vbl-bs: {printable(str(error))}", err=True)  # the others still work
    if as_json:
        click.echo(json.dumps(listing))
    else:
        click.echo("\n\n".join(_paragraph(name, entry) for name, entry in listing.items()))


def _describe(name: str) -> dict[str, Any]:
    from msgspec.json import schema_components

    from vbl_bs.estimators import registry

    node = registry.lookup(name)
    _, schemas = schema_components([node.Options])
    return {
        "summary": (node.__doc__ or "").strip().partition("\n")[0],
        "centralized": node.centralized,
        "tracks": node.tracks,
        "options": schemas[node.Options.__name__]["properties"],
    }


def _paragraph(name: str, entry: dict[str, Any]) -> str:
    marks = ", ".join(mark for mark in ("default", "centralized", "tracks") if entry[mark])
    lines = [f"{name} ({marks})" if marks else name, f"  {entry['summary']}"]
    for key, option in entry["options"].items():
        default = option.get("default")
        setting = key if default is None else f"{key}={json.dumps(default)}"
        choices = " or ".join(map(json.dumps, option.get("enum", ())))
        notes = ": ".join(filter(None, [choices, option.get("description")]))
        lines.append(f"    {setting:<22} {notes}")
    return "\n".join(printable(line).rstrip() for line in lines if line.strip())
