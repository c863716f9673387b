"""dvbl-plus timed beside textbook SBL and MNE-Python's gamma-MAP, on one thread.

    pip install mne
    python -m benchmarks.peers [--frames 10] [--seed 0]

Every frame has fresh complex pilots, and the solvers take it in turn. Times are medians.
"""

import argparse
import time

import numpy as np
from mne.inverse_sparse._gamma_map import _gamma_map_opt
from threadpoolctl import threadpool_limits

import vbl_bs
from benchmarks import channels, textbook

CASES = {
    "the paper's size": channels.Scenario(),
    "lumps off the grid": channels.Scenario("lumps", pilots=64, counts=(1, 2, 1), spread_db=4),
    "1,024 antennas": channels.Scenario(antennas=1024, pilots=208, counts=(56, 24, 16)),
}


def dvbl_plus(frame):
    return vbl_bs.estimate(frame.R, frame.Q, frame.noise_var, frame.groups).H_hat


def gamma_map(frame):
    """MNE's solver is real, so each complex row is a group of two real ones."""
    (Phi,), Y = textbook.whitened_model(frame)
    Y = Y[:, 0]
    gain = np.stack([np.vstack([Phi.real, Phi.imag]), np.vstack([-Phi.imag, Phi.real])], axis=-1)
    gain = gain.reshape(len(gain), -1)
    X = np.zeros((len(Y), gain.shape[1], Y.shape[2]))
    for x, y in zip(X, Y, strict=True):
        stacked = np.vstack([y.real, y.imag])
        found, active = _gamma_map_opt(stacked, gain, 0.5, tol=1e-3, group_size=2, verbose=False)
        x[active] = found
    return textbook.channels(frame, X[:, None, 0::2] + 1j * X[:, None, 1::2])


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
        for name, seconds, ratio, nmse in race(frames):
            print(
                f"| {case} | {name} | {1e3 * seconds:,.1f} | {ratio:.0f} | {nmse:.1f} |", flush=True
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
