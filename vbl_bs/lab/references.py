"""Curves that are no estimator of the station's. A sweep names them as it does algorithms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from vbl_bs.errors import InputError
from vbl_bs.estimators.bounds import RayGenie, genie_lmmse, oracle_ls
from vbl_bs.estimators.rivals import etype2, handset
from vbl_bs.signal.algebra import Array, abs2, complex_normal
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.sampling import RayFrame
from vbl_bs.signal.sounding import SoundedFrame
from vbl_bs.station.result import Estimate
from vbl_bs.validation import validated

CODEBOOK, GENIE = "etype2", "genie-lmmse"
# The field of the frame that each is told, and its H_hat.
TOLD = {
    "oracle-ls": ("support", oracle_ls),
    GENIE: ("variances", genie_lmmse),
    "perfect": ("H", lambda frame, array: frame.H),
}
REFERENCES = (*TOLD, CODEBOOK)

Frames = Callable[[int], Any]  # a trial's sounded frames, by their numbers


class CodebookOptions(Struct, frozen=True, kw_only=True):
    combination: Annotated[int, Meta(ge=1, le=len(etype2.COMBINATIONS))] = 6
    predictor_taps: Annotated[int, Meta(ge=0, le=16)] = 0  # above 0, a model of Release 18

    @classmethod
    def parse(cls, keywords: dict[str, Any]) -> "CodebookOptions":
        options = validated({k: keywords[k] for k in cls.__struct_fields__ if k in keywords}, cls)
        ahead = keywords.get("predict")
        is_whole = isinstance(ahead, int | float) and ahead > 0 and not ahead % 1
        if options.predictor_taps and not is_whole:
            raise InputError("predictor_taps needs a horizon: set predict to 1, 2 or more frames")
        return options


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


def pilot_energies(frame: Frame) -> Array:
    """Of each slot, on each subband and for each user that has its own. Zero where none is sent."""
    energies: Array = abs2(frame.Q).sum(axis=-2)
    return energies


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
            H_ahead = genie.channel(frame, ahead) if ahead else None
            yield Estimate(H_hat=genie.channel(frame), H_ahead=H_ahead, **_fields(frame, GENIE))


def _reports(
    frames: Frames, trial: range, scored: range, keywords: dict[str, Any]
) -> Iterator[Report]:
    """The station keeps each user's last report that arrived."""
    options = CodebookOptions.parse(keywords)
    first = frames(scored[0])
    users, subbands = first.disturbance.shape
    antennas = first.H.shape[-1]
    grid = Basis.parse(keywords["array"], antennas).grid or (1, antennas, 1)
    codebook = etype2.Codebook(grid, subbands, etype2.COMBINATIONS[options.combination])

    @cache
    def measured(index: int) -> Array:
        rng = np.random.default_rng([keywords["seed"], index])
        return handset.denoise(*_least_squares(frames(index), rng), grid)

    def report(user: int, index: int) -> Array:
        if not options.predictor_taps:
            return codebook.precoders(measured(index)[user, None])
        past = np.stack([measured(earlier)[user] for earlier in range(trial.start, index + 1)])
        H = handset.extrapolate(past, options.predictor_taps, int(keywords["predict"]))
        return codebook.precoders(H[None])

    for index in scored:
        H_hat = np.zeros((users, subbands, 1, antennas), complex)
        for user in range(users):
            arrived = (i for i in range(index, trial.start - 1, -1) if _arrived(frames(i), user))
            if (last := next(arrived, None)) is not None:
                H_hat[user, :, 0] = report(user, last)
        yield Report(H_hat=H_hat, report_bits=codebook.bits, **_fields(frames(index), CODEBOOK))


def _arrived(frame: SoundedFrame, user: int) -> bool:
    """A garbled report fails its checksum, and so counts as lost."""
    return not (np.isnan(frame.R[user]).all() or np.isinf(frame.disturbance[user]).all())


def _least_squares(frame: SoundedFrame, rng: np.random.Generator) -> tuple[Array, Array]:
    """What users measure (K, S, M, N), and its error variance (K,).

    Every port sends a pilot on every subband, as strong as one of the frame's own. A user is
    taken to know its own drift.
    """
    H = frame.H.reshape(*frame.disturbance.shape, *frame.H.shape[-2:])
    energies = pilot_energies(frame)
    thermal = np.reshape(np.asarray(frame.noise_var), (-1, 1))
    noise = np.where(np.isinf(frame.disturbance), thermal, frame.disturbance)
    error_var = noise / energies[energies > 0].mean()
    measured = H + np.sqrt(error_var)[..., None, None] * complex_normal(rng, H.shape)
    return measured / frame.drift[..., None, None], (error_var / abs2(frame.drift)).mean(axis=1)
