"""The field of a window of frames, fitted with each user's remembered spectrum.

The posterior over the window gives the channel now and at any later time. A pass also updates the
spectrum, which goes on to the next frame, so a steady stream needs one pass a frame.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate, mean_power
from vbl_bs.estimators.dvbl_plus.common.progress import CLEAR, DAMPING, margin
from vbl_bs.estimators.dvbl_plus.field import radio
from vbl_bs.estimators.dvbl_plus.field.band import Band
from vbl_bs.estimators.dvbl_plus.field.factors import CELLS, FREE, NARROW, Kind
from vbl_bs.estimators.dvbl_plus.field.learned import Learned, each_learned
from vbl_bs.estimators.dvbl_plus.field.posterior import Posterior, precision_for
from vbl_bs.estimators.dvbl_plus.field.spectrum import Spectrum, distinct_share, sums_of
from vbl_bs.estimators.dvbl_plus.radio.ports import Ports, Survey
from vbl_bs.estimators.dvbl_plus.tracking import prediction
from vbl_bs.estimators.dvbl_plus.tracking.new_path import new_path
from vbl_bs.estimators.dvbl_plus.tracking.recall import recalled
from vbl_bs.estimators.dvbl_plus.tracking.soundings import GAIN, Soundings
from vbl_bs.estimators.dvbl_plus.tracking.state import Planes, Track
from vbl_bs.estimators.dvbl_plus.tracking.window import Window
from vbl_bs.estimators.problem import NOISE_FLOOR, Problem
from vbl_bs.signal.algebra import Array, abs2

# These start afresh in each frame, on the last frame's spectrum. A stiffness of 1 is one sample.
_KINDS = (
    Kind(doppler=FREE),
    Kind(delay=FREE),
    Kind(doppler=FREE, delay=FREE, stiffness=1),
    Kind(doppler=FREE, column=FREE, row=FREE, stiffness=1),
    Kind(delay=FREE, column=NARROW, stiffness=1),
    Kind(column=FREE, row=FREE, stiffness=1),
    Kind(delay=FREE, column=FREE, row=FREE, stiffness=1),
)
_STRIDE = np.full(1, 1 / DAMPING**2, np.float32)  # as in the later passes of a frame alone
_NOISY = 0.1  # of the samples: a prior count that takes a white floor for noise, not for channel
_RARE_JUNK = 3  # clear leads of evidence against junk, so that it never taints a plain new scene
_MOST_PROMISED = 5  # and the most for it, so that any frame that leads white twice clearly wins
_SURVEYS = 4  # frames from one survey of the ports to the next, in which a window is half renewed


class Member(NamedTuple):
    """A tracked user, with what it knows of each frame of the window."""

    user: int
    track: Track
    known: Array  # (W,) whether the frame belongs to its track
    turns: Array  # (3, W)
    excess: Array  # (W, S)


class Tracker:
    """For K ``members``, each a team of one, who sound the same ``band`` and need as many passes.

    After the first pass, ``evidence`` (K,) is that of the new frame given the earlier ones. After
    the last, ``candidate`` is the estimate now and at the problem's horizons.
    """

    def __init__(
        self,
        problem: Problem,
        window: Window,
        ports: Ports,
        members: list[Member],
        band: Band,
        passes: int,
    ) -> None:
        self._problem, self._window, self._ports, self._band = problem, window, ports, band
        users, tracks, known, turns, excess = zip(*members, strict=True)
        self.users = np.array(users)
        self._clusters = problem.to_users(np.arange(len(problem.sizes)))[self.users]
        self._tracks: tuple[Track, ...] = tracks
        self._known = np.stack(known)
        self._excess = np.stack(excess)
        self._power = self._remembered("power")
        self._thermal = self._remembered("noise")
        self._misfit = self._remembered("misfit")
        self._error = self._remembered("error")
        self._untested = self._remembered("untested") * window.repeated(self.users)
        rotation, steadiness = self._remembered("rotation"), self._remembered("steadiness")
        self._soundings = Soundings(np.stack(turns), rotation, steadiness, window.times, band)
        self._spectrum = Spectrum(*recalled(problem, tracks, window, band), _KINDS)
        sensings = [each.sensing.of_users(self.users) for each in window.likelihoods]
        self._pilots = radio.Pilots(sensings, window.times, band)
        self.passes = self._all_passes = passes
        self.evidence = np.full(len(users), -np.inf)
        self.candidate: Candidate | None = None

    def step(self, plain: Array) -> list[Survey]:
        """One pass. ``plain`` (K,) is the new frame's evidence under the flat prior."""
        posterior = self._solve()  # E1
        if self.passes == self._all_passes:
            posterior = self._admit(posterior)
            posterior = self._weigh(posterior, plain)  # the evidence
        else:
            posterior = self._soundings.refine(posterior)
        self.passes -= 1
        if not self.passes:
            self.candidate = self._estimate(posterior)
        self._learn_spectrum(posterior)  # M1
        if not self._problem.job.noise_known:
            self._learn_noise(posterior)
        return self._survey(posterior)

    def spectra(self) -> dict[int, Learned]:
        learned = each_learned(self._spectrum.lattice, self._spectrum.g)
        return dict(zip(self.users.tolist(), learned, strict=True))

    def tracks(self) -> dict[int, Track]:
        """What each member hands to its next frame."""
        tracks = {}
        for place, (user, spectrum) in enumerate(self.spectra().items()):
            known, growth = self._known[place], spectrum.g.sum()
            tracks[user] = replace(
                self._tracks[place],
                planes=Planes.of(spectrum),
                power=self._power[place] * growth,
                noise=self._thermal[place],
                times=self._window.times[known],
                turns=self._soundings.turns[place][:, known].astype(np.float32),
                excess=(self._excess[place, known] / growth).astype(np.float32),
                rotation=self._soundings.rotation[place],
                steadiness=self._soundings.steadiness[place],
                error=self._error[place],
                frames=self._tracks[place].frames + 1,
                misfit=self._misfit[place],
                untested=self._untested[place],
            )
        return tracks

    def _solve(self) -> Posterior:
        """With the samples as a steady radio would have them, of a channel with unit power."""
        window, users, band = self._window, self.users, self._band
        factors = self._soundings.factors() * self._power[:, None, None] ** 0.5
        usable = self._known[:, :, None] & np.isfinite(self._excess)
        valid = window.valid[users] & usable[..., None, None]
        steady = window.Y[users] / factors[..., None, None] * valid

        thermal = window.thermal[users]
        if not self._problem.job.noise_known:
            thermal = self._thermal[:, None] / window.pilot_gains[users] ** 2
        level = np.maximum((thermal + window.rounding[users]) / abs2(factors[:, :, 0]), NOISE_FLOOR)
        excess = np.where(usable, self._excess, 0)
        y, received = (radio.in_pieces(band, x[:, None]) for x in (steady, valid))
        noise = radio.sample_noise(band, level[:, None], excess[:, None], received)

        dtype = precision_for(y[0, 0, 0, 0].size, noise)
        linear = self._pilots.through(self._ports.gains(self._clusters), dtype)
        lattice, g = self._spectrum.lattice, self._spectrum.g
        return Posterior(linear, lattice, g, y, noise, seed=self.passes + len(window.times))

    def _admit(self, posterior: Posterior) -> Posterior:
        """Turn the new frame onto the others, and learn which of its subbands are spoilt."""
        posterior = self._soundings.refine(self._soundings.search(posterior))
        before = self._excess[:, -1:].copy()
        self._excess[:, -1:] = radio.interference(posterior, distinct_share(posterior.y), before)
        return posterior if np.array_equal(self._excess[:, -1:] > 0, before > 0) else self._solve()

    def _weigh(self, posterior: Posterior, plain: Array) -> Posterior:
        """Take the new frame's evidence. If it refutes the window, it is left out as junk."""
        count = posterior.total(np.ones(1))[:, 0, -1]
        unit = self._problem.unit[self.users]
        power = self._power * np.exp(2 * self._soundings.turns[:, GAIN, -1])
        units = count * np.log(np.where(unit > 0, unit**2 / power, 1))
        rest = self._window.likelihoods[-1].log_rest(self.users)
        predictive = rest + units - posterior.surprise()[:, 0, -1]

        clear = CLEAR * margin(count)
        junk = (predictive < plain - clear) & (count > 0)
        # Junk is white, and rare. A new scene refutes a window too, but should lead white by half
        # as much as the user's frames alone have. Some scenes fall short of any such promise.
        promised = np.clip(self._remembered("lead_alone") / 2, 0, _MOST_PROMISED * clear)
        as_junk = plain - _RARE_JUNK * clear + promised
        self.evidence = np.where(junk, as_junk, predictive)

        misfit = (posterior.total(abs2(posterior.innovations))[:, 0, -1] + 1) / (count + 1)
        self._misfit = np.where(junk | (count == 0), self._misfit, (self._misfit + misfit) / 2)
        if not junk.any():
            return posterior
        self._excess[junk, -1] = np.inf
        self._soundings.forget_last(junk)
        return self._solve()

    def _estimate(self, posterior: Posterior) -> Candidate:
        """Now and at the horizons, in the problem's units, as the last sounding would see it."""
        problem, soundings = self._problem, self._soundings
        times = np.append(0, problem.horizons)
        heard = posterior.total(np.ones(1))[:, 0] > 0
        soundings.review(heard, self._remembered("frames"))
        X, aliased = radio.whole_channel(posterior, times, self._pilots.gains)
        X = X[:, 0]
        error = self._error_of(X, posterior, times) + (aliased + self._untested)[:, None]
        self._error = error[:, 0]

        unit = np.where(problem.unit > 0, problem.unit, np.inf)[self.users]
        factors = soundings.ahead(times, heard) * (self._power**0.5 / unit)[:, None, None]
        X = X * factors.astype(X.dtype)[..., None, None]
        noise = self._thermal / np.where(problem.scale > 0, problem.scale, 1)[self.users] ** 2
        candidate = Candidate(X, error * abs2(factors[:, :, 0]), noise, self.evidence)
        kept = prediction.unaliased(posterior, soundings.steady_rotation(), self._window, times)
        kept = kept * prediction.resolved(posterior, self._window, times)
        return prediction.faded(prediction.steadied(candidate), kept)

    def _error_of(self, X: Array, posterior: Posterior, times: Array) -> Array:
        """(K, times) the posterior variance, at the scale that the samples bear out.

        That is the recent misfit. Where the window says nothing, it is the channel's present power.
        """
        variance = posterior.variance(times)[:, 0]
        prior = posterior.g.sum(axis=(1, *CELLS))[:, None]
        near = self._misfit[:, None]
        far = np.maximum(mean_power(X[:, :1]) / prior, near)
        return np.asarray(variance * (near + (far - near) * variance / prior))

    def _learn_spectrum(self, posterior: Posterior) -> None:
        found = posterior.energy(posterior.z), posterior.sensitivity(), distinct_share(posterior.y)
        room = posterior.room() * posterior.y.shape[2]
        self._spectrum.learn(sums_of(posterior, *found, costs=False), room, _STRIDE, members=False)
        self._spectrum.add(new_path(posterior, *found))

    def _learn_noise(self, posterior: Posterior) -> None:
        """MacKay's update, by at most 3 dB in a pass."""
        found = posterior.total(posterior.noise * abs2(posterior.z) + _NOISY).sum(axis=(1, 2))
        expected = posterior.total(posterior.noise * posterior.precision).sum(axis=(1, 2))
        self._thermal = self._thermal * np.clip((found + 1) / (expected + 1), 1 / 2, 2)

    def _survey(self, posterior: Posterior) -> list[Survey]:
        """In every pass if the ports are imperfect, and otherwise in some frames' last."""
        due = self._ports.imperfect[self._clusters]
        frames = self._remembered("frames")
        if not self.passes:  # a young spectrum has not yet absorbed the ports' errors
            due |= (frames < _SURVEYS) | (frames % _SURVEYS == 0)
        share = min(_SURVEYS / len(self._window.times), 1)
        return radio.survey(posterior, self._clusters, due & self._ports.exist, share)

    def _remembered(self, name: str) -> Array:
        return np.array([getattr(track, name) for track in self._tracks])
