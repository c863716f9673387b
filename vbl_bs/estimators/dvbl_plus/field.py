"""The prior of physical channels: a stationary Gaussian field, whose spectrum is learned.

A pass solves the linear model once and updates every factor once. The first two solve with one
spectrum for each cluster, the later ones with each user's own, and the last with each antenna's.
"""

from collections.abc import Iterator

import numpy as np

from vbl_bs.estimators.dvbl_plus.aliases import Aliases
from vbl_bs.estimators.dvbl_plus.factors import Sums, factors_for, learn, sums_of
from vbl_bs.estimators.dvbl_plus.flat import Flat
from vbl_bs.estimators.dvbl_plus.lattice import Lattice
from vbl_bs.estimators.dvbl_plus.likelihood import TINY, Likelihood, pilot_power
from vbl_bs.estimators.dvbl_plus.linear import NOW, Lattices, Linear
from vbl_bs.estimators.dvbl_plus.progress import DAMPING, WARM_UP, Progress
from vbl_bs.estimators.problem import NOISE_FLOOR
from vbl_bs.signal.algebra import Array, abs2, hermitian

# Each kind of factor, over Doppler, delay, column and row, with the stiffness that it starts from.
# The fewer samples stand behind a coefficient, the stiffer.
SOFT, STIFF = 0.5, 2.0
KINDS = {"-*--": SOFT, "--=-": SOFT, "-*~-": SOFT, "--~*": SOFT, "-***": STIFF}
_ANTENNA_KINDS = dict.fromkeys(("-=--", "--==", "-~~-"), STIFF)
_ANTENNAS_A_PASS = 8  # so many more have enough to tell apart for one more pass
_LAG = 1.5  # what is still to be learned lies in weak points, which weigh more in the error
_QUIET = 0.02  # the lowest noise to start from, as it rises only slowly


