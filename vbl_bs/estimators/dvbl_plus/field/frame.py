"""The field of a frame on its own: a window of one, whose spectrum is learned from nothing.

A team is the users of a cluster who sound the same comb. They share one lattice and some factors.
The first two passes solve with one spectrum for each team, and the later ones with each user's own.
"""

from __future__ import annotations

from copy import copy

import numpy as np
from einops import rearrange

from vbl_bs.estimators.dvbl_plus.common.candidate import Candidate
from vbl_bs.estimators.dvbl_plus.common.likelihood import EVERYONE, Likelihood
from vbl_bs.estimators.dvbl_plus.common.progress import DAMPING, WARM_UP, Progress
from vbl_bs.estimators.dvbl_plus.field import radio
from vbl_bs.estimators.dvbl_plus.field.antennas import by_antenna
from vbl_bs.estimators.dvbl_plus.field.aperture import Aperture
from vbl_bs.estimators.dvbl_plus.field.band import Band
from vbl_bs.estimators.dvbl_plus.field.factors import FREE, NARROW, STIFF, WIDE, Kind
from vbl_bs.estimators.dvbl_plus.field.hints import hinted
from vbl_bs.estimators.dvbl_plus.field.lattice import DELAY, Lattice, marginal, widths
from vbl_bs.estimators.dvbl_plus.field.learned import Learned, each_learned
from vbl_bs.estimators.dvbl_plus.field.linear import Linear
from vbl_bs.estimators.dvbl_plus.field.posterior import NOW, Posterior, precision_for
from vbl_bs.estimators.dvbl_plus.field.spectrum import Spectrum, distinct_share, sums_of
from vbl_bs.estimators.dvbl_plus.radio.ports import Ports, Survey
from vbl_bs.estimators.problem import Problem
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array

_KINDS = (
    Kind(delay=FREE),
    Kind(column=WIDE),
    Kind(delay=FREE, column=NARROW),
    Kind(column=NARROW, row=FREE),
    Kind(delay=FREE, column=FREE, row=FREE, stiffness=STIFF),
)
_ERROR_EXPONENT = 2.0  # what is still to be learned lies in weak cells, which weigh most in it
# Scoring falls short, so it is over-relaxed. Before the cells move, a lone user bears less.
_STRIDE, _FOCUSED_STRIDE = 1 / DAMPING, 1 / DAMPING**2
_FASTEST = 1 / 4  # of the gain still to come, that a pass takes however many the samples
_QUIET = 0.02  # the lowest noise to start from, as it rises only slowly


