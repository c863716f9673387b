"""The Gaussian posterior that every Bayesian estimator here shares (eqs. 17, 18 and 40).

With prior row variances g, all that is needed of C = s2 I + Phi diag(g) Phi^H is

    s_n = phi_n^H C^-1 phi_n        q = Phi^H C^-1 Y

so no N x N matrix is ever formed.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2, as_real

# tr(C) / s2 bounds the condition number of C.
_SINGLE_CONDITION = 1e5
_DOUBLE_CONDITION = 1e13
# The table pays when it stays in cache and several users share the pass over it.
_TABLE_ENTRIES = 2_000_000
_TABLE_USERS = 6


class Posterior(NamedTuple):
    mean: Array  # (B, S, M, N): mu of eq. 17
    variance: Array  # (B, P, N): the diagonal of Sigma in eq. 18


def posterior(sensing: Sensing, g: Array, noise: Array, Y: Array) -> Posterior:
    """For prior variances g (B, N), noise (B,) and observations Y (B, S, M, T)."""
    s, q = evidence(sensing, g, noise, Y)
    g = g[:, None]
    return Posterior(g[:, None] * q, g * np.maximum(1 - g * s, 1e-12))


def row_energy(mean: Array, variance: Array) -> Array:
    """<|x|^2> of eq. 25, averaged over a row's columns: (B, N). It is always above zero."""
    energy: Array = abs2(mean).mean(axis=(1, 2)) + variance.mean(axis=1)
    return np.maximum(energy, 1e-30)


def evidence(sensing: Sensing, g: Array, noise: Array, Y: Array) -> tuple[Array, Array]:
    """s (B, P, N) and q (B, S, M, N). Each of the B problems gets the precision that it needs."""
    trace = np.vecdot(g[:, None], sensing.column_energy).max(axis=1)
    single = trace < _SINGLE_CONDITION * noise
    noise = np.maximum(noise, trace / _DOUBLE_CONDITION)
    s = np.empty((len(g), sensing.Phi.shape[1], sensing.rows))
    q = np.empty((*Y.shape[:-1], sensing.rows), np.result_type(Y, float))
    for chosen, real in ((single, np.float32), (~single, np.float64)):
        if chosen.all():
            s[:], q[:] = _solve(sensing, g.astype(real), noise, Y)
        elif chosen.any():
            part = sensing.of_users(chosen), g[chosen].astype(real), noise[chosen], Y[chosen]
            s[chosen], q[chosen] = _solve(*part)
    return s, q


def _solve(sensing: Sensing, g: Array, noise: Array, Y: Array) -> tuple[Array, Array]:
    """``evidence`` in the precision of g."""
    U, P, T, N = sensing.Phi.shape
    dtype = np.result_type(g, 1j) if sensing.Phi.dtype.kind == "c" else g.dtype
    split = Y.dtype.kind == "c" and dtype.kind != "c"  # real pilots solve each part alone
    Z = (np.concatenate([Y.real, Y.imag], axis=2) if split else Y).astype(dtype, order="C")
    blocks = Z.reshape(len(g), P, -1, T)
    if U == 1 and len(g) >= _TABLE_USERS and P * N * T * T <= _TABLE_ENTRIES:
        s = _by_table(sensing, g, noise, blocks)
    else:
        s = _by_factors(sensing, g, noise, blocks)
    q = sensing.adjoint(Z)
    return s, q[:, :, : Y.shape[2]] + 1j * q[:, :, Y.shape[2] :] if split else q


def _by_factors(sensing: Sensing, g: Array, noise: Array, Z: Array) -> Array:
    """s from each Cholesky factor. Z (B, P, columns, T) is overwritten with C^-1 Z."""
    Phi_T = sensing.derived(_transposed, Z.dtype)
    rank_update, multiply = get_blas_funcs(("herk" if Z.dtype.kind == "c" else "syrk", "trmm"), [Z])
    factor, solve, invert = get_lapack_funcs(("potrf", "potrs", "trtri"), [Z])
    s = np.empty((*Z.shape[:2], sensing.rows), g.dtype)
    deviation = np.sqrt(g)[..., None]
    for b, p in np.ndindex(Z.shape[:2]):
        columns = Phi_T[b % len(Phi_T), p]
        C = rank_update(1, (as_real(columns) * deviation[b]).view(Z.dtype).T, lower=1)
        C.T.reshape(-1)[:: sensing.pilots + 1] += noise[b]
        L, _ = factor(C, lower=1, clean=0, overwrite_a=1)
        solve(L, Z[b, p].T, lower=1, overwrite_b=1)
        whitened = as_real(multiply(1, invert(L, lower=1, overwrite_c=1)[0], columns.T, lower=1).T)
        np.einsum("nt,nt->n", whitened, whitened, out=s[b, p])
    return s


def _by_table(sensing: Sensing, g: Array, noise: Array, Z: Array) -> Array:
    """As ``_by_factors``, but one real GEMM builds every C, and one more gives every s."""
    table, diagonal = sensing.derived(_outer_products, Z.dtype)
    factor, solve, invert = get_lapack_funcs(("pftrf", "pftrs", "pftri"), [Z])
    T = sensing.pilots
    C = (g @ table).view(Z.dtype)
    C[..., diagonal] += noise[:, None]
    for packed_blocks, blocks in zip(C, Z.swapaxes(0, 1), strict=True):
        for packed, block in zip(packed_blocks, blocks, strict=True):
            factor(T, packed, "N", "L", 1)
            solve(T, packed, block.T, "N", "L", 1)
            invert(T, packed, "N", "L", 1)
    C[..., diagonal] /= 2  # the triangle holds each other entry once for two
    s: Array = 2 * (as_real(C) @ table.swapaxes(1, 2)).swapaxes(0, 1)
    return s


def _transposed(sensing: Sensing, dtype: np.dtype) -> Array:
    return np.ascontiguousarray(sensing.Phi.swapaxes(-1, -2), dtype)


def _outer_products(sensing: Sensing, dtype: np.dtype) -> tuple[Array, Array]:
    """Each phi_n phi_n^H in LAPACK's rectangular full packed form, and where its diagonal lies.

    The table is real, (P, N, entries).
    """
    T = sensing.pilots
    # Packing a matrix of its own positions shows where entries go, and which are conjugated.
    places, _ = get_lapack_funcs("trttf", dtype=complex)(
        np.arange(T * T).reshape(T, T) + 1j, "N", "L"
    )
    row, column = np.divmod(places.real.astype(int), T)
    row, column = np.where(places.imag > 0, (row, column), (column, row))
    columns = sensing.derived(_transposed, dtype)[0]
    table = columns.take(row, axis=-1) * columns.conj().take(column, axis=-1)
    return as_real(table), np.flatnonzero(row == column)
