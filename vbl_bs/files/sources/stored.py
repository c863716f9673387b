"""What files of channels and of observations share: labels, covariances and the array."""

import numpy as np

from vbl_bs.files.archive import Archive
from vbl_bs.files.config import Config
from vbl_bs.files.framed import Framed
from vbl_bs.files.sources.source import Source
from vbl_bs.signal import axes as ax
from vbl_bs.signal.algebra import Array


class Stored(Source):
    """Frames from a file, which may also say something about its users."""

    _H: Framed | None = None

    def __init__(self, archive: Archive, config: Config) -> None:
        super().__init__(config)
        self.label, self._archive = archive.label, archive
        self.inputs.append(archive.path)
        groups = self._archive.load("groups")
        self._groups = None if groups is None else ax.labels(groups)
        if "array" not in config.scenario | config.estimator and not self.files.dictionary:
            self.keywords["array"] = self._archive.text("array") or "ula"
            self.keywords["dictionary"] = self._archive.load("dictionary")

    def ahead(self, seed: int, index: int, frames: float) -> Array | None:
        if self._H is None or frames % 1:
            return None
        sequence = self.scene_frames if self.scene_frames > 1 else len(self._H)
        if index % sequence + frames >= sequence:
            return None
        return self._H[index + int(frames)].take(self.ports, axis=-1)

    def _check_labels(self, data: Framed) -> None:
        """The file's labels are set aside if the user wants another number of clusters."""
        wanted, groups = (
            self.keywords.get("clusters"),
            self._of_users("groups", self._groups, data, 0),
        )
        if wanted and groups is not None and wanted != len(np.unique(groups)):
            self.keywords.setdefault("grouping", "learned")

    def _of_users(self, name: str, table: Array | None, data: Framed, trial: int) -> Array | None:
        """A frame's row of a variable that has a value for each user."""
        if table is None or table.size == 1:
            return table
        table = ax.per_user(name, table, data.lengths["frame"], data.lengths["user"])
        row: Array = table[data.origin(trial), data.kept["user"]]
        return row

    def _read_covariances(self, data: Framed) -> Array | None:
        if (C := self._archive.load("covariances")) is None:
            return None
        shape = data.lengths["user"], len(self.ports), len(self.ports)
        if C.shape != shape:
            raise self._archive.error(f"covariances has shape {C.shape}: give {shape}")
        users = np.array(data.kept["user"])
        kept: Array = ax.numeric("covariances", C)[np.ix_(users, self.ports, self.ports)]
        return kept
