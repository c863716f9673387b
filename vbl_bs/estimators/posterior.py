"""The Gaussian posterior that every Bayesian estimator here shares (eqs. 17, 18 and 40).

With prior row variances g, all that is needed of C = s2 I + Phi diag(g) Phi^H is

    s_n = phi_n^H C^-1 phi_n        q = Phi^H C^-1 Y

so no N x N matrix is ever formed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import get_blas_funcs

from vbl_bs.estimators import lapack
from vbl_bs.estimators.sensing import FEW_PILOTS, Sensing
from vbl_bs.signal.algebra import Array, abs2, as_real, hermitian

# tr(C) / s2 bounds the condition number of C.
SINGLE_CONDITION = 1e5
_DOUBLE_CONDITION = 1e13
# The table pays when it stays in cache and several users share the pass over it.
_TABLE_ENTRIES = 2_000_000
_TABLE_USERS = 6
_RESOLVED = 2  # rows for each pilot. Keeping the others apart too gains about 0.1 dB


class Posterior(NamedTuple):
    mean: Array  # (B, S, M, N): mu of eq. 17
    variance: Array  # (B, P, N): the diagonal of Sigma in eq. 18


class Marginal(NamedTuple):
    s: Array  # (B, P, N)
    q: Array  # (B, S, M, N)
    log_det: Array  # (B, P): ln det C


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
    """s (B, P, N) and q (B, S, M, N)."""
    return marginal(sensing, g, noise, Y)[:2]


def marginal(sensing: Sensing, g: Array, noise: Array, Y: Array) -> Marginal:
    """s, q and ln det C. Each of the B problems gets the precision that it needs."""
    single, noise = _conditioning(sensing, g, noise)
    s = np.empty((len(g), sensing.Phi.shape[1], sensing.rows))
    q = np.empty((*Y.shape[:-1], sensing.rows), np.result_type(Y, float))
    log_det = np.empty(s.shape[:2])
    for chosen, real in ((single, np.float32), (~single, np.float64)):
        if chosen.all():
            s[:], q[:], log_det[:] = _solve(sensing, g.astype(real), noise, Y)
        elif chosen.any():
            part = sensing.of_users(chosen), g[chosen].astype(real), noise[chosen], Y[chosen]
            s[chosen], q[chosen], log_det[chosen] = _solve(*part)
    return Marginal(s, q, log_det)


def covariances(sensing: Sensing, g: Array) -> Iterator[Array]:
    """The upper half of Phi diag(g) Phi^H for each of g (B, N), in its precision, by columns.

    Where Phi is too large for a table, the rows that are too weak for the pilots to tell apart
    enter with their mean variance.
    """
    dtype, T = _matrix_type(sensing, g), sensing.pilots
    tabled = sensing.rows * T * T <= 2 * _TABLE_ENTRIES
    if tabled and len(g) >= _TABLE_USERS:
        table, signs, places = sensing.derived(_diagonals, dtype)
        yield from (own.take(places).T for own in (g @ table * signs).view(dtype))
        return
    columns, energy = sensing.derived(_transposed, dtype)[0, 0], sensing.column_energy[0, 0]
    square = get_blas_funcs("herk" if dtype.kind == "c" else "syrk", [columns])
    pooled = 0 if tabled else max(sensing.rows - _RESOLVED * T, 0)
    gram = sensing.derived(_gram, dtype) if pooled else None
    for own in g:
        weak, strong = np.split(np.argpartition(own * energy, pooled), [pooled])
        floor = np.average(own[weak], weights=energy[weak] + 1e-30) if pooled else 0
        part = columns[strong]
        as_real(part)[:] *= np.sqrt(np.maximum(own[strong, None] - floor, 0))
        yield square(1, part.T, floor, gram)


def _gram(sensing: Sensing, dtype: np.dtype) -> Array:
    return np.asfortranarray(sensing.Phi[0, 0] @ hermitian(sensing.Phi[0, 0]), dtype)


def _diagonals(sensing: Sensing, dtype: np.dtype) -> tuple[Array, Array, Array]:
    """Half of each phi_n phi_n^H by its wrapped diagonals, as a real table (N, entries).

    With it come the signs that conjugate the wrapped entries, and each entry's place (T, T).
    """
    columns, T = sensing.derived(_transposed, dtype)[0, 0], sensing.pilots
    shifted = sliding_window_view(np.tile(columns.conj(), 2), T, axis=1)[:, : T // 2 + 1]
    table = np.multiply(columns[:, None], shifted, order="C").reshape(len(columns), -1)
    shift, row = np.divmod(np.arange(table.shape[1]), T)
    column, places = (row + shift) % T, np.zeros((T, T), np.intp)
    places[np.maximum(row, column), np.minimum(row, column)] = np.arange(len(row))
    signs = np.ones(len(row), dtype)
    if dtype.kind == "c":
        signs.imag = np.where(column < row, -1, 1)
    return as_real(table), as_real(signs), places


def _conditioning(sensing: Sensing, g: Array, noise: Array) -> tuple[Array, Array]:
    """Where single precision will do, and the noise raised to what double precision resolves."""
    trace = np.vecdot(g[:, None], sensing.column_energy).max(axis=1)
    return trace < SINGLE_CONDITION * noise, np.maximum(noise, trace / _DOUBLE_CONDITION)


def _matrix_type(sensing: Sensing, g: Array) -> np.dtype:
    return np.result_type(g, 1j) if sensing.Phi.dtype.kind == "c" else g.dtype


def _solve(sensing: Sensing, g: Array, noise: Array, Y: Array) -> Marginal:
    """``marginal`` in the precision of g."""
    U, P, T, N = sensing.Phi.shape
    dtype = _matrix_type(sensing, g)
    split = Y.dtype.kind == "c" and dtype.kind != "c"  # real pilots solve each part alone
    Z = (np.concatenate([Y.real, Y.imag], axis=2) if split else Y).astype(dtype, order="C")
    tabled = U == 1 and len(g) >= _TABLE_USERS and P * N * T * T <= _TABLE_ENTRIES
    method = _all_at_once if T <= FEW_PILOTS else _by_table if tabled else _by_factors
    s, log_det = method(sensing, g, noise, Z.reshape(len(g), P, -1, T))
    q = sensing.adjoint(Z)
    return Marginal(s, q[:, :, : Y.shape[2]] + 1j * q[:, :, Y.shape[2] :] if split else q, log_det)


def _all_at_once(sensing: Sensing, g: Array, noise: Array, Z: Array) -> tuple[Array, Array]:
    """As ``_by_factors``, for matrices so small that a call costs more than its arithmetic."""
    Phi = sensing.derived(_transposed, Z.dtype).mT
    C = (Phi * g[:, None, None]) @ hermitian(Phi)
    np.einsum("...ii->...i", C)[:] += noise[:, None, None]
    lower = np.linalg.cholesky(C)
    W = np.linalg.inv(lower)
    Z[:] = Z @ W.mT @ W.conj()
    return abs2(W @ Phi).sum(axis=2), 2 * np.log(np.einsum("...ii->...i", lower).real).sum(axis=-1)


def _by_factors(sensing: Sensing, g: Array, noise: Array, Z: Array) -> tuple[Array, Array]:
    """s and ln det C from Cholesky factors. Z (B, P, columns, T) is overwritten with C^-1 Z."""
    multiply = get_blas_funcs("trmm", [Z])
    s = np.empty((*Z.shape[:2], sensing.rows), g.dtype)
    diagonal = np.empty((*Z.shape[:2], sensing.pilots), Z.dtype)
    for place, W in _inverse_factors(sensing, g, noise, s):
        multiply(1, W, Z[place].T, lower=1, overwrite_b=1)
        multiply(1, W, Z[place].T, lower=1, trans_a=2, overwrite_b=1)
        diagonal[place] = W.diagonal()
    return s, -2 * np.log(diagonal.real).sum(axis=-1)


def _inverse_factors(
    sensing: Sensing, g: Array, noise: Array, s: Array
) -> Iterator[tuple[tuple[int, int], Array]]:
    """The inverse of each C's Cholesky factor in turn. It fills in s (B, P, N) as it goes."""
    Phi_T = sensing.derived(_transposed, _matrix_type(sensing, g))
    names = ("herk" if Phi_T.dtype.kind == "c" else "syrk", "trmm")
    rank_update, multiply = get_blas_funcs(names, [Phi_T])
    factor, invert = (lapack.routine(name, Phi_T.dtype) for name in ("potrf", "trtri"))
    deviation = np.sqrt(g)[..., None]
    for b, p in np.ndindex(s.shape[:2]):
        columns = Phi_T[b % len(Phi_T), p]
        C = rank_update(1, (as_real(columns) * deviation[b]).view(Phi_T.dtype).T, lower=1)
        C.T.reshape(-1)[:: sensing.pilots + 1] += noise[b]
        W = invert(factor(C, lower=1, clean=0, overwrite_a=1), lower=1, overwrite_c=1)
        whitened = as_real(multiply(1, W, columns.T, lower=1).T)
        np.vecdot(whitened, whitened, out=s[b, p])
        yield (b, p), W


