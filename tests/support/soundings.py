"""Frames for the probes."""

import numpy as np

import vbl_bs
from vbl_bs.signal.algebra import complex_normal


def sounded(seed, users="abc", subbands=2, own_pilots=False, **fields):
    """Fresh unitary pilots, of a power that changes with the frame."""
    rng = np.random.default_rng(seed)
    H = complex_normal(rng, (len(users), subbands, 2, 8))
    Q = np.linalg.qr(complex_normal(rng, (len(users) if own_pilots else 1, 1, 8, 8)))[0] * (
        1 + seed
    )
    groups = np.arange(len(users)) % 2
    return vbl_bs.Frame(H @ Q, Q, 1e-3, groups, H=H, users=list(users), **fields)
