"""``ccu``, ``pu`` and ``keygen``: the parts of a standing station."""

import json
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import click

from vbl_bs.cli import _Stopped
from vbl_bs.cli.options import plugin_option
from vbl_bs.limits import LIMITS

_FOLDER = click.Path(path_type=Path, file_okay=False)
_keys_option = click.option(
    "--keys", type=_FOLDER, default="keys", show_default=True, help="The folder from keygen."
)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "event": record.getMessage(), **getattr(record, "fields", {})}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


@contextmanager
def _service() -> Iterator[None]:
    """Log to standard error, and take a request to stop as a normal end."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    log = logging.getLogger("vbl_bs")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    with suppress(_Stopped):
        yield


@click.command()
@click.argument("folder", type=_FOLDER, default="keys")
@click.option("--keep", is_flag=True, help="Leave a folder that has its keys as it is.")
def keygen(folder: Path, keep: bool) -> None:
    """Make the keys of a standing station in FOLDER (keys).

    Each host needs only its own role's subfolder: ccu, pu or client.
    """
    from vbl_bs.wire import keys

    if not (keep and all(keys.path_of(folder, role).exists() for role in keys.ROLES)):
        keys.save(folder)
    click.echo(f"The keys are in {folder}. Give each host only its own role's subfolder.")


@click.command()
@click.option(
    "--bind",
    default="127.0.0.1:5750",
    show_default=True,
    metavar="HOST:PORT",
    help="Where to listen. The next two ports are used too.",
)
@_keys_option
@click.option(
    "--pus",
    type=click.IntRange(1, LIMITS["PUs"]),
    default=1,
    show_default=True,
    help="PUs to wait for, up to 3 s, before the first frame.",
)
@click.option(
    "--queue",
    type=click.IntRange(1),
    default=32,
    show_default=True,
    help="Jobs to hold. Clients wait while it is full.",
)
@click.option(
    "--patience",
    type=click.FloatRange(0, min_open=True),
    default=10.0,
    show_default=True,
    help="Seconds to wait for a PU that makes no progress, and for a PU if none is left.",
)
@_service()
def ccu(bind: str, keys: Path, pus: int, queue: int, patience: float) -> None:
    """Run the CCU of a standing station. It logs JSON lines to standard error."""
    from ccu.broker import Setup
    from ccu.server import Server
    from vbl_bs.wire.keys import load
    from vbl_bs.wire.sockets import Address

    setup = Setup(pus, patience, queue)
    with closing(Server(Address.parse(bind), load(keys, "ccu"), setup)) as server:
        server.serve()


@click.command()
@click.option(
    "--connect",
    default="127.0.0.1:5750",
    show_default=True,
    metavar="HOST:PORT",
    help="The CCU's address.",
)
@_keys_option
@plugin_option
@click.option("--allow-faults", is_flag=True, help="Let a client's --fault kill or freeze this PU.")
@_service()
def pu(connect: str, keys: Path, allow_faults: bool) -> None:
    """Run a PU that joins a standing station. It logs JSON lines to standard error."""
    from pu.service import serve
    from vbl_bs.wire.keys import load
    from vbl_bs.wire.sockets import Address

    serve(Address.parse(connect), load(keys, "pu"), allow_faults=allow_faults)
