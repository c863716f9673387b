"""Curves that are told the truth about a frame. A sweep names them as it does algorithms."""

import numpy as np

from vbl_bs.errors import InputError
from vbl_bs.estimators.bounds import genie_lmmse, oracle_ls
from vbl_bs.signal.frame import Frame
from vbl_bs.station.result import Estimate

# The field of the frame that each is told, and its H_hat.
REFERENCES = {
    "oracle-ls": ("support", oracle_ls),
    "genie-lmmse": ("variances", genie_lmmse),
    "perfect": ("H", lambda frame, array: frame.H),
}


def reference_estimate(name: str, frame: Frame, array: str) -> Estimate:
    """It takes no rounds and sends nothing."""
    truth, solve = REFERENCES[name]
    if getattr(frame, truth) is None:
        raise InputError(f"these channels have no true {truth} to be told: remove {name}")
    users = len(frame.R)
    return Estimate(
        H_hat=solve(frame, array),
        error_var=None,
        noise_var=np.broadcast_to(np.asarray(frame.noise_var), users),
        groups=np.zeros(users, int),
        estimated=np.ones(users, bool),
        support=frame.support,
        rounds=0,
        converged=True,
        algorithm=name,
    )
