"""A model's estimate with its evidence, and the average of several by that evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from vbl_bs.estimators.dvbl_plus.batch import Users
from vbl_bs.signal.algebra import Array, user_power


class Fit(NamedTuple):
    X: Array  # (K, P, C, N)
    error_var: Array  # (K,)
    noise: Array  # (K,)
    log_evidence: Array  # (K,): users that are fitted together have equal parts of theirs

    def of_users(self, users: Users) -> "Fit":
        return Fit(*(field[users] for field in self))


def doubt_of(samples: int) -> float:
    """The nats by which the log-evidence of so many samples may be off."""
    return float(samples**0.5 + 1) / 2


def blend(fits: Sequence[Fit], size: int, doubt: float, log_prior: Array | float = 0) -> Fit:
    """The models' average for each run of ``size`` users, with the log-evidence over ``doubt``."""
    X, error_var, noise, log_evidence = (np.stack(field) for field in zip(*fits, strict=True))
    totals = log_evidence.reshape(len(fits), -1, size).sum(axis=2)
    shares = softmax(totals / doubt + np.reshape(log_prior, (-1, 1)), axis=0).repeat(size, axis=1)
    mean = np.einsum("fk,fk...->k...", shares, X)
    error_var = error_var + [user_power(x - mean) for x in X]  # the models may disagree
    return Fit(
        mean,
        (shares * error_var).sum(axis=0),
        (shares * noise).sum(axis=0),
        totals.max(axis=0).repeat(size) / size,
    )


def pooled(x: Array, size: int) -> Array:
    """Give each user the mean of its run of ``size`` users: (K, ...) -> (K, ...)."""
    mean: Array = x.reshape(-1, size, *x.shape[1:]).mean(axis=1)
    return mean.repeat(size, axis=0)
