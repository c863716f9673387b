"""``vbl-bs inspect``."""

import json
import shlex
from typing import Any

import click

from vbl_bs.cli import options, printable
from vbl_bs.errors import InputError


@click.command()
@click.argument("file")
@options.array_options
@options.layout_option
@options.file_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect(file: str, as_json: bool, **flags: Any) -> None:
    """List the variables of FILE, and give the command that reads it best.

    Any option that you give is kept, and the rest is worked out from the data.
    """
    from vbl_bs.files.archive import Archive
    from vbl_bs.files.config import leaves
    from vbl_bs.files.inspection.search import best_reading
    from vbl_bs.files.reading import as_options

    archive = Archive(file, {})
    variables = {v.name: {"shape": v.shape, "kind": v.kind} for v in archive.variables.values()}
    notes = ["this is a result of vbl-bs, and H_hat holds its estimates"] * archive.is_result
    sizes, command = None, None
    try:
        source, reading = best_reading(archive, dict(leaves(options.given(flags))), notes)
    except InputError as error:  # the list is worth having all the same
        notes.append(str(error).removesuffix(f". {archive.contents}"))
    else:
        names = ("frames", "users", "subbands", "user_antennas", "antennas", "pilots")
        lengths = source.length, *source.shape[: 4 if source.sounding else 5]
        sizes = dict(zip(names, lengths, strict=False))
        verb = "run --channels" if source.sounding else "estimate"
        command = f"vbl-bs {verb} {shlex.quote(file)} {as_options(reading)}".strip()
    width = max(map(len, variables), default=0)
    lines = [f"{file} holds"]
    lines += [f"  {name:<{width}}  {v['shape']}  {v['kind']}" for name, v in variables.items()]
    lines += [f"Note: {note}" for note in notes]
    if sizes:
        words = ", ".join(f"{key.replace('_', ' ')} {n:,}" for key, n in sizes.items())
        lines += [f"The best reading has {words}:", f"  {command}"]
    report = {"variables": variables, "sizes": sizes, "notes": notes, "command": command}
    click.echo(json.dumps(report) if as_json else "\n".join(map(printable, lines)))
