"""Textbook estimators to compare with, in NumPy and double precision.

Subbands and a user's antennas are columns that share their row variances. P counts the sets of
pilots: one, or one for each subband.
"""

import numpy as np
from scipy.linalg.lapack import zpotrf, ztrtri

from benchmarks.channels import to_antennas


def whitened_model(frame):
    """Phi (P, T, N) and Y (K, P, T, columns) of Y = Phi X + noise of variance 1, with T <= N."""
    Phi = to_antennas(np.array(frame.Q.mT, ndmin=3), frame.grid).conj()
    R = frame.R.reshape(len(frame.R), len(Phi), -1, Phi.shape[1])
    Y = R.conj().mT / np.sqrt(frame.noise_var)[:, None, None, None]
    if Phi.shape[1] > Phi.shape[2]:
        span, Phi = np.linalg.qr(Phi)
        Y = span.conj().mT @ Y
    return Phi, Y


def channels(frame, X):
    """Undo `whitened_model` for X (K, P, N, columns)."""
    H = to_antennas(X.conj().mT, frame.grid) * np.sqrt(frame.noise_var)[:, None, None, None]
    return H.reshape(frame.H.shape)


def lmmse(Phi, Y, variances):
    C = np.eye(Phi.shape[1]) + (Phi * variances) @ Phi.conj().mT
    return variances[:, None] * (Phi.conj().mT @ np.linalg.solve(C, Y))


def by_pilots(Phi, Y, variances):
    """The mean of X, and how far Y determines each of its rows, from T x T systems."""
    W = np.linalg.solve(np.eye(Phi.shape[1]) + (Phi * variances) @ Phi.conj().mT, Phi)
    determined = variances * np.vecdot(W, Phi, axis=1).real.mean(axis=0)
    return variances[:, None] * (W.conj().mT @ Y), np.maximum(determined, 1e-15)


def by_rows(gram, matched, variances):
    """The same from one Phi^H Phi and Phi^H Y, which is cheaper once few rows are left."""
    deviation = np.sqrt(variances)[:, None]
    factor, _ = zpotrf(np.eye(len(gram)) + gram * (deviation * deviation.T), lower=1)
    W, _ = ztrtri(factor, lower=1)
    mean = deviation * ((W @ (deviation * matched)).conj().T @ W).conj().T
    return mean[None], np.maximum(1 - np.vecdot(W, W, axis=0).real, 1e-15)


def sbl(Phi, Y):
    """Multi-column sparse Bayesian learning with MacKay's update and pruning."""
    sets, pilots, rows = Phi.shape
    variances = np.full(rows, np.mean(abs(Y) ** 2))
    gram, matched = Phi[0].conj().T @ Phi[0], Phi[0].conj().T @ Y[0]
    for _ in range(500):
        old = variances[live := np.flatnonzero(variances)]
        if sets > 1 or len(live) > 2 * pilots:
            mean, determined = by_pilots(Phi[..., live], Y, old)
        else:
            mean, determined = by_rows(gram[live][:, live], matched[live], old)
        new = np.mean(abs(mean) ** 2, (0, 2)) / determined
        variances[live] = np.where(new > 1e-4 * new.max(), new, 0)
        if abs(new - old).sum() < 1e-3 * old.sum() or new.max() < 1e-12:
            break
    return lmmse(Phi, Y, variances)


def per_user_sbl(frame):
    Phi, Y = whitened_model(frame)
    return channels(frame, np.stack([sbl(Phi, y) for y in Y]))


def per_cluster_sbl(frame):
    Phi, Y = whitened_model(frame)
    X = np.empty((len(Y), len(Phi), Phi.shape[2], Y.shape[3]), complex)
    for label in np.unique(frame.groups):
        users = frame.groups == label
        X[users] = np.split(sbl(Phi, np.concatenate(Y[users], axis=2)), users.sum(), axis=2)
    return channels(frame, X)


def with_variances(frame, variances):
    """LMMSE with the row variances (K, N)."""
    Phi, Y = whitened_model(frame)
    whitened = variances / frame.noise_var[:, None]
    return channels(frame, np.stack([lmmse(Phi, y, v) for y, v in zip(Y, whitened, strict=True)]))


def flat_lmmse(frame):
    """LMMSE with one variance for all rows, from each user's received power."""
    received = np.mean(abs(frame.R.reshape(len(frame.R), -1)) ** 2, 1)
    power = np.maximum(received - frame.noise_var, 0) / np.mean(np.sum(abs(frame.Q) ** 2, -2))
    return with_variances(frame, np.outer(power, np.ones(frame.H.shape[-1])))


def genie(frame):
    """LMMSE told the true row variances: the bound."""
    return with_variances(frame, frame.variances)
