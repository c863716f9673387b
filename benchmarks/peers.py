"""dvbl-plus timed beside textbook SBL, MNE-Python's gamma-MAP and spgl1, on one thread.

    pip install ".[benchmarks]"
    python -m benchmarks.peers [--frames 10] [--seed 0]

Every frame has fresh complex pilots, and the solvers take it in turn. Times are medians.
On the 5G frame, the peers get a dictionary of plane waves over angle and delay.
"""

import argparse
import time

import numpy as np
from mne.inverse_sparse._gamma_map import _gamma_map_opt
from scipy.sparse.linalg import LinearOperator
from spgl1 import spg_bpdn
from threadpoolctl import threadpool_limits

import vbl_bs
from benchmarks import channels, textbook
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source

CASES = {
    "the paper's size": channels.Scenario(),
    "lumps off the grid": channels.Scenario("lumps", pilots=64, counts=(1, 2, 1), spread_db=4),
    "1,024 antennas": channels.Scenario(antennas=1024, pilots=208, counts=(56, 24, 16)),
}


def dvbl_plus(frame):
    return vbl_bs.estimate(frame.R, frame.Q, frame.noise_var, frame.groups).H_hat


def gamma_map(frame):
    (Phi,), Y = textbook.whitened_model(frame)
    return textbook.channels(frame, solve_with_mne(Phi, Y[:, 0])[:, None])


def solve_with_mne(Phi, Y):
    """For Y (K, T, M) with unit noise. MNE is real, so a complex row is a group of two."""
    gain = np.stack([np.vstack([Phi.real, Phi.imag]), np.vstack([-Phi.imag, Phi.real])], axis=-1)
    gain = gain.reshape(len(gain), -1)
    X = np.zeros((len(Y), gain.shape[1], Y.shape[2]))
    for x, y in zip(X, Y, strict=True):
        stacked = np.vstack([y.real, y.imag])
        found, active = _gamma_map_opt(stacked, gain, 0.5, tol=1e-3, group_size=2, verbose=False)
        x[active] = found
    return X[:, 0::2] + 1j * X[:, 1::2]


SOLVERS = {
    "dvbl-plus": dvbl_plus,
    "per-user SBL": textbook.per_user_sbl,
    "per-cluster SBL": textbook.per_cluster_sbl,
    "MNE gamma-MAP": gamma_map,
}


def race(frames):
    """Each solver's name, seconds a frame, times those of dvbl-plus, and NMSE."""
    dvbl_plus(frames[0])  # its imports are not part of a frame
    seconds, estimates = np.zeros((len(SOLVERS), len(frames) - 1)), {name: [] for name in SOLVERS}
    for f, frame in enumerate(frames[1:]):
        for s, (name, solver) in enumerate(SOLVERS.items()):
            start = time.process_time()
            estimates[name].append(solver(frame))
            seconds[s, f] = time.process_time() - start
    for name, times in zip(SOLVERS, seconds, strict=True):
        nmse = channels.nmse_db(frames[1:], estimates[name])
        yield name, np.median(times), np.median(times / seconds[0]), nmse


class PlaneWaves:
    """The 5G frame's dictionary, with ``points`` to a bin of delay, azimuth and elevation."""

    def __init__(self, Q, points):
        self.delays, across, up = (
            channels.wave(np.arange(points * n) / (points * n), n) for n in (len(Q), 8, 4)
        )
        self.angles = np.kron(np.eye(2), np.kron(across, up))
        self.responses = self.angles @ Q  # (subbands, angles, pilots)
        self.shape = Q[:, 0].size, len(self.delays) * len(self.angles)

    def channel(self, x):
        """(M, delays x angles) -> (subbands, M, ports)."""
        x = x.reshape(len(x), len(self.delays), -1)
        return (self.delays.T @ x @ self.angles).swapaxes(0, 1)

    def forward(self, x):
        by_subband = self.delays.T @ x.reshape(len(self.delays), -1)
        return (by_subband[:, None] @ self.responses).ravel()

    def adjoint(self, y):
        by_subband = self.responses @ y.reshape(len(self.responses), -1, 1).conj()
        return (self.delays @ by_subband[..., 0]).conj().ravel()


def wide_spgl1(frame, users):
    """Basis pursuit denoising, for each antenna of each user."""
    waves = PlaneWaves(frame.Q, 2)
    A = LinearOperator(waves.shape, waves.forward, waves.adjoint, dtype=complex)
    for R, noise in zip(frame.R[:users], frame.noise_var, strict=False):
        sigma, columns = np.sqrt(noise * A.shape[0]), R.swapaxes(0, 1).reshape(R.shape[1], -1)
        yield waves.channel(np.array([spg_bpdn(A, y, sigma, iscomplex=True)[0] for y in columns]))


def wide_gamma_map(frame, users):
    waves = PlaneWaves(frame.Q, 2)
    Phi = np.einsum("ds,sat->stda", waves.delays, waves.responses).reshape(waves.shape)
    deviation = np.sqrt(frame.noise_var[:users, None, None])
    Y = frame.R[:users].swapaxes(2, 3).reshape(users, len(Phi), -1) / deviation
    return map(waves.channel, (deviation * solve_with_mne(Phi, Y)).mT)


def wide_race(seed):
    """As ``race``, on one frame of the config ``nr``. A slow peer is timed on its first users."""
    source = open_source(Config.load("nr"))
    *frames, frame = source.frames(2, seed)
    list(vbl_bs.stream(frames, **source.keywords))
    start = time.process_time()
    (estimate,) = vbl_bs.stream([frame], **source.keywords)
    ours, everyone = time.process_time() - start, len(frame.R)

    def score(H_hat):
        return vbl_bs.nmse_db(H_hat, frame.H[: len(H_hat)], axes="user,subband,rx,tx")

    yield "dvbl-plus", ours, 1, score(estimate.H_hat)
    yield "dvbl-plus, first user", ours, 1, score(estimate.H_hat[:1])
    peers = ("spgl1", wide_spgl1, everyone), ("MNE gamma-MAP, first user", wide_gamma_map, 1)
    for name, solver, users in peers:
        start = time.process_time()
        H_hat = np.array(list(solver(frame, users)))
        seconds = (time.process_time() - start) * everyone / users
        yield name, seconds, seconds / ours, score(H_hat)


def show(case, rows):
    for name, seconds, ratio, nmse in rows:
        print(f"| {case} | {name} | {1e3 * seconds:,.1f} | {ratio:,.0f} | {nmse:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=10, help="a fifth of it at 1,024 antennas")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    print("| case | solver | ms a frame | times dvbl-plus | NMSE, dB |\n|---|---|---|---|---|")
    for case, scenario in CASES.items():
        rng = np.random.default_rng(args.seed)
        count = args.frames if scenario.antennas < 1024 else max(args.frames // 5, 1)
        frames = [channels.draw_frame(rng, scenario) for _ in range(1 + count)]
        show(case, race(frames))
    show("the 5G frame", wide_race(args.seed))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
