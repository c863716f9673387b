"""A reading is one way to take a file: its variables, their axes and conjugates, and the array."""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from vbl_bs.errors import InputError
from vbl_bs.files.formats.variable import Variable

Reading = Mapping[str, Any]  # keys of a config, such as axes, array and variables.H
_FLAGS = {"variables": "var", "pilot_file": "pilots"}


class AmbiguousError(InputError):
    """A refusal to guess: the likeliest ``reading``, or the variable whose axes are ``unnamed``."""

    def __init__(
        self, text: str, reading: Reading | None = None, unnamed: Variable | None = None
    ) -> None:
        super().__init__(text)
        self.reading, self.unnamed = reading or {}, unnamed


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
