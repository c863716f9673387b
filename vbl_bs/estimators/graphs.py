"""Who hears whom among the clusters."""

import re

import numpy as np
from numpy.typing import ArrayLike

from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.axes import numeric


def neighbours(graph: str | ArrayLike, count: int, seed: int) -> list[list[int]] | None:
    """Each cluster's neighbours, or None for the complete graph.

    ``graph`` is "complete", "ring", "random:P" or a symmetric (L, L) adjacency matrix.
    """
    links = _named(graph.lower(), count, seed) if isinstance(graph, str) else _given(graph, count)
    if links is None:
        return None
    return [[j for j in np.flatnonzero(row).tolist() if j != i] for i, row in enumerate(links)]


def _named(name: str, count: int, seed: int) -> Array | None:
    if name == "complete":
        return None
    if name == "ring":
        links = np.roll(np.eye(count, dtype=bool), 1, axis=1)
    elif match := re.fullmatch(r"random(?::\s*(0?\.\d+|[01](?:\.0*)?))?", name):
        rng = np.random.default_rng(seed)
        links = np.triu(rng.random((count, count)) < float(match[1] or 0.5))
        order = rng.permutation(count)
        links[order[:-1], order[1:]] = True  # a path through all keeps it connected
    else:
        raise InputError(
            f"unknown graph {name!r}: use complete, ring, random:P with a link probability P "
            "from 0 to 1, or an adjacency matrix"
        )
    both_ways: Array = links | links.T
    return both_ways


def _given(graph: ArrayLike, count: int) -> Array:
    links: Array = numeric("graph", graph) != 0
    if links.shape != (count, count) or (links != links.T).any():
        raise InputError(
            f"graph has shape {links.shape}: give a symmetric {count} x {count} adjacency "
            "matrix, with the clusters in the order of their labels"
        )
    return links
