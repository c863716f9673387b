"""Each sounding of a user has its own gain, phase and timing, which are factors of its samples.

They are learned against the window's other frames, each kind with a learned spread. A steady
rotation of the phase is no fault but a Doppler shift, so it is kept apart, and predicted.
"""

import numpy as np
from einops import rearrange
from scipy import fft

from vbl_bs.estimators.dvbl_plus.common.likelihood import REFUTED
from vbl_bs.estimators.dvbl_plus.field.band import Band
from vbl_bs.estimators.dvbl_plus.field.posterior import Posterior
from vbl_bs.estimators.dvbl_plus.radio.spread import LONGEST_STEP, across, likeliest_spread, wrapped
from vbl_bs.signal.algebra import Array, abs2

GAIN, PHASE, TIMING = range(3)
_STEADY = 0.6  # a steadiness between that of any phase, 0, and that of a true rotation, 1
_RECALLED = 6  # frames over which it is averaged, so that one false turn does not undo it
_FINER = 16  # timings that are tried in each bin, so that one of Newton's steps ends the search


class Soundings:
    """The ``turns`` (K, 3, W) of K users' frames at ``times`` (W,), and their ``rotation`` (K,).

    A gain is in nepers, and a timing in the radians of ``across``. ``steadiness`` (K,) is how well
    that rotation has foretold new soundings, from 0 to 1.
    """

    def __init__(
        self, turns: Array, rotation: Array, steadiness: Array, times: Array, band: Band
    ) -> None:
        self.turns, self.rotation, self.steadiness = turns, rotation, steadiness
        self._times, self._band = times, band
        self._across, self._unit = across(band.subbands)
        self._start = turns.copy(), rotation.copy()
        self._expected = self.factors()

    def factors(self) -> Array:
        """(K, W, S) by which each frame's samples differ from those of a steady radio."""
        gain, phase, timing = self.turns.swapaxes(0, 1)
        phase = phase + self.rotation[:, None] * self._times
        return np.asarray(
            np.exp((gain + 1j * phase)[..., None] + 1j * timing[..., None] * self._across)
        )

    def ahead(self, times: Array, heard: Array) -> Array:
        """(K, times, S) the factors of the last sounding that was ``heard`` (K, W), turned on."""
        last = _last(heard)
        angles = self.steady_rotation()[:, None] * (times - self._times[last, None])
        factors = self.factors()[np.arange(len(last)), last]
        return np.asarray(factors[:, None] * np.exp(1j * angles)[..., None])

    def steady_rotation(self) -> Array:
        return np.asarray(self.rotation * (self.steadiness > _STEADY))

    def review(self, heard: Array, frames: Array) -> None:
        """Update ``steadiness`` by the new frame, which is each user's ``frames``th (K,) step."""
        users = np.arange(len(heard))
        surprise = np.exp(1j * np.angle(self.factors() / self._expected))
        match = np.mean(surprise[:, -1] * surprise[users, _last(heard[:, :-1])].conj(), axis=1)
        first = frames == 1  # that step is what gives the rotation, so only its timing tells
        found = np.where(first, abs(match), match.real)
        weight = heard[:, -1] / np.minimum(frames, _RECALLED)
        self.steadiness = self.steadiness + weight * (found - self.steadiness)

    def forget_last(self, users: Array) -> None:
        """Undo what was made of the last frame of some ``users`` (K,), as it was junk."""
        self.turns[users], self.rotation[users] = (start[users] for start in self._start)

    def search(self, posterior: Posterior) -> Posterior:
        """Turn the last frame to its best match with what the others predict, at any timing."""
        band = self._band
        products = posterior.y[:, 0, :, :, -1] * posterior.expected()[:, 0].conj()
        by_tooth = band.gather(np.einsum("kmjst->kjs", products))[
            :, band.comb.first :: band.comb.step
        ]
        matches = fft.fft(by_tooth, _FINER * band.teeth if band.width > 1 else 1)
        users = np.arange(len(matches))
        best = abs(matches).argmax(axis=1)
        timing = 2 * np.pi * fft.fftfreq(matches.shape[1])[best] / band.comb.step * self._unit
        at_first_tooth = np.angle(matches[users, best])
        phase = wrapped(at_first_tooth - timing * self._across[band.comb.first])

        step = np.zeros_like(self.turns)
        step[:, PHASE, -1], step[:, TIMING, -1] = phase, timing
        turned = posterior.whiten(self._turned(posterior.y, step))
        gain = posterior.total(abs2(posterior.innovations) - abs2(turned))[:, 0, -1]
        found = gain > REFUTED
        step *= found[:, None, None]
        if not step.any():
            return posterior

        # Newton's steps cannot see past a whole turn, so the rotation is sought on the circle.
        rates = np.linspace(-np.pi, np.pi, _FINER * len(self._times)) / np.diff(self._times).mean()
        phasors = np.exp(1j * (self.turns + step)[:, PHASE]) * posterior.received[:, 0].any(
            axis=(1, 2, 4, 5)
        )
        fits = phasors @ np.exp(-1j * np.outer(self._times, rates))
        best = abs(fits).argmax(axis=1)
        step[:, PHASE] -= (np.angle(fits[users, best]) * found)[:, None]
        posterior = self._take(posterior, step)
        self._rotate(rates[best] * found)
        return posterior

    def refine(self, posterior: Posterior) -> Posterior:
        """One of Newton's steps for all frames, under the spreads that have the most evidence."""
        slope, curvature = self._derivatives(posterior)
        score = slope + (curvature @ self.turns[..., None])[..., 0]
        # The common gain is the spectrum's to learn, and a steady rotation needs no spread.
        free = np.stack([np.ones_like(self._times), self._times, 0 * self._times])
        pull = (curvature @ free[..., None])[..., 0]
        stiffness = abs(np.vecdot(pull, free)) + np.array([1, np.diff(self._times).mean() ** 2, 1])
        drift = np.vecdot(score, free) / stiffness
        score = score - pull * drift[..., None]
        curvature = curvature - pull[..., None] * pull[:, :, None] / stiffness[..., None, None]

        information, axes = np.linalg.eigh(curvature)
        information = np.maximum(information, 0)
        score = (score[:, :, None] @ axes)[:, :, 0]
        spread = likeliest_spread(score, information)
        turns = (axes @ (score * spread / (1 + information * spread))[..., None])[..., 0]
        drift = drift - np.vecdot(pull, turns) / stiffness

        step = turns - self.turns
        step[:, PHASE] += drift[:, PHASE, None] * self._times
        size = np.maximum(abs(step).max(axis=2, keepdims=True) / LONGEST_STEP, 1)
        step /= size
        step[:, GAIN] = -np.log1p(-step[:, GAIN])  # the step is exact for the samples' own factor
        posterior = self._take(posterior, step)
        self._rotate(drift[:, PHASE] / size[:, PHASE, 0])
        return posterior

    def _rotate(self, faster: Array) -> None:
        """Move a steady rotation (K,) from the phases to ``rotation``. No sample changes."""
        self.rotation = self.rotation + faster
        self.turns[:, PHASE] = wrapped(self.turns[:, PHASE] - faster[:, None] * self._times)

    def _derivatives(self, posterior: Posterior) -> tuple[Array, Array]:
        """The log-evidence's slope (K, 3, W) along the turns, and its curvature (K, 3, W, W)."""
        y, frames = posterior.y, len(self._times)
        lever = self._levers().astype(y.real.dtype)
        own = np.eye(frames, dtype=lever.dtype)[:, None, :, None, None]
        both = np.stack([own * np.ones_like(lever), own * lever])
        whitened = posterior.whiten(y[:, :, :, None, None] * both)
        rows = rearrange(whitened, "user 1 rx kind frame j w s t -> user kind frame (rx j w s t)")
        plain, levered = ((rows.conj() @ rows.mT).real.astype(float) / self._band.overlap).swapaxes(
            0, 1
        )

        products = y.conj() * posterior.z
        moments = [
            posterior.total(part * lever**n)[:, 0]
            for n in range(3)
            for part in (products.real, products.imag)
        ]
        fit, turn, _, tilt, bend, _ = moments
        count = posterior.total(np.ones(1))[:, 0]
        diagonal = np.stack([count, -fit, -bend], axis=1)[..., None] * np.eye(frames)
        slope = np.stack([fit - count, turn, tilt], axis=1)
        return 2 * slope, 2 * (np.stack([plain, plain, levered], axis=1) + diagonal)

    def _take(self, posterior: Posterior, step: Array) -> Posterior:
        self.turns = self.turns + step
        return posterior.given(self._turned(posterior.y, step))

    def _turned(self, y: Array, step: Array) -> Array:
        gain, phase, timing = rearrange(step, "user kind frame -> kind user 1 1 1 frame 1 1")
        return np.asarray(
            y * np.exp(-gain - 1j * (phase + timing * self._levers())).astype(y.dtype)
        )

    def _levers(self) -> Array:
        """(J, 1, teeth, 1) each sample's distance from the band's centre."""
        places = np.minimum(self._band.places, self._band.subbands - 1)
        return np.asarray(self._across[places][:, None, :, None])


def _last(heard: Array) -> Array:
    """(K,) the last frame that each user has ``heard`` (K, W)."""
    return np.asarray(np.argmax(heard * np.arange(1, heard.shape[1] + 1), axis=1))
