"""Frames from the user's channels."""

from typing import Any

from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.layouts import CHANNEL_AXES, channel_axes, find_layout
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.files.sources.source import refuse_idle
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.sounding import Sounding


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
        self.named_axes = bool(named)
        self.length, self.scene_frames = len(H), len(H.kept["time"])
        given = {key: value for key, value in config.scenario.items() if key in keys}
        defaults: dict[str, Any] = {"pilots": max(1, H.shape[-1] // 4), "array": self.array}
        self.sounding: Sounding = self._sound_with(Sounding(**defaults | given), H.shape)
        self._read_uplink(H)
        self._read_users(H, layout.ports if layout else None)

    def frame(self, seed: int, index: int, Q: Array | None = None) -> Frame:
        H = self._channel(index).astype(complex, copy=False)
        H = H if H.shape[1] > 1 else H[:, 0]
        R, Q, noise_var = self.sounding.observe(H, seed, index, self._own_pilots(index, Q))
        groups = self._of_users("groups", self._groups, index)
        return Frame(R, Q, noise_var, groups, self._covariances, H, uplink=self._uplink(index))
