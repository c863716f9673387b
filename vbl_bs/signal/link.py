"""Link-level metrics: what an estimate is worth on the downlink. Equations are the D-VBL paper's.

H and H_hat are (K, M, N), or (K, S, M, N) with each subband precoded alone. ``power`` is the
station's total, split equally over the streams. ``noise_var`` is a scalar or (K,), and is
above zero. A user knows its own effective channel H_k W_k.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from vbl_bs.signal.algebra import Array, abs2, hermitian

COHERENCE = 1000  # T_c, in symbols
_PATTERN_BITS = 10  # BER averages over at most 2^10 patterns of the streams' symbols


def zero_forcing(H_hat: Array) -> Array:
    """W of eq. 45, with unit columns: (..., streams, N) -> (..., N, streams).

    Identical rows share one beam, and a row of zeros gets none.
    """
    # Rows are scaled first, so that the rank cut-off is about directions and not path loss.
    inverse = np.linalg.pinv(_unit(H_hat, axis=-1), rtol=1e-10)
    return _unit(inverse * H_hat.mT.any(axis=-2, keepdims=True), axis=-2)


def bit_error_rate(
    H_hat: Array, H: Array, power: float, noise_var: Array | float = 1.0, seed: int = 0
) -> float:
    """Of BPSK, over the streams that have a channel. NaN if none has.

    The noise is averaged exactly. So are the symbols of up to ten streams; for more, ``seed``
    draws them. A real H gets real noise.
    """
    gains = _gains(H_hat, H, power, noise_var)
    own = gains.diagonal(axis1=1, axis2=2)
    in_phase = (gains * np.exp(-1j * np.angle(own))[..., None]).real
    symbols = _symbols(gains.shape[-1], seed)
    margins = (in_phase @ symbols) * symbols * np.sqrt(2 if H.dtype.kind == "c" else 1)
    errors = ndtr(-margins[_streams(H).any(axis=-1)])
    return float(errors.mean()) if errors.size else float("nan")


def spectral_efficiency(
    H_hat: Array,
    H: Array,
    power: float,
    noise_var: Array | float = 1.0,
    pilots: float = 0,
    coherence: int = COHERENCE,
) -> float:
    """Eq. 46 for one frame, in bit/s/Hz, summed over users. Streams are independent."""
    K, M = len(H), H.shape[-2]
    gains = _gains(H_hat, H, power, noise_var).reshape(-1, K, M, K * M)
    return max(1 - pilots / coherence, 0) * _sum_bits(gains)


def leading_directions(H: Array, bundle: int = 1) -> Array:
    """The unit row along which each ``bundle`` of subbands has the most energy: (K, bundles, N).

    It is the conjugate of the leading eigenvector of H^H H, and zero where H is.
    """
    K, (M, N) = len(H), H.shape[-2:]
    bands = H.reshape(K, -1, M, N)
    bundle = min(bundle, bands.shape[1])
    padding = [(0, 0), (0, -bands.shape[1] % bundle), (0, 0), (0, 0)]
    rows = np.pad(bands, padding).reshape(K, -1, bundle * M, N)
    combiner = np.linalg.eigh(rows @ hermitian(rows)).eigenvectors[..., -1:]
    return _unit((hermitian(combiner) @ rows)[:, :, 0], axis=-1)


def sgcs(H_hat: Array, H: Array, bundle: int = 1) -> float:
    """The squared generalized cosine similarity of the leading eigenvectors, as 3GPP scores CSI.

    It is averaged over the users and bundles that have a channel. NaN if none has.
    """
    true = leading_directions(H, bundle)
    cosines = abs2(np.vecdot(leading_directions(H_hat, bundle), true))[true.any(axis=-1)]
    return float(cosines.mean()) if cosines.size else float("nan")


def sum_rate(
    H_hat: Array,
    H: Array,
    power: float,
    noise_var: Array | float = 1.0,
    overhead: float = 0.0,
    bundle: int = 1,
) -> float:
    """In bit/s/Hz, with one stream a user, less the share ``overhead`` that the pilots take.

    The station zero-forces the users' estimated leading eigenvectors, with one precoder for each
    ``bundle`` of subbands. Each user combines its antennas for the highest SINR.
    """
    K, (M, N) = len(H), H.shape[-2:]
    bands = H.reshape(K, -1, M, N)
    W = zero_forcing(leading_directions(H_hat, bundle).swapaxes(0, 1))
    amplitude = np.sqrt(power / K / np.broadcast_to(noise_var, K))
    gains = amplitude[:, None, None, None] * (bands @ W[np.arange(bands.shape[1]) // bundle])
    return max(1 - overhead, 0) * _sum_bits(gains.swapaxes(0, 1))


@dataclass(frozen=True, kw_only=True)
class PowerModel:
    """Eqs. 47-48, in watts.

    The constants are value set 2 of Table 5.3 in Björnson, Hoydis and Sanguinetti, "Massive MIMO
    Networks".
    """

    antennas: int  # N
    users: int  # K
    user_antennas: int  # M
    pilots: int  # T_p
    bandwidth: float = 20e6  # B, in Hz
    coherence: int = COHERENCE
    fixed: float = 5.0  # P_FIX
    oscillator: float = 0.1  # P_LO
    per_antenna: float = 0.2  # P_BS
    per_user: float = 0.1  # P_UE
    flops_per_watt: float = 750e9  # L_BS
    user_amplifier: float = 0.4  # mu_k
    station_amplifier: float = 0.5  # mu_BS

    def circuit_power(self, operations: float = 0.0) -> float:
        """P_C of eq. 48, for an estimator that takes ``operations`` (C) a frame."""
        N, U = self.antennas, self.users * self.user_antennas
        transceivers = N * self.per_antenna + self.oscillator + self.users * self.per_user
        precoder = 3 * U**2 * N / 2 + U * N / 2 + (U**3 - U) / 3 + 7 * U / 3
        data = max(self.coherence - self.pilots, 0) * N * U
        flops = 3 * (precoder + data) + 4 * N * U + 4 * operations  # P_SP and P_CE, for a block
        computing = flops * self.bandwidth / self.coherence / self.flops_per_watt
        return self.fixed + transceivers + computing

    def energy_efficiency(
        self, efficiency: float, power: float, operations: float = 0.0, user_power: float = 0.0
    ) -> float:
        """Eq. 47 in bit/J, from the sum spectral ``efficiency``.

        The station radiates ``power`` watts, and each user ``user_power``.
        """
        radio = power / self.station_amplifier + self.users * user_power / self.user_amplifier
        return self.bandwidth * efficiency / (radio + self.circuit_power(operations))


def bayesian_operations(antennas: int, pilots: int, columns: int, rounds: float) -> float:
    """The paper's C = (T^3 + N^2 T) M K I_t. ``columns`` is M K, or M |C_l| for one PU."""
    return (pilots**3 + antennas**2 * pilots) * columns * rounds


