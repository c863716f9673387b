"""A plug-in that is one function. docs/tutorial.md compares it with the others."""

import numpy as np
from einops import einsum, rearrange

import vbl_bs


@vbl_bs.register("smooth")
def smooth(R, Q, noise_var, width=4.0):
    """Ridge regression on R (K, S, M, T), for a channel that is alike over ``width`` subbands."""
    _, subbands, _, slots = R.shape
    Q = np.broadcast_to(Q, (subbands, *Q.shape[-2:]))
    lags = np.arange(subbands) - np.arange(subbands)[:, None]
    alike = 1 / (1 + 1j * lags / width)  # the transform of an exponential delay profile
    kernel = einsum(Q.conj(), alike, Q, "s n t, s z, z n u -> s t z u").reshape(
        subbands * slots, -1
    )
    ridge = noise_var / np.mean(abs(R) ** 2, axis=(1, 2, 3))
    samples = rearrange(R, "k s m t -> k m (s t)")
    weights = samples @ np.linalg.inv(kernel + ridge[:, None, None] * np.eye(len(kernel)))
    weights = rearrange(weights, "k m (s t) -> k m s t", t=slots)
    beams = einsum(weights, Q.conj(), "k m s t, s n t -> k s m n")
    return einsum(beams, alike, "k s m n, s z -> k z m n")
