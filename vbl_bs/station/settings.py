"""The keyword arguments of ``estimate`` and ``stream``, checked."""

from __future__ import annotations

import re
from itertools import islice
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from vbl_bs.errors import InputError, unknown
from vbl_bs.estimators import registry
from vbl_bs.estimators.function import FunctionNode
from vbl_bs.estimators.job import MAX_HORIZONS, Bits, Index, Option, Positive, Rate, Ratio
from vbl_bs.estimators.node import Node, Options
from vbl_bs.signal.calibration import Calibration
from vbl_bs.validation import validated
from vbl_bs.wire.messages import Fault, Policy

# Any algorithm accepts these and most ignore them, so that one call can serve every rival.
_HINTS = ("sparsity", "common_sparsity", "max_doppler", "drifts")
_WORDS = ("algorithm", "grouping", "policy")

Horizon = Annotated[float, Meta(ge=0, le=1e6)]  # frames ahead


class _Prediction(Struct):
    predict: Horizon | list[Horizon]


class Settings(Struct, frozen=True, kw_only=True):
    """docs/api.md describes each field. Any other keyword is one of the algorithm's options."""

    algorithm: str = registry.DEFAULT
    bits: Bits | Literal["auto"] | None = "auto"
    array: str = "ula"
    dictionary: Any = None  # (N, G), in place of the array's DFT
    learn_noise: bool = False  # even where it is given
    grouping: Literal["given", "learned", "random"] = "given"  # learned, where none are given
    clusters: Positive | None = None  # how many to form
    exchange: bool = True
    graph: Any = "complete"  # "ring", "random:P" or an (L, L) adjacency matrix
    link_loss: Rate = 0.0
    seed: Index = 0
    track: Any = False  # True, or the Estimate to go on from
    predict: Any = None  # frames ahead: a float, or a list of them
    covariances: Any = None  # for the frames that have none of their own, like the next two
    subband_covariances: Any = None
    uplink: Any = None
    uplink_ratio: Ratio = 1.0  # its carrier over the downlink's
    calibration: Any = None  # a Calibration to start from; ``parse`` also takes an Estimate
    spectrum: bool = False
    trace: bool = False
    policy: Policy = "replay"
    faults: list[Fault] = []
    options: Any = Options()

    @property
    def node(self) -> type[Node]:
        return registry.lookup(self.algorithm)

    @property
    def horizons(self) -> list[float]:
        """The frames ahead to predict: none, one or several."""
        if isinstance(self.predict, list):
            return self.predict
        return [self.predict] if self.predict else []

    @property
    def wanted(self) -> list[str]:
        """The nodes' outputs that travel only on request."""
        asked = {
            "memory": self.track,
            "window": self.track,
            "X_ahead": self.predict,
            "ahead_var": self.predict,
            "spectrum": self.spectrum,
            "trace": self.trace,
        }
        return [name for name, setting in asked.items() if setting]

    @classmethod
    def keywords(cls, algorithm: str) -> set[str]:
        """Every keyword that ``parse`` takes with this algorithm."""
        options = registry.lookup(algorithm).Options.__struct_fields__
        return {*cls.__struct_fields__, *options, *_HINTS} - {"options"}

    @classmethod
    def parse(cls, **keywords: Any) -> Settings:
        """From users' keywords, with the algorithm's options among them."""
        for key in keywords.keys() & _WORDS:
            keywords[key] = registry.canonical(str(keywords[key]))
        algorithm = keywords.get("algorithm", registry.DEFAULT)
        node = registry.lookup(algorithm)
        own, theirs = set(cls.__struct_fields__) - {"options"}, set(node.Options.__struct_fields__)
        for key in keywords.keys() - (known := cls.keywords(algorithm)):
            raise unknown(f"{algorithm} setting", key, known)
        for key in theirs & own:
            raise InputError(f"{algorithm}'s option {key} has the name of a setting: rename it")
        given = {key: keywords[key] for key in keywords.keys() & theirs}
        values = {key: keywords[key] for key in keywords.keys() & own}
        values["options"] = validated(given, node.Options, f"{algorithm} setting")
        for key, value in asdict(values["options"]).items():
            if not isinstance(value, Option):  # nothing else can reach a PU
                raise InputError(f"{algorithm}'s option {key} must be a number, text or None")
        faults = values.get("faults") or ()
        values["faults"] = [
            parse_fault(f) for f in ([faults] if isinstance(faults, str) else faults)
        ]
        if isinstance(bits := values.get("bits"), str):
            values["bits"] = _parse_bits(bits)
        if values.get("predict") is not None:
            values["predict"] = _parse_horizons(values["predict"])
        if values.get("calibration") is not None:
            values["calibration"] = _parse_calibration(values["calibration"])
        if issubclass(node, FunctionNode):  # it works on the antennas, which need no dictionary
            values["dictionary"] = None
        settings = validated(values, cls)
        if settings.predict and not settings.track:
            settings = replace(settings, track=True)
        if settings.track and not node.tracks:
            raise InputError(
                f"{algorithm} cannot track or predict: use {registry.DEFAULT}, or leave that off"
            )
        return settings

    def check_faults(self, frames: int) -> None:
        """Refuse a fault in a frame that will never come."""
        if late := [fault.frame for fault in self.faults if fault.frame >= frames]:
            raise InputError(f"a fault names frame {late[0]}: use 0 to {frames - 1}")

    def as_record(self) -> dict[str, Any]:
        """The settings as plain values, to store beside a result."""
        record = asdict(self) | asdict(self.options)
        del record["options"]
        arrays = "dictionary", "covariances", "subband_covariances", "uplink", "calibration"
        return record | {
            **{key: record[key] is not None for key in arrays},
            "graph": self.graph if isinstance(self.graph, str) else "matrix",
            "track": bool(self.track),
            "faults": [asdict(fault) for fault in self.faults],
        }


