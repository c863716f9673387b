"""The field's linear core, its M step and its stored state, against dense computations."""

from dataclasses import dataclass

import numpy as np
import pytest

from vbl_bs.estimators.dvbl_plus.field import radio
from vbl_bs.estimators.dvbl_plus.field.aperture import Aperture
from vbl_bs.estimators.dvbl_plus.field.band import Band, Comb, combs
from vbl_bs.estimators.dvbl_plus.field.factors import FREE, WIDE, Kind
from vbl_bs.estimators.dvbl_plus.field.lattice import Lattice
from vbl_bs.estimators.dvbl_plus.field.learned import Learned
from vbl_bs.estimators.dvbl_plus.field.linear import Linear
from vbl_bs.estimators.dvbl_plus.field.posterior import MISSING, Posterior
from vbl_bs.estimators.dvbl_plus.field.spectrum import Spectrum, sums_of
from vbl_bs.estimators.dvbl_plus.tracking.state import Planes, State, Track
from vbl_bs.estimators.dvbl_plus.tree.rows import Rows
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.signal.algebra import complex_normal
from vbl_bs.signal.arrays import Basis

TEAMS, USERS, ANTENNAS = 2, 3, 2
PATH = "greedy", 2**26  # of einsum, which otherwise allows itself no large intermediate


@dataclass
class Regime:
    grid: tuple = (2, 3, 2)
    subbands: int = 5
    pilots: int = 3
    times: tuple = (0,)
    comb: Comb = Comb(0, 1)  # noqa: RUF009
    widest: int = 99
    same_pilots: bool = False
    own_pilots: bool = False
    shared_spectrum: bool = False
    uneven: bool = False
    gaps: bool = False
    gains: bool = False
    dtype: type = np.complex128


WINDOW = (-0.0131, -0.005, 0)
REGIMES = {
    "a panel": Regime(),
    "single precision": Regime(dtype=np.complex64),
    "narrowband": Regime((1, 12, 1), subbands=1),
    "many pilots, the same on all subbands": Regime((1, 12, 1), 4, 18, same_pilots=True),
    "a long line": Regime((1, 130, 1), subbands=1, pilots=20),
    "a long line with subbands": Regime((1, 128, 1), subbands=2, pilots=2),
    "pieces that overlap": Regime(subbands=7, widest=4),
    "pieces with the same pilots": Regime(subbands=8, widest=4, same_pilots=True),
    "pilots by user": Regime(own_pilots=True, shared_spectrum=True),
    "one solve for a team": Regime(shared_spectrum=True),
    "uneven noise": Regime(uneven=True, subbands=8, widest=4, same_pilots=True),
    "missing samples": Regime(gaps=True),
    "ports with gains": Regime(gains=True, same_pilots=True),
    "a comb": Regime(subbands=11, comb=Comb(1, 3)),
    "a window": Regime(subbands=3, pilots=2, times=WINDOW),
    "a window of many pilots": Regime((1, 6, 1), 2, 17, times=(-1, 0)),
    "all at once": Regime(
        (2, 2, 2), 13, 2, WINDOW, Comb(1, 2), 4, False, True, False, True, True, True, np.complex64
    ),
}


