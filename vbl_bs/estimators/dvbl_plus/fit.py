"""One cluster's estimate under one model, and the average of two by their evidence."""

from typing import NamedTuple

import numpy as np

from vbl_bs.estimators.dvbl_plus.cavity import squared
from vbl_bs.estimators.dvbl_plus.samples import Samples
from vbl_bs.signal.algebra import Array, abs2


class Fit(NamedTuple):
    X: Array  # (users, P, C, N)
    error_var: Array  # (users,)
    noise: Array  # (users,)
    log_evidence: float


def mix(own: Fit, rival: Fit, share: float) -> Fit:
    """``share`` of the rival, and the rest of ``own``."""
    return Fit(
        share * rival.X + (1 - share) * own.X,
        share * rival.error_var + (1 - share) * own.error_var,
        share * rival.noise + (1 - share) * own.noise,
        max(own.log_evidence, rival.log_evidence),
    )


def flat_fit(samples: Samples, users: slice) -> Fit:
    """LMMSE with one variance for all rows: the model to beat, as it has nothing to learn."""
    sensing, Y = samples.sensing.of_users(users), samples.Y[users]
    power = samples.power[users, None, None, None]
    noise = samples.noise[users, None, None, None]
    total = power * sensing.derived(squared)[1] + noise
    left = sensing.rows - sensing.pilots + np.sum(noise / total, axis=-1).mean(axis=(1, 2))
    misfit = np.sum(abs2(Y) / total + np.log(total), dtype=float)
    return Fit(
        power * sensing.adjoint(Y / total),
        power.ravel() * left / sensing.rows,
        samples.thermal[users].copy(),
        samples.log_rest(users).sum() - samples.weight * misfit,
    )
