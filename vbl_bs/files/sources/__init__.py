"""Where frames come from: a simulated cell, the user's channels, or the user's observations."""

from vbl_bs.files.config import Config
from vbl_bs.files.sources.channel_file import ChannelFile
from vbl_bs.files.sources.observation_file import ObservationFile
from vbl_bs.files.sources.simulation import Simulation
from vbl_bs.files.sources.source import Source

__all__ = ["ChannelFile", "ObservationFile", "Simulation", "Source", "open_source"]


def open_source(config: Config) -> Source:
    """The frames of a run or a sweep."""
    channels = config.files.channels
    return ChannelFile(channels, config) if channels else Simulation(config)
