"""The codebook's reports over a stream of frames: what users measure, and what the station has."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta, Struct

from vbl_bs.errors import InputError
from vbl_bs.estimators.rivals import etype2, handset
from vbl_bs.signal.algebra import Array, abs2, complex_normal
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.pilots import pilot_energies
from vbl_bs.signal.sounding import SoundedFrame
from vbl_bs.validation import validated


class CodebookOptions(Struct, frozen=True, kw_only=True):
    combination: Annotated[int, Meta(ge=1, le=len(etype2.COMBINATIONS))] = 6
    predictor_taps: Annotated[int, Meta(ge=0, le=16)] = 0  # above 0, a model of Release 18

    @classmethod
    def parse(cls, keywords: dict[str, Any]) -> Self:
        options = validated({k: keywords[k] for k in cls.__struct_fields__ if k in keywords}, cls)
        ahead = keywords.get("predict")
        is_whole = isinstance(ahead, int | float) and ahead > 0 and not ahead % 1
        if options.predictor_taps and not is_whole:
            raise InputError("predictor_taps needs a horizon: set predict to 1, 2 or more frames")
        return options


class Reporting:
    """Of the ``frames`` that are numbered from ``first`` on, with a sweep's ``keywords``."""

    def __init__(
        self, frames: Callable[[int], SoundedFrame], first: int, keywords: dict[str, Any]
    ) -> None:
        self._frames, self._first, self._keywords = frames, first, keywords
        self._options = CodebookOptions.parse(keywords)
        frame = frames(first)
        antennas = frame.H.shape[-1]
        grid = Basis.parse(keywords["array"], antennas).grid or (1, antennas, 1)
        combination = etype2.COMBINATIONS[self._options.combination]
        self.codebook = etype2.Codebook(grid, frame.disturbance.shape[1], combination)
        self._measured = cache(self._measure)

    def precoders(self, index: int) -> Array:
        """(K, S, 1, N): from each user's last report that arrived, up to frame ``index``."""
        frame = self._frames(index)
        held = np.zeros((*frame.disturbance.shape, 1, frame.H.shape[-1]), complex)
        for user in range(len(held)):
            for sent in range(index, self._first - 1, -1):
                if _arrived(self._frames(sent), user):
                    held[user, :, 0] = self.codebook.precoders(self._channel(user, sent)[None])
                    break
        return held

    def _channel(self, user: int, index: int) -> Array:
        """(S, M, N) that the user reports on in frame ``index``."""
        if not (taps := self._options.predictor_taps):
            return np.asarray(self._measured(index)[user])
        past = [self._measured(earlier)[user] for earlier in range(self._first, index + 1)]
        return handset.extrapolate(np.stack(past), taps, int(self._keywords["predict"]))

    def _measure(self, index: int) -> Array:
        rng = np.random.default_rng([self._keywords["seed"], index])
        return handset.denoise(*_least_squares(self._frames(index), rng), self.codebook.grid)


def _arrived(frame: SoundedFrame, user: int) -> bool:
    """A garbled report fails its checksum, and so counts as lost."""
    return not (np.isnan(frame.R[user]).all() or np.isinf(frame.disturbance[user]).all())


def _least_squares(frame: SoundedFrame, rng: np.random.Generator) -> tuple[Array, Array]:
    """What users measure (K, S, M, N), and its error variance (K,).

    Every port sends a pilot on every subband, as strong as one of the frame's own. A user is
    taken to know its own drift.
    """
    H = frame.H.reshape(*frame.disturbance.shape, *frame.H.shape[-2:])
    energies = pilot_energies(frame.Q)
    thermal = np.reshape(np.asarray(frame.noise_var), (-1, 1))
    noise = np.where(np.isinf(frame.disturbance), thermal, frame.disturbance)
    error_var = noise / energies[energies > 0].mean()
    measured = H + np.sqrt(error_var)[..., None, None] * complex_normal(rng, H.shape)
    return measured / frame.drift[..., None, None], (error_var / abs2(frame.drift)).mean(axis=1)
