"""One pilot transmission (eq. 1)."""

from dataclasses import dataclass

from vbl_bs.signal.algebra import Array


@dataclass(frozen=True)
class Frame:
    """R[k] = H[k] Q + noise. An estimator reads the first five fields; the rest is for scoring."""

    R: Array  # (K, M, T) or (K, S, M, T)
    Q: Array  # (N, T), (S, N, T) or (K or 1, S or 1, N, T)
    noise_var: Array | float | None = None  # of one complex sample: a scalar or (K,)
    groups: Array | None = None  # (K,) cluster labels
    covariances: Array | None = None  # (K, N, N), E[H_k^H H_k]: groups users that have no labels
    H: Array | None = None  # (K, M, N) or (K, S, M, N)
    support: Array | None = None  # (K, N) bool: the active angular rows, Omega^t of eq. 6
    variances: Array | None = None  # (K, N): the true variance of each angular row