class Case:
    """Random spectra on uneven cells, with samples, and their covariances written out in full."""

    def __init__(self, regime):
        self.regime, self.rng = regime, np.random.default_rng(0)
        rng, S, W, N = self.rng, regime.subbands, len(regime.times), np.prod(regime.grid)
        self.basis, self.times = Basis(regime.grid), np.array(regime.times, float)
        sets = TEAMS * USERS if regime.own_pilots else 1, 1 if regime.same_pilots else S
        ports = complex_normal(rng, (W, *sets, regime.pilots, N)) / np.sqrt(N)
        frames = [Sensing(self.basis.analyse(own), regime.grid) for own in ports]
        gains = 1 + complex_normal(rng, (TEAMS, S, N)) / 3 if regime.gains else None
        self.band = Band(S, regime.comb, regime.widest)
        self.linear = Linear.of(frames, self.times, self.band, regime.dtype, gains)
        ports = np.broadcast_to(ports, (W, TEAMS * USERS, S, regime.pilots, N))
        self.ports = ports * (1 if gains is None else gains.repeat(USERS, 0)[:, :, None])

        even = Lattice.even(Aperture(frames[0]), self.band)
        dopplers = np.linspace(-1, 1, 5)[None] / 2 / np.diff(self.times).mean() if W > 1 else None
        edges = [even.edges[0] if dopplers is None else dopplers, *even.edges[1:]]
        lattice = Lattice(edges, even.aperture, self.band, W)
        g = rng.exponential(size=(TEAMS, 1 if regime.shared_spectrum else USERS, *lattice.shape))
        self.lattice, g = lattice.focused(g**4, lattice.shape)
        self.g = (g / g.sum(axis=(2, 3, 4, 5), keepdims=True)).astype(np.float32)

        self.Y = complex_normal(rng, (TEAMS, USERS, W, S, ANTENNAS, regime.pilots))
        received = rng.random(self.Y.shape) > 0.2 * regime.gaps
        excess = rng.exponential(size=self.Y.shape[:4]) * regime.uneven
        self.y, valid = (radio.in_pieces(self.band, x) for x in (self.Y * received, received))
        self.noise = radio.sample_noise(self.band, np.full((TEAMS, 1, W), 0.1), excess, valid)

    def posterior(self, g=None):
        return Posterior(self.linear, self.lattice, self.g if g is None else g, self.y, self.noise)

    def cells(self, team, side, lags):
        """(..., cells) each cell's correlation over the lags, by numerical integration."""
        edges = self.lattice.edges[side][team % len(self.lattice.edges[side])]
        half_bin = np.ptp(edges) / self.lattice.bins[side] / 2 * (side > 0)
        spans = np.sqrt(np.maximum(np.diff(edges) ** 2 - half_bin**2, 0))
        nodes, weights = np.polynomial.legendre.leggauss(24)
        frequencies = (edges[1:] + edges[:-1])[:, None] / 2 + spans[:, None] * nodes / 2
        distinct, places = np.unique(lags, return_inverse=True)
        means = np.exp(2j * np.pi * np.multiply.outer(distinct, frequencies)) @ weights / 2
        return means[places.reshape(lags.shape)]

    def kernel(self, team, g, times, subbands, others):
        """Of the channel at the ports, (times, subbands, N, W, others, N)."""
        pols, columns, rows = self.regime.grid
        lags = [
            np.subtract.outer(times, self.times),
            np.subtract.outer(subbands, others),
            *(-np.subtract.outer(np.arange(n), np.arange(n)) for n in (columns, rows)),
        ]
        sides = [self.cells(team, side, lag) for side, lag in enumerate(lags)]
        angles = np.einsum("vgab,cda,rqb->vgcrdq", g, *sides[2:], optimize=PATH)
        whole = np.einsum(
            "vgcrdq,twv,szg,pu->tspcrwzudq", angles, *sides[:2], np.eye(pols), optimize=PATH
        )
        ports = pols * columns * rows
        return whole.reshape(len(times), len(subbands), ports, len(self.times), len(others), ports)

    def dense(self, team, user, antenna, piece, g=None):
        """One column's samples, their covariance, its signal part, and what was received."""
        g = (self.g if g is None else g)[team]
        teeth = np.minimum(self.band.places[piece], self.regime.subbands - 1)
        pilots = self.ports[:, team * USERS + user, teeth]
        kernel = self.kernel(team, g[user % len(g)], self.times, *[self.band.places[piece]] * 2)
        signal = np.einsum("wstn,wsnvzm,vzum->wstvzu", pilots, kernel, pilots.conj(), optimize=PATH)
        noise = np.broadcast_to(self.noise, self.y.shape)[team, user, antenna, piece].ravel()
        kept = noise < MISSING
        C = signal.reshape(len(noise), -1)[np.ix_(kept, kept)] + np.diag(noise[kept])
        return self.y[team, user, antenna, piece].ravel()[kept], C, pilots, kept

    def surprise(self, team, user, g=None):
        total = 0
        for column in np.ndindex(ANTENNAS, self.band.pieces):
            y, C, *_ = self.dense(team, user, *column, g)
            total += np.vdot(y, np.linalg.solve(C, y)).real + np.linalg.slogdet(C)[1]
        return total / self.band.overlap


