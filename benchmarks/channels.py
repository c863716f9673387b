"""Test channels for the accuracy benchmarks, written apart from the library."""

from dataclasses import dataclass

import numpy as np

KINDS = ("rows", "blocks", "compressible", "paths", "lumps", "iid")
PILOTS = ("phase", "phase", "gaussian", "binary", "orthogonal")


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


@dataclass
class Frame:
    """R = H Q + noise, with H (K, M, N), and the true row variances (K, N) if there are any."""

    H: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    noise_var: np.ndarray
    groups: np.ndarray
    variances: np.ndarray | None = None


def gaussian(rng, *shape):
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def to_antennas(X):
    return np.fft.ifft(X, norm="ortho")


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
    """(K, M, N) channels of plane waves off the grid: one for a path, twelve for a lump."""
    n, (sources, users) = scenario.antennas, seen.shape
    each, width = (12, rng.uniform(0.3, 4)) if scenario.kind == "lumps" else (1, 0)
    bins = n * rng.random((sources, 1)) + width * rng.standard_normal((sources, each))
    amplitude = 10 ** (scenario.spread_db / 20 * rng.standard_normal(sources))
    drift = rng.choice([0, 0.1, 1])  # bins between the users who see one source
    H = np.empty((users, scenario.rx, n), complex)
    for user, mine in enumerate(seen.T > 0):
        angles = (bins[mine] + drift * rng.standard_normal((mine.sum(), 1))).ravel()
        gains = gaussian(rng, scenario.rx, len(angles)) * amplitude[mine].repeat(each)
        H[user] = gains @ np.exp(2j * np.pi * np.outer(angles, np.arange(n)) / n)
    return H / np.sqrt(np.mean(abs(H) ** 2, (1, 2), keepdims=True))


def draw_pilots(rng, kind, n, t):
    if kind == "phase":
        return np.exp(2j * np.pi * rng.random((n, t))) / np.sqrt(n)
    if kind == "binary":
        return np.fft.fft(rng.choice([-1, 1], (n, t)), axis=0) / n
    if kind == "orthogonal":
        return np.linalg.qr(gaussian(rng, max(n, t), max(n, t)))[0][:n, :t] * np.sqrt(max(t / n, 1))
    return gaussian(rng, n, t) / np.sqrt(n)


def sound(rng, H, Q, snr_db, groups, variances=None):
    """Send the pilots through H, at the same SNR for every user."""
    noise_var = np.mean(abs(H.reshape(len(H), -1)) ** 2, 1) * 10 ** (-snr_db / 10)
    noise = gaussian(rng, *H.shape[:-1], Q.shape[1])
    return Frame(H, Q, H @ Q + (noise.T * np.sqrt(noise_var)).T, noise_var, groups, variances)


def draw_frame(rng, scenario):
    groups = np.arange(scenario.users) * scenario.clusters // scenario.users
    seen = owners(scenario, groups)
    if scenario.kind in ("paths", "lumps"):
        H, variances = rays(rng, scenario, seen), None
    else:
        variances = row_variances(rng, scenario, seen)
        gains = gaussian(rng, scenario.users, scenario.rx, scenario.antennas)
        H = to_antennas(np.sqrt(variances)[:, None] * gains)
    Q = draw_pilots(rng, scenario.pilot_kind, scenario.antennas, scenario.pilots)
    labels = rng.permutation(groups) if scenario.wrong_groups else groups
    return sound(rng, H, Q, scenario.snr_db, labels, variances)


def draw_scenario(rng, work=np.inf):
    """A random scenario. Those where a round of per-user SBL exceeds `work` are redrawn."""
    while True:
        antennas = round(16 * 32 ** rng.random())
        pilots = max(2, round(antennas / 10 * 20 ** rng.random()))
        users = round(4 * 10 ** rng.random())
        if users * antennas * min(pilots, antennas) ** 2 <= work:
            break
    kind = str(rng.choice(KINDS, p=[0.3, 0.1, 0.1, 0.2, 0.2, 0.1]))
    sources = min(pilots, antennas / 2) * rng.uniform(0.1, 0.8) / (6 if kind == "lumps" else 1)
    counts = rng.multinomial(max(1, round(sources)), rng.dirichlet([0.7] * 3))
    return Scenario(
        kind=kind,
        users=users,
        clusters=int(min(users, rng.choice([1, 2, 4, 4, 8, 40]))),
        antennas=antennas,
        rx=int(rng.integers(1, 5)),
        pilots=pilots,
        snr_db=round(rng.uniform(-10, 60)),
        counts=tuple(counts.tolist()),
        spread_db=float(rng.choice([0, 0, 4, 8])),
        leakage=float(rng.choice([0, 1e-2])),
        pilot_kind=str(rng.choice(PILOTS)),
        wrong_groups=bool(rng.random() < 0.2),
    )


def nmse_db(frames, estimates):
    """Each user's error over its energy, averaged over users and frames, in dB."""
    ratios = []
    for frame, H_hat in zip(frames, estimates, strict=True):
        axes = tuple(range(1, frame.H.ndim))
        ratios.append(np.sum(abs(H_hat - frame.H) ** 2, axes) / np.sum(abs(frame.H) ** 2, axes))
    return float(10 * np.log10(np.mean(ratios)))
