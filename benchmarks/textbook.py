"""Textbook estimators to compare with, in plain NumPy and double precision."""

import numpy as np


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


def inverse_times(Phi, variances):
    """C^-1 Phi, with C = I + Phi diag(variances) Phi^H, solved on the smaller side."""
    pilots, rows = Phi.shape
    if pilots <= rows:
        return np.linalg.solve(np.eye(pilots) + (Phi * variances) @ Phi.conj().T, Phi)
    return Phi @ np.linalg.inv(np.eye(rows) + variances[:, None] * (Phi.conj().T @ Phi))


def lmmse(Phi, Y, variances):
    return variances[:, None] * (inverse_times(Phi, variances).conj().T @ Y)


def sbl(Phi, Y):
    """Multi-column sparse Bayesian learning with MacKay's update and pruning."""
    variances = np.full(Phi.shape[1], np.mean(abs(Y) ** 2))
    for _ in range(500):
        live = np.flatnonzero(variances)
        old, W = variances[live], inverse_times(Phi[:, live], variances[live])
        new = old * np.mean(abs(W.conj().T @ Y) ** 2, 1) / np.vecdot(W, Phi[:, live], axis=0).real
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
