"""References that are told the truth about a simulated frame. They see unquantized samples."""

import numpy as np
from einops import rearrange
from scipy.linalg import cho_factor, cho_solve, lstsq

from vbl_bs import limits
from vbl_bs.estimators.posterior import posterior
from vbl_bs.estimators.problem import NOISE_FLOOR
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, hermitian
from vbl_bs.signal.arrays import Basis, to_angles
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.sampling import RayFrame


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


class RayGenie:
    """The LMMSE estimate of each ray's complex amplitude, from the frames that it has heard.

    It is told all else: the rays' directions, delays, Doppler shifts, powers and polarisations,
    the radio's gains, and each sample's noise.
    """

    def __init__(self) -> None:
        self._scene: int | None = None
        self._precision: list[Array] = []  # for each user, (J, J)
        self._matched: list[Array] = []  # for each user, (J,)

    def hear(self, frame: RayFrame) -> None:
        """Add a frame's samples. Those of another scene are forgotten."""
        if frame.scene != self._scene:
            self._scene, users = frame.scene, len(frame.R)
            rays = len(next(frame.waves(0)).over_band)
            limits.check_memory(16 * (users + 3) * rays**2, "the genie", "select fewer rays")
            self._precision = [np.eye(rays, dtype=complex) for _ in range(users)]
            self._matched = [np.zeros(rays, complex) for _ in range(users)]
        R = frame.R.reshape(*frame.disturbance.shape, *frame.R.shape[-2:])
        pilots = np.array(frame.Q, ndmin=4) * rearrange(frame.gains, "k s 1 n -> k s n 1")
        for k, waves in enumerate(frame.waves(0)):
            received = ~np.isnan(R[k])
            A = waves.samples(pilots[k % len(pilots)])[:, received].T
            noise = np.broadcast_to(frame.disturbance[k, :, None, None], received.shape)[received]
            if A.any():
                noise = np.maximum(noise, NOISE_FLOOR * np.vdot(A, A).real / len(A))
                weighted = hermitian(A) / noise
                self._precision[k] += weighted @ A
                self._matched[k] += weighted @ R[k][received]

    def channel(self, frame: RayFrame, ahead: float = 0) -> Array:
        """H_hat in the shape of H, so many frames after the last that was heard, ``frame``."""
        users = zip(frame.waves(ahead), self._precision, self._matched, strict=True)
        H = [
            waves.channel(cho_solve(cho_factor(precision), matched))
            for waves, precision, matched in users
        ]
        return np.asarray(np.stack(H) * frame.gains).reshape(frame.H.shape)


def _angular(frame: Frame, array: str) -> tuple[Basis, Array, Array]:
    """Eq. 4: the basis, Phi (U, P, T, N) and Y (K, S, M, T)."""
    basis = Basis.parse(array, frame.Q.shape[-2])
    Phi = basis.sensing_matrix(np.array(frame.Q, ndmin=4))
    return basis, Phi, to_angles(frame.R.reshape(len(frame.R), -1, *frame.R.shape[-2:]))
