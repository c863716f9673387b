"""Forming the clusters where they are not given, for any algorithm.

Each user gets a signature, a point that lies near those of users who see the same directions.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from vbl_bs.estimators.grouping import group
from vbl_bs.estimators.posterior import evidence
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, filled, hermitian, sounded_power
from vbl_bs.station.memory import User

_MAIN = 0.01  # of a covariance's largest eigenvalue
_NOISE = 0.03  # of the received power, at least: weaker rows say little about a user's cluster
_PASSES = 4  # for each user; all users as one take twice as many, which cost little
_FLOOR = 0.3  # of a spectrum's mean
_BLUR = 0.6  # rows
_FADE = 0.8  # of a tracked signature, in each frame


def form_clusters(
    sensing: Sensing,
    Y: Array,
    noise_var: Array | None,
    covariances: Array | None,
    clusters: int | None,
    known: list[User],
) -> tuple[Array, Array | None]:
    """(K,) labels, and the signatures to keep of the ``known`` users (K,), if they are tracked."""
    earlier = np.array([user.label for user in known]) if known else None
    if covariances is not None and len(covariances) > 1:
        return group(projectors(covariances), clusters, earlier), np.zeros((len(Y), 0))
    signatures = _signatures(_spectra(sensing, Y, noise_var), sensing)
    for signature, user in zip(signatures, known, strict=False):
        if user.signature is not None and user.signature.shape == signature.shape:
            # The past counts as far as it agrees with the present, so a new scene starts afresh.
            agreement = _unit(user.signature) @ signature
            signature += _FADE * np.clip(4 * agreement, 0, 1) * user.signature
    return group(_unit(signatures), clusters, earlier), signatures


def projectors(covariances: Array) -> Array:
    """(K, N, N) -> (K, D): onto their main eigenvectors, so that distances are chordal ones."""
    found = np.empty(covariances.shape, np.complex64)
    for projector, covariance in zip(found, covariances, strict=True):
        values, vectors = np.linalg.eigh(covariance)
        main = vectors[:, values > _MAIN * values[-1]]
        projector[:] = main @ hermitian(main)
    return found.reshape(len(found), -1).view(np.float32)


def _spectra(sensing: Sensing, Y: Array, noise_var: Array | None) -> Array:
    """(K, N) rough row variances: a few of MacKay's updates, on a few of the subbands."""
    sounded = np.flatnonzero(np.broadcast_to(filled(sensing.Phi).any(axis=0), Y.shape[1]))
    bands = sounded[:: max(len(sounded) * sensing.pilots // sensing.rows, 1)]  # about N samples
    if sensing.Phi.shape[1] > 1:
        sensing, Y = Sensing(sensing.Phi[:, bands], sensing.grid), Y[:, bands]
    power = np.where(filled(Y).any(axis=1), sounded_power(Y), 1)
    Y = Y / np.sqrt(power)[:, None, None, None]
    noise = np.full(len(Y), _NOISE) if noise_var is None else np.clip(noise_var / power, _NOISE, 1)
    g = np.ones((1, sensing.rows))
    if len(sensing.Phi) == 1:  # all users as one, which finds the rows that they share
        pooled = Y.swapaxes(0, 1).reshape(1, Y.shape[1], -1, Y.shape[3])
        g = 0.9 * _update(sensing, g, noise.mean(keepdims=True), pooled, 2 * _PASSES) + 0.1
    return _update(sensing, g.repeat(len(Y), axis=0), noise, Y, _PASSES)


def _update(sensing: Sensing, g: Array, noise: Array, Y: Array, passes: int) -> Array:
    for _ in range(passes):
        s, q = evidence(sensing, g, noise, Y)
        g = g * abs2(q).mean(axis=(1, 2)) / np.maximum(s.mean(axis=1), 1e-30)
    return g


def _signatures(spectra: Array, sensing: Sensing) -> Array:
    """(K, D) what sets each spectrum apart from the others, on a log scale.

    Each counts as it is and blurred, since users may see one path in neighbouring rows.
    """
    sides = sensing.grid[1:] if sensing.grid else (sensing.rows, 1)
    power = spectra.reshape(len(spectra), -1, *sides).mean(axis=1)
    both = np.stack([power, gaussian_filter(power, (0, _BLUR, _BLUR), mode="wrap")], axis=1)
    both = both.reshape(len(both), -1)
    levels = np.log1p(both / (_FLOOR * both.mean(axis=1, keepdims=True) + 1e-30))
    return _unit(levels - levels.mean(axis=0))


def _unit(rows: Array) -> Array:
    unit: Array = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)
    return unit
