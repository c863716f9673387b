"""The posterior kernel against eqs. 17-18 with their N x N inverse."""

import numpy as np
import pytest

from vbl_bs.estimators.posterior import covariances, posterior
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import complex_normal


@pytest.mark.parametrize("kind", ["complex", "real pilots", "real"])
@pytest.mark.parametrize("users", [2, 14])
@pytest.mark.parametrize(
    ("own", "bands", "T"), [(0, 1, 9), (0, 1, 17), (0, 3, 18), (1, 1, 9), (1, 3, 30)]
)
def test_the_posterior_is_that_of_the_direct_inverse(kind, users, own, bands, T):
    rng, N = np.random.default_rng(1), 20
    Phi = complex_normal(rng, (users if own else 1, bands, T, N)) / np.sqrt(N)
    Phi = Phi if kind == "complex" else Phi.real.copy()
    g = 10 ** rng.uniform(-3, 1, (users, N))
    X = complex_normal(rng, (users, 3, 2, N)) * np.sqrt(g)[:, None, None]
    Y = (X.real if kind == "real" else X) @ Phi.swapaxes(-1, -2)
    noise = np.resize([0.1, 1e-8], users)  # one for each precision
    mean, variance = posterior(Sensing(Phi), g, noise, Y)
    for k, s in np.ndindex(users, 3):
        A = Phi[k % len(Phi), s % bands]
        Sigma = np.linalg.inv(np.diag(1 / g[k]) + A.conj().T @ A / noise[k])
        mu = Sigma @ A.conj().T @ Y[k, s].T / noise[k]
        np.testing.assert_allclose(mean[k, s], mu.T, atol=1e-4 * abs(mu).max())
        np.testing.assert_allclose(variance[k, s % bands], Sigma.diagonal().real, 1e-3, 1e-6)


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize(("owners", "T"), [(1, 5), (8, 1), (8, 5), (8, 6)])
def test_the_covariances_are_those_of_the_plain_product(real, owners, T):
    rng = np.random.default_rng(2)
    Phi, g = complex_normal(rng, (T, 20)), rng.random((owners, 20))
    Phi = Phi.real if real else Phi
    for own, C in zip(g, covariances(Sensing(Phi[None, None]), g), strict=True):
        np.testing.assert_allclose(np.triu(C), np.triu((Phi * own) @ Phi.conj().T), atol=1e-12)
