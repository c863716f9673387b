"""Options that several commands share."""

import re
import tomllib
from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

import vbl_bs

F = TypeVar("F", bound=Callable[..., Any])


def _typed(text: str) -> Any:
    """A TOML value. The shell eats quotes, so anything else is text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [_typed(entry.strip()) for entry in text[1:-1].split(",")]
        return float(text) if re.fullmatch(r"[-+]?(\.\d+|\d+\.)", text) else text


def _horizons(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    return text and _typed(f"[{text.strip('[]')}]" if "," in text else text)


def _load_plugins(ctx: click.Context, param: click.Parameter, sources: Iterable[str]) -> None:
    for source in sources:
        vbl_bs.load_plugin(source)


def _pairs_option(*names: str, read: Callable[[str], Any] = str, **texts: Any) -> Callable[[F], F]:
    """A repeatable KEY=VALUE option, whose value is a dict."""

    def as_dict(ctx: click.Context, param: click.Parameter, pairs: Iterable[str]) -> dict[str, Any]:
        parts = [pair.partition("=") for pair in pairs]
        for key, equals, _ in parts:
            if not equals or not key.strip():
                raise click.BadParameter(f"write KEY=VALUE, not {key + equals!r}.")
        return {key.strip(): read(value.strip()) for key, _, value in parts}

    return click.option(*names, multiple=True, callback=as_dict, **texts)


set_option = _pairs_option(
    "--set",
    "overrides",
    read=_typed,
    metavar="KEY=VALUE",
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


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave."""
    return {key: value for key, value in flags.items() if value not in (None, (), {})}


def options(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """Several options as one decorator, listed in this order."""
    return lambda command: reduce(lambda f, add: add(f), reversed(decorators), command)


_option, _path = click.option, click.Path(path_type=Path)

# Unless a command takes it by name, each option sets the config key that it is named after.
array_options = options(
    _option("--array", metavar="ARRAY", help="ula, upa:COLSxROWS, upa:COLSxROWSxPOL or none."),
    _option("--dictionary", metavar="FILE", help="Your own basis (N, G), in place of the DFT."),
)
layout_option = _option("--layout", metavar="TOOL", help="sionna, sionna-rt, deepmimo or quadriga.")
estimator_options = options(
    _option("--algorithm", metavar="NAME", help="See `vbl-bs algorithms`."),
    _option("--bits", metavar="B", help="Of a real sample: 1 to 16, none, or auto (default)."),
    array_options,
    _option("--clusters", type=int, metavar="L", help="The number of clusters."),
    _option("--blind", is_flag=True, help="Learn the noise level and the clusters, even if known."),
    _option("--track", is_flag=True, default=None, help="Carry what is learned to the next frame."),
    _option("--predict", callback=_horizons, metavar="F,...", help="Track, and predict F frames."),
    _option("--calibration", metavar="FILE", help="Start from the ports learned in a result."),
    _option("--train", metavar="FILE", help="Other channels of the site, for their covariance."),
    _option("--train-axes", metavar="NAMES", help="Their axes, if they are not those of --axes."),
    set_option,
    plugin_option,
)
file_options = options(
    _pairs_option("--var", "variables", metavar="H=NAME", help="The file's name for a variable."),
    _option("--axes", metavar="NAMES", help="The axes of the data, as in user,rx,col,row."),
    _option("--uplink", metavar="FILE", help="The users' uplink channels, as a prior."),
    _option("--uplink-axes", metavar="NAMES", help="Their axes, if they are not those of H."),
    _option("--uplink-ratio", type=float, metavar="X", help="Their carrier over the downlink's."),
    _option("--pilots", "pilot_file", metavar="FILE", help="A file with your own pilots, Q."),
    _option("--pilot-axes", metavar="NAMES", help="The axes of Q.  [default: tx,pilot]"),
    _option("--ports", metavar="ORDER", help="A panel's numbering.  [default: pol,col,row]"),
    _pairs_option("--select", metavar="AXIS=PART", help="As in bs=0, subband=::12 or user=0,4."),
    _option("--conjugate", metavar="NAMES", help="Conjugate R, Q, dictionary or uplink."),
    _option("--domain", metavar="NAMES", help="H is stored over angle, delay or angle,delay."),
    _option("--offset", metavar="VALUE", help="A constant to take off H, as in 0.5+0.5j."),
)
station_options = options(
    _option("--pus", type=int, metavar="L", help="PU processes; 0 uses none.  [default: 4]"),
    _option("--connect", metavar="ADDRESS", help="Use a standing station."),
    _option("--keys", metavar="DIR", help="That station's keys."),
    _option("--patience", type=float, metavar="S", help="Seconds to wait for a silent process."),
    _option("--fault", "faults", multiple=True, metavar="KIND:PU@ROUND", help="As in kill:1@5."),
    _option("--policy", metavar="NAME", help="After a failure: replay (default), merge or drop."),
    _option("--link-loss", type=float, metavar="RATE", help="The share of messages to lose."),
)
output_options = options(
    _option("-o", "--output", type=_path, metavar="FILE", help="The result: .npz, .mat or .h5."),
    _option("--mat73", is_flag=True, help="Write .mat as version 7.3, whatever its size."),
    _option("--plot", type=_path, metavar="FILE", help="Draw a frame: .png, .pdf or .svg."),
    _option("--watch", is_flag=True, help="Show the PUs at work, and events as they happen."),
    _option("--timeline", type=_path, metavar="FILE", help="Who did what when: .json, .png, .pdf."),
    _option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object."),
)
