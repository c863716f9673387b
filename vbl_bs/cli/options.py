"""Options that several commands share."""

import tomllib
from collections.abc import Iterable
from typing import Any

import click

import vbl_bs


def split_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """KEY=VALUE texts as a dict."""
    parts = [pair.partition("=") for pair in pairs]
    for key, equals, _ in parts:
        if not equals or not key.strip():
            raise click.BadParameter(f"write KEY=VALUE, not {key + equals!r}.")
    return {key.strip(): value.strip() for key, _, value in parts}


def _typed(text: str) -> Any:
    """A TOML value. The shell eats quotes, so anything else is text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _overrides(ctx: click.Context, param: click.Parameter, pairs: Iterable[str]) -> dict[str, Any]:
    return {key: _typed(text) for key, text in split_pairs(pairs).items()}


def _load_plugins(ctx: click.Context, param: click.Parameter, sources: Iterable[str]) -> None:
    for source in sources:
        vbl_bs.load_plugin(source)


set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_overrides,
    help="Change a setting, as in snr_db=10 or estimator.max_rounds=50. Repeatable.",
)
plugin_option = click.option(
    "--plugin",
    multiple=True,
    metavar="FILE|MODULE",
    callback=_load_plugins,
    expose_value=False,
    help="Load your own algorithms. Repeatable.",
)
