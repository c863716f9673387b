"""One pilot transmission (eq. 1)."""

from dataclasses import dataclass

import numpy as np

from vbl_bs.signal.algebra import Array, complex_normal, user_power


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


def sound(
    rng: np.random.Generator,
    H: Array,
    Q: Array,
    snr_db: float,
    power: float | None = None,
    noise_floor: float | None = None,
) -> tuple[Array, Array]:
    """Eq. 1: R (K, ..., M, T) and noise_var (K,), with SNR = P mean|h|^2 / noise_var.

    ``power`` is the channel model's mean |h|^2. Without it each user's own is measured, so
    that all get the same SNR. A ``noise_floor`` is every user's noise_var, whatever the SNR.
    A real H Q gets real noise.
    """
    clean = H @ Q if Q.ndim > 2 else (H.reshape(-1, len(Q)) @ Q).reshape(*H.shape[:-1], -1)
    gain = user_power(H) if power is None else np.full(len(H), power)
    pilot_power = Q.shape[-2] * user_power(Q[None])
    noise_var = pilot_power * gain * 10 ** (-snr_db / 10)
    if noise_floor is not None:
        noise_var[:] = noise_floor
    is_real = clean.dtype.kind != "c"
    noise = rng.standard_normal(clean.shape) if is_real else complex_normal(rng, clean.shape)
    return clean + np.sqrt(noise_var).reshape(-1, *[1] * (H.ndim - 1)) * noise, noise_var