def _sum_bits(gains: Array) -> float:
    """The users' total of log2 det(I + SINR). ``gains`` is (S, K, M, streams), user by user."""
    K, streams = gains.shape[1], gains.shape[-1]
    others = gains * (np.arange(streams) * K // streams != np.arange(K)[:, None, None])
    with_own, without = (
        np.linalg.slogdet(np.eye(G.shape[-2]) + G @ hermitian(G)).logabsdet for G in (gains, others)
    )
    return float((with_own - without).sum(axis=1).mean() / np.log(2))


def _gains(H_hat: Array, H: Array, power: float, noise_var: Array | float) -> Array:
    """From each stream to each antenna, in units of that antenna's noise: (S, K M, K M)."""
    noise = np.broadcast_to(noise_var, len(H)).repeat(H.shape[-2])
    amplitude = np.sqrt(power / len(noise) / noise)
    gains: Array = amplitude[:, None] * (_streams(H) @ zero_forcing(_streams(H_hat)))
    return gains


def _streams(H: Array) -> Array:
    """(K, [S,] M, N) -> (S, K M, N)."""
    K, (M, N) = len(H), H.shape[-2:]
    return H.reshape(K, -1, M, N).swapaxes(0, 1).reshape(-1, K * M, N)


def _symbols(streams: int, seed: int) -> Array:
    """Patterns of +-1, (streams, patterns)."""
    if streams <= _PATTERN_BITS:
        return 1 - 2 * (np.arange(2**streams) >> np.arange(streams)[:, None] & 1)
    return np.random.default_rng(seed).choice([-1, 1], (streams, 2**_PATTERN_BITS))


def _unit(x: Array, axis: int) -> Array:
    norms = np.sqrt(abs2(x).sum(axis=axis, keepdims=True))
    unit: Array = x / np.where(norms > 0, norms, 1)
    return unit