def _parse_bits(text: str) -> int | str | None:
    word = text.strip().lower()
    if word not in ("auto", "none") and not word.isdecimal():
        raise InputError(f"bad setting bits = {text!r}: use auto, 1 to 16, or none")
    return int(word) if word.isdecimal() else None if word == "none" else word  # TOML has no null


def _parse_horizons(given: Any) -> float | list[float]:
    """A number, or a sequence of any kind as a list."""
    if np.iterable(given) and not isinstance(given, str):
        given = [np.asarray(each).tolist() for each in islice(given, MAX_HORIZONS + 1)]
        if not 1 <= len(given) <= MAX_HORIZONS:
            raise InputError(f"predict must list 1 to {MAX_HORIZONS} horizons, in frames ahead")
    return validated({"predict": given}, _Prediction).predict


def _parse_calibration(given: Any) -> Calibration:
    calibration = getattr(given, "calibration", given)
    if not isinstance(calibration, Calibration):
        raise InputError(
            f"calibration needs a vbl_bs.Calibration, or an Estimate of {registry.DEFAULT} that "
            "has one"
        )
    return calibration


def parse_fault(text: str) -> Fault:
    """KIND:PU@ROUND, then optionally ",frame=F" and ",seconds=S"."""
    form = r"(kill|freeze|slow):(\d+)@(\d+)((?:,\w+=[^,=]+)*)"
    if not (match := re.fullmatch(form, str(text).lower().replace(" ", ""))):
        raise InputError(
            f"bad fault {text!r}: write KIND:PU@ROUND with KIND kill, freeze or slow, "
            "as in kill:1@5 or slow:0@2,frame=3,seconds=0.5"
        )
    kind, pu, number, extras = match.groups()
    named = dict(extra.split("=") for extra in extras.split(",")[1:])
    return validated({**named, "kind": kind, "pu": pu, "round": number}, Fault, "fault key")
