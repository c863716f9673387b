"""The small part of a source's data on which readings are scored."""

from __future__ import annotations

from copy import copy
from functools import cached_property

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.files.framed import Framed
from vbl_bs.files.inspection import concentration
from vbl_bs.files.layouts import OWN_PORTS
from vbl_bs.files.reading import Reading
from vbl_bs.files.sources import Source
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.signal.algebra import Array, abs2, complex_normal, hermitian
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.axes import split_names

_SCORED = 3072  # values, in 12 to 64 vectors, each from a user of its own where there are enough
_VALUES = 2**20  # of those users' channels, at most
_SUBBANDS = 4
_GLANCE = 1024  # values on which every panel is tried
_MARGIN_DB = 0.6  # of coding gain. A wrong panel loses 1 to 5 dB of it, and 5 to 15 dB of NMSE


class Sample:
    """H (V, S, M, N), R (V, S, M, T) and Q (V or 1, S or 1, N, T) of V users, as in the file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        users, subbands, rx, antennas, pilots = source.shape
        self._count = min(max(_SCORED // antennas, 12), 64)
        wanted = min(self._count, max(1, _VALUES // (subbands * antennas * max(rx, pilots))))
        rows, theirs = [], np.argsort(source.ports)
        for index in range(min(source.length or 1, -(-wanted // users))):
            frame = source.frame(0, index)
            R = frame.R.reshape(users, subbands, rx, pilots)
            H = np.zeros(users) if frame.H is None else frame.H.reshape(*R.shape[:3], antennas)
            Q = np.array(frame.Q, ndmin=4, copy=None)
            heard = np.flatnonzero((R if frame.H is None else H).any(axis=(1, 2, 3)))
            chosen = heard[:: max(1, len(heard) // wanted)][:wanted] if heard.size else [0]
            rows += [(H[k], R[k], Q[k % len(Q)]) for k in chosen]
        H, self.R, Q = map(np.array, zip(*rows[:wanted], strict=True))
        self.H = None if frame.H is None else H[..., theirs]
        self.Q, self.links = (Q[:1] if (Q[0] == Q).all() else Q)[..., theirs, :], len(self.R)
        self.grid = Basis.parse(source.array, antennas).grid if source.dictionary is None else None
        self.ports = split_names(source.port_names or OWN_PORTS)

    @property
    def stored(self) -> FileSource:
        assert isinstance(self.source, FileSource)
        return self.source

    @property
    def data(self) -> Framed:
        assert self.stored.data is not None
        return self.stored.data

    @property
    def basis(self) -> concentration.Basis:
        """That of the reading as it was given."""
        if (dictionary := self.source.dictionary) is not None:
            return Basis.parse("ula", len(dictionary), dictionary).analyse
        return concentration.plane_waves(*self.sides)

    @property
    def sides(self) -> tuple[int, ...]:
        """Of the array that was given, in the file's order."""
        sides = [self.grid[OWN_PORTS.index(name)] for name in self.ports] if self.grid else []
        return tuple(side for side in sides if side > 1)

    @cached_property
    def vectors(self) -> Array:
        """(V, N) rows of H, or without it of its least-squares estimate."""
        return concentration.some(self._solve(self.R) if self.H is None else self.H, self._count)

    @cached_property
    def _noise(self) -> Array:
        """What ``vectors`` would be for a channel with no directions."""
        if self.H is not None:
            return concentration.like_noise(self.vectors, self._count)
        shape = len(self.Q), self.Q.shape[1], -(-self._count // len(self.Q)), self.Q.shape[2]
        white = complex_normal(np.random.default_rng(0), shape)
        R = (white if self.R.imag.any() else white.real) @ self.Q
        return concentration.some(self._solve(R), self._count)

    def _solve(self, R: Array) -> Array:
        """R Q^+, on the first few subbands that have pilots."""
        return np.asarray(R[:, self._sounded] @ self._inverse)

    @property
    def _sounded(self) -> Array:
        return np.flatnonzero(self.Q.any(axis=(0, 2, 3)))[:_SUBBANDS]

    @cached_property
    def _inverse(self) -> Array:
        Q = self.Q[:, self._sounded]
        wide = Q.shape[-1] > Q.shape[-2]  # the smaller side is solved
        Q = hermitian(Q) if wide else Q
        gram = hermitian(Q) @ Q
        ridge = 0.01 * abs(gram).max() * np.eye(Q.shape[-1])
        inverse = np.linalg.solve(gram + ridge, hermitian(Q))
        return hermitian(inverse) if wide else inverse

    def gains(self, basis: concentration.Basis) -> Array:
        """The coding gain of each of the ``vectors``, beyond that of noise."""
        return concentration.gains(self.vectors, basis, self._noise)

    def pursuit(self, atoms: Array) -> Array:
        """Likewise for the ``atoms`` (N, G) of a dictionary."""
        gain = concentration.pursuit_gain
        return np.asarray(gain(self.vectors, atoms) - gain(self._noise, atoms).mean())

    def glance(self, sides: tuple[int, ...]) -> float:
        """A rough coding gain, for picking among many panels."""
        basis = concentration.plane_waves(*sides, tapers=(concentration.TAPER,))
        few = self.vectors[: max(2, _GLANCE // self.vectors.shape[1])]
        return float(concentration.coding_gain(few, basis).mean())

    def shows(self, basis: concentration.Basis) -> bool:
        """Whether gains in a basis are the channel's, and not those of pilots that are beams."""
        return self.H is not None or concentration.gains(self._noise, basis).mean() < 1

    def wins(self, leads: Array | float) -> bool:
        """Whether a reading's lead in dB, on each vector, is large and is no accident."""
        freedom = min(self.Q.shape[2:]) if self.H is None else self.Q.shape[2]
        chance = 7 / np.sqrt(self.links * freedom)
        scatter = np.std(leads) / np.sqrt(self.links)
        return bool(np.mean(leads) > max(_MARGIN_DB, 3 * chance, 2.5 * scatter))

    @cached_property
    def _overlaps(self) -> tuple[Array, Array, Array]:
        """|<H Q, R>|, |H Q|^2 and |R|^2 for each user."""
        assert self.H is not None
        clean, R = (x.reshape(self.links, -1) for x in (self.H @ self.Q, self.R))
        return abs(np.vecdot(clean, R)), abs2(clean).sum(axis=1), abs2(R).sum(axis=1)

    @property
    def fit(self) -> float:
        """The share of R's power that a multiple of H Q explains."""
        both, clean, received = self._overlaps
        return float(
            np.mean(both / np.maximum(clean, 1e-300) * both / np.maximum(received, 1e-300))
        )

    @property
    def scale(self) -> float:
        """That multiple."""
        both, clean, _ = self._overlaps
        return float(np.median(both / np.maximum(clean, 1e-300)))

    @property
    def fits(self) -> bool:
        """Whether the file has an R that its H explains better than by chance."""
        if self.H is None or self.source.sounding:
            return False
        return self.fit > min(0.9, (1 + 6 / np.sqrt(self.links)) / self.R.shape[-1])

    def with_pilots(self, turned: bool, conjugated: str) -> Sample:
        """The sample with Q transposed, or with some of R and Q conjugated."""
        other = copy(self)
        for cached in ("vectors", "_noise", "_inverse", "_overlaps"):
            vars(other).pop(cached, None)
        Q = self.Q.swapaxes(-1, -2) if turned else self.Q
        other.Q = Q.conj() if "Q" in conjugated else Q
        other.R = self.R.conj() if "R" in conjugated else self.R
        return other

    def reread(self, reading: Reading) -> Sample | None:
        """The sample under another reading, unless that is impossible."""
        try:
            return Sample(self.stored.reread(reading))
        except InputError:
            return None
