"""Frames from the user's channels."""

from dataclasses import replace
from typing import Any

from vbl_bs.errors import InputError
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.layouts import CHANNEL_AXES, channel_axes, find_layout
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.files.sources.source import refuse_idle
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.sounding import CONFIG_DEFAULTS, Sounding


class ChannelFile(FileSource):
    """The user's true channels, sounded here."""

    def __init__(self, archive: Archive, config: Config) -> None:
        keys = Sounding.__struct_fields__
        refuse_idle(config.scenario, (*keys, "clusters"), f"the channels come from {archive.label}")
        super().__init__(archive, config)
        layout, variable = find_layout(self.files.layout), archive.require("H", alone=True)
        named = self.files.axes or (None if layout else archive.text("axes"))
        with archive.explained():
            axes = channel_axes(variable, named, layout, self._labelled)
            H = self.data = self._H = self._read(variable, axes, CHANNEL_AXES, self.files.select)
        self.length, self.scene_frames = len(H), len(H.kept["time"])
        given = {key: value for key, value in config.scenario.items() if key in keys}
        defaults: dict[str, Any] = CONFIG_DEFAULTS | {
            "pilots": max(1, H.shape[-1] // 4),
            "array": self.array,
        }
        self.sounding: Sounding = self._sound_with(Sounding(**defaults | given), H.shape)
        self._check_spacing(given)
        self.keywords.setdefault("drifts", self.sounding.drifts)
        self._read_uplink(H)
        self._read_users(H)

    def frame(self, seed: int, index: int, Q: Array | None = None) -> Frame:
        H = self._channel(index).astype(complex, copy=False)
        frame = self.sounding.observe(H, seed, index, self._own_pilots(index, Q))
        groups = self._of_users("groups", self._groups, index)
        frame = replace(frame, time=self._time(index), uplink=self._uplink(index))
        return replace(frame, groups=groups, covariances=self._covariances)

    def ahead(self, seed: int, index: int, frames: float) -> Array | None:
        H = super().ahead(seed, index, frames)
        return None if H is None else self.sounding.as_seen(H, seed, index)

    def _check_spacing(self, given: dict[str, Any]) -> None:
        """The file does not say how far apart its subbands are, and only a delay needs to know."""
        delayed = self.sounding.port_delay_ns or self.sounding.sounding_timing_ns
        if delayed and self.shape[1] > 1 and "subband_mhz" not in given:
            raise InputError(
                f"a delay needs the spacing of {self.label}'s subbands: set subband_mhz"
            )
        if "subband_mhz" in given and not given.keys() & {"port_delay_ns", "sounding_timing_ns"}:
            refuse_idle(["subband_mhz"], [], f"the channels come from {self.label}")
