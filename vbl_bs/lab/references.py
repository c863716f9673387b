"""Curves that are no estimator of the station's. A sweep names them as it does algorithms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.estimators.bounds import RayGenie, genie_lmmse, oracle_ls
from vbl_bs.estimators.rivals.reporting import Reporting
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.sampling import RayFrame
from vbl_bs.station.result import Estimate

CODEBOOK, GENIE = "etype2", "genie-lmmse"
# The field of the frame that each is told, and its H_hat.
TOLD = {
    "oracle-ls": ("support", oracle_ls),
    GENIE: ("variances", genie_lmmse),
    "perfect": ("H", lambda frame, array: frame.H),
}
REFERENCES = (*TOLD, CODEBOOK)

Frames = Callable[[int], Any]  # a trial's sounded frames, by their numbers


@dataclass
class Report(Estimate):
    """A codebook's. H_hat (K, S, 1, N) holds directions, and says nothing of their gains."""

    report_bits: int = 0  # of one user


def reference_estimates(
    frames: Frames, trial: range, scored: range, keywords: dict[str, Any]
) -> Iterator[Estimate]:
    """Of the frames that are ``scored``, which end the ``trial``. It takes no rounds."""
    name = keywords["algorithm"]
    if name == CODEBOOK:
        return _reports(frames, trial, scored, keywords)
    if name == GENIE and isinstance(frames(scored[0]), RayFrame):
        return _genie_on_rays(frames, trial, scored, keywords)
    return (_told(frames(index), name, keywords["array"]) for index in scored)


def _fields(frame: Frame, name: str) -> dict[str, Any]:
    """Those of a reference's estimate, but for the channel."""
    users = len(frame.R)
    return {
        "error_var": None,
        "support": None if name == CODEBOOK else frame.support,
        "noise_var": np.broadcast_to(np.asarray(frame.noise_var), users),
        "groups": np.zeros(users, int),
        "estimated": np.ones(users, bool),
        "rounds": 0,
        "converged": True,
        "algorithm": name,
    }


def _told(frame: Frame, name: str, array: str) -> Estimate:
    truth, solve = TOLD[name]
    if getattr(frame, truth) is None:
        raise InputError(
            f"{name} has no true {truth} to be told on these channels and this radio: remove it"
        )
    if truth != "H" and np.isnan(frame.R).any():
        raise InputError(f"{name} cannot take missing samples on this channel: remove it")
    return Estimate(H_hat=solve(frame, array), **_fields(frame, name))


def _genie_on_rays(
    frames: Frames, trial: range, scored: range, keywords: dict[str, Any]
) -> Iterator[Estimate]:
    ahead = keywords.get("predict")
    tracks = bool(ahead or keywords.get("track"))
    genie = RayGenie()
    for index in trial if tracks else scored:
        frame = frames(index)
        genie = genie if tracks else RayGenie()
        genie.hear(frame)
        if index in scored:
            later = [genie.channel(frame, horizon) for horizon in np.ravel(ahead or [])]
            H_ahead = np.array(later) if later else None
            yield Estimate(H_hat=genie.channel(frame), H_ahead=H_ahead, **_fields(frame, GENIE))


def _reports(
    frames: Frames, trial: range, scored: range, keywords: dict[str, Any]
) -> Iterator[Report]:
    reporting = Reporting(frames, trial.start, keywords)
    for index in scored:
        fields = _fields(frames(index), CODEBOOK)
        yield Report(
            H_hat=reporting.precoders(index), report_bits=reporting.codebook.bits, **fields
        )
