"""How far a prediction can be trusted, beyond what the window's posterior says."""

import numpy as np

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate, mean_power
from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.field.aliases import PATHS
from vbl_bs.estimators.dvbl_plus.field.lattice import DOPPLER, marginal
from vbl_bs.estimators.dvbl_plus.field.posterior import Posterior
from vbl_bs.estimators.dvbl_plus.tracking.window import Window
from vbl_bs.estimators.problem import Problem
from vbl_bs.signal.algebra import Array, abs2

_SPEEDS = np.geomspace(1 / 32, 1, 11)[:, None, None]  # over the fastest that the frames resolve
_FASTER = 4  # as many more speeds lie beyond those: up to 120 km/h at 3.5 GHz and 5 ms
_LOST = 1 / 4  # of the present error. Doubting a true change of that size costs 0.2 dB
_SHIFT_ERROR = 1 / 5  # of the spread. With less, far predictions of a walker are worse than zero
_STRAY = 0.02  # the share of a learned spectrum that lies beyond the user's speed


def faded(candidate: Candidate, kept: Array) -> Candidate:
    """The estimate of a channel that is correlated by ``kept`` (K, times) with the candidate's."""
    error = candidate.error + (1 - kept**2) * mean_power(candidate.X)
    X = candidate.X * kept.astype(candidate.X.real.dtype)[:, :, None, None, None]
    return candidate._replace(X=X, error=error)


def steadied(candidate: Candidate) -> Candidate:
    """With each predicted change shrunk as far as it is lost in the present error.

    No window can tell a very slow user from one who stands still, and would extrapolate noise.
    """
    now = candidate.X[:, :1]
    change = candidate.X - now
    power = mean_power(change)
    trusted = power / (power + _LOST * candidate.error[:, :1] + TINY)
    return candidate._replace(
        X=now + change * trusted.astype(now.real.dtype)[:, :, None, None, None]
    )


def unaliased(posterior: Posterior, rotation: Array, window: Window, times: Array) -> Array:
    """(K, times) the share of a prediction that holds whichever alias each Doppler shift is.

    Evenly spaced frames cannot tell a shift from those whole frame rates away. That matters only
    between frames. Aliases are likely if the shifts fill the range, and not if they are all small.
    """
    edges = posterior.lattice.edges[DOPPLER]
    cycles = (
        (edges[:, 1:] + edges[:, :-1]) / 2 + rotation[:, None] / (2 * np.pi)
    ) * window.interval
    sizes = 2 * abs(cycles - np.rint(cycles))
    profile = np.sqrt(marginal(posterior.g, DOPPLER) * np.diff(edges))  # a weak path tells as much
    profile /= profile.sum(axis=1, keepdims=True)
    densities = _STRAY + (1 - _STRAY) * (sizes <= _SPEEDS) / _SPEEDS
    slow = np.exp(PATHS * np.vecdot(np.log(densities), profile))[:-1].sum(axis=0)
    evenness = abs2(np.exp(2j * np.pi * window.times / window.interval).mean())
    # Half way between frames an alias has the other sign, so it counts twice.
    aliased = evenness * np.minimum(2 * _FASTER / (_FASTER + slow), 1)
    return np.asarray(1 - aliased[:, None] * np.sin(np.pi * times / window.interval) ** 2)


def resolved(posterior: Posterior, window: Window, times: Array) -> Array:
    """(K, times) the share of a prediction that outlasts the errors in its Doppler shifts.

    A window finds each shift only to within a part of their spread, or of its own resolution.
    """
    edges = posterior.lattice.edges[DOPPLER]
    profile = marginal(posterior.g, DOPPLER)
    spread = np.sqrt(np.average(((edges[:, 1:] + edges[:, :-1]) / 2) ** 2, 1, profile))
    error = _SHIFT_ERROR * np.minimum(spread, 1 / (2 * np.ptp(window.times)))
    return np.asarray(1 / (1 + (2 * np.pi * error[:, None] * times) ** 4))


def without_window(problem: Problem, alone: Candidate, coherence: Array) -> Candidate:
    """The frame ``alone``, now and at the horizons, if it keeps its ``coherence`` (K,) each frame.

    With none, the channel is held for a moment only: its Doppler shift could be any.
    """
    interval = problem.history[-1].age if problem.history else 1.0
    frames = np.append(0, problem.horizons) / interval
    unknown = np.cos(np.pi * np.minimum(frames, 1 / 2)) ** 2
    share = coherence[:, None] ** np.maximum(frames, 1)
    return faded(alone, share + (1 - share) * unknown)


def coherence(problem: Problem, X: Array, among: Array) -> Array:
    """(K,) the share of the estimate X that was already there in the frame before, from 0 to 1.

    It is wanted only ``among`` (K,) some users.
    """
    if not (problem.history and among.any()):
        return np.zeros(len(X))
    last = problem.history[-1]
    expected = last.sensing.forward(X * problem.unit[:, None, None, None])
    if last.received is not None:
        expected = expected * last.received
    found = last.Y * last.unit[:, None, None, None]
    overlap = np.sum(expected.conj() * found, axis=(1, 2, 3)).real
    energy = abs2(expected).sum(axis=(1, 2, 3))
    share = np.divide(overlap, energy, where=among & (overlap > 0), out=np.zeros(len(X)))
    return np.asarray(np.minimum(share, 1))
