"""M1 of the field: the one update of a spectrum, for a frame, a window or a user's antennas."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

import numpy as np
from einops import rearrange, reduce

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.field.factors import Kind, Sums, factors_for, learn
from vbl_bs.estimators.dvbl_plus.field.lattice import Lattice
from vbl_bs.estimators.dvbl_plus.field.posterior import Posterior
from vbl_bs.estimators.problem import NOISE_FLOOR
from vbl_bs.signal.algebra import Array, abs2, hermitian

FULL_STRIDE = np.ones(1, np.float32)


class Spectrum:
    """``g`` (B, 1 or U, *shape) on a ``lattice``, for channels of unit power.

    It is its start, times factors of the ``kinds`` that a team shares, times each member's own.
    ``cost`` (B,) is the log-evidence that learning them has spent.
    """

    def __init__(self, lattice: Lattice, g: Array, kinds: Sequence[Kind]) -> None:
        self.lattice, self.g, self._kinds = lattice, g, kinds
        self._of_team = factors_for(lattice, kinds)
        self._of_member = factors_for(lattice, kinds)
        self._earlier_cost = self.cost = np.zeros(len(g))

    def of(self, teams: Array) -> Spectrum:
        part = copy(self)
        part.lattice = self.lattice.of(teams)
        part.g = self.g[teams]
        part._of_team = [factor.of(teams) for factor in self._of_team]
        part._of_member = [factor.of(teams) for factor in self._of_member]
        part._earlier_cost, part.cost = self._earlier_cost[teams], self.cost[teams]
        return part

    def focused(self) -> Spectrum:
        """This spectrum as the start of new factors, on cells drawn to where the power is."""
        spectrum = Spectrum(*self.lattice.focused(self.g, self.lattice.shape), self._kinds)
        spectrum._earlier_cost = spectrum.cost = self.cost
        return spectrum

    def add(self, power: Array) -> None:
        self.g = bounded(self.g + power)

    def learn(
        self,
        sums: Sums,
        room: Array,
        stride: Array = FULL_STRIDE,
        team: bool = True,
        members: bool = True,
    ) -> None:
        """Update the factors of each ``team``, and then those of its ``members``.

        ``room`` (B,) is a member's most degrees of freedom, and ``stride`` (B,) scales the steps.
        """
        room, stride = (rearrange(x, "team -> team 1 1 1 1 1") for x in (room, stride))
        count = sums.explained.shape[1]
        growth, cost = np.ones(1, np.float32), self._earlier_cost
        if team:
            pooled = Sums._make(None if x is None else _pooled(x, count) for x in sums)
            growth, variance, of_team = learn(self._of_team, pooled, room * count, stride)
            cost = cost + of_team
        if members:
            if team:
                sums = sums._replace(explained=sums.explained / variance)
            own, _, of_members = learn(self._of_member, sums, room, stride)
            growth = growth * own
            cost = cost + of_members
        self.g, self.cost = bounded(self.g * growth), cost


def sums_of(
    posterior: Posterior, energy: Array, sensitivity: Array, weight: Array, costs: bool = True
) -> Sums:
    """From each member's ``energy``, which sums its columns, and one column's ``sensitivity``.

    ``weight`` (B, U) is what a member's samples count for. ``costs`` asks for what those need.
    """
    lattice, linear = posterior.lattice, posterior.linear
    g = posterior.g.astype(np.float32, copy=False)
    members = energy.shape[1]
    columns = posterior.y.shape[1] * posterior.y.shape[2] // members
    weight = reduce(weight, "team (member user) -> team member 1 1 1 1", "mean", member=members)
    weight = weight.astype(np.float32)
    repeats = linear.repeats
    of_column = g * sensitivity + np.float32(NOISE_FLOOR)
    freedom = of_column * (weight * columns)
    # Whittle's likelihood: a cell matters by its share of the samples' variance in its bin.
    share = np.minimum(of_column / (widths_in_bins(lattice) * repeats), 1)
    information = freedom * (of_column / repeats) if costs else None
    return Sums(g * energy * weight, freedom, freedom * share, information)


def widths_in_bins(lattice: Lattice) -> Array:
    """(B or 1, 1, *shape) each cell's size, in the bins that the samples resolve."""
    frames, teeth, *_ = lattice.bins
    return np.asarray(lattice.widths * np.float32(frames * teeth * lattice.aperture.bins))


def distinct_share(y: Array) -> Array:
    """(B, U) the share of a user's antennas that count as fresh evidence."""
    rows = rearrange(y, "team user rx piece frame tooth t -> team user rx (piece frame tooth t)")
    antennas, samples = rows.shape[2:]
    gram = rows @ hermitian(rows)
    power = np.einsum("...ii->...", gram).real
    alike = abs2(gram).sum(axis=(2, 3)) / (power**2 + TINY) - 1 / samples
    return np.asarray(1 / np.clip(alike * antennas, 1, antennas))


def bounded(g: Array) -> Array:
    """A spectrum within what a channel of unit power, and single precision, allow."""
    return np.clip(g, NOISE_FLOOR**1.5, 4)


def _pooled(x: Array, members: int) -> Array:
    return x.sum(axis=1, keepdims=True) if members > 1 else x
