"""Tracking on the grid: the tree adds up each row's log-likelihoods over the frames."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from vbl_bs.estimators.dvbl_plus.common.likelihood import Likelihood
from vbl_bs.estimators.dvbl_plus.common.powers import STEP, Powers
from vbl_bs.estimators.posterior import marginal
from vbl_bs.signal.algebra import Array, abs2

_FADE = 0.9  # of the log-likelihoods in each frame, so that about ten frames count
_SURE = 12.0  # nats: the most that the past holds against a level, so that a row can still change
_NEW_POWER = 0.01  # the share of a user's power that may come from new rows
_SURPRISE = 2.5  # the samples' misfit over its expectation, at which a user starts afresh


class Rows(Struct, frozen=True, array_like=True):
    """What the tree keeps of a user, for a channel of unit power."""

    levels: Array  # (J,)
    doubts: Array  # (J, N) the steps by which each level's log-likelihood is below the best
    variances: Powers  # (N,)
    noise: float  # over the received power

    @classmethod
    def of(cls, levels: Array, fits: Array, variances: Array, noise: float) -> Rows:
        """From each level's likelihood (J, N) over the frames so far, of which the best is 1."""
        doubts = np.minimum(-_FADE * np.log(fits), _SURE) / STEP
        return cls(levels, np.rint(doubts).astype(np.uint8), Powers.of(variances), float(noise))


def recalled(
    likelihood: Likelihood, remembered: list[Rows | None]
) -> tuple[Array, Array, Array, Array]:
    """The users whose rows explain their new samples, with their levels, log-fits and variances.

    A noise that is being learned starts from theirs.
    """
    users = np.flatnonzero([rows is not None for rows in remembered])
    known = [rows for rows in remembered if rows]
    trial = likelihood.of_users(users)
    if likelihood.learns_noise:
        trial.set_noise(slice(None), np.array([rows.noise for rows in known]))
    variances = np.stack([rows.variances.values() for rows in known])
    variances = trial.power[:, None] * (variances + _NEW_POWER)
    s, q, _ = marginal(trial.sensing, variances, trial.noise, trial.Y)
    fits = abs2(q).mean(axis=2).sum(axis=(1, 2)) <= _SURPRISE * s.sum(axis=(1, 2))
    if likelihood.learns_noise:
        likelihood.set_noise(users[fits], trial.thermal[fits])
    levels = np.stack([rows.levels for rows in known])
    log_fits = np.float32(-STEP) * np.stack([rows.doubts for rows in known])
    return users[fits], levels[fits], log_fits[fits], variances[fits]
