"""Covariances for all users, from other channels of the site."""

from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from msgspec import to_builtins

from vbl_bs.errors import InputError
from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.sources.channel_file import ChannelFile
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.files.sources.ray_file import RayFile, holds_rays
from vbl_bs.files.sources.source import Source
from vbl_bs.signal.algebra import Array, hermitian, user_power

_GEOMETRY = ("column_spacing", "row_spacing", "subarray", "downtilt_deg")


def site_covariances(name: str, source: Source) -> dict[str, Array]:
    """The means of h^H h in a file, with every user at unit power, as the estimator's keywords.

    h runs over the ports for ``covariances`` (N, N). If the file has the source's band, h runs
    over that for ``subband_covariances`` (S, S).
    """
    archive, antennas = Archive(name, {}), source.shape[3]
    scored = source.archive.paths if isinstance(source, FileSource) else []
    source.trained_on_itself = bool(
        {*map(Path.resolve, scored)} & {*map(Path.resolve, archive.paths)}
    )
    source.inputs += archive.paths
    try:
        other = _rays(archive, source) if holds_rays(archive) else _channels(archive, source)
    except InputError as error:
        raise InputError(f"to train: {str(error).replace('--axes', '--train-axes')}") from None
    if other.shape[3] != antennas:
        raise archive.error(f"to train, give channels of {antennas} antennas, not {other.shape[3]}")
    subbands = other.shape[1]
    layouts = {"covariances": "k s m n -> (k s m) n"}
    if subbands == source.shape[1] > 1:
        layouts["subband_covariances"] = "k s m n -> (k m n) s"
    totals: dict[str, Any] = dict.fromkeys(layouts, 0)
    for index in range(other.length or 1):
        H = other.ahead(0, index, 0)
        assert H is not None
        power = user_power(H)
        H = H[power > 0] / np.sqrt(power[power > 0, None, None, None])
        for keyword, layout in layouts.items():
            rows = rearrange(H, layout)
            totals[keyword] = totals[keyword] + hermitian(rows) @ rows
    if not totals["covariances"].any():
        raise archive.error("to train, give channels that are not all zeros")
    return {keyword: C * len(C) / np.trace(C).real for keyword, C in totals.items()}


def _rays(archive: Archive, source: Source) -> Source:
    _, subbands, _, antennas, _ = source.shape
    keys: dict[str, Any] = {"array": source.array, "antennas": antennas, "subbands": subbands}
    keys |= {"subband_mhz": source.subband_mhz} if source.subband_mhz else {}
    keys |= {key: value for key, value in source.config.scenario.items() if key in _GEOMETRY}
    return RayFile(archive, Config.parse(keys))


def _channels(archive: Archive, source: Source) -> Source:
    """They are read as the run's own channels are, unless their file says otherwise."""
    keys: dict[str, Any] = {"array": source.array if source.dictionary is None else "ula"}
    if source.port_names and not archive.text("ports"):
        keys["ports"] = source.port_names
    names = {"uplink": ""}
    if source.files.variables.get("H") and "H" not in archive.variables:
        names["H"] = source.files.variables["H"]
    archive.rename(names)
    if isinstance(source, ChannelFile) and not archive.text("axes"):
        files = to_builtins(source.files)
        keys |= {key: files[key] for key in files.keys() & {"layout", "axes", "domain", "offset"}}
        keys["select"] = {k: v for k, v in source.files.select.items() if k in ("bs", "tx")}
    if source.files.train_axes:
        keys["axes"] = source.files.train_axes
    return ChannelFile(archive, Config.parse(keys))
