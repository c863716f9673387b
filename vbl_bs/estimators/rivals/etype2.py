"""A model of 5G NR's own feedback: the enhanced Type II codebook, at rank one.

3GPP TS 38.214, section 5.2.2.2.5 (Release 16, up to 32 ports) and 5.2.2.2.5a (Release 19, up to
128). A report writes each subband's leading eigenvector on L beams and M delay taps, and keeps the
strongest of those coefficients. The standard leaves the search to the user's equipment, and this
one is ours. No bit string is formed: the bits are counted.
"""

from math import ceil, comb, log2, prod
from typing import NamedTuple

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.arrays import Grid
from vbl_bs.signal.link import leading_directions

OVERSAMPLING = 4  # O1 and O2
# Table 5.2.1.4-2: the blocks of a band, and the smaller subband that it allows.
_SUBBAND_SIZES = {range(24, 73): 4, range(73, 145): 8, range(145, 276): 16}
# (N1, N2) of tables 5.2.2.2.1-2 and 5.2.2.2.1a-1
_PANELS = (
    *((2, 1), (2, 2), (4, 1), (3, 2), (6, 1), (4, 2), (8, 1), (4, 3), (6, 2), (12, 1)),
    *((4, 4), (8, 2), (16, 1), (8, 3), (6, 4), (16, 2), (8, 4), (16, 4), (8, 8)),
)
_FEWEST_PORTS = {2: 4, 4: 8, 6: 32}  # for each number of beams
_AMPLITUDE_BITS, _PHASE_BITS, _REFERENCE_BITS = 3, 4, 4
_PASSES = 8  # of choosing the taps and the subbands' free phases in turn


class Combination(NamedTuple):
    beams: int  # L
    tap_share: float  # p: taps for each subband
    coefficient_share: float  # beta: of the coefficients, those that are reported


# paramCombination-r16
COMBINATIONS = {
    1: Combination(2, 1 / 4, 1 / 4),
    2: Combination(2, 1 / 4, 1 / 2),
    3: Combination(4, 1 / 4, 1 / 4),
    4: Combination(4, 1 / 4, 1 / 2),
    5: Combination(4, 1 / 4, 3 / 4),
    6: Combination(4, 1 / 2, 1 / 2),
    7: Combination(6, 1 / 4, 1 / 2),
    8: Combination(6, 1 / 4, 3 / 4),
}


