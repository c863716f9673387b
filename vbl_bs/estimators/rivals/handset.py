"""What a user's equipment does before it reports from a codebook: it filters, and may predict."""

import numpy as np
from einops import rearrange

from vbl_bs.signal.algebra import Array, abs2, hermitian
from vbl_bs.signal.arrays import Grid


def denoise(H_ls: Array, noise_var: Array, grid: Grid) -> Array:
    """The user's own estimate, from least squares (K, S, M, N) with errors of ``noise_var`` (K,).

    It is a Wiener filter over angle and delay, whose spectrum is measured on the same samples.
    """
    from scipy.ndimage import uniform_filter1d  # slow to import

    axes = (1, 4, 5)
    X = np.fft.fftn(H_ls.reshape(*H_ls.shape[:3], *grid), axes=axes, norm="ortho")
    received = abs2(X).mean(axis=(2, 3), keepdims=True)
    received = np.maximum(uniform_filter1d(received, 3, axis=1, mode="wrap"), 1e-300)
    X *= np.maximum(1 - noise_var.reshape(-1, 1, 1, 1, 1, 1) / received, 0)
    return np.fft.ifftn(X, axes=axes, norm="ortho").reshape(H_ls.shape)


def extrapolate(past: Array, order: int, ahead: int) -> Array:
    """One user's channel ``ahead`` frames after the last of ``past`` (F, S, M, N).

    Each delay has an autoregressive predictor of ``order`` taps, fitted by least squares over the
    frames, ports and antennas. With too few frames it has fewer taps, and with none it holds.
    """
    order = min(order, len(past) - ahead)
    if order < 1:
        return np.asarray(past[-1])
    series = rearrange(np.fft.ifft(past, axis=1), "frame delay m n -> delay (m n) frame")
    windows = np.lib.stride_tricks.sliding_window_view(series, order, axis=-1)
    inputs = rearrange(windows[:, :, :-ahead], "delay entry frame tap -> delay (entry frame) tap")
    targets = rearrange(
        series[..., order - 1 + ahead :], "delay entry frame -> delay (entry frame) 1"
    )
    taps = np.linalg.pinv(hermitian(inputs) @ inputs, hermitian=True) @ hermitian(inputs) @ targets
    return np.fft.fft(windows[:, :, -1] @ taps, axis=0).reshape(past.shape[1:])
