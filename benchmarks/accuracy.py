"""The NMSE of dvbl-plus beside D-VBL, textbook SBL and the genie bound.

    python -m benchmarks.accuracy [FILE.npz ...] [--array ula] [--frames 20] [--seed 0]

Without files it runs the built-in cases, and measures the messages and tracking. A file holds
H (drop, user, [subband,] rx, tx) and groups, and is sounded with N/4 pilots at 20 dB. The textbook
estimators see unquantized samples.
"""

import argparse
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import vbl_bs
from benchmarks import channels, textbook
from vbl_bs.estimators.bounds import genie_lmmse

PAPER = channels.Scenario(pilot_kind="binary")
OFF_GRID = channels.Scenario(pilots=64, spread_db=4)
CASES = {
    "the paper's scenario, 20 dB": (PAPER, {}),
    "0 dB": (replace(PAPER, snr_db=0), {}),
    "10 dB": (replace(PAPER, snr_db=10), {}),
    "30 dB": (replace(PAPER, snr_db=30), {}),
    "36 pilots": (replace(PAPER, pilots=36), {}),
    "32 pilots": (replace(PAPER, pilots=32), {}),
    "36 pilots, one user a PU": (replace(PAPER, pilots=36, clusters=20, counts=(20, 0, 4)), {}),
    "3 bits": (PAPER, {"bits": 3}),
    "1 bit": (PAPER, {"bits": 1}),
    "wrong clusters": (replace(PAPER, wrong_groups=True), {}),
    "12 paths off the grid, 64 pilots": (replace(OFF_GRID, kind="paths", counts=(6, 4, 2)), {}),
    "4 lumps of rays, 64 pilots": (replace(OFF_GRID, kind="lumps", counts=(1, 2, 1)), {}),
    "i.i.d., 64 pilots": (replace(OFF_GRID, kind="iid"), {}),
}
COLUMNS = "case | dvbl-plus | blind | dvbl | per-user SBL | per-cluster SBL | genie | error_var"


def stored_frames(rng, path, count):
    stored = np.load(path)
    for H in stored["H"][:count].astype(complex):
        Q = channels.draw_pilots(rng, "phase", H.shape[-1], H.shape[-1] // 4)
        yield channels.sound(rng, H, Q, 20, stored["groups"])


def row(name, frames, settings):
    """NMSEs in dB, and the median of dvbl-plus's error_var over its true error."""
    axes = "user,subband,rx,pilot" if frames[0].R.ndim == 4 else None

    def run(**more):
        given = ({"noise_var": f.noise_var, "groups": f.groups} | settings | more for f in frames)
        return [
            vbl_bs.estimate(f.R, f.Q, axes=axes, **g) for f, g in zip(frames, given, strict=True)
        ]

    ours = run()
    runs = ours, run(noise_var=None, groups=None), run(algorithm="dvbl")
    cells = [f"{channels.nmse_db(frames, [e.H_hat for e in done]):.1f}" for done in runs]
    for rival in (textbook.per_user_sbl, textbook.per_cluster_sbl, textbook.genie):
        applies = settings.get("array", "ula") == "ula"
        applies &= rival is not textbook.genie or frames[0].variances is not None
        cells.append(f"{channels.nmse_db(frames, map(rival, frames)):.1f}" if applies else "")
    ratios = [
        e.error_var / np.mean(abs(e.H_hat - f.H).reshape(len(f.H), -1) ** 2, axis=1)
        for e, f in zip(ours, frames, strict=True)
    ]
    return f"| {name} | {' | '.join(cells)} | {10 * np.log10(np.median(ratios)):+.1f} |"


def messages(seed, count):
    """What the messages cost in the paper's scenario, and are worth with one user a PU."""
    frames = list(vbl_bs.Scenario().frames(count, seed))
    for name in ("dvbl-plus", "dvbl"):
        cost = [(e.rounds, e.message_bytes) for e in vbl_bs.stream(frames, algorithm=name)]
        rounds, sent = np.mean(cost, axis=0)
        print(f"{name}: {rounds:.0f} rounds and {sent:,.0f} message bytes a frame")
    alone = vbl_bs.Scenario(pilots=36, clusters=20, common_rows=20, cluster_rows=0)
    frames = list(alone.frames(count, seed))
    for exchange in (True, False):
        H_hat = [e.H_hat for e in vbl_bs.stream(frames, exchange=exchange)]
        print(f"one user a PU, exchange={exchange}: {channels.nmse_db(frames, H_hat):.1f} dB")


def tracking(seed, runs=5):
    """Frame by frame with 26 pilots. The supports change after the tenth."""
    scenario = vbl_bs.Scenario(pilots=26, fresh_pilots=True, support_frames=10)
    runs = [list(scenario.frames(13, seed + run)) for run in range(runs)]
    solvers = {
        "tracked": lambda frames: [e.H_hat for e in vbl_bs.stream(frames, track=True)],
        "untracked": lambda frames: [e.H_hat for e in vbl_bs.stream(frames)],
        "genie": lambda frames: [genie_lmmse(frame) for frame in frames],
    }
    shown = (1, 2, 3, 5, 10, 11, 12, 13)
    print(f"| frame | {' | '.join(map(str, shown))} |\n{'|---' * (len(shown) + 1)}|")
    for name, solve in solvers.items():
        done = [solve(frames) for frames in runs]
        errors = (
            channels.nmse_db([r[f - 1] for r in runs], [d[f - 1] for d in done]) for f in shown
        )
        print(f"| {name} | {' | '.join(f'{error:.1f}' for error in errors)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--array", default="ula", help="of the files' channels")
    parser.add_argument("--frames", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    print(f"| {COLUMNS} |\n{'|---' * 8}|")
    for name, (scenario, settings) in {} if args.files else CASES.items():
        rng = np.random.default_rng(args.seed)
        frames = [channels.draw_frame(rng, scenario) for _ in range(args.frames)]
        print(row(name, frames, settings), flush=True)
    for path in args.files or [files("vbl_bs") / "samples" / "uma.npz"]:
        frames = list(stored_frames(np.random.default_rng(args.seed), path, args.frames))
        print(row(path.name, frames, {"array": args.array}), flush=True)
    if not args.files:
        messages(args.seed, args.frames)
        tracking(args.seed)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