def _by_table(sensing: Sensing, g: Array, noise: Array, Z: Array) -> tuple[Array, Array]:
    """As ``_by_factors``, but one real GEMM builds every C, and one more gives every s."""
    table, diagonal = sensing.derived(_outer_products, Z.dtype)
    factor, solve, invert = (lapack.routine(f"pftr{step}", Z.dtype) for step in "fsi")
    T = sensing.pilots
    C = (g @ table).view(Z.dtype)
    C[..., diagonal] += noise[:, None]
    matrices = C.reshape(-1, C.shape[-1])
    blocks = [block.T for of_subband in Z.swapaxes(0, 1) for block in of_subband]
    for packed, block in zip(matrices, blocks, strict=True):
        factor(T, packed, "N", "L", 1)
        solve(T, packed, block, "N", "L", 1)
    log_det = 2 * np.log(C[..., diagonal].real).sum(axis=-1).T
    for packed in matrices:
        invert(T, packed, "N", "L", 1)
    C[..., diagonal] /= 2  # the triangle holds each other entry once for two
    return 2 * (as_real(C) @ table.swapaxes(1, 2)).swapaxes(0, 1), log_det


def _transposed(sensing: Sensing, dtype: np.dtype) -> Array:
    return np.ascontiguousarray(sensing.Phi.swapaxes(-1, -2), dtype)


def _outer_products(sensing: Sensing, dtype: np.dtype) -> tuple[Array, Array]:
    """Each phi_n phi_n^H in LAPACK's rectangular full packed form, and where its diagonal lies.

    The table is real, (P, N, entries).
    """
    T = sensing.pilots
    # Packing a matrix of its own positions shows where entries go, and which are conjugated.
    places = lapack.routine("trttf", complex)(np.arange(T * T).reshape(T, T) + 1j, "N", "L")
    row, column = np.divmod(places.real.astype(int), T)
    row, column = np.where(places.imag > 0, (row, column), (column, row))
    columns = sensing.derived(_transposed, dtype)[0]
    table = columns.take(row, axis=-1) * columns.conj().take(column, axis=-1)
    return as_real(table), np.flatnonzero(row == column)
