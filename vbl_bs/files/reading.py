"""A reading is one way to take a file: its variables, their axes and conjugates, and the array."""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from vbl_bs.errors import InputError

Reading = Mapping[str, Any]  # keys of a config, such as axes, array and variables.H
_FLAGS = {"variables": "var", "pilot_file": "pilots"}


class AmbiguousError(InputError):
    """A refusal to guess, where one ``reading`` is far likelier than the others."""

    def __init__(self, message: str, reading: Reading | None = None) -> None:
        super().__init__(message)
        self.reading = reading or {}


class Advice(NamedTuple):
    reason: str
    reading: Reading = {}  # what to change, if an option can

    def __str__(self) -> str:
        return f"{self.reason}: use {as_options(self.reading)}" if self.reading else self.reason


def as_options(reading: Reading) -> str:
    """The command line's way to say it, quoted for a shell."""
    words = []
    for key, value in reading.items():
        name, _, entry = key.partition(".")
        text = f"{entry}={value}" if entry else str(value) or "none"
        words += [f"--{_FLAGS.get(name, name).replace('_', '-')}", text]
    return shlex.join(words)