class Field:
    """For ``clusters`` (B,) of one size, whose ``users`` (K,) have the samples ``likelihood``.

    ``g`` (B, 1 or users, *shape) are the spectra, for channels of unit power. With a comb,
    ``on_time`` (B,) are the log-odds that the first path has no delay, and delays the usual sign.
    """

    def __init__(
        self,
        clusters: Array,
        users: Array,
        likelihood: Likelihood,
        linear: Linear,
        progress: Progress,
    ) -> None:
        self.clusters, self.users, self.likelihood = clusters, users, likelihood
        self.linear, self.progress = linear, progress
        if likelihood.learns_noise:
            # The less of the channel the pilots see, the less it costs to take noise for channel.
            seen = likelihood.sensing.pilots / likelihood.sensing.rows
            noise = likelihood.thermal * min(seen, 1) ** 2
            likelihood.set_noise(slice(None), np.maximum(noise, _QUIET))
        self._size, self.power = len(users) // len(clusters), likelihood.power.copy()
        self._read_samples()
        self._z, self._freedom = np.zeros_like(self._y), np.ones(len(users))
        # With fewer samples to a bin, a pass gains less of all that is still to come.
        sampled = np.sqrt(self._y[0, 0, 0].size / linear.bins / linear.grid[0])
        self._pace = min(sampled, 1 / 4)
        self._distinct = distinct_share(self._y)
        self._passes = 0
        self._spent, self._cost = np.zeros((2, 1, len(clusters)))  # of earlier factors, and these
        self._lay([linear.lattice] * len(clusters))
        self.g = np.tile(linear.lattice.widths, (len(clusters), 1, 1, 1, 1, 1))
        self.on_time, self._aliases = np.zeros(len(clusters)), None
        sounded = likelihood.sensing.derived(pilot_power).sum(axis=(0, 2, 3)) > 0
        if not sounded.all() and self.g.shape[3] > 1:
            self._aliases = Aliases(self.g.shape[3], sounded[linear.bands])
            self.g = bounded(self._aliases.share(self.g, self.on_time))

    def step(self, votes: Array) -> None:
        """One pass, for the clusters that still move. ``votes`` (B,) are others' ``on_time``."""
        if not (moving := self.progress.moving[self.clusters]).any():
            return
        if self._passes == WARM_UP and self.linear.lattice.movable:
            self._focus(votes)
        linear, (B, shared, *shape) = self.linear, self.g.shape
        lattices, self._passes = self._only(moving), self._passes + 1
        owners = B * (self._size if linear.users > 1 else shared)
        g = np.broadcast_to(self.g, (B, owners // B, *shape)).reshape(owners, *shape)
        y, noise = self._by(owners, self._y), self._by(owners, self._noise).mean(axis=1)
        z, drawn, misfit, _ = linear.solve(lattices, g, noise, y, self._passes)
        self._record(moving, y, z, noise, drawn, misfit)

        apart = self._size if self._passes > 1 else 1
        energy = linear.energy(lattices, self._by(max(owners, B * apart), z))
        energy = energy.reshape(B, apart, -1, *shape).sum(axis=2)
        each = self.g * linear.energy(lattices, drawn).reshape(B, shared, -1, *shape).mean(axis=2)
        self._learn(moving, self.g * energy, each)
        if self._aliases and self._passes == WARM_UP - 1:
            self.on_time = self._aliases.vote(self.g)

    def estimate(self, wanted: Array) -> Flat:
        """X (K, S, M, N), its error (K,) and its evidence (B,), in the ``wanted`` (B,) clusters.

        A user's antennas are first turned to their principal axes, whose spectra differ the most.
        """
        linear, lattices, (K, M, *_) = self.linear, self._only(wanted), self._y.shape
        y, z = (x.reshape(K, M, -1) for x in (self._y, self._z))
        explained = (y - self._noise[:, None, None] * z) @ hermitian(z)
        powers, beams = np.linalg.eigh(explained + hermitian(explained))
        y, z = ((hermitian(beams) @ x).reshape(K * M, 1, *self._y.shape[2:]) for x in (y, z))
        most_together = 2 if linear.bands.shape[1] > 1 else 1  # with delays, two gain nothing apart
        apart = most_together < M
        g = self._by_antenna(lattices, y, z, powers) if apart else self._of_users(self.g)
        g = g.reshape(-1, *g.shape[2:])
        y, noise = self._by(len(g), y), self._noise.repeat(len(g) // K)
        z, _, _, error = linear.solve(lattices, g, noise, y, times=NOW)
        # The error takes the learned spectrum's scale as the samples find it, by MacKay's ratio.
        explained = linear.once * self._by(K, explained_by(y, z, noise)).sum(axis=1)
        scale = ((explained + 1) / (self._freedom * M + 1)) ** _LAG
        error = error.reshape(K, -1).mean(axis=1) * scale * self.power
        X = beams[:, None] @ self._channel(lattices, g, z)
        return Flat(X, error, self.progress.evidence[self.clusters])

    def white(self, wanted: Array) -> Flat | None:
        """The estimate with the delays alone, in the ``wanted`` (B,) clusters where it could count.

        Subbands that are nearly equal add samples, but no evidence about the angles.
        """
        linear, progress, B = self.linear, self.progress, len(self.clusters)
        if self.g.shape[3] == 1 or linear.users > 1:
            return None
        g = self.g.sum(axis=(1, 4, 5), keepdims=True) * self._bins
        g = (g / self._bins.sum(axis=(4, 5), keepdims=True))[:, 0]
        g /= g.sum(axis=(1, 2, 3, 4), keepdims=True)
        y, noise = self._by(B, self._y), self._by(B, self._noise).mean(axis=1)
        evidence = self._log_evidence(linear.solve(self._only(wanted), g, noise, y).misfit)
        if not (close := wanted & progress.within_reach(self.clusters, evidence)).any():
            return None
        z, _, _, (error,) = linear.solve(self._only(close), g, noise, y, times=NOW)
        X = self._channel(self._only(close), g, z)
        return Flat(X, error.repeat(self._size) * self.power, np.where(close, evidence, -np.inf))

    def spectra(self) -> Iterator[tuple[int, Lattice, Array]]:
        """Each user for whom the field is in the race, with its lattice and spectrum."""
        for place, (user, (g,)) in enumerate(zip(self.users, self._of_users(self.g), strict=True)):
            if self.progress.alive[self.clusters[place // self._size]]:
                yield user, self.lattices[place // self._size], g

    def _record(
        self, moving: Array, y: Array, z: Array, noise: Array, drawn: Array, misfit: Array
    ) -> None:
        """Take a pass's evidence, and refine the samples by it."""
        likelihood, linear, (K, M, *_) = self.likelihood, self.linear, self._y.shape
        users, residual = np.flatnonzero(moving.repeat(self._size)), z * noise[:, None, None, None]
        used = np.maximum(y[0, 0].size - noise * abs2(drawn).sum(axis=(1, 2, 3)), 0) * y.shape[1]
        # The spectrum's overall scale lags behind its shape, and hardly moves the estimate.
        ratio = (explained_by(y, z, noise) + 1) / (used + 1)
        fit = misfit - (used + 1) * (ratio - 1 - np.log(abs(ratio)))
        fit, freedom = self._log_evidence(fit), linear.once * used.repeat(K // len(y)) * len(y) / K
        cost, total = self._spent.sum(0) + self._cost.sum(0), self._by(len(moving), freedom).sum(1)
        total *= likelihood.weight * self._pace
        self.progress.record(self.clusters[moving], fit[moving], cost[moving], total[moving])
        self._z[users], self._freedom[users] = z.reshape(self._z.shape)[users], freedom[users] / M
        if likelihood.adapts:
            residual = linear.join(residual.reshape(K, M, *linear.bands.shape, -1))
            residual = residual.reshape(likelihood.Y.shape)
            residual *= np.sqrt(self.power)[:, None, None, None]
            if likelihood.learns_noise:  # the factors fit noise too, at about two nats a degree
                spare = likelihood.count - freedom
                freedom += np.minimum(cost.repeat(self._size) / self._size, spare) / 2
            likelihood.refine(users, residual[users].astype(likelihood.Y.dtype), freedom[users])
            self._read_samples()

    def _learn(self, moving: Array, explained: Array, each: Array) -> None:
        """M1: the cluster's factors, and after the first pass each user's."""
        # Scoring falls short while the spectrum is still forming, so it starts over-relaxed.
        stride = self.progress.stride[self.clusters].reshape(-1, 1, 1, 1, 1, 1) / DAMPING
        apart, weight = explained.shape[1], self.likelihood.weight
        columns = weight * self._y.shape[1] * self._size / apart
        sums = sums_of(weight * explained, each, columns, self.linear.repeats, self._bins)
        distinct = self._distinct.reshape(len(each), apart, -1, 1, 1, 1, 1).mean(axis=2)
        sums = Sums(*(x * distinct for x in sums))
        pooled = Sums(*(x.sum(axis=1, keepdims=True) * (apart // x.shape[1]) for x in sums))
        room = self.linear.room * columns
        grown, taken, self._cost = learn(self._of_cluster, pooled, room * apart, stride)
        if self._passes > 1:
            sums = sums._replace(explained=sums.explained / taken)
            more, rest, cost = learn(self._of_user, sums, room, stride)
            grown, self._cost = grown * more, self._cost + cost
            if (ended := moving & ~self.progress.moving[self.clusters]).any():
                self._left[ended], self._each[ended] = (self.g / taken / rest)[ended], each[ended]
        g = bounded(self.g * grown)
        self.g = g if moving.all() else np.where(moving.reshape(stride.shape), g, self.g)

    def _by_antenna(self, lattices: Lattices, y: Array, z: Array, powers: Array) -> Array:
        """(K, M, *shape): the spectra of the principal axes, whose ``powers`` are (K, M)."""
        K, M = powers.shape
        powers = np.maximum(powers / (abs(powers).mean(axis=1, keepdims=True) + TINY), NOISE_FLOOR)
        # Equal powers would scatter too, so these are shrunk together (Ledoit and Wolf).
        chance = np.minimum((M - 1 / M) / (self._freedom * powers.var(axis=1) + TINY), 1)[:, None]
        shrink = (1 - chance + chance / powers).astype(np.float32).reshape(K, M, 1, 1, 1, 1)
        g, left, each, bins = map(self._of_users, (self.g, self._left, self._each, self._bins))
        explained = self.linear.energy(lattices, z).reshape(K, M, *g.shape[2:]) * shrink * left
        weight, factors = self.likelihood.weight, factors_for(self.lattices[0], _ANTENNA_KINDS)

        def updated(g: Array, explained: Array, each: Array) -> Array:
            sums = sums_of(weight * explained, each, weight, self.linear.repeats, bins)
            grown, _, _ = learn(factors, sums, self.linear.room * weight, np.ones(1, np.float32))
            return bounded(g * grown)

        g = np.broadcast_to(updated(g, explained, each), explained.shape)
        for seed in range(M // _ANTENNAS_A_PASS):
            z, drawn, *_ = self.linear.solve(
                lattices, g.reshape(K * M, *g.shape[2:]), self._noise.repeat(M), y, seed
            )
            e, d = (g * self.linear.energy(lattices, x).reshape(g.shape) for x in (z, drawn))
            g = updated(g, e, d)
        return g

    def _channel(self, lattices: Lattices, g: Array, z: Array) -> Array:
        """The posterior mean (K, S, M, N)."""
        linear, shape = self.linear, self._y.shape[:2]
        X = linear.channel(lattices, g, z, NOW).reshape(*shape, *linear.bands.shape, -1)
        return np.asarray(linear.join(X) * np.sqrt(self.power)[:, None, None, None])

    def _focus(self, votes: Array) -> None:
        """Move the points to where the power is, and start new factors there."""
        g = guide = self.g
        if self._aliases:  # they get the same points, or the better fit of one would decide
            g, guide = bounded(self._aliases.share(g, votes)), bounded(self._aliases.fold(g))
        lattices, spectra = zip(*map(Lattice.focus, self.lattices, g, guide), strict=True)
        self.g, self._spent, self._cost = np.stack(spectra), self._cost, 0 * self._cost
        self._lay(list(lattices))
        self.progress.rounds[self.clusters] = 1  # new factors need a warm-up of their own

    def _lay(self, lattices: list[Lattice]) -> None:
        """Start new factors on each cluster's lattice."""
        self.lattices, shape = lattices, lattices[0].shape
        self._of_cluster, self._of_user = (factors_for(lattices[0], KINDS) for _ in range(2))
        self._left, self._each = np.zeros((2, len(lattices), self._size, *shape), np.float32)
        self._bins = np.stack([lattice.widths for lattice in lattices])[:, None] * self.linear.bins

    def _read_samples(self) -> None:
        Y = self.likelihood.Y / np.sqrt(self.power)[:, None, None, None]
        self._y = self.linear.split(Y.reshape(len(Y), self.linear.subbands, 1, -1, Y.shape[3]))
        self._noise = self.likelihood.noise / self.power

    def _log_evidence(self, misfit: Array) -> Array:
        """(B,) from each owner's -ln N(y; 0, C)."""
        likelihood, B = self.likelihood, len(self.clusters)
        units = likelihood.log_rest(slice(None)) - likelihood.weight * likelihood.Y[
            0
        ].size * np.log(self.power)
        own = likelihood.weight * self.linear.once * self._by(B, misfit).sum(axis=1)
        return np.asarray(self._by(B, units).sum(axis=1) - own)

    def _only(self, clusters: Array) -> Lattices:
        return [
            lattice if on else None for lattice, on in zip(self.lattices, clusters, strict=True)
        ]

    def _of_users(self, x: Array) -> Array:
        """(B, 1 or users, *shape) -> (K, 1, *shape)."""
        return np.broadcast_to(x, (len(x), self._size, *x.shape[2:])).reshape(-1, 1, *x.shape[2:])

    @staticmethod
    def _by(owners: int, x: Array) -> Array:
        """Gather consecutive users, with their antennas if x has them, under fewer owners."""
        return x.reshape(owners, -1, *x.shape[2:])


def bounded(g: Array) -> Array:
    """A spectrum within what a channel of unit power, and single precision, allow."""
    return np.clip(g, NOISE_FLOOR**1.5, 4)


def distinct_share(y: Array) -> Array:
    """(K,) the share of a user's antennas that count as fresh evidence, for y (K, M, ...)."""
    y = y.reshape(*y.shape[:2], -1)
    gram = y @ hermitian(y)
    alike = (
        abs2(gram).sum(axis=(1, 2)) / (np.einsum("kii->k", gram).real ** 2 + TINY) - 1 / y.shape[2]
    )
    return np.asarray(1 / np.clip(alike * y.shape[1], 1, y.shape[1]), np.float32)


def explained_by(y: Array, z: Array, noise: Array) -> Array:
    """(O,) the sum of |x|^2 / g over all points and columns."""
    return np.asarray(np.vecdot(y - noise[:, None, None, None] * z, z).real.sum(axis=(1, 2)))
