"""One pilot transmission (eq. 1)."""

from dataclasses import dataclass
from typing import Any

from vbl_bs.signal.algebra import Array


@dataclass(frozen=True)
class Frame:
    """R[k] = H[k] Q + noise. H, support and variances are the truth, for scoring alone."""

    R: Array  # (K, M, T) or (K, S, M, T). NaN or a mask marks what was not received
    Q: Array  # (N, T), (S, N, T) or (K or 1, S or 1, N, T)
    noise_var: Array | float | None = None  # of one complex sample: a scalar or (K,)
    groups: Array | None = None  # (K,) cluster labels
    covariances: Array | None = None  # (N, N) or (K, N, N): E[h^H h] for a row h of H
    H: Array | None = None  # (K, M, N) or (K, S, M, N)
    support: Array | None = None  # (K, N) bool: the active angular rows, Omega^t of eq. 6
    variances: Array | None = None  # (K, N): the true variance of each angular row
    users: Any = None  # (K,) names, by which tracking knows them. The default is their position
    time: float | None = None  # in seconds. The default is one frame after the last
    uplink: Array | None = None  # (K, M', N) or (K, S', M', N): the channel at another carrier
    subband_covariances: Array | None = None  # (S, S) or (K, S, S): as covariances, over subbands
