"""Test channels for the accuracy benchmarks, written apart from the library."""

from dataclasses import dataclass

import numpy as np

KINDS = ("rows", "blocks", "compressible", "paths", "lumps", "iid")
PILOTS = ("phase", "phase", "gaussian", "binary", "orthogonal", "ports", "beams")
PATTERNS = ("same", "different", "different", "scrambled", "comb", "guard")


@dataclass(frozen=True)
class Scenario:
    """One family of frames. The defaults are the D-VBL paper's, with complex pilots."""

    kind: str = "rows"
    users: int = 20
    clusters: int = 4
    antennas: int = 256
    rx: int = 2
    pilots: int = 52
    snr_db: float = 20
    counts: tuple[int, int, int] = (14, 6, 4)  # common, cluster and user rows, paths or lumps
    spread_db: float = 0  # deviation of their powers
    leakage: float = 1e-2
    pilot_kind: str = "phase"
    wrong_groups: bool = False
    panel: tuple[int, int] = (1, 1)  # polarisations and rows; the columns follow from the antennas
    subbands: int = 1
    pattern: str = "same"  # of the pilots over the subbands
    comb: tuple[int, int] = (2, 0)  # that pattern's step, and its first subband

    @property
    def grid(self):
        polarisations, rows = self.panel
        return polarisations, self.antennas // (polarisations * rows), rows


@dataclass
class Frame:
    """R = H Q + noise, with H (K, [S,] M, N), Q ([S,] N, T) and any row variances (K, N)."""

    H: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    noise_var: np.ndarray
    groups: np.ndarray
    variances: np.ndarray | None = None
    grid: tuple[int, int, int] | None = None  # polarisations, columns and rows; None is a line

    @property
    def array(self):
        return "upa:{1}x{2}x{0}".format(*self.grid) if self.grid else "ula"


def gaussian(rng, *shape):
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def to_antennas(X, grid=None):
    panel = X.reshape(*X.shape[:-1], *(grid or (1, -1, 1)))
    return np.fft.ifft2(panel, norm="ortho").reshape(X.shape)


def owners(scenario, groups):
    """(sources, K): which users see each common, cluster and user source."""
    common, cluster, own = scenario.counts
    tiers = (np.ones((1, len(groups))), groups == np.unique(groups)[:, None], np.eye(len(groups)))
    return np.concatenate(
        [t.repeat(n, 0) for t, n in zip(tiers, (common, cluster, own), strict=True)]
    )


