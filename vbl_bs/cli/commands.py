"""The subcommands. Each is imported only when it runs, so that help is instant."""

from collections.abc import Sequence
from pkgutil import resolve_name

import click

from vbl_bs.cli import fail
from vbl_bs.errors import InputError, StationError

_COMMANDS = {
    "run": ("run:run", "Simulate frames, or sound your own channels, and estimate them."),
    "estimate": ("run:estimate", "Estimate the channels behind a file of observations."),
    "inspect": ("inspect:inspect", "List a file's variables, and find how to read it."),
    "rays": ("rays:rays", "Write a ray file of a 3GPP channel model."),
    "sweep": ("sweep:sweep", "Run a Monte-Carlo study over a grid of settings."),
    "reproduce": ("sweep:reproduce", "Draw the figures of the D-VBL paper and FB-DSBL slides."),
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


def dispatch(arguments: Sequence[str] | None) -> int:
    """Run a subcommand, and turn the errors that users meet into one line and a status."""
    try:  # a pattern of files must reach its option whole
        return cli.main(arguments, "vbl-bs", standalone_mode=False, windows_expand_args=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "vbl-bs"
        return fail(f"{error.format_message()} See {command} --help.", 2)
    except InputError as error:
        return fail(str(error), 2)
    except (StationError, click.ClickException, OSError) as error:
        return fail(str(error), 1)
    except MemoryError:
        return fail("out of memory: use fewer users or subbands a frame", 1)