class Codebook:
    """For a panel, and a band of S resource blocks."""

    def __init__(self, grid: Grid, blocks: int, combination: Combination) -> None:
        _check_panel(grid, combination)
        self.grid, self.blocks = grid, blocks
        self.bundle = _subband_size(blocks)
        self.subbands = -(-blocks // self.bundle)  # N3
        self.beams = combination.beams
        self.taps = ceil(combination.tap_share * self.subbands)
        self.candidates = grid[0] * self.beams * self.taps
        self.kept = ceil(combination.coefficient_share * self.candidates)  # K0

    @property
    def bits(self) -> int:
        """The length of a full report, without the rank and the channel quality indicators."""
        polarisations, columns, rows = self.grid
        choices = (
            OVERSAMPLING ** ((columns > 1) + (rows > 1)),  # the rotation of the beams
            comb(columns * rows, self.beams),
            comb(self.subbands - 1, self.taps - 1),  # the strongest coefficient's tap is the first
            self.kept,  # how many coefficients there are
            self.kept,  # which is the strongest
        )
        values = (self.kept - 1) * (_AMPLITUDE_BITS + _PHASE_BITS)
        values += (polarisations - 1) * _REFERENCE_BITS
        return int(sum(ceil(log2(count)) for count in choices) + self.candidates + values)

    def precoders(self, H: Array) -> Array:
        """What the station rebuilds from the reports on H (K, S, M, N): rows (K, S, N)."""
        reports = np.stack([self._report(V) for V in leading_directions(H, self.bundle)])
        return reports.repeat(self.bundle, axis=1)[:, : self.blocks]

    def _report(self, V: Array) -> Array:
        """Eigenvectors (N3, N) -> their nearest in the codebook, but for each one's scale."""
        panels = V.reshape(len(V), self.grid[0], -1)
        beams = self._choose_beams(panels)
        on_beams = (panels @ beams.conj().T).reshape(len(V), -1)
        # An eigenvector's phase is free, and the right ones gather the energy on few taps.
        # Each coefficient is tried as the reference for a start.
        starts = np.exp(-1j * np.angle(on_beams)).T
        aligned = starts[..., None] * on_beams
        for _ in range(_PASSES):
            fitted = np.fft.ifft(self._strongest(aligned), axis=1)
            aligned = on_beams * np.exp(1j * np.angle(np.vecdot(on_beams, fitted)))[..., None]
        tried = np.stack([np.fft.ifft(self._quantize(c), axis=0) for c in self._strongest(aligned)])
        cosines = abs2(np.vecdot(tried, on_beams)) / np.maximum(abs2(tried).sum(axis=-1), 1e-300)
        best = tried[cosines.sum(axis=1).argmax()]
        return np.asarray(best.reshape(len(V), self.grid[0], -1) @ beams).reshape(V.shape)

    def _choose_beams(self, panels: Array) -> Array:
        """The L orthogonal beams that hold the most of ``panels`` (N3, pol, ports): (L, ports)."""
        across, up = (_rotated_dfts(side) for side in self.grid[1:])
        bases = np.array([np.kron(a, u) for a in across for u in up])
        energy = abs2(bases.conj() @ panels.reshape(-1, panels.shape[-1]).T).sum(axis=-1)
        rotation = np.sort(energy)[:, -self.beams :].sum(axis=1).argmax()
        return np.asarray(bases[rotation, np.argsort(energy[rotation])[-self.beams :]])

    def _strongest(self, aligned: Array) -> Array:
        """(tries, N3, pol L) -> the K0 strongest coefficients on M taps, and zeros elsewhere."""
        on_taps = np.fft.fft(aligned, axis=1)
        energy = abs2(on_taps)
        energy *= _largest(energy.sum(axis=-1), self.taps)[..., None]
        kept = _largest(energy.reshape(len(energy), -1), self.kept).reshape(energy.shape)
        return np.asarray(on_taps * kept)

    def _quantize(self, coefficients: Array) -> Array:
        """Relative to the strongest. Each polarisation has a reference amplitude of its own."""
        strongest = coefficients.flat[abs(coefficients).argmax()]
        x = coefficients.reshape(len(coefficients), self.grid[0], -1) / (strongest or 1)
        reference = _amplitude(abs(x).max(axis=(0, 2), keepdims=True), 2**_REFERENCE_BITS - 1, 4)
        amplitude = reference * _amplitude(abs(x) / reference, 2**_AMPLITUDE_BITS, 2) * (x != 0)
        turn = 2 * np.pi / 2**_PHASE_BITS
        quantized = amplitude * np.exp(1j * turn * np.round(np.angle(x) / turn))
        return np.asarray(quantized.reshape(coefficients.shape))


def _check_panel(grid: Grid, combination: Combination) -> None:
    polarisations, *sides = grid
    if polarisations != 2 or (max(sides), min(sides)) not in _PANELS:
        panels = ", ".join(f"{columns}x{rows}" for columns, rows in _PANELS)
        raise InputError(
            f"the standard has no codebook for this array: use upa:COLSxROWSx2 with one of {panels}"
        )
    if prod(grid) < (fewest := _FEWEST_PORTS[combination.beams]):
        raise InputError(
            f"the standard allows {combination.beams} beams only from {fewest} ports on: "
            "use a lower combination"
        )


def _subband_size(blocks: int) -> int:
    for band, size in _SUBBAND_SIZES.items():
        if blocks in band:
            return size
    raise InputError(
        f"the standard has no Type II report on {blocks} resource blocks: set subbands to 24 to 275"
    )


def _rotated_dfts(side: int) -> Array:
    """The orthogonal sets of an oversampled DFT: (rotations, beams, ports)."""
    rotations = np.arange(OVERSAMPLING if side > 1 else 1)[:, None] / OVERSAMPLING
    turns = (np.arange(side) + rotations)[..., None] * np.arange(side) / side
    return np.asarray(np.exp(2j * np.pi * turns) / np.sqrt(side))


def _largest(x: Array, count: int) -> Array:
    """A mask of the ``count`` largest along the last axis."""
    return np.asarray(np.argsort(np.argsort(-x)) < count)


def _amplitude(x: Array, levels: int, per_octave: int) -> Array:
    """The nearest of 1, 2^(-1 / per_octave) and so on down."""
    table = 2 ** (-np.arange(levels) / per_octave)
    return np.asarray(table[abs(x[..., None] - table).argmin(axis=-1)])
