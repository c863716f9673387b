"""What real radios do to a sounding: unequal ports, drifting receivers, gaps and uneven noise."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import fields, force_setattr

from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.draws import Draw

Count = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
# Standard deviations of Gaussians. At 360 degrees, every phase is as likely as any other.
Degrees = Annotated[float, Meta(ge=0, le=1e6)]
Decibels = Annotated[float, Meta(ge=0, le=40)]
Nanoseconds = Annotated[float, Meta(ge=0, le=1e9)]
_LONGEST_SILENCE = 100  # frames: nothing of a channel is known for longer


def radio_gains(ports: Array, drift: Array) -> Array:
    """The product of ``ports`` (S, N) and ``drift`` (K, S), which broadcasts to (K, S, M, N)."""
    gains: Array = ports[:, None, :] * drift[:, :, None, None]
    return gains


class Radio(Struct, frozen=True, kw_only=True):
    """The defaults are an ideal radio. docs/cli.md describes each field."""

    subband_mhz: Annotated[float, Meta(ge=0, le=1e9)] = 2.5
    ideal_radio: bool = False  # it sets all the keys below aside
    # the station's ports, for all users and frames
    port_phase_deg: Degrees = 0.0
    port_gain_db: Decibels = 0.0
    port_delay_ns: Nanoseconds = 0.0
    dead_ports: Count = 0
    port_draw: Count = 0  # another number gives other ports, and changes nothing else
    # each sounding of each user
    sounding_phase_deg: Degrees = 0.0
    sounding_gain_db: Decibels = 0.0
    sounding_timing_ns: Nanoseconds = 0.0
    # samples that do not arrive
    lost_reports: Share = 0.0
    missing_subbands: Share = 0.0
    antenna_switching: bool = False
    # samples that are spoilt
    interfered_subbands: Share = 0.0
    interference_db: Annotated[float, Meta(ge=-100, le=200)] = 20.0  # over the noise
    garbled_reports: Share = 0.0

    def __post_init__(self) -> None:
        for key in fields(Radio) if self.ideal_radio else ():
            if key.name not in ("subband_mhz", "ideal_radio"):
                force_setattr(self, key.name, key.default)

    @property
    def calibrated(self) -> bool:
        """Whether the station's ports are all alike."""
        return not (any(self._port_spreads) or self.dead_ports)

    @property
    def drifts(self) -> bool:
        """Whether each sounding has its own phase, timing or gain."""
        return any(self._sounding_spreads)

    @property
    def spoils(self) -> bool:
        """Whether some samples are missing, or hold more than the channel and the noise."""
        gaps = self.lost_reports, self.missing_subbands, self.antenna_switching
        return any((*gaps, self.interfered_subbands, self.garbled_reports))

    def port_gains(self, seed: int, subbands: int, antennas: int) -> Array:
        """(S, N): what each port multiplies the channel by. Ideal ones give a real 1, (1, 1)."""
        if self.calibrated:
            return np.ones((1, 1))
        if self.dead_ports >= antennas:
            raise InputError(f"dead_ports is {self.dead_ports}: leave one of the {antennas} alive")
        rng = Draw.PORTS.rng(seed, self.port_draw)
        gains = self._responses(rng, antennas, subbands, *self._port_spreads)
        gains[rng.permutation(antennas)[: self.dead_ports]] = 0
        return gains.T

    def drift(self, seed: int, index: int, users: int, subbands: int) -> Array:
        """(K, S): likewise for each user's sounding in frame ``index``.

        Nobody can know that of a report that is lost or garbled. The channel then keeps the drift
        of the last that arrived, as a prediction does, so that an estimate can be scored.
        """
        if not self.drifts:
            return np.ones((1, 1))
        drift, unknown = np.ones((users, subbands), complex), np.ones(users, bool)
        for earlier in range(index, -1, -1)[:_LONGEST_SILENCE]:
            rng = Draw.DRIFT.rng(seed, earlier)
            drift[unknown] = self._responses(rng, users, subbands, *self._sounding_spreads)[unknown]
            _, garbled = self.disturbances(seed, earlier, users, subbands)
            unknown &= garbled | self.gaps(seed, earlier, users, subbands, 1).all(axis=(1, 2))
            if not unknown.any():
                break
        return drift

    def as_seen(self, H: Array, seed: int, index: int) -> Array:
        """H (K, S, M, N) through the ports, with the phase, timing and gain of frame ``index``."""
        users, subbands, _, antennas = H.shape
        ports = self.port_gains(seed, subbands, antennas)
        seen: Array = H * radio_gains(ports, self.drift(seed, index, users, subbands))
        return seen

    def disturbances(self, seed: int, index: int, users: int, subbands: int) -> tuple[Array, Array]:
        """How many times the noise each subband holds (K, S), and whose report is garbled (K,)."""
        rng = Draw.DISTURBANCE.rng(seed, index)
        garbled = rng.random(users) < self.garbled_reports
        interfered = rng.random((users, subbands)) < self.interfered_subbands
        return 1 + interfered * 10 ** (self.interference_db / 10), garbled

    def gaps(self, seed: int, index: int, users: int, subbands: int, rx: int) -> Array:
        """(K, S, M) bool: the samples of frame ``index`` that do not reach the station."""
        rng = Draw.GAPS.rng(seed, index)
        lost = rng.random((users, 1, 1)) < self.lost_reports
        missing = rng.random((users, subbands, 1)) < self.missing_subbands
        switched_off = self.antenna_switching & (np.arange(rx) != index % rx)
        gaps: Array = lost | missing | switched_off
        return gaps

    @property
    def _port_spreads(self) -> tuple[float, float, float]:
        return self.port_phase_deg, self.port_gain_db, self.port_delay_ns

    @property
    def _sounding_spreads(self) -> tuple[float, float, float]:
        return self.sounding_phase_deg, self.sounding_gain_db, self.sounding_timing_ns

    def _responses(
        self,
        rng: np.random.Generator,
        count: int,
        subbands: int,
        phase_deg: float,
        gain_db: float,
        delay_ns: float,
    ) -> Array:
        """(count, S) frequency responses. A delay leaves the band's centre as it is."""
        phase, gain, delay = rng.standard_normal((3, count, 1))
        offset_ghz = (np.arange(subbands) - (subbands - 1) / 2) * self.subband_mhz / 1e3
        turns = phase * phase_deg / 360 - delay * delay_ns * offset_ghz
        responses: Array = 10 ** (gain * gain_db / 20) * np.exp(2j * np.pi * turns)
        return responses
