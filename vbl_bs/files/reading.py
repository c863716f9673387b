"""Telling a right reading of a file from a wrong one.

A right reading makes the channel concentrated in angle and delay, and makes R fit H Q. So the
plausible readings are scored on a small part of the data.
"""

import shlex
from collections.abc import Mapping
from typing import Any

from vbl_bs.errors import InputError

Reading = Mapping[str, Any]  # keys of a config, such as axes, array and variables.H
_FLAGS = {"variables": "var", "pilot_file": "pilots"}


class AmbiguousError(InputError):
    """A refusal to guess. ``reading`` is the likeliest."""

    def __init__(self, message: str, reading: Reading | None = None) -> None:
        super().__init__(message)
        self.reading = reading or {}


def as_options(reading: Reading) -> str:
    """The command line's way to say it, quoted for a shell."""
    words = []
    for key, value in reading.items():
        name, _, entry = key.partition(".")
        text = f"{entry}={value}" if entry else str(value) or "none"
        words += [f"--{_FLAGS.get(name, name).replace('_', '-')}", text]
    return shlex.join(words)
