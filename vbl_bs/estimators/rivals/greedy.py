"""What the algorithms that are told the sparsity share: ranking, pursuit and least squares."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from vbl_bs.errors import InputError
from vbl_bs.estimators.node import Options
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2

_DEPENDENT = 1e-12  # a column with less of its energy outside the span of others adds nothing


class SparsityOptions(Options, frozen=True, kw_only=True):
    sparsity: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description="required: a user's active rows")
    ] = None

    def __post_init__(self) -> None:
        if self.sparsity is None:
            raise InputError(
                "this algorithm must be told the sparsity: set sparsity to a user's number of "
                "active rows"
            )


class CommonSparsityOptions(SparsityOptions, frozen=True, kw_only=True):
    common_sparsity: Annotated[
        Annotated[int, Meta(ge=0)] | None, Meta(description="required: rows active for all users")
    ] = None

    def __post_init__(self) -> None:
        if self.sparsity is None or self.common_sparsity is None:
            raise InputError(
                "this algorithm must be told sparsity and common_sparsity: set them to a user's "
                "number of active rows, and to the number of those that all users share"
            )
        if self.common_sparsity > self.sparsity:
            raise InputError(
                f"common_sparsity {self.common_sparsity} is above sparsity {self.sparsity}: "
                "count the common rows in sparsity too"
            )


def fittable(problem: Problem, rows: int) -> int:
    """``rows``, or as many as least squares can fit."""
    return min(rows, problem.sensing.pilots, problem.sensing.rows)


def top(scores: Array, count: Array | int) -> Array:
    """A mask of the ``count`` (B,) largest of ``scores`` (B, N). Ties go to the lower index."""
    count = np.broadcast_to(count, len(scores)).clip(0, scores.shape[1])[:, None]
    least = np.take_along_axis(np.sort(scores), -count, axis=1)
    above, level = scores > least, scores == least
    spare = count - above.sum(axis=1, keepdims=True)
    mask: Array = (above | level & (level.cumsum(axis=1) <= spare)) & (count > 0)
    return mask


def with_ties_broken(votes: Array, strength: Array) -> Array:
    """Scores that rank rows by their whole ``votes`` (..., N), and then by ``strength``."""
    strongest = np.maximum(strength.max(axis=-1, keepdims=True), 1e-300)
    scores: Array = votes + 0.5 * strength / strongest
    return scores


def row_power(X: Array) -> Array:
    """|X[n]|^2: (K, S, M, N) -> (K, N)."""
    power: Array = abs2(X).sum(axis=(1, 2))
    return power


def correlation(sensing: Sensing, residual: Array, exponent: int = 1) -> Array:
    """|phi_n^H R|^2 / |phi_n|^(2 exponent) for each user's residual (K, S, M, T): (K, N)."""
    energy = abs2(sensing.adjoint(residual)).sum(axis=2)
    scores: Array = (energy * sensing.derived(_inverse_energy, exponent)).sum(axis=1)
    return scores


def least_squares(problem: Problem, support: Array) -> tuple[Array, Array]:
    """X (K, S, M, N) on each user's ``support`` (K, N), and the residual (K, S, M, T)."""
    Y, counts = problem.Y, support.sum(axis=1)
    rows = np.argsort(~support, axis=1, kind="stable")[:, : counts.max()]
    used = np.arange(rows.shape[1]) < counts[:, None]  # the rest pad the shorter supports
    A = _columns(problem.sensing, rows) * used[:, None, :, None]
    blocks = Y.reshape(*A.shape[:2], -1, Y.shape[-1])
    gram = A.conj() @ A.mT
    diagonal = np.einsum("...ii->...i", gram)
    diagonal += np.where(diagonal == 0, 1, _DEPENDENT * diagonal)
    gains = np.linalg.solve(gram, A.conj() @ blocks.mT).mT
    X = np.zeros((*Y.shape[:-1], support.shape[1]), Y.dtype)
    np.put_along_axis(X, rows[:, None, None], gains.reshape(*Y.shape[:-1], -1), axis=-1)
    return X, Y - (gains @ A).reshape(Y.shape)


class Pursuit:
    """Each user's growing support and its least-squares residual, by Gram-Schmidt."""

    def __init__(self, problem: Problem, capacity: int) -> None:
        self.sensing = sensing = problem.sensing
        users, (_, sets, pilots, rows) = len(problem.Y), sensing.Phi.shape
        self.support = np.zeros((users, rows), bool)
        self.sizes = np.zeros(users, int)
        self.residual = problem.Y.copy()
        self._basis = np.zeros((users, sets, capacity, pilots), sensing.Phi.dtype)

    def add(self, rows: Array, adding: Array) -> None:
        """Give each user with ``adding`` (K,) its new row of ``rows`` (K,)."""
        column = _columns(self.sensing, rows[:, None]) * adding[:, None, None, None]
        basis = self._basis[:, :, : self.sizes.max()]
        new = column - (column.conj() @ basis.mT).conj() @ basis
        energy, whole = (np.vecdot(x, x).real[..., None] for x in (new, column))
        new /= np.sqrt(np.where(energy > _DEPENDENT * whole, energy, np.inf))
        self.residual -= np.vecdot(new, self.residual)[..., None] * new
        (users,) = adding.nonzero()
        self._basis[users, :, self.sizes[users]] = new[users, :, 0]
        self.support[users, rows[users]] = True
        self.sizes += adding


def _columns(sensing: Sensing, rows: Array) -> Array:
    """Each user's columns ``rows`` (K, s) of Phi: (K, P, s, T)."""
    users = np.arange(len(rows))[:, None] % len(sensing.Phi)
    columns: Array = sensing.derived(_by_column)[users, rows].swapaxes(1, 2)
    return columns


def _by_column(sensing: Sensing) -> Array:
    return np.ascontiguousarray(sensing.Phi.transpose(0, 3, 1, 2))


def _inverse_energy(sensing: Sensing, exponent: int) -> Array:
    """Zero for a column that is zero but for rounding: the pilots do not light that row."""
    energy = sensing.column_energy
    inverse: Array = np.where(energy > _DEPENDENT * energy.mean(), energy, np.inf) ** -exponent
    return inverse
