"""Where the radio meets the field: the pilots and the noise, and what a pass says of both."""

from itertools import compress

import numpy as np
from einops import rearrange

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.field.aliases import Aliases
from vbl_bs.estimators.dvbl_plus.field.band import Band
from vbl_bs.estimators.dvbl_plus.field.linear import Linear
from vbl_bs.estimators.dvbl_plus.field.posterior import MISSING, NOW, Posterior
from vbl_bs.estimators.dvbl_plus.radio.interference import excess_noise
from vbl_bs.estimators.dvbl_plus.radio.ports import Survey
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import Array, abs2


class Pilots:
    """Those of some ``frames`` at ``times`` on a ``band``, as the ports really send them."""

    def __init__(self, frames: list[Sensing], times: Array, band: Band) -> None:
        self._frames, self._times, self._band = frames, times, band
        self._linear: Linear | None = None
        self.gains: Array | None = None

    def through(self, gains: Array | None, dtype: type) -> Linear:
        """The linear model for ports with these ``gains``. It is built again only if need be."""
        same = np.array_equal(np.asarray(gains), np.asarray(self.gains))
        self.gains = gains
        if gains is None and len(self._frames) == 1:  # later frames may have these pilots too
            return self._frames[0].derived(_ideal, self._band, dtype)
        if not (self._linear and same and self._linear.dtype == dtype):
            self._linear = Linear.of(self._frames, self._times, self._band, dtype, gains)
        return self._linear


def in_pieces(band: Band, Y: Array) -> Array:
    """(B, U, W, S, M, T) -> (B, U, M, J, W, teeth, T), as a ``Posterior`` takes samples."""
    return band.split(rearrange(Y, "team user w s rx pilot -> team user rx w s pilot"))


def sample_noise(band: Band, level: Array, excess: Array, received: Array) -> Array:
    """Each sample's variance, from a ``level`` (B, 1 or U, W) and an ``excess`` (B, U, W, S).

    ``received`` is laid out as the samples. An axis along which nothing varies has length 1, so
    that those along it can share their solves.
    """
    noise = level[:, :, None, None, :, None, None]
    if excess.any():
        noise = noise + band.split(excess[:, :, None, :, :, None])
    if received.all():
        return np.asarray(noise)
    for axis in (1, 2, 3):  # the users, the antennas and the pieces
        first = received.take([0], axis)
        received = first if (received == first).all() else received
    return np.where(received, noise, MISSING)


def interference(posterior: Posterior, weight: Array, excess: Array) -> Array:
    """The last frame's ``excess`` noise (B, U, S) anew. A sample counts for ``weight`` (B, U)."""

    if posterior.linear.band.width == 1:  # there are no other subbands to go by
        return excess

    def by_subband(x: Array) -> Array:
        last = (
            np.broadcast_to(x, posterior.y.shape)[:, :, :, :, -1]
            * posterior.received[:, :, :, :, -1]
        )
        sums = np.einsum("bumjst->bujs", last.astype(float))
        return posterior.linear.band.gather(sums)

    count = by_subband(np.ones(1))
    energy = by_subband(abs2(posterior.z)) / np.maximum(count, 1)
    precision = by_subband(posterior.precision) / np.maximum(count, 1)
    return excess_noise(energy, precision, count * weight[:, :, None], excess)


def survey(posterior: Posterior, clusters: Array, due: Array, share: float = 1.0) -> list[Survey]:
    """What a pass of the ``due`` (B,) teams says of the ports. Its samples count for a ``share``.

    A port adds u = h p to the samples, for the channel h and the pilots p there. The slope is
    u^H z, and the information u^H C^-1 u. That is taken from the diagonal of C^-1, and scaled to
    be exact along the slope.
    """
    if not due.any():
        return []
    linear, h = posterior.linear, posterior.channel(posterior.linear.times)
    sets = min(len(linear.pilots), len(h))
    pilots = rearrange(linear.pilots, "(team user) ... -> team user 1 ...", team=sets)

    def at_ports(samples: Array, weights: Array) -> Array:
        return np.asarray(samples[..., None, :] @ weights)[..., 0, :]

    def by_subband(x: Array) -> Array:
        return linear.band.gather(np.einsum("bumjwsn->bnjs", x)).mT

    exposure = np.broadcast_to(at_ports(posterior.precision, abs2(pilots)), h.shape)
    slope = share * by_subband(h.conj() * at_ports(posterior.z, pilots.conj()))
    information = share * by_subband(abs2(h) * exposure)

    step = slope.sum(axis=1) / (information.sum(axis=1) + TINY)
    step = rearrange(step - step.mean(axis=1, keepdims=True), "team port -> team 1 1 1 1 1 port")
    u = np.einsum("...tn,...n->...t", pilots, h * step.astype(h.dtype))
    exact = posterior.total(abs2(posterior.whiten(u))).sum(axis=(1, 2))
    diagonal = posterior.total(abs2(u) * posterior.precision).sum(axis=(1, 2))
    information *= ((exact + TINY) / (diagonal + TINY))[:, None, None]

    exposure = by_subband(exposure).sum(axis=1)
    now = rearrange(h[:, :, :, 0, -1], "team user rx tooth port -> team user tooth rx port")
    surveys = map(Survey, clusters, slope, information, exposure, now)
    return list(compress(surveys, due))


def whole_channel(
    posterior: Posterior, times: Array, gains: Array | None, together: int = 1
) -> tuple[Array, Array]:
    """X (B, U, times, S, M, N) on every subband, through ports with ``gains`` (1 or B, S, N).

    With it comes (B,) the error that a comb's aliases add. Each run of ``together`` teams shares
    a sign of delay.
    """
    band, g = posterior.linear.band, posterior.g
    if band.comb.step == 1:
        shifts, error = [posterior.channel(times)], np.zeros(len(g))
    else:
        aliases = Aliases.of(posterior.lattice, g, together)
        offsets = range(-band.comb.first, band.comb.step - band.comb.first)
        shifts = [posterior.channel(times, shift, aliases.factors(shift)) for shift in offsets]
        error = aliases.error(g) / g.shape[1]
    pattern = "step team user rx piece time tooth port -> team user time rx piece tooth step port"
    h = band.join(rearrange(shifts, pattern)).swapaxes(3, 4)
    if gains is not None:
        h = h * gains.astype(h.dtype)[:, None, None, :, None]
    return posterior.linear.aperture.turn(h), error


def _ideal(sensing: Sensing, band: Band, dtype: type) -> Linear:
    return Linear.of([sensing], NOW, band, dtype)
