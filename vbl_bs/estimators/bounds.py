"""Two references that are told the truth about a simulated frame. Both see unquantized samples."""

import numpy as np
from scipy.linalg import lstsq

from vbl_bs.estimators.posterior import posterior
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis, to_angles
from vbl_bs.signal.frame import Frame


def oracle_ls(frame: Frame, array: str = "ula") -> Array:
    """Least squares on the true support. Returns H_hat, in the shape of H."""
    assert frame.support is not None
    basis, Phi, Y = _angular(frame, array)
    X = np.zeros((*Y.shape[:-1], Phi.shape[-1]), np.result_type(Y, Phi))
    for k, p in np.ndindex(len(Y), Phi.shape[1]):
        rows = np.flatnonzero(frame.support[k])
        bands = slice(p, None, Phi.shape[1])
        columns = Y[k, bands].reshape(-1, Y.shape[-1]).T
        # Pivoted QR: several times quicker than the SVD, and as safe if the rank falls short.
        A = Phi[k % len(Phi), p][:, rows]
        gains = lstsq(A, columns, 1e-12, check_finite=False, lapack_driver="gelsy")[0]
        X[k, bands][..., rows] = gains.T.reshape(-1, Y.shape[2], len(rows))
    return basis.to_channel(X).reshape(*frame.R.shape[:-1], -1)


def genie_lmmse(frame: Frame, array: str = "ula") -> Array:
    """The posterior mean under the true row variances: the bound, for Gaussian rows."""
    assert frame.variances is not None
    basis, Phi, Y = _angular(frame, array)
    noise = np.broadcast_to(np.asarray(frame.noise_var, float), len(Y))
    X = posterior(Sensing(Phi), frame.variances, noise, Y).mean
    return basis.to_channel(X).reshape(*frame.R.shape[:-1], -1)


def _angular(frame: Frame, array: str) -> tuple[Basis, Array, Array]:
    """Eq. 4: the basis, Phi (U, P, T, N) and Y (K, S, M, T)."""
    basis = Basis.parse(array, frame.Q.shape[-2])
    Phi = basis.sensing_matrix(np.array(frame.Q, ndmin=4))
    return basis, Phi, to_angles(frame.R.reshape(len(frame.R), -1, *frame.R.shape[-2:]))