@pytest.mark.parametrize("regime", REGIMES.values(), ids=REGIMES)
def test_the_posterior_is_that_of_dense_lmmse(regime):
    case, team, user = Case(regime), TEAMS - 1, USERS - 1
    posterior, band = case.posterior(), case.band
    close = {"atol": 1e-3 if regime.dtype is np.complex64 else 1e-6}
    assert posterior.surprise()[team, user].sum() == pytest.approx(case.surprise(team, user), 1e-4)

    times = np.array([0, 0.0075][: len(case.times)])
    shift = band.comb.step - 1
    channel, g = posterior.channel(times, shift)[team, user], case.g[team, user % case.g.shape[1]]
    errors = []
    for antenna, piece in np.ndindex(ANTENNAS, band.pieces):
        y, C, pilots, kept = case.dense(team, user, antenna, piece)
        z = np.linalg.solve(C, y)
        np.testing.assert_allclose(
            posterior.z[team, user, antenna, piece].ravel()[kept], z, **close
        )
        teeth = band.places[piece]
        kernel = case.kernel(team, g, times, teeth + shift, teeth)
        shared = np.einsum("tsnwzm,wzum->tsnwzu", kernel, pilots.conj())
        shared = shared.reshape(*shared.shape[:3], -1)[..., kept]
        np.testing.assert_allclose(channel[antenna, piece], shared @ z, **close)
        errors.append(1 - np.vecdot(shared, shared @ np.linalg.inv(C)).real.mean(axis=(1, 2)))
    variance = posterior.variance(times)[team]
    np.testing.assert_allclose(variance[user % len(variance)], np.mean(errors, axis=0), rtol=0.3)


@pytest.mark.parametrize("name", [name for name in REGIMES if len(REGIMES[name].times) == 1])
def test_energy_less_sensitivity_is_the_slope_of_the_dense_evidence(name):
    case = Case(REGIMES[name])
    posterior = case.posterior()
    sensitivity = posterior.sensitivity()[0]
    energy, expected = posterior.energy(posterior.z)[0, 0], ANTENNAS * sensitivity[0]
    change = case.g * case.rng.exponential(size=case.g.shape) * 1e-4
    gain = case.surprise(0, 0, case.g - change) - case.surprise(0, 0, case.g + change)
    found, wanted = (np.sum(x * 2 * change[0, 0]) / case.band.overlap for x in (energy, expected))
    assert found - gain == pytest.approx(wanted, rel=0.1)


def test_the_last_frame_is_foretold_as_by_dense_lmmse():
    case = Case(REGIMES["a window"])
    posterior = case.posterior()
    y, C, *_ = case.dense(0, 0, 0, 0)
    past = len(y) * 2 // 3
    mean = C[past:, :past] @ np.linalg.solve(C[:past, :past], y[:past])
    np.testing.assert_allclose(posterior.expected()[0, 0, 0].ravel(), mean, atol=1e-6)


@pytest.mark.parametrize("name", ["a panel", "narrowband", "missing samples", "a window"])
def test_the_m_step_raises_the_dense_evidence(name):
    case = Case(REGIMES[name])
    kinds = Kind(doppler=FREE), Kind(delay=FREE), Kind(column=WIDE), Kind(FREE, FREE, FREE, FREE, 2)
    g, surprises = case.g, []
    for _ in range(4):
        spectrum = Spectrum(case.lattice, g, kinds)  # new factors, whose prior pulls nowhere
        surprises.append(sum(case.surprise(0, user, spectrum.g) for user in range(USERS)))
        posterior = case.posterior(spectrum.g)
        found = posterior.energy(posterior.z), posterior.sensitivity(), np.ones((TEAMS, USERS))
        spectrum.learn(sums_of(posterior, *found), ANTENNAS * posterior.room())
        g = spectrum.g
    assert (np.diff(surprises) < 0).all()


def test_each_users_comb_is_the_widest_that_holds_its_subbands():
    sounded = np.zeros((4, 13), bool)
    sounded[0, 2::3] = sounded[1, [5, 9]] = sounded[2, [0, 2, 5]] = sounded[3, 7] = True
    assert combs(sounded) == [(2, 3), (1, 4), (0, 1), (0, 1)]


def test_state_survives_a_round_trip():
    rng = np.random.default_rng(0)
    edges = [np.sort(rng.random((1, n + 1))) for n in (5, 12, 6, 4)]
    total, by_delay = rng.exponential(size=(12, 6, 4)) ** 2, rng.exponential(size=(5, 12, 1, 1))
    g = total * by_delay / np.sum(total * by_delay)
    arrays = np.array([-1.5, 0]), rng.random((3, 2)), np.array([[np.inf, np.inf], [0, 2]])
    track = Track(Planes.of(Learned(edges, g)), 2e-12, 3e-14, *arrays, rotation=0.5, frames=7)
    rows = Rows.of(rng.random(4), rng.random((4, 9)), rng.random(9), 0.1)
    state = State.read(bytes(State(rows, track)))
    assert bytes(state) == bytes(State(rows, track))
    assert (state.track.power, state.track.rotation, state.track.frames) == (2e-12, 0.5, 7)
    assert state.track.junk.tolist() == [True, False]
    np.testing.assert_array_equal(state.rows.doubts, rows.doubts)
    assert np.median(abs(10 * np.log10(state.track.planes.spectrum().g / g))) < 2
    assert State.read(b"") == State()
