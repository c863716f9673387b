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
    received: Array | None,
    noise_var: Array | None,
    covariances: Array | None,
    clusters: int | None,
    known: list[User],
) -> tuple[Array, Array | None]:
    """(K,) labels, and the signatures to keep of the ``known`` users (K,), if they are tracked.

    A user who received nothing keeps its label.
    """
    received = np.ones(Y.shape, bool) if received is None else received
    live = np.asarray(received.any(axis=(1, 2, 3)))
    if covariances is not None and len(covariances) > 1:
        points, signatures = projectors(covariances), np.zeros((len(Y), 0))
    else:
        signatures = _signatures(_spectra(sensing, Y, received, noise_var), sensing, live)
        _add_past(signatures, known, live)
        points = _unit(signatures)
    if not known:
        return group(points, clusters), signatures
    earlier = np.array([user.label for user in known])
    return np.where(live | (earlier < 0), group(points, clusters, earlier), earlier), signatures


def _add_past(signatures: Array, known: list[User], live: Array) -> None:
    """The past counts as far as it agrees with the present, so a new scene starts afresh."""
    for signature, user, heard in zip(signatures, known, live, strict=False):
        if user.signature is not None and user.signature.shape == signature.shape:
            agreement = _unit(user.signature) @ signature
            signature += (_FADE * np.clip(4 * agreement, 0, 1) if heard else 1) * user.signature


def projectors(covariances: Array) -> Array:
    """(K, N, N) -> (K, D): onto their main eigenvectors, so that distances are chordal ones."""
    found = np.empty(covariances.shape, np.complex64)
    for projector, covariance in zip(found, covariances, strict=True):
        values, vectors = np.linalg.eigh(covariance)
        main = vectors[:, values > _MAIN * values[-1]]
        projector[:] = main @ hermitian(main)
    return found.reshape(len(found), -1).view(np.float32)


def _spectra(sensing: Sensing, Y: Array, received: Array, noise_var: Array | None) -> Array:
    """(K, N) rough row variances: a few of MacKay's updates, on a few of the subbands."""
    power = sounded_power(Y, received)
    power[power == 0] = 1
    Y = Y / np.sqrt(power)[:, None, None, None]
    noise = np.full(len(Y), _NOISE) if noise_var is None else np.clip(noise_var / power, _NOISE, 1)
    whole = np.asarray(received.all(axis=3))
    few, bands = _few_subbands(sensing, Y.shape[1])
    g = np.ones((1, sensing.rows))
    if len(sensing.Phi) == 1 and (share := whole[:, bands].mean()):
        # All users as one, which finds the rows that they share.
        pooled = (Y[:, bands] * (whole[:, bands, :, None] / np.sqrt(share))).swapaxes(0, 1)
        pooled = pooled.reshape(1, len(pooled), -1, Y.shape[3])
        g = 0.9 * _update(few, g, noise.mean(keepdims=True), pooled, 2 * _PASSES) + 0.1
    spectra = _update(few, g.repeat(len(Y), axis=0), noise, Y[:, bands], _PASSES)
    for k in np.flatnonzero(~whole.all(axis=(1, 2)) & Y.any(axis=(1, 2, 3))).tolist():
        own, samples = _without_gaps(sensing.of_users([k]).Phi[0], Y[k], received[k])
        spectra[k] = _update(own, g, noise[k : k + 1], samples, _PASSES)
    return spectra


def _few_subbands(sensing: Sensing, subbands: int) -> tuple[Sensing, Array]:
    """Those that hold about N samples, with their pilots. Shared pilots make all of them cheap."""
    if sensing.Phi.shape[1] == 1:
        return sensing, np.arange(subbands)
    sounded = np.flatnonzero(filled(sensing.Phi).any(axis=0))
    bands = sounded[:: max(len(sounded) * sensing.pilots // sensing.rows, 1)]
    return Sensing(sensing.Phi[:, bands], sensing.grid), bands


def _without_gaps(Phi: Array, Y: Array, received: Array) -> tuple[Sensing, Array]:
    """About N samples for each antenna of one user, whose pilots are silenced in the gaps.

    Each subband of each antenna of Y (S, M, T) becomes a subband of a user with one antenna.
    """
    heard = np.argwhere(Y.any(axis=2))
    stride = max(np.count_nonzero(Y) // (Y.shape[1] * Phi.shape[-1]), 1)
    bands, antennas = heard[::stride].T
    silenced = Phi[bands % len(Phi)] * received[bands, antennas, :, None]
    return Sensing(silenced[None]), Y[None, bands, antennas, None]


def _update(sensing: Sensing, g: Array, noise: Array, Y: Array, passes: int) -> Array:
    for _ in range(passes):
        s, q = evidence(sensing, g, noise, Y)
        g = g * abs2(q).mean(axis=(1, 2)) / np.maximum(s.mean(axis=1), 1e-30)
    return g


def _signatures(spectra: Array, sensing: Sensing, live: Array) -> Array:
    """(K, D) what sets each spectrum apart from the other ``live`` (K,) ones, on a log scale.

    Each counts as it is and blurred, since users may see one path in neighbouring rows.
    """
    sides = sensing.grid[1:] if sensing.grid else (sensing.rows, 1)
    power = spectra.reshape(len(spectra), -1, *sides).mean(axis=1)
    both = np.stack([power, gaussian_filter(power, (0, _BLUR, _BLUR), mode="wrap")], axis=1)
    both = both.reshape(len(both), -1)
    levels = np.log1p(both / (_FLOOR * both.mean(axis=1, keepdims=True) + 1e-30))
    usual = live @ levels / max(live.sum(), 1)
    return _unit((levels - usual) * live[:, None])


def _unit(rows: Array) -> Array:
    unit: Array = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)
    return unit