class Field:
    """For B teams of U ``users`` (B, U) in ``clusters`` (B,), who have the samples ``likelihood``.

    ``evidence`` (B, U) is that of the last pass. A pass must gain ``tolerance`` nats for each
    degree of freedom.
    """

    def __init__(
        self,
        problem: Problem,
        clusters: Array,
        users: Array,
        likelihood: Likelihood,
        band: Band,
        ports: Ports,
        past: dict[int, Learned],
        tolerance: float,
    ) -> None:
        self.clusters, self.users = clusters, users
        self._likelihood, self._band, self._ports = likelihood, band, ports
        if likelihood.learns_noise:
            # The less of the channel the pilots see, the less it costs to take noise for channel.
            seen = min(likelihood.sensing.pilots / likelihood.sensing.rows, 1)
            likelihood.set_noise(EVERYONE, np.maximum(likelihood.thermal * seen**2, _QUIET))
        self._power = self._by_team(likelihood.power.copy())
        self._received = self._in_pieces(likelihood.valid)
        self._excess = np.zeros((*users.shape, band.subbands))
        self._read_samples()
        self._weight = likelihood.weight * distinct_share(self._y)
        self._passes = 0
        self._pilots = radio.Pilots([likelihood.sensing], NOW, band)

        lattice = likelihood.sensing.derived(_even_lattice, band)
        self._spectrum = Spectrum(lattice, lattice.widths.repeat(len(users), axis=0), _KINDS)
        start = hinted(
            problem, past, users, lattice, lambda g: self._fit(self._solve(g)).sum(axis=1)
        )
        self._spectrum = Spectrum(lattice, start, _KINDS)
        self.progress = Progress(self._by_team(likelihood.count).sum(axis=1))
        self.evidence = np.full(users.shape, -np.inf)
        # With fewer samples to a bin, a pass gains less of all that is still to come.
        aperture = lattice.aperture
        sampled = likelihood.sensing.pilots / aperture.bins / aperture.polarisations
        self._tolerance = tolerance * min(sampled**0.5, _FASTEST)

    def of(self, teams: Array) -> Field:
        """The field of some ``teams`` (B,) bool, which goes on apart from the rest."""
        if teams.all():
            return self
        part = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(part, name, value[teams])
        part._likelihood = self._likelihood.of_users(teams.repeat(self.users.shape[1]))
        part._spectrum = self._spectrum.of(teams)
        part.progress = self.progress.of(teams)
        part._pilots = radio.Pilots([part._likelihood.sensing], NOW, self._band)
        return part

    def step(self) -> list[Survey]:
        """One pass. It may also survey the ports."""
        if self._passes == WARM_UP:
            self._focus()
        self._passes += 1
        posterior = self._solve(self._spectrum.g)  # E1
        self._weigh(posterior)  # the evidence
        self._learn_spectrum(posterior)  # M1
        self._learn_noise(posterior)
        return self._survey(posterior)

    def candidate(self) -> tuple[Candidate, list[Learned]]:
        """The estimate of each user in turn, and its spectrum."""
        teams, users = self.users.shape
        lattice = self._spectrum.lattice.of(np.arange(teams).repeat(users))
        g = self._spectrum.g
        g = np.broadcast_to(g, (teams, users, *g.shape[2:])).reshape(-1, 1, *g.shape[2:])
        noise = self._noise(apart=True)
        y, noise = (rearrange(x, "team user ... -> (team user) 1 ...") for x in (self._y, noise))
        linear, gains = self._linear(), self._pilots.gains
        gains = gains if gains is None or len(gains) == 1 else gains.repeat(users, axis=0)
        posterior = Posterior(linear, lattice, g, y, noise)

        ratio = posterior.power_ratio()[:, 0] ** _ERROR_EXPONENT
        # With delays to tell paths apart, two antennas gain nothing from spectra of their own.
        enough_antennas = y.shape[2] >= (3 if self._band.width > 1 else 2)
        same_gaps = noise.shape[2] == 1
        if enough_antennas and same_gaps:
            posterior, beams = by_antenna(posterior, self._likelihood.weight)
            X, aliased = radio.whole_channel(posterior, NOW, gains, users)
            X = beams[:, None, None] @ rearrange(
                X, "user beam 1 subband 1 n -> user 1 subband beam n"
            )
        else:
            X, aliased = radio.whole_channel(posterior, NOW, gains, users)
            X = X[:, 0]
        error = posterior.variance(NOW).mean(axis=(1, 2)) * ratio
        error += aliased
        return self._candidate(X, error, self.evidence), list(each_learned(lattice, g))

    def delays_only(self, least: Array) -> Candidate | None:
        """The estimate with the delays alone, unless no team has at ``least`` (B,) that evidence.

        Subbands that are nearly equal add samples, but no evidence about the angles.
        """
        if self._band.width == 1:
            return None
        lattice = self._spectrum.lattice
        profile = marginal(self._spectrum.g, DELAY)
        profile = rearrange(profile / profile.sum(axis=1, keepdims=True), "b g -> b 1 1 g 1 1")
        g = profile * widths(lattice.edges[2:])[:, None, None, None]
        posterior = self._solve(g)
        evidence = self._fit(posterior)
        if (evidence.sum(axis=1) < least).all():
            return None
        X, aliased = radio.whole_channel(posterior, NOW, self._pilots.gains)
        error = posterior.variance(NOW)[:, :, 0] + aliased[:, None]
        error = np.broadcast_to(error, self.users.shape)
        return self._candidate(
            rearrange(X, "team user ... -> (team user) ..."), error.ravel(), evidence
        )

    def _solve(self, g: Array) -> Posterior:
        noise = self._noise(apart=g.shape[1] > 1)
        return Posterior(self._linear(), self._spectrum.lattice, g, self._y, noise, self._passes)

    def _linear(self) -> Linear:
        dtype = precision_for(self._y[0, 0, 0, 0].size, self._level)
        return self._pilots.through(self._ports.gains(self.clusters), dtype)

    def _fit(self, posterior: Posterior, gain: Array | float = 0) -> Array:
        """(B, U) ln p(Y), in the units of the likelihood."""
        likelihood = self._likelihood
        samples = self._by_team(likelihood.valid.sum(axis=(1, 2, 3)))
        own = gain - posterior.surprise()[:, :, 0] - samples * np.log(self._power)
        return np.asarray(likelihood.weight * own + self._by_team(likelihood.log_rest()))

    def _weigh(self, posterior: Posterior) -> None:
        """Take a pass's evidence, and decide who goes on."""
        freedom, ratio = posterior.freedom, posterior.power_ratio()
        # The spectrum's overall scale lags behind its shape, and hardly moves the estimate.
        fit = self._fit(posterior, gain=(freedom + 1) * (ratio - 1 - np.log(ratio)))
        self.evidence = fit - self._spectrum.cost[:, None] / self.users.shape[1]
        least_gain = self._tolerance * self._likelihood.weight * freedom.sum(axis=1)
        self.progress.record(EVERYONE, fit.sum(axis=1), least_gain)

    def _learn_spectrum(self, posterior: Posterior) -> None:
        sensitivity = posterior.sensitivity()
        members = self.users.shape[1] if self._passes > 1 else sensitivity.shape[1]
        pattern = "team (member user) rx ... -> team member (user rx) ..."
        z = rearrange(posterior.z, pattern, member=members)
        sums = sums_of(posterior, posterior.energy(z), sensitivity, self._weight)
        room = posterior.room() * self._likelihood.weight * z.shape[2]
        stride = self.progress.stride * (_FOCUSED_STRIDE if self._passes > WARM_UP else _STRIDE)
        self._spectrum.learn(sums, room, stride, members=self._passes > 1)

    def _learn_noise(self, posterior: Posterior) -> None:
        """Each subband's excess, and the level and the quantizer's cells if they adapt."""
        likelihood, band = self._likelihood, self._band
        if likelihood.adapts:
            level = self._level[:, :, None, None, None, None, None]
            unused = posterior.total(level * posterior.precision)[:, :, 0]
            samples = posterior.total(np.ones(1))[:, :, 0]
            # The factors fit noise too, at about two nats for each degree of freedom.
            cost = self._spectrum.cost[:, None] / self.users.shape[1] * likelihood.learns_noise
            freedom = samples - unused + np.minimum(cost, unused) / 2
            residual = posterior.z * level * self._power[:, :, None, None, None, None, None] ** 0.5
            residual = band.gather(rearrange(residual, "b u rx j 1 tooth t -> (b u) rx t j tooth"))
            residual = np.moveaxis(residual, 3, 1).reshape(likelihood.Y.shape)
            residual = residual if np.iscomplexobj(likelihood.Y) else residual.real
            likelihood.refine(EVERYONE, residual.astype(likelihood.Y.dtype), freedom.ravel())
            self._read_samples()
        if self._passes >= WARM_UP:
            self._excess = radio.interference(posterior, self._weight, self._excess)

    def _survey(self, posterior: Posterior) -> list[Survey]:
        """Once the spectrum has formed, and from then on for as long as the ports are in doubt."""
        if not self._ports.exist or self._passes <= WARM_UP:
            return []
        due = self._ports.in_doubt[self.clusters] | (self._passes == WARM_UP + 1)
        return radio.survey(posterior, self.clusters, due)

    def _focus(self) -> None:
        """Move the cells to where the power is, and start new factors there."""
        lattice = self._spectrum.lattice
        if lattice.aperture.steerable or self._band.width > 1:
            self._spectrum = self._spectrum.focused()
            self.progress.warm_up_again()

    def _noise(self, apart: bool) -> Array:
        """Each sample's variance. Unless its users are solved ``apart``, a team has their mean."""
        level = self._level if apart else self._level.mean(axis=1, keepdims=True)
        return radio.sample_noise(
            self._band, level[:, :, None], self._excess[:, :, None], self._received
        )

    def _read_samples(self) -> None:
        """For a channel of unit power."""
        amplitude = self._power[:, :, None, None, None, None, None] ** 0.5
        self._y = self._in_pieces(self._likelihood.Y) / amplitude
        self._level = self._by_team(self._likelihood.noise) / self._power

    def _candidate(self, X: Array, error: Array, evidence: Array) -> Candidate:
        power = self._power.ravel()
        X = X * power[:, None, None, None, None] ** 0.5
        return Candidate(X, (error * power)[:, None], self._likelihood.thermal, evidence.ravel())

    def _in_pieces(self, Y: Array) -> Array:
        by_subband = Y.reshape(*self.users.shape, 1, self._band.subbands, -1, Y.shape[3])
        return radio.in_pieces(self._band, by_subband)

    def _by_team(self, x: Array) -> Array:
        return x.reshape(self.users.shape)


def _even_lattice(sensing: Sensing, band: Band) -> Lattice:
    return Lattice.even(sensing.derived(Aperture), band)
