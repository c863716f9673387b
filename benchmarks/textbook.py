"""Textbook estimators to compare with, in NumPy and double precision."""

import numpy as np
from scipy.linalg.lapack import zpotrf, ztrtri


def whitened_model(frame):
    """Phi (T, N) and Y (K, T, columns) of Y = Phi X + noise of variance 1, with T <= N."""
    Phi = np.fft.ifft(frame.Q, axis=0, norm="ortho").conj().T
    R = frame.R.reshape(len(frame.R), -1, len(Phi))
    Y = R.conj().mT / np.sqrt(frame.noise_var)[:, None, None]
    if len(Phi) > Phi.shape[1]:
        span, Phi = np.linalg.qr(Phi)
        Y = span.conj().T @ Y
    return Phi, Y


def channels(frame, X):
    """Undo `whitened_model` for X (K, N, columns)."""
    H = np.fft.ifft(X.conj().mT, norm="ortho") * np.sqrt(frame.noise_var)[:, None, None]
    return H.reshape(frame.H.shape)


def lmmse(Phi, Y, variances):
    C = np.eye(len(Phi)) + (Phi * variances) @ Phi.conj().T
    return variances[:, None] * (Phi.conj().T @ np.linalg.solve(C, Y))


def by_pilots(Phi, Y, variances):
    """The mean of X, and how far Y determines each of its rows, from a T x T system."""
    W = np.linalg.solve(np.eye(len(Phi)) + (Phi * variances) @ Phi.conj().T, Phi)
    return variances[:, None] * (W.conj().T @ Y), variances * np.vecdot(W, Phi, axis=0).real


def by_rows(gram, matched, variances):
    """The same from Phi^H Phi and Phi^H Y, which is cheaper once few rows are left."""
    deviation = np.sqrt(variances)[:, None]
    factor, _ = zpotrf(np.eye(len(gram)) + gram * (deviation * deviation.T), lower=1)
    W, _ = ztrtri(factor, lower=1)
    mean = deviation * ((W @ (deviation * matched)).conj().T @ W).conj().T
    return mean, np.maximum(1 - np.vecdot(W, W, axis=0).real, 1e-15)


def sbl(Phi, Y):
    """Multi-column sparse Bayesian learning with MacKay's update and pruning."""
    variances = np.full(Phi.shape[1], np.mean(abs(Y) ** 2))
    gram, matched = Phi.conj().T @ Phi, Phi.conj().T @ Y
    for _ in range(500):
        old = variances[live := np.flatnonzero(variances)]
        if len(live) > 2 * len(Phi):
            mean, determined = by_pilots(Phi[:, live], Y, old)
        else:
            mean, determined = by_rows(gram[live][:, live], matched[live], old)
        new = np.mean(abs(mean) ** 2, 1) / determined
        variances[live] = np.where(new > 1e-4 * new.max(), new, 0)
        if abs(new - old).sum() < 1e-3 * old.sum() or new.max() < 1e-12:
            break
    return lmmse(Phi, Y, variances)


def per_user_sbl(frame):
    Phi, Y = whitened_model(frame)
    return channels(frame, np.stack([sbl(Phi, y) for y in Y]))


def per_cluster_sbl(frame):
    Phi, Y = whitened_model(frame)
    X = np.empty((len(Y), Phi.shape[1], Y.shape[2]), complex)
    for label in np.unique(frame.groups):
        users = frame.groups == label
        X[users] = np.split(sbl(Phi, np.hstack(Y[users])), users.sum(), axis=1)
    return channels(frame, X)


def flat_lmmse(frame):
    """LMMSE with one variance for all rows, from each user's received power."""
    Phi, Y = whitened_model(frame)
    received = np.mean(abs(frame.R.reshape(len(Y), -1)) ** 2, 1) / frame.noise_var
    power = np.maximum(received - 1, 0) / np.mean(np.sum(abs(frame.Q) ** 2, 0))
    flat = np.ones(Phi.shape[1])
    return channels(
        frame, np.stack([lmmse(Phi, y, p * flat) for y, p in zip(Y, power, strict=True)])
    )


def genie(frame):
    """LMMSE told the true row variances: the bound."""
    Phi, Y = whitened_model(frame)
    variances = frame.variances / frame.noise_var[:, None]
    return channels(frame, np.stack([lmmse(Phi, y, v) for y, v in zip(Y, variances, strict=True)]))
