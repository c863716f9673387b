"""Taking some users or clusters out of state that is held for many."""

from copy import copy
from typing import Any, Self

import numpy as np

from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array

Users = slice | Array


class Batch:
    """State whose arrays lead with an axis of users or of clusters, or of length 1 if shared."""

    def select(self, kept: Array) -> Self:
        """A copy for the users, or the clusters of equal size, that the mask ``kept`` marks."""
        part = copy(self)
        vars(part).update({name: _select(value, kept) for name, value in vars(self).items()})
        return part


def _select(value: Any, kept: Array) -> Any:
    if isinstance(value, Batch):
        return value.select(kept)
    if isinstance(value, list):
        return [_select(item, kept) for item in value]
    if isinstance(value, Sensing) and len(value.Phi) > 1:
        return Sensing(_select(value.Phi, kept), value.grid)
    if isinstance(value, np.ndarray) and len(value) >= len(kept):
        return value[kept.repeat(len(value) // len(kept))]
    return value


def index_of(mask: Array) -> Users | None:
    """An index for ``mask`` that copies nothing when it takes all, or None if it takes none."""
    count = np.count_nonzero(mask)
    return slice(None) if count == len(mask) else np.flatnonzero(mask) if count else None
