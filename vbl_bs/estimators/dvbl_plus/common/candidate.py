"""The one kind of result that every prior gives, and the one rule that combines them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, softmax

from vbl_bs.signal.algebra import Array

_NEGLIGIBLE = 1e-12  # a weight at which not even a wholly wrong candidate adds to the noise floor


class Candidate(NamedTuple):
    """A prior's estimate of K users, now and at any later times."""

    X: Array  # (K, times, S, M, N)
    error: Array  # (K, times) the expected mean of |X - the true X|^2
    noise: Array  # (K,) the thermal noise that the prior has assumed, or learned
    log_evidence: Array  # (K,) ln p(samples). It is -inf where the prior has no estimate

    @classmethod
    def absent(cls, shape: tuple[int, ...], dtype: np.dtype) -> "Candidate":
        """With no estimate of anyone yet, for an X of this ``shape``."""
        users = shape[0]
        nothing = np.zeros(shape[:2]), np.zeros(users), np.full(users, -np.inf)
        return cls(np.zeros(shape, dtype), *nothing)

    def fill(self, users: Array, part: "Candidate") -> None:
        """Put the estimate of some ``users`` in its place."""
        for whole, own in zip(self, part, strict=True):
            whole[users] = own if np.iscomplexobj(whole) else own.real


def average(candidates: Sequence[Candidate], log_weights: Sequence[Array]) -> Candidate:
    """The mean and the variance of a mixture. Each candidate has ``log_weights`` (K,).

    The error is thus the candidates' own, plus their spread about the mean.
    """
    weights = softmax(log_weights, axis=0)
    mixed = [pair for pair in zip(weights, candidates, strict=True) if pair[0].max() > _NEGLIGIBLE]
    if len(mixed) == 1:
        return mixed[0][1]
    X = np.zeros_like(candidates[0].X)
    for weight, candidate in mixed:
        X += weight.astype(X.real.dtype)[:, None, None, None, None] * candidate.X
    error, noise, log_evidence = 0, 0, 0
    for weight, candidate in mixed:
        error += weight[:, None] * (candidate.error + mean_power(candidate.X - X))
        noise += weight * candidate.noise
        log_evidence += weight * np.where(weight > 0, candidate.log_evidence, 0)
    return Candidate(X, *map(np.asarray, (error, noise, log_evidence)))


def either(usual: Candidate, other: Candidate, log_odds: Array) -> Candidate:
    """The average of two, with the ``log_odds`` (K,) of the ``other``."""
    return average([usual, other], [log_expit(-log_odds), log_expit(log_odds)])


def mean_power(X: Array) -> Array:
    """(K, times, S, M, N) -> (K, times)."""
    entries = X.reshape(*X.shape[:2], -1)
    return np.asarray(np.vecdot(entries, entries).real / entries.shape[2])
