"""C-VBL and D-VBL, transcribed from the paper entry by entry. It shares no code with vbl_bs."""

from math import ceil

import numpy as np
from scipy.special import softmax
from scipy.stats import truncnorm

STEPS = {2: 0.99569, 3: 0.58602, 7: 0.056868}


def dft(n):
    return np.exp(-2j * np.pi * np.outer(range(n), range(n)) / n) / np.sqrt(n)


def cells(y, step, bits):
    edges = np.r_[-np.inf, step * np.arange(1 - 2 ** (bits - 1), 2 ** (bits - 1)), np.inf]
    cell = np.searchsorted(edges, y) - 1
    return edges[cell], edges[cell + 1], step * (cell + 0.5 - 2 ** (bits - 1))


def cell_mean(mean, sigma, lower, upper):
    """Eqs. 15-16."""
    s = sigma / np.sqrt(2)
    return truncnorm.mean((lower - mean) / s, (upper - mean) / s, mean, s)


def rounds(R, Q, noise_var, groups, bits, centralized, c=8):
    """Yields H_hat after each round."""
    (K, M, _), (N, T) = R.shape, Q.shape
    A_R, A_T = dft(M), dft(N)
    P = np.trace(Q.conj().T @ Q).real / T
    Phi = Q.conj().T @ A_T / np.sqrt(P)
    C = [np.flatnonzero(groups == label) for label in np.unique(groups)]
    L = len(C)
    home = {k: j for j in range(L) for k in C[j]}

    power = [np.mean(abs(R[k]) ** 2) for k in range(K)]
    s2 = [noise_var[k] / power[k] for k in range(K)]
    Y = [R[k].conj().T @ A_R / np.sqrt(power[k]) for k in range(K)]  # eq. 4
    step = STEPS[bits] / np.sqrt(2)
    re, im = ([cells(part(y), step, bits) for y in Y] for part in (np.real, np.imag))

    def harmonic(users):  # eqs. 25, 26 and 34
        return len(users) / sum(1 / a_user[k] for k in users)

    def precision(k):  # eq. 19
        j = home[k]
        return z[j, 0] * a_user[k] + z[j, 1] * a_cluster[j] + z[j, 2] * a_common[j]

    def eta(j, n):
        if centralized or common[j, n]:  # eqs. 23-24, which are eqs. 35-37 with every cluster
            S = range(L) if centralized else voters[j][n]
            users = [k for i in S for k in C[i]]
            sums = [
                sum(np.log(a_user[k, n]) for k in users),
                sum(len(C[i]) * np.log(harmonic(C[i])[n]) for i in S),
                len(users) * np.log(harmonic(users)[n]),
            ]
            return M * K / len(users) * np.array(sums)
        pooled = M * L * len(C[j]) * np.log(harmonic(C[j])[n])  # eq. 39
        return [M * L * sum(np.log(a_user[k, n]) for k in C[j]), pooled, pooled]  # eq. 38

    a_user = np.array([np.full(N, 100 / (1 - s2[k])) for k in range(K)])
    a_cluster = np.array([harmonic(users) for users in C])
    a_common = np.array([harmonic(range(K) if centralized else users) for users in C])
    z = np.full((L, 3, N), 1 / 3)
    common, voters = np.zeros((L, N), bool), None
    mu, Sigma = [None] * K, [None] * K
    while True:
        for k in range(K):  # E1
            Y_k = re[k][2] + 1j * im[k][2]
            if mu[k] is not None:
                fit, sigma = Phi @ mu[k], np.sqrt(s2[k])
                Y_k = cell_mean(fit.real, sigma, *re[k][:2]) + 0j
                Y_k += 1j * cell_mean(fit.imag, sigma, *im[k][:2])  # eq. 14
            Sigma[k] = np.linalg.inv(np.diag(precision(k)) + Phi.conj().T @ Phi / s2[k])  # eq. 18
            mu[k] = Sigma[k] @ Phi.conj().T @ Y_k / s2[k]  # eq. 17
        for j, n in np.ndindex(L, N):  # E2
            z[j, :, n] = softmax(eta(j, n))  # eqs. 20-22
        for k in range(K):  # M1
            a_user[k] = M / np.sum(abs(mu[k]) ** 2 + np.diag(Sigma[k]).real[:, None], axis=1)
        a_cluster = np.array([harmonic(users) for users in C])
        if centralized:
            a_common[:] = harmonic(range(K))
        else:  # C, then M2
            s_user = [1 / precision(k) > c * s2[k] for k in range(K)]  # eq. 28
            s = [sum(s_user[k] for k in users) >= ceil(len(users) / 2) for users in C]  # eq. 29
            voters = [
                [[i for i in range(L) if s[i][n] and s[j][n]] for n in range(N)] for j in range(L)
            ]  # eq. 33
            for j, n in np.ndindex(L, N):
                common[j, n] = len(voters[j][n]) > ceil((L - 1) / 2)  # eq. 32
                users = [k for i in voters[j][n] for k in C[i]]
                a_common[j, n] = harmonic(users)[n] if common[j, n] else a_cluster[j, n]  # eq. 34
        yield np.array(
            [A_R @ mu[k].conj().T @ A_T.conj().T * np.sqrt(power[k] / P) for k in range(K)]
        )
