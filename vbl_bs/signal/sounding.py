"""How channels are sounded, whether they are simulated or come from a file (eq. 1)."""

from enum import IntEnum
from functools import cache, lru_cache
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, defstruct
from msgspec.structs import asdict, fields, force_setattr

from vbl_bs import limits
from vbl_bs.errors import InputError, unknown
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.frame import sound
from vbl_bs.signal.pilots import PILOT_KINDS, draw_pilots
from vbl_bs.validation import validated


class Draw(IntEnum):
    """Each has its own generator, so that a change to one setting leaves the other draws alone."""

    PILOTS, SCATTERERS, GAINS, NOISE = range(4)

    def rng(self, seed: int, index: int) -> np.random.Generator:
        if seed < 0:
            raise InputError(f"seed is {seed}: use 0 or more")
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(self, index)))


class Sounding(Struct, frozen=True, kw_only=True):
    """The pilots and the noise."""

    pilots: int = 52  # T
    snr_db: Annotated[float, Meta(ge=-100, le=300)] = 20.0
    noise_var: Annotated[float, Meta(ge=0, le=1e100)] | None = None  # for all, in place of snr_db
    array: str = "ula"
    pilot_kind: str = "rademacher"
    fresh_pilots: bool = False  # draw new pilots for each frame, not once for all
    subband_pilots: str = "same"

    def __post_init__(self) -> None:
        # msgspec checks types when it converts, but not when a struct is called.
        checked = validated(asdict(self), _fields_of(type(self)), "scenario key")
        for key, value in asdict(checked).items():
            force_setattr(self, key, value.strip().lower() if isinstance(value, str) else value)
        self._choose("pilot_kind", *PILOT_KINDS)
        self._choose("subband_pilots", "same", "different")
        limits.check_count("pilots", self.pilots)

    def _choose(self, key: str, *choices: str) -> None:
        if getattr(self, key) not in choices:
            raise unknown(key, getattr(self, key), choices)

    def observe(
        self, H: Array, seed: int, index: int, Q: Array | None = None, power: float | None = None
    ) -> tuple[Array, Array, Array]:
        """R, Q and noise_var of frame ``index``, for H (K, M, N) or (K, S, M, N).

        ``Q`` replaces the drawn pilots. ``power`` is the model's mean |h|^2, if there is a model.
        """
        bands = H.reshape(len(H), -1, *H.shape[-2:])
        if Q is None:
            sets = bands.shape[1] if self.subband_pilots == "different" else 1
            Q = _pilots(self, sets, H.shape[-1], seed, index if self.fresh_pilots else 0)
        rng = Draw.NOISE.rng(seed, index)
        R, noise_var = sound(rng, bands, Q, self.snr_db, power, self.noise_var)
        return R.reshape(*H.shape[:-1], -1), Q, noise_var


@cache
def _fields_of(kind: type[Struct]) -> type[Struct]:
    return defstruct(kind.__name__, [(field.name, field.type) for field in fields(kind)])


@lru_cache(maxsize=1)
def _pilots(sounding: Sounding, sets: int, antennas: int, seed: int, index: int) -> Array:
    """Q (N, T), or (S, N, T) for several ``sets``. Frames share it, so it is read-only."""
    limits.check_memory(64 * sets * antennas * sounding.pilots, "Q", "use fewer sets of pilots")
    rng, basis = Draw.PILOTS.rng(seed, index), Basis.parse(sounding.array, antennas)
    kind, slots = sounding.pilot_kind, sounding.pilots
    Q = np.stack([draw_pilots(rng, kind, antennas, slots, basis) for _ in range(sets)])
    Q.flags.writeable = False
    return Q if sets > 1 else Q[0]
