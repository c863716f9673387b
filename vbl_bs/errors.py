"""The errors that users meet. Each message is one line, with the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """The input cannot be used as it is. The command line exits with status 2."""


class StationError(RuntimeError):
    """The station could not finish. ``finished`` holds the frames done before that, if any."""

    finished: Any = None  # an Estimate


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is none of the ``known`` ones."""
    choices = sorted(known)
    longer = [choice for choice in choices if choice.startswith(str(name))]
    near = longer if len(longer) == 1 else get_close_matches(str(name), choices, 1)
    hint = f"did you mean {near[0]!r}? " if near else ""
    return InputError(f"unknown {kind} {name!r}: {hint}use one of {', '.join(choices)}")