def row_variances(rng, scenario, seen):
    """(K, N) variances on the DFT grid, of mean 1."""
    n = scenario.antennas
    if scenario.kind == "iid":
        return np.ones((scenario.users, n))
    rows = np.resize(rng.permutation(n), len(seen))
    if scenario.kind == "blocks":
        rows = (rows[np.arange(len(rows)) // 4] + np.arange(len(rows)) % 4) % n
    variances = np.zeros((n, scenario.users))
    np.maximum.at(variances, rows, seen)
    variances *= 10 ** (scenario.spread_db / 10 * rng.standard_normal((n, 1)))
    if scenario.kind == "compressible":
        variances += variances.max() * 0.3 / (1 + rng.permutation(n)[:, None]) ** 2
    return (variances / variances.mean(0)).T + scenario.leakage**2 / 3


def rays(rng, scenario, seen):
    """(K, S, M, N) channels of plane waves off the grid: one for a path, twelve for a lump."""
    (polarisations, *sides), (sources, users) = scenario.grid, seen.shape
    each, width = (12, rng.uniform(0.3, 4)) if scenario.kind == "lumps" else (1, 0)
    bin_widths = np.array([min(1 / n, 1 / 32) for n in sides])[:, None, None]
    turns = rng.random((2, sources, 1)) + width * bin_widths * rng.normal(size=(2, sources, each))
    amplitude = 10 ** (scenario.spread_db / 20 * rng.standard_normal(sources))
    drift = rng.choice([0, 0.1, 1])  # bins between the users who see one source
    delays = rng.exponential(rng.choice([0.01, 0.1, 1]), sources)  # cycles between subbands
    H = np.empty((users, scenario.subbands, scenario.rx, scenario.antennas), complex)
    for user, mine in enumerate(seen.T > 0):
        own = turns[:, mine] + drift * bin_widths * rng.standard_normal((2, mine.sum(), 1))
        across, up = (wave(side.ravel(), n) for side, n in zip(own, sides, strict=True))
        band = (amplitude[mine, None] * wave(-delays[mine], scenario.subbands)).repeat(each, 0)
        gains = gaussian(rng, scenario.rx * polarisations, len(band)) * band.T[:, None]
        ports = (across[:, :, None] * up[:, None]).reshape(len(band), -1)
        H[user] = (gains @ ports).reshape(H.shape[1:])
    return H / np.sqrt(np.mean(abs(H) ** 2, (1, 2, 3), keepdims=True))


def wave(turns, count):
    return np.exp(2j * np.pi * np.outer(turns, np.arange(count)))


def draw_pilots(rng, kind, n, t, grid=None):
    if kind in ("ports", "beams"):
        chosen = np.eye(n, dtype=complex)[np.resize(rng.permutation(n), t)]
        return (to_antennas(chosen, grid).conj() if kind == "beams" else chosen).T
    if kind == "phase":
        return np.exp(2j * np.pi * rng.random((n, t))) / np.sqrt(n)
    if kind == "binary":
        return np.fft.fft(rng.choice([-1, 1], (n, t)), axis=0) / n
    if kind == "orthogonal":
        return np.linalg.qr(gaussian(rng, max(n, t), max(n, t)))[0][:n, :t] * np.sqrt(max(t / n, 1))
    return gaussian(rng, n, t) / np.sqrt(n)


def band_of_pilots(rng, scenario):
    """Q (N, T), or (S, N, T) where the subbands differ."""
    count, sizes = scenario.subbands, (scenario.antennas, scenario.pilots, scenario.grid)
    if count == 1 or scenario.pattern == "same":
        return draw_pilots(rng, scenario.pilot_kind, *sizes)
    Q = np.stack([draw_pilots(rng, scenario.pilot_kind, *sizes) for _ in range(count)])
    if scenario.pattern == "scrambled":
        return Q[0] * 1j ** rng.integers(4, size=(count, 1, scenario.pilots))
    if scenario.pattern == "comb":
        step, offset = scenario.comb
        Q[np.arange(count) % step != offset] = 0
    if scenario.pattern == "guard":  # both edges, and the middle
        Q[: count // 8] = Q[count - count // 8 :] = Q[count // 2] = 0
    return Q


def sound(rng, H, Q, snr_db, groups, variances=None, grid=None):
    """Send the pilots through H, at the same SNR for every user."""
    noise_var = np.mean(abs(H.reshape(len(H), -1)) ** 2, 1) * 10 ** (-snr_db / 10)
    R = H @ Q + (gaussian(rng, *H.shape[:-1], Q.shape[-1]).T * np.sqrt(noise_var)).T
    return Frame(H, Q, R, noise_var, groups, variances, grid)


def draw_frame(rng, scenario):
    groups = np.arange(scenario.users) * scenario.clusters // scenario.users
    seen, grid = owners(scenario, groups), scenario.grid
    if scenario.kind in ("paths", "lumps"):
        H, variances = rays(rng, scenario, seen), None
    else:
        variances = row_variances(rng, scenario, seen)
        gains = gaussian(rng, scenario.users, scenario.subbands, scenario.rx, scenario.antennas)
        H = to_antennas(np.sqrt(variances)[:, None, None] * gains, grid)
    Q = band_of_pilots(rng, scenario)
    labels = rng.permutation(groups) if scenario.wrong_groups else groups
    H = H if scenario.subbands > 1 else H[:, 0]
    return sound(rng, H, Q, scenario.snr_db, labels, variances, grid)


def draw_scenario(rng, work):
    """A random scenario. Those where a round of per-user SBL exceeds `work` are redrawn."""
    while True:
        panel = (int(rng.integers(1, 3)), int(rng.choice([2, 4]))) if rng.random() < 0.4 else (1, 1)
        antennas = round(16 * 32 ** rng.random() / np.prod(panel)) * int(np.prod(panel))
        subbands = round(64 ** rng.random()) if rng.random() < 0.5 else 1
        pilots = max(2, round(antennas / 10 * 20 ** rng.random() / subbands**0.5))
        users, rx = round(4 * 10 ** rng.random()), int(rng.choice([1, 1, 2, 2, 2, 3, 4, 8, 16]))
        if users * subbands * antennas * pilots * (min(pilots, antennas) + 4 * rx) <= work:
            break
    kind = str(rng.choice(KINDS, p=[0.3, 0.1, 0.1, 0.2, 0.2, 0.1]))
    sources = min(pilots, antennas / 2) * rng.uniform(0.1, 0.8) / (6 if kind == "lumps" else 1)
    counts = rng.multinomial(max(1, round(sources)), rng.dirichlet([0.7] * 3))
    step = int(rng.integers(2, np.clip(subbands, 2, 12), endpoint=True))
    return Scenario(
        kind=kind,
        users=users,
        clusters=int(min(users, rng.choice([1, 2, 4, 4, 8, 40]))),
        antennas=antennas,
        rx=rx,
        pilots=pilots,
        snr_db=round(rng.uniform(-10, 60)),
        counts=tuple(counts.tolist()),
        spread_db=float(rng.choice([0, 0, 4, 8])),
        leakage=float(rng.choice([0, 1e-2])),
        pilot_kind=str(rng.choice(PILOTS)),
        wrong_groups=bool(rng.random() < 0.2),
        panel=panel,
        subbands=subbands,
        pattern=str(rng.choice(PATTERNS)),
        comb=(step, int(rng.integers(step))),
    )


def nmse_db(frames, estimates):
    """Each user's error over its energy, averaged over users and frames, in dB."""
    ratios = []
    for frame, H_hat in zip(frames, estimates, strict=True):
        axes = tuple(range(1, frame.H.ndim))
        ratios.append(np.sum(abs(H_hat - frame.H) ** 2, axes) / np.sum(abs(frame.H) ** 2, axes))
    return float(10 * np.log10(np.mean(ratios)))
