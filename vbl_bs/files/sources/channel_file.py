"""Frames from the user's channels."""

from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.framed import Framed
from vbl_bs.files.layouts import CHANNEL_AXES, channel_axes, find_layout
from vbl_bs.files.sources.source import refuse_idle
from vbl_bs.files.sources.stored import Stored
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.sounding import Sounding


class ChannelFile(Stored):
    """The user's true channels, sounded here."""

    def __init__(self, archive: Archive, config: Config) -> None:
        keys = Sounding.__struct_fields__
        refuse_idle(config.scenario, (*keys, "clusters"), f"the channels come from {archive.label}")
        super().__init__(archive, config)
        layout = find_layout(self.files.layout)
        H = archive.require("H", alone=True)
        named = self.files.axes or (None if layout else archive.text("axes"))
        users = None if self._groups is None else self._groups.size
        with archive.explained():
            self._H: Framed = self._read(H, channel_axes(H, named, layout, users), CHANNEL_AXES)
        self.length, antennas = len(self._H), self._H.shape[-1]
        self.scene_frames = len(self._H.kept["time"])
        given = {key: value for key, value in config.scenario.items() if key in keys}
        defaults = {"pilots": max(1, antennas // 4), "array": self.keywords["array"]}
        self.sounding: Sounding = self._sound_with(
            Sounding(**defaults | given), self._H.shape, config
        )
        self._order_ports(antennas, layout.ports if layout else archive.text("ports"))
        self._check_labels(self._H)
        self._covariances = self._read_covariances(self._H)

    def frame(self, seed: int, index: int, Q: Array | None = None) -> Frame:
        H = self._H[index].take(self.ports, axis=-1).astype(complex, copy=False)
        H = H if H.shape[1] > 1 else H[:, 0]
        R, Q, noise_var = self.sounding.observe(H, seed, index, self._own_pilots(index, Q))
        groups = self._of_users("groups", self._groups, self._H, index)
        return Frame(R, Q, noise_var, groups, self._covariances, H)
