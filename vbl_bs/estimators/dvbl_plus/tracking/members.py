"""The tracked users of a node, in batches of those whose windows are solved alike."""

from collections import defaultdict

import numpy as np

from vbl_bs.estimators.dvbl_plus.field.band import Band, combs
from vbl_bs.estimators.dvbl_plus.radio.ports import Ports
from vbl_bs.estimators.dvbl_plus.tracking.state import Track
from vbl_bs.estimators.dvbl_plus.tracking.tracker import Member, Tracker
from vbl_bs.estimators.dvbl_plus.tracking.window import Window
from vbl_bs.estimators.problem import Problem

_SETTLING = 12  # frames. A user's nth gets this over n passes, and at least one
_PIECE = 1024  # samples of a piece of a window. Cutting a band costs over 1 dB, so it is rare
_BATCH = 2**24  # entries of the factors L that are held at once


def trackers(problem: Problem, ports: Ports, tracks: list[Track | None]) -> list[Tracker]:
    """For the users who have one of the ``tracks`` (K,)."""
    if not (problem.history and any(tracks)):
        return []
    window, kinds = Window(problem), defaultdict(list)
    frames, subbands, _, pilots = window.Y.shape[1:]
    for user, track in enumerate(tracks):
        if track:
            member = _member(user, track, window, problem.elapsed[user])
            valid = window.valid[user, member.known]
            (comb,) = combs(np.any(valid, axis=(0, 2, 3))[None])
            band = Band(subbands, comb, _PIECE // (frames * pilots))
            passes = min(max(_SETTLING // (track.frames + 1), 1), problem.job.max_rounds)
            by_antenna = bool((valid != valid[:, :, :1]).any())
            kinds[band, passes, by_antenna].append(member)
    batches = []
    for (band, passes, _), members in kinds.items():
        most = 1 + _BATCH // (band.pieces * (frames * band.width * pilots) ** 2)
        for first in range(0, len(members), most):
            batches.append(Tracker(problem, window, ports, members[first:][:most], band, passes))
    return batches


def _member(user: int, track: Track, window: Window, elapsed: float) -> Member:
    """What a ``track`` says of each frame of a ``window`` that ends so much later."""
    distances = abs(window.times[:, None] - (track.times - elapsed))
    nearest = distances.argmin(axis=1)
    known = distances.min(axis=1) < np.diff(window.times).min() / 2
    turns = track.turns[:, nearest] * known
    excess = np.where(known[:, None], track.excess[nearest], 0)
    # The new frame starts as a steady one, with the interference of the last.
    known[-1] = True
    excess[-1] = 0 if track.junk[-1] else track.excess[-1]
    return Member(user, track, known, turns.astype(float), excess.astype(float))
