"""Curves that are no estimator of the station's. A sweep names them as it does algorithms."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from vbl_bs.errors import InputError
from vbl_bs.estimators.bounds import genie_lmmse, oracle_ls
from vbl_bs.estimators.rivals import etype2
from vbl_bs.signal.algebra import Array, abs2, complex_normal
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.frame import Frame
from vbl_bs.station.result import Estimate
from vbl_bs.validation import validated

CODEBOOK = "etype2"
# The field of the frame that each is told, and its H_hat.
TOLD = {
    "oracle-ls": ("support", oracle_ls),
    "genie-lmmse": ("variances", genie_lmmse),
    "perfect": ("H", lambda frame, array: frame.H),
}
REFERENCES = (*TOLD, CODEBOOK)


class CodebookOptions(Struct, frozen=True, kw_only=True):
    combination: Annotated[int, Meta(ge=1, le=len(etype2.COMBINATIONS))] = 6

    @classmethod
    def parse(cls, keywords: dict[str, Any]) -> "CodebookOptions":
        return validated({k: keywords[k] for k in cls.__struct_fields__ if k in keywords}, cls)


@dataclass
class Report(Estimate):
    """A codebook's. H_hat (K, S, 1, N) holds directions, and says nothing of their gains."""

    report_bits: int = 0  # of one user


def reference_estimate(frame: Frame, index: int, keywords: dict[str, Any]) -> Estimate:
    """Of frame number ``index``. It takes no rounds, and sends no messages."""
    name, users = keywords["algorithm"], len(frame.R)
    fields: dict[str, Any] = {
        "error_var": None,
        "noise_var": np.broadcast_to(np.asarray(frame.noise_var), users),
        "groups": np.zeros(users, int),
        "estimated": np.ones(users, bool),
        "rounds": 0,
        "converged": True,
        "algorithm": name,
    }
    if name == CODEBOOK:
        rng = np.random.default_rng([keywords["seed"], index])
        directions, bits = _feed_back(frame, fields["noise_var"], rng, keywords)
        return Report(H_hat=directions[:, :, None], support=None, report_bits=bits, **fields)
    truth, solve = TOLD[name]
    if getattr(frame, truth) is None:
        raise InputError(f"these channels have no true {truth} to be told: remove {name}")
    return Estimate(H_hat=solve(frame, keywords["array"]), support=frame.support, **fields)


def pilot_energies(frame: Frame) -> Array:
    """Of each slot, on each subband and for each user that has its own. Zero where none is sent."""
    energies: Array = abs2(frame.Q).sum(axis=-2)
    return energies


def _feed_back(
    frame: Frame, noise_var: Array, rng: np.random.Generator, keywords: dict[str, Any]
) -> tuple[Array, int]:
    """Every port sends a pilot on every subband, as strong as one of the frame's own."""
    assert frame.H is not None
    H = frame.H.reshape(len(frame.H), -1, *frame.H.shape[-2:])
    if (grid := Basis.parse(keywords["array"], H.shape[-1]).grid) is None:
        raise InputError(f"{CODEBOOK} needs the array's shape: set array to upa:COLSxROWSxPOL")
    energies = pilot_energies(frame)
    error_var = noise_var / energies[energies > 0].mean()
    measured = H + np.sqrt(error_var)[:, None, None, None] * complex_normal(rng, H.shape)
    combination = etype2.COMBINATIONS[CodebookOptions.parse(keywords).combination]
    codebook = etype2.Codebook(grid, H.shape[1], combination)
    return codebook.precoders(etype2.denoise(measured, error_var, grid)), codebook.bits
