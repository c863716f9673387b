"""How channels are sounded, whether they are simulated or come from a file (eq. 1)."""

from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, defstruct
from msgspec.structs import asdict, fields, force_setattr

from vbl_bs import limits
from vbl_bs.errors import unknown
from vbl_bs.signal.algebra import Array, complex_normal, user_power
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.draws import Draw
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.pilots import PILOT_KINDS, draw_pilots
from vbl_bs.signal.radio import Radio, radio_gains
from vbl_bs.validation import validated

# Wherever no program sees Q. The same pilots on every subband cost about 10 dB.
CONFIG_DEFAULTS: dict[str, Any] = {"subband_pilots": "different"}


@dataclass(frozen=True, kw_only=True)
class SoundedFrame(Frame):
    """A frame that was sounded here, with the further truth that a genie may be told."""

    H: Array = field()  # as this sounding saw it
    ports: Array  # (S, N) gains, or (1, 1) if they are ideal
    drift: Array  # (K, S) the sounding's phase, timing and gain, or likewise
    disturbance: Array  # (K, S) variance of the noise and the interference; infinite if garbled

    @property
    def gains(self) -> Array:
        """What the radio multiplied the channel by. It broadcasts to (K, S, M, N)."""
        return radio_gains(self.ports, self.drift)


class Sounding(Radio, frozen=True, kw_only=True):
    """The pilots, the noise and the radio."""

    pilots: int = 52  # T
    snr_db: Annotated[float, Meta(ge=-100, le=300)] = 20.0
    noise_var: Annotated[float, Meta(ge=0, le=1e100)] | None = None  # for all, in place of snr_db
    array: str = "ula"
    pilot_kind: str = "rademacher"
    fresh_pilots: bool = False  # draw new pilots for each frame, not once for all
    subband_pilots: str = "same"  # so that a program gets Q (N, T); but see CONFIG_DEFAULTS
    comb: Annotated[int, Meta(ge=1)] = 1  # one subband in so many is sounded
    comb_hopping: bool = False  # each frame sounds the subbands after the last one's

    def __post_init__(self) -> None:
        # msgspec checks types when it converts, but not when a struct is called.
        checked = validated(asdict(self), _fields_of(type(self)), "scenario key")
        for key, value in asdict(checked).items():
            force_setattr(self, key, value.strip().lower() if isinstance(value, str) else value)
        super().__post_init__()
        if self.comb_hopping:  # frames then differ in Q
            force_setattr(self, "fresh_pilots", True)
        self._choose("pilot_kind", *PILOT_KINDS)
        self._choose("subband_pilots", "same", "different", "scrambled")
        limits.check_count("pilots", self.pilots)

    def _choose(self, key: str, *choices: str) -> None:
        if getattr(self, key) not in choices:
            raise unknown(key, getattr(self, key), choices)

    def observe(
        self,
        H: Array,
        seed: int,
        index: int,
        Q: Array | None = None,
        power: Array | float | None = None,
    ) -> SoundedFrame:
        """Eq. 1: frame ``index``, for H (K, S, M, N). A frame of one subband has no such axis.

        ``Q`` replaces the drawn pilots. SNR = pilot power * ``power`` / noise_var, where ``power``
        is the model's mean |h|^2, or else each user's own. A real H Q gets real noise.
        """
        users, subbands, rx, antennas = H.shape
        if Q is None:
            Q = _pilots(self, subbands, antennas, seed, index if self.fresh_pilots else 0)
        if self.comb > 1:
            first = index % min(self.comb, subbands) if self.comb_hopping else 0
            Q = Q * (np.arange(subbands) % self.comb == first)[:, None, None]
        sent = Q.any(axis=(-2, -1)).mean() or 1  # a subband without pilots has no say in the SNR
        signal = antennas * user_power(Q[None]) / sent * (user_power(H) if power is None else power)
        level = signal * 10 ** (-self.snr_db / 10) if self.noise_var is None else self.noise_var
        noise_var = np.full(users, level)

        ports = self.port_gains(seed, subbands, antennas)
        drift = self.drift(seed, index, users, subbands)
        H = H * radio_gains(ports, drift)
        R = H @ Q if Q.ndim > 2 else H.reshape(-1, antennas) @ Q
        R = R.reshape(users, subbands, rx, -1)

        rise, garbled = self.disturbances(seed, index, users, subbands)
        disturbance = noise_var[:, None] * rise
        rng = Draw.NOISE.rng(seed, index)
        is_real = R.dtype.kind != "c"
        noise = rng.standard_normal(R.shape) if is_real else complex_normal(rng, R.shape)
        R = R + np.sqrt(disturbance)[..., None, None] * noise
        R[garbled] = (np.sqrt(signal + noise_var)[:, None, None, None] * noise)[garbled]
        disturbance[garbled] = np.inf
        R[self.gaps(seed, index, users, subbands, rx)] = np.nan

        if subbands == 1:
            R = R[:, 0]
            H = H[:, 0]
        return SoundedFrame(R, Q, noise_var, H=H, ports=ports, drift=drift, disturbance=disturbance)


@cache
def _fields_of(kind: type[Struct]) -> type[Struct]:
    return defstruct(kind.__name__, [(each.name, each.type) for each in fields(kind)])


@lru_cache(maxsize=1)
def _pilots(sounding: Sounding, subbands: int, antennas: int, seed: int, index: int) -> Array:
    """Q (N, T), or (S, N, T) if it differs by subband. Frames share it, so it is read-only."""
    kind, slots, pattern = sounding.pilot_kind, sounding.pilots, sounding.subband_pilots
    sets = 1 if pattern == "same" else subbands
    limits.check_memory(64 * sets * antennas * slots, "Q", 'set subband_pilots = "same"')
    rng, basis = Draw.PILOTS.rng(seed, index), Basis.parse(sounding.array, antennas)
    if pattern == "scrambled":  # one set of beams, times a QPSK symbol on each subband and slot
        beams = draw_pilots(rng, kind, antennas, slots, basis)
        Q: Array = beams * 1j ** rng.integers(4, size=(sets, 1, slots))
    else:
        Q = np.stack([draw_pilots(rng, kind, antennas, slots, basis) for _ in range(sets)])
    Q.flags.writeable = False
    return Q if sets > 1 else Q[0]
