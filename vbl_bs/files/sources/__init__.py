"""Where frames come from: a simulated cell, or a file of rays, channels or observations."""

from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.sources.channel_file import ChannelFile
from vbl_bs.files.sources.observation_file import ObservationFile
from vbl_bs.files.sources.ray_file import RayFile, holds_rays
from vbl_bs.files.sources.simulation import Simulation
from vbl_bs.files.sources.source import Source

__all__ = ["Source", "open_source"]


def open_source(config: Config, observations: str | None = None) -> Source:
    """The frames of a run or a sweep, or those in a file of ``observations``."""
    if not (name := observations or config.files.channels):
        return Simulation(config)
    archive = Archive(name, config.files.variables)
    kind = ObservationFile if observations else RayFile if holds_rays(archive) else ChannelFile
    return kind(archive, config)
