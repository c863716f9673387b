"""Frames from a simulated cell."""

from msgspec import to_builtins

from vbl_bs.files.config import Config
from vbl_bs.files.sources.source import ANY_SOURCE, Source, refuse_idle
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.scenario import Scenario
from vbl_bs.signal.sounding import CONFIG_DEFAULTS


class Simulation(Source):
    """The config's scenario."""

    def __init__(self, config: Config) -> None:
        refuse_idle(to_builtins(config.files), ANY_SOURCE, "no file of channels is given")
        super().__init__(config)
        s = Scenario(**CONFIG_DEFAULTS | config.scenario)
        shape = s.users, s.subbands, s.user_antennas, s.antennas
        self.sounding: Scenario = self._sound_with(s, shape)
        self.label = f"{s.channel} channel"
        self.scene_frames = s.scene_frames
        self.subband_mhz = s.subband_mhz if s.channel == "multipath" else None
        hints = {"max_doppler": s.max_doppler, "drifts": s.drifts}
        if s.sparsity:
            hints |= {"sparsity": s.sparsity, "common_sparsity": s.common_rows}
        self.keywords |= {"array": s.array, "clusters": s.clusters} | hints | config.estimator
        self._order_ports(s.antennas)

    def frame(self, seed: int, index: int, Q: Array | None = None) -> Frame:
        return self.sounding.frame(seed, index, self._own_pilots(index, Q))

    def ahead(self, seed: int, index: int, frames: float) -> Array | None:
        scenario = self.sounding
        if scenario.moving:
            H = scenario.truth(seed, index, frames)[0]
        elif not frames % 1 and index + frames >= 0:
            H = scenario.truth(seed, index + int(frames))[0]
        else:
            return None
        return scenario.as_seen(H, seed, index)
