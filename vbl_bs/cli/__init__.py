"""The ``vbl-bs`` command. A subcommand is imported only when it runs, so that help is instant."""

import os
import signal
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from types import FrameType

import click

from vbl_bs.errors import InputError, StationError

_COMMANDS = {
    "run": ("run:run", "Simulate frames, or sound your own channels, and estimate them."),
    "estimate": ("estimate:estimate", "Estimate the channels behind a file of observations."),
    "sweep": ("sweep:sweep", "Run a Monte-Carlo study over a grid of settings."),
    "reproduce": ("reproduce:reproduce", "Draw the figures of the D-VBL paper and FB-DSBL slides."),
    "algorithms": ("algorithms:algorithms", "List the algorithms and their options."),
    "ccu": ("parts:ccu", "Run the CCU of a standing station."),
    "pu": ("parts:pu", "Run a PU that joins a standing station."),
    "keygen": ("parts:keygen", "Make the keys of a standing station."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = resolve_name(f"vbl_bs.cli.{_COMMANDS[cmd_name][0]}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vbl-bs")
def cli() -> None:
    """A decentralized massive-MIMO base station that estimates FDD downlink channels."""


class _Stopped(BaseException):
    """Raised by a signal, so that every ``with`` block cleans up on the way out."""


def _stop(number: int, frame: FrameType | None) -> None:
    raise _Stopped(number)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 if it is done, 2 for bad input, and 1 for anything else."""
    if "numpy" not in sys.modules:  # the matrices are small, and idle BLAS threads spin
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    handlers = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        return cli.main(arguments, "vbl-bs", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "vbl-bs"
        return _fail(f"{error.format_message()} See {command} --help.", 2)
    except InputError as error:
        return _fail(str(error), 2)
    except (StationError, click.ClickException, OSError) as error:
        return _fail(str(error), 1)
    except MemoryError:
        return _fail("out of memory: use fewer users or subbands a frame", 1)
    except _Stopped as stop:
        return _fail(f"stopped by {signal.Signals(stop.args[0]).name}", 1)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _fail(message: str, status: int) -> int:
    click.echo(f"vbl-bs: {printable(message)}", err=True)
    return status


def printable(text: str) -> str:
    """One line, in which names from a file cannot act on the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
