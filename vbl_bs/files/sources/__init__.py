"""Where frames come from: a simulated cell, or a file of rays, channels or observations."""

from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.sources.channel_file import ChannelFile
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.files.sources.observation_file import ObservationFile
from vbl_bs.files.sources.ray_file import RayFile, holds_rays
from vbl_bs.files.sources.simulation import Simulation
from vbl_bs.files.sources.source import Source
from vbl_bs.files.sources.training import site_covariances

__all__ = ["Source", "kind_of", "open_source"]


def open_source(config: Config, observations: str | None = None) -> Source:
    """The frames of a run or a sweep, or those in a file of ``observations``."""
    source: Source
    if name := observations or config.files.channels:
        archive = Archive(name, config.files.variables)
        source = kind_of(archive, bool(observations))(archive, config)
    else:
        source = Simulation(config)
    if config.files.train:
        source.keywords |= site_covariances(config.files.train, source)
    return source


def kind_of(archive: Archive, observed: bool) -> type[FileSource]:
    return ObservationFile if observed else RayFile if holds_rays(archive) else ChannelFile
